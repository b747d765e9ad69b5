package share

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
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
	ID       table.ClientID
	Presence Presence
	// Note is what the client wrote of itself: its process id, a space and its command.
	Note string
}

// A Status lists what the port's agent keeps, and for whom.
type Status struct {
	Stats
	Clients []Client
	Rows    []table.Row
}

func (o *owner) stats() Stats {
	s := Stats{Stats: o.agent.Stats(), Epoch: o.epoch.number, Warning: o.warning()}
	o.mu.Lock()
	defer o.mu.Unlock()
	s.DeadClients, s.DeadHolds = o.deadClients, o.deadHolds
	return s
}

func (o *owner) status() Status {
	o.reap(true)
	s := Status{Stats: o.stats(), Rows: o.agent.Rows(), Clients: []Client{{o.self.id, Owner, o.self.note}}}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return s
	}
	for id, c := range o.clients {
		shown := Client{ID: id, Presence: Unknown}
		_ = o.withLock(id, c, func(lock rundir.Observer) { shown.Presence, shown.Note = Away, string(lock.Note()) })
		if c.peer != nil {
			shown.Presence = Connected
		}
		if !c.dropped {
			s.Clients = append(s.Clients, shown)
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
		p.out.send(&frame{verb: verbRow, wish: row.Wish, state: row.State, holders: row.Holders, protection: row.Protection})
	}
	p.out.send(&frame{verb: verbStatusEnd, stats: &s.Stats})
	return true
}

// A listing is a request for the Status. holds.mu guards it until done is closed.
type listing struct {
	done   chan struct{}
	asked  bool
	status Status
	err    error
}

// Status asks the agent, whichever process runs it. Dead clients are cleared away first.
func (t *holds) Status(ctx context.Context) (Status, error) {
	l := &listing{done: make(chan struct{})}
	t.sendMu.Lock()
	t.mu.Lock()
	closed := t.closed
	if !closed {
		t.listings = append(t.listings, l)
	}
	t.mu.Unlock()
	t.askForListings()
	t.sendMu.Unlock()
	if closed {
		return Status{}, mad.ErrClosed
	}
	if !agent.Await(ctx, l.done, 0) {
		return Status{}, ctx.Err()
	}
	return l.status, l.err
}

// askForListings is called with sendMu held.
func (t *holds) askForListings() {
	if t.link == nil {
		poke(t.needed)
		return
	}
	t.mu.Lock()
	unasked := 0
	for _, l := range t.listings {
		if !l.asked {
			l.asked = true
			unasked++
		}
	}
	t.mu.Unlock()
	for range unasked {
		t.link.askStatus()
	}
}

// listed answers the oldest request.
func (t *holds) listed(s Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.listings) > 0 {
		t.listings[0].status = s
		close(t.listings[0].done)
		t.listings = t.listings[1:]
	}
}

// failListings is called with mu held.
func (t *holds) failListings(err error) {
	for _, l := range t.listings {
		l.err = err
		close(l.done)
	}
	t.listings = nil
}

// MemberStats describe one client, and the agent as of its last beat.
type MemberStats struct {
	Stats
	Owner, Attached bool
	Handles, Holds  int
}

func (t *holds) heardBeat(s Stats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastBeat = s
}

// Stats never waits for another process.
func (t *holds) Stats() MemberStats {
	t.mu.Lock()
	s := MemberStats{Stats: t.lastBeat, Owner: t.local != nil, Attached: t.attached, Handles: t.handles, Holds: len(t.bySerial)}
	local := t.local
	t.mu.Unlock()
	if local != nil {
		s.Stats = local.stats()
	}
	return s
}
