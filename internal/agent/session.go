package agent

import (
	"errors"
	"fmt"
	"slices"
)

// A Listener hears what becomes of a client's holds. It is called under the agent's lock, so it must not block or
// call the agent.
type Listener interface {
	Changed(serial uint64, s State)
	// Released says that the SA has been told, or that it cannot be told for now and will be later.
	Released(serial uint64)
	Reported(serial uint64, r Report)
}

// A client outlives its sessions: its holds stay while it is stopped or reconnecting. Agent.mu guards it.
type client struct {
	id      ClientID
	holds   map[uint64]*hold
	session *Session // nil while detached
}

// A Session is one attachment of a client. It does nothing once it is detached or replaced.
type Session struct {
	agent    *Agent
	client   *client
	listener Listener
}

// A release waits for its key's Delete.
type release struct {
	session *Session
	serial  uint64
}

// Attach starts a session, in which the client names all that it holds and then calls Synced.
func (a *Agent) Attach(id ClientID, l Listener) *Session {
	a.mu.Lock()
	defer a.mu.Unlock()
	c := a.client(id)
	c.session = &Session{a, c, l}
	for _, h := range c.holds {
		h.claimed = false
	}
	return c.session
}

// enter takes the lock, unless the session is over.
func (s *Session) enter() bool {
	s.agent.mu.Lock()
	if s.agent.closed || s.client.session != s {
		s.agent.mu.Unlock()
		return false
	}
	return true
}

// Hold adds a hold, or claims one from an earlier session, where last is what the client was told of it.
// The outcome goes to the Listener.
func (s *Session) Hold(serial uint64, w Wish, last State) {
	if !s.enter() {
		return
	}
	a := s.agent
	defer a.mu.Unlock()
	h := s.client.holds[serial]
	if h != nil && h.wish != w {
		a.release(h)
		h = nil
	}
	if h == nil {
		if err := a.admit(s.client, serial, w, last.Established()); err != nil {
			if !errors.Is(err, ErrSuperseded) {
				s.listener.Changed(serial, State{Status: Refused, Fault: AsFault(err)})
			}
			return
		}
		h = a.addHold(s.client, serial, w)
	}
	e := h.entry
	wasGranted, before := h.granted, e.claimable()
	h.claimed, h.granted, h.told = true, false, State{}
	if last.Established() {
		e.establish(h)
		e.maybe |= w.Parts
		e.noteWish(w)
		if last.CanCreate {
			e.flags |= Create
		}
		if e.record == "" && len(last.Record) == memberRecordSz {
			e.record = last.Record
		}
	}
	if e.tries == 0 {
		e.retryAt = 0
	}
	if wasGranted && h.granted && e.claimable() == before {
		h.tell(a.stateOf(h)) // a review visits every holder, and after a takeover every holder comes here
		return
	}
	a.review(e)
}

// claimable is all of an entry that the claim of a granted hold can change.
type claimable struct {
	maybe   Parts
	flags   Flags
	record  string
	retryAt moment
}

func (e *entry) claimable() claimable { return claimable{e.maybe, e.flags, e.record, e.retryAt} }

// admit checks a new hold, and records it.
func (a *Agent) admit(c *client, serial uint64, w Wish, granted bool) error {
	if err := w.Check(); err != nil {
		return err
	}
	e := a.entries[w.Key]
	switch {
	case len(c.holds) >= MaxHoldsPerClient:
		return errLimit("registrations for one client", MaxHoldsPerClient)
	case a.holds >= MaxHolds:
		return errLimit("holds on one port", MaxHolds)
	case e == nil && len(a.entries) >= MaxEntries:
		return errLimit("registrations on one port", MaxEntries)
	case e != nil && len(e.holds) >= MaxHoldsPerKey:
		return errLimit("different holds of one registration", MaxHoldsPerKey)
	case e != nil && len(e.holds) > 0 && w.Key.Kind == Service:
		if err := conflict(w, e.holds[0].wish.Record); err != nil {
			return err
		}
	}
	// A hold that was granted before stands even if it cannot be recorded: refusing it would be an early leave.
	if err := a.record(Line{OpHold, c.id, serial, w}); err != nil && !granted {
		return err
	}
	return nil
}

