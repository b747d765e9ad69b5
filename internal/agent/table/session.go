package table

import (
	"errors"
	"maps"
	"slices"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
)

// A ClientID names a client for its whole life, across agents.
type ClientID uint64

// A client outlives its sessions: its holds stay while it is stopped or reconnecting.
type client struct {
	id      ClientID
	holds   map[uint64]*hold
	session *Session // nil while detached
	// A hardened SA ignores the Sets beyond its cap for a kind. Those must hold up neither Deletes nor other kinds.
	deletes queue.Line[*entry]
	sets    [familyCount]queue.Line[*entry]
}

// inOrder returns the holds by their serials.
func (c *client) inOrder() (holds []*hold) {
	for _, serial := range slices.Sorted(maps.Keys(c.holds)) {
		holds = append(holds, c.holds[serial])
	}
	return holds
}

func (t *Table) client(id ClientID) *client {
	c := t.clients[id]
	if c == nil {
		c = &client{id: id, holds: map[uint64]*hold{}}
		t.clients[id] = c
	}
	return c
}

// A Session is one attachment of a client. Its methods may be called only while it IsCurrent.
type Session struct {
	table    *Table
	client   *client
	listener Listener
}

// Attach starts a session, in which the client names all that it has been granted and then calls Synced.
func (t *Table) Attach(id ClientID, l Listener) *Session {
	c := t.client(id)
	c.session = &Session{t, c, l}
	for _, h := range c.holds {
		h.claimed = false
	}
	return c.session
}

// IsCurrent is false once the session is detached or replaced, or its client is dropped.
func (s *Session) IsCurrent() bool { return s.client.session == s }

// Hold adds a hold, or claims one from an earlier session, where last is what the client was told of it.
// The outcome goes to the Listener.
func (s *Session) Hold(serial uint64, w kind.Wish, last State) {
	t := s.table
	h := s.client.holds[serial]
	w = t.reconcile(h, w, last)
	if h != nil && h.wish != w {
		t.release(h, true)
		h = nil
	}
	isNew := h == nil
	if isNew {
		if err := t.admit(s.client, w); err != nil {
			s.listener.Changed(serial, State{Status: Refused, Fault: kind.AsFault(err)})
			return
		}
		h = t.addHold(s.client, serial, w)
	}
	e, phase := h.entry, h.phase
	h.claimed = false // it is told once, at the end
	var refusal error
	if last.Established() {
		e.reclaim(h, last)
	} else {
		refusal = t.ask(h)
	}
	// A hold that was granted before stands even if it cannot be recorded: refusing it would be an early leave.
	if refusal == nil && (isNew || h.phase != phase) {
		if err := t.record(e, holdLine(h)); err != nil && !last.Established() {
			refusal = err
		}
	}
	if refusal != nil {
		t.refuse(h, kind.AsFault(refusal))
	}
	t.review(e)
	s.answer(h, refusal)
}

// answer tells the client how a hold that it has just named stands.
func (s *Session) answer(h *hold, refusal error) {
	h.claimed = true
	if refusal == nil && s.client.holds[h.serial] != h {
		refusal = h.wish.Conflict(h.entry.record) // found by the review
	}
	switch state := s.table.stateOf(h, h.entry.shown); {
	case errors.Is(refusal, ErrSuperseded):
	case refusal != nil:
		s.listener.Changed(h.serial, State{Status: Refused, Fault: kind.AsFault(refusal)})
	case state != State{}:
		h.tell(state)
	}
}

// ask starts a first registration, and decides it at once if the SA's record is known. A hold that was granted starts
// again too: its client never heard of the grant, and so must still be able to be refused.
func (t *Table) ask(h *hold) (refusal error) {
	e := h.entry
	e.holds.setPhase(h, asking)
	e.queueFor(h.client, len(e.holds.ungranted()) > 1)
	grant, refusal := t.outlookOf(e).admission(h.wish, e.record)
	if grant {
		e.holds.setPhase(h, granted)
	}
	return refusal
}

