package share

import (
	"context"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

// Alone returns a Member with an agent of its own: no folder, journal, guard or election.
// kernelPort is as in Config.
func Alone(port mad.Port, kernelPort mad.GUID, cfg agent.Config) (*Member, error) {
	references := newReferences(&cfg, kernelref.Config{Port: kernelPort})
	a, err := agent.New(port, cfg)
	if err != nil {
		return nil, err
	}
	m := newMember()
	s := &solo{agent: a, references: references, holds: m.holds, self: Client{newSecret().id(), Owner, describeSelf()}}
	s.Session = a.Attach(s.self.ID, m.holds)
	m.source = s
	m.attach(s, s)
	return m, nil
}

// A solo is an agent with one client, and the link to it.
type solo struct {
	*agent.Session
	agent      *agent.Agent
	holds      *holds
	self       Client
	references *kernelref.Table
}

func (s *solo) stats() Stats { return Stats{Stats: s.agent.Stats(), Epoch: 1} }

func (s *solo) askStatus() {
	s.holds.listed(Status{Stats: s.stats(), Clients: []Client{s.self}, Rows: s.agent.Rows()})
}

func (s *solo) finish(ctx context.Context, patience time.Duration, progressed time.Time) error {
	if left, refusal := s.agent.Drain(ctx, patience, progressed); left > 0 {
		return errUndrained(ctx, left, refusal, "nothing will delete them, since this client shares no journal")
	}
	return nil
}

func (s *solo) close() {
	s.holds.detach()
	s.agent.Close()
	closeFiles(s.references.Detach())
}
