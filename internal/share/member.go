package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// joinTime is how long Join waits for an agent. The search goes on in the background.
	joinTime = time.Second
	// ClosePatience is how long Close waits with nothing being finished. It outlasts a takeover.
	ClosePatience = 5 * time.Second

	nextAgentDeletes = "the next Open on this port, or ibsa gc, deletes them"
)

// Config says which port and folder a Member uses.
type Config struct {
	Port mad.Port
	// Folder is closed with the Member.
	Folder rundir.Folder
	// Agent is used whenever this Member is the owner.
	Agent agent.Config
	// KernelPort is the GUID under which to take references in the kernel, or 0 for none.
	KernelPort mad.GUID
	// Usurp takes over from the first owner that it finds.
	Usurp bool
	// Unguarded is a registration that two run directories may both hold, and for which the owner needs no guard.
	Unguarded kind.Key
}

// A Member is one client of a port's agent. It is safe for concurrent use.
type Member struct {
	*holds
	// source gives the holds their link, until its close.
	source interface{ close() }

	// The first Close does the work, and then closes gone. hurry ends its wait, for any Close whose context has ended.
	closing  atomic.Bool
	gone     chan struct{}
	closeErr error
	patient  context.Context
	hurry    context.CancelFunc
}

func newMember() *Member {
	m := &Member{holds: newHolds(), gone: make(chan struct{})}
	m.patient, m.hurry = context.WithCancel(context.Background())
	return m
}

// Join enters the port's folder and, if it finds no agent, starts one, which clears what dead clients left. If the
// folder cannot be used, the first registration says why.
func Join(ctx context.Context, cfg Config) *Member {
	cfg.Agent.Logger = cmp.Or(cfg.Agent.Logger, slog.New(slog.DiscardHandler))
	m := newMember()
	e := startElector(cfg, m.holds)
	m.source = e
	agent.Await(ctx, e.settled, joinTime)
	return m
}

// Close releases everything, and waits until the SA has been told, ctx ends, or nothing has finished for patience,
// if that is not 0. What it could not delete stays in the journal for the next agent, and is an error if no other
// client is there to be that agent.
func (m *Member) Close(ctx context.Context, patience time.Duration) error {
	if !m.closing.CompareAndSwap(false, true) {
		defer context.AfterFunc(ctx, m.hurry)()
		<-m.gone
		return m.closeErr
	}
	defer close(m.gone)
	defer m.hurry()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(m.patient, cancel)

	m.closeErr = m.finish(ctx, patience, m.releaseAll())
	for errors.Is(m.closeErr, table.ErrSuperseded) {
		m.closeErr = m.finish(ctx, patience, []chan struct{}{m.askForAgent()})
	}
	m.source.close()
	return m.closeErr
}

// finish waits for the agent's acknowledgements and then, if it runs in this process, for all other Deletes.
func (m *Member) finish(ctx context.Context, patience time.Duration, acknowledgements []chan struct{}) error {
	progressed := m.awaitReleases(ctx, acknowledgements, patience)
	local, owes := m.localAgent()
	switch {
	case local != nil:
		return local.finish(ctx, patience, progressed)
	case owes:
		return fmt.Errorf("%w: no agent was reached, so the SA may still have released registrations; %s",
			cmp.Or(ctx.Err(), kind.ErrRunDir), nextAgentDeletes)
	}
	return nil
}

// errUndrained is for an agent that stops with Deletes to do.
func errUndrained(ctx context.Context, left int, refusal error, remedy string) error {
	if refusal != nil {
		return fmt.Errorf("the SA still has released registrations (%d), since a Delete failed: %w; %s", left, refusal, remedy)
	}
	why := kind.ErrNoSA
	if ctx.Err() != nil {
		why = fmt.Errorf("%w before the SA had answered", ctx.Err())
	}
	return fmt.Errorf("%w, so it may still have released registrations (%d); %s", why, left, remedy)
}