// queueFor has e's calls served in a client's turns, unless that would put another caller in a longer line.
func (e *entry) queueFor(c *client, othersAreAsking bool) {
	if !othersAreAsking || c.sets[e.key.Kind].Len() < e.caller.sets[e.key.Kind].Len() {
		e.caller = c
	}
}

// reclaim takes in what a client knows of a hold that an agent has granted, which may be more than the Ledger said.
func (e *entry) reclaim(h *hold, last State) {
	if h.phase != granted {
		e.holds.setPhase(h, granted)
		e.tomb.maybe |= h.wish.Parts
	}
	if last.Status != Held {
		e.confirmed = e.trusted() // the predecessor knew of a loss that it may not have written down
	}
	if last.CanCreate {
		e.kept |= kind.Create
	}
	if e.key.Replaceable() {
		e.revision = max(e.revision, last.Revision)
	} else if e.record == "" && e.key.Kind == kind.Multicast && kind.IsGroupRecord(last.Record) {
		e.record = last.Record
	}
}

// Synced releases whatever the client has not claimed in this session.
func (s *Session) Synced() {
	for _, h := range s.client.inOrder() {
		if !h.claimed {
			s.table.abandon(h, true)
		}
	}
}

// Release ends a hold, if there is one, and is always acknowledged.
func (s *Session) Release(serial uint64) {
	t := s.table
	if h := s.client.holds[serial]; h != nil {
		t.release(h, true)
		if t.awaitsDelete(h.entry) && t.sa.outage == nil && t.now >= t.cfg.DeletesAfter {
			h.entry.releases = append(h.entry.releases, release{s, serial})
			return
		}
	}
	s.listener.Released(serial)
}

// Detach ends the session and keeps the client's holds.
func (s *Session) Detach() {
	s.client.session = nil
	if len(s.client.holds) == 0 {
		delete(s.table.clients, s.client.id)
	}
}

// Holds counts a client's holds.
func (t *Table) Holds(id ClientID) int {
	if c := t.clients[id]; c != nil {
		return len(c.holds)
	}
	return 0
}

// Clients lists those that hold something or are attached.
func (t *Table) Clients() []ClientID { return slices.Sorted(maps.Keys(t.clients)) }

// Drop releases all that a dead client held, and returns how many holds that was.
func (t *Table) Drop(id ClientID) int {
	c := t.clients[id]
	if c == nil {
		return 0
	}
	c.session = nil
	delete(t.clients, id)
	holds := c.inOrder()
	for _, h := range holds {
		t.abandon(h, false)
	}
	return len(holds)
}

func (t *Table) addHold(c *client, serial uint64, w kind.Wish) *hold {
	h := &hold{client: c, entry: t.entry(w.Key), serial: serial, wish: w}
	h.entry.addHold(h)
	h.entry.tomb.outlive(w.Record, t.now)
	c.holds[serial] = h
	t.holds++
	return h
}

func (t *Table) removeHold(h *hold, refused bool) {
	h.entry.removeHold(h, refused)
	delete(h.client.holds, h.serial)
	t.holds--
}

// endHold removes a hold and records that. A release that cannot be recorded still happens: the worst that a successor
// can make of it is to keep the record until the client, or its death, says otherwise.
func (t *Table) endHold(h *hold, refused bool) {
	t.removeHold(h, refused)
	_ = t.record(h.entry, Line{Op: OpRelease, Client: h.client.id, Serial: h.serial, Wish: kind.Wish{Key: h.wish.Key}})
}

// abandon ends a hold for which no Release has come. If it was on behalf of another program, the record stays.
func (t *Table) abandon(h *hold, asked bool) {
	h.entry.kept |= h.wish.Flags & kind.OnBehalf
	t.release(h, asked)
}

// release ends a hold. asked is false if its client has died.
func (t *Table) release(h *hold, asked bool) {
	e := h.entry
	e.tomb.unasked = !asked
	t.endHold(h, false)
	e.queueFor(h.client, len(e.holds.ungranted()) > 0)
	t.review(e)
}