func errLimit(what string, limit int) error {
	return fmt.Errorf("%w: at most %d %s; release some", ErrLimit, limit, what)
}

// Synced releases whatever the client has not claimed in this session.
func (s *Session) Synced() {
	if !s.enter() {
		return
	}
	defer s.agent.mu.Unlock()
	for _, h := range s.client.holds {
		if !h.claimed {
			s.agent.release(h)
		}
	}
}

// Release ends a hold, if there is one, and is always acknowledged.
func (s *Session) Release(serial uint64) {
	if !s.enter() {
		return
	}
	a := s.agent
	defer a.mu.Unlock()
	h := s.client.holds[serial]
	if h == nil {
		s.listener.Released(serial)
		return
	}
	a.release(h)
	if a.deleting(h.entry) && !a.releasesMustWait() {
		a.releases[h.entry] = append(a.releases[h.entry], release{s, serial})
	} else {
		s.listener.Released(serial)
	}
}

// Detach ends the session and keeps the client's holds.
func (s *Session) Detach() {
	if !s.enter() {
		return
	}
	defer s.agent.mu.Unlock()
	s.client.session = nil
	if len(s.client.holds) == 0 {
		delete(s.agent.clients, s.client.id)
	}
}

// Holds counts the client's holds.
func (s *Session) Holds() int {
	s.agent.mu.Lock()
	defer s.agent.mu.Unlock()
	return len(s.client.holds)
}

// Drop releases all that a dead client held, and returns how many holds that was.
func (a *Agent) Drop(id ClientID) (holds int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	c := a.clients[id]
	if c == nil || a.closed {
		return 0
	}
	c.session, holds = nil, len(c.holds)
	delete(a.clients, id)
	for _, h := range c.holds {
		a.release(h)
	}
	return holds
}

// Clients lists those that hold something or are attached.
func (a *Agent) Clients() []ClientID {
	a.mu.Lock()
	defer a.mu.Unlock()
	ids := make([]ClientID, 0, len(a.clients))
	for id := range a.clients {
		ids = append(ids, id)
	}
	return ids
}

func (a *Agent) client(id ClientID) *client {
	c := a.clients[id]
	if c == nil {
		c = &client{id: id, holds: map[uint64]*hold{}}
		a.clients[id] = c
	}
	return c
}

func (a *Agent) entry(key Key) *entry {
	e := a.entries[key]
	if e == nil {
		e = &entry{key: key}
		a.entries[key] = e
	}
	return e
}

func (a *Agent) addHold(c *client, serial uint64, w Wish) *hold {
	e := a.entry(w.Key)
	if len(e.holds) == 0 && w.Key.Kind == Service && e.record != w.Record {
		// The SA has, or is about to get, the record of an earlier holder.
		e.confirmed, e.overtaken = 0, e.busy
		e.late.deletes |= e.late.sets
	}
	h := &hold{client: c, entry: e, serial: serial, wish: w}
	e.holds, c.holds[serial] = append(e.holds, h), h
	a.holds++
	return h
}

func (a *Agent) removeHold(h *hold) {
	e := h.entry
	i := slices.Index(e.holds, h)
	e.holds = slices.Delete(e.holds, i, i+1)
	delete(h.client.holds, h.serial)
	a.holds--
	if len(e.holds) == 0 {
		e.loss, e.failed, e.unheard, e.tries, e.retryAt = nil, false, false, 0, 0
		e.flags &^= Create
	}
}

// end removes a hold and records that. A release that cannot be recorded still happens: the worst that a successor
// can make of it is to restore the record until the client, or its death, says otherwise.
func (a *Agent) end(h *hold) {
	a.removeHold(h)
	_ = a.record(Line{OpRelease, h.client.id, h.serial, Wish{Key: h.wish.Key}})
}

func (a *Agent) release(h *hold) {
	a.end(h)
	a.review(h.entry)
}

func (a *Agent) acknowledgeReleases(e *entry) {
	for _, r := range a.releases[e] {
		if r.session.client.session == r.session {
			r.session.listener.Released(r.serial)
		}
	}
	delete(a.releases, e)
}
