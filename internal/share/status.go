package share

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
)

// Stats describe the port's agent.
type Stats struct {
	agent.Stats
	Epoch uint64
	// DeadClients counts those that died with holds, and DeadHolds their holds.
	DeadClients, DeadHolds uint64
	Warning                string
}

// Presence is how the owner sees a client. The values cross the socket.
type Presence uint8

// A client is Away if it lives but has no connection, and Unknown if its lock file is missing too.
const (
	Owner Presence = iota
	Connected
	Away
	Unknown
)

// A Client is a member, as shown to people.
type Client struct {
	ID       agent.ClientID
	Presence Presence
	// Note is what the client wrote of itself: its process id, a space and its command.
	Note string
}

// A Status lists what the port's agent keeps, and for whom.
type Status struct {
	Stats
	Clients []Client
	Rows    []agent.Row
}

func (o *owner) stats() Stats {
	s := Stats{Stats: o.agent.Stats(), Epoch: o.epoch.number, Warning: o.warning()}
	o.mu.Lock()
	defer o.mu.Unlock()
	s.DeadClients, s.DeadHolds = o.deadClients, o.deadHolds
	return s
}

func (o *owner) status() Status {
	o.reapConnected()
	o.reap()
	s := Status{Stats: o.stats(), Rows: o.agent.Rows(), Clients: []Client{{o.member.id, Owner, o.member.note}}}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return s
	}
	for id, l := range o.lives {
		c := Client{ID: id, Presence: Unknown}
		if l.observer != nil {
			c.Presence, c.Note = Away, string(l.observer.Note())
		}
		if l.peer != nil {
			c.Presence = Connected
		}
		if !l.dropped {
			s.Clients = append(s.Clients, c)
		}
	}
	return s
}

// sendStatus writes a listing no faster than the member reads it.
func (o *owner) sendStatus(p *peer) bool {
	select {
	case o.listings <- struct{}{}:
		defer func() { <-o.listings }()
	case <-o.ctx.Done():
		return false
	}
	s := o.status()
	for i := range s.Clients {
		p.out.send(&frame{verb: verbClient, client: &s.Clients[i]})
	}
	for _, row := range s.Rows {
		if !p.out.drain(o.ctx, listingTime) {
			return false
		}
		p.out.send(&frame{verb: verbRow, wish: row.Wish, state: row.State, holders: row.Holders})
	}
	p.out.send(&frame{verb: verbStatusEnd, stats: &s.Stats})
	return true
}

// A listing is a request for the Status. Member.mu guards it until done is closed.
type listing struct {
	done   chan struct{}
	asked  bool
	status Status
	err    error
}

// Status asks the agent, whichever process runs it. Dead clients are cleared away first.
func (m *Member) Status(ctx context.Context) (Status, error) {
	l := &listing{done: make(chan struct{})}
	m.sendMu.Lock()
	m.mu.Lock()
	closed := m.closed
	if !closed {
		m.listings = append(m.listings, l)
	}
	m.mu.Unlock()
	m.askForListings()
	m.sendMu.Unlock()
	if closed {
		return Status{}, mad.ErrClosed
	}
	if !agent.Await(ctx, l.done, 0) {
		return Status{}, ctx.Err()
	}
	return l.status, l.err
}

// askForListings is called with sendMu held.
func (m *Member) askForListings() {
	if m.link == nil {
		poke(m.needed)
		return
	}
	m.mu.Lock()
	unasked := 0
	for _, l := range m.listings {
		if !l.asked {
			l.asked = true
			unasked++
		}
	}
	m.mu.Unlock()
	for range unasked {
		m.link.askStatus()
	}
}

// listed answers the oldest request.
func (m *Member) listed(s Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.listings) > 0 {
		m.listings[0].status = s
		close(m.listings[0].done)
		m.listings = m.listings[1:]
	}
}

// failListings is called with mu held.
func (m *Member) failListings(err error) {
	for _, l := range m.listings {
		l.err = err
		close(l.done)
	}
	m.listings = nil
}

// MemberStats describe one client, and the agent as of its last beat.
type MemberStats struct {
	Stats
	Owner, Attached bool
	Handles, Holds  int
}

// Stats never waits for another process.
func (m *Member) Stats() MemberStats {
	m.mu.Lock()
	s := MemberStats{Stats: m.lastBeat, Owner: m.owner != nil, Attached: m.attached, Handles: m.handles, Holds: len(m.bySerial)}
	o := m.owner
	m.mu.Unlock()
	if o != nil {
		s.Stats = o.stats()
	}
	return s
}
