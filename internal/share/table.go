package share

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
)

const (
	// OutagePatience is how long a first registration with no deadline waits for an SA that is known to be away.
	OutagePatience = 30 * time.Second
	// releasePatience is how long a release waits for its Delete, which goes ahead in any case.
	releasePatience = 500 * time.Millisecond
)

// A table counts a client's handles, so that the agent hears only of the first and the last.
type table struct {
	byKey      map[agent.Key]*hold
	bySerial   map[uint64]*hold
	nextSerial uint64
	handles    int
	// releasing has a channel to close for each release that the agent has yet to acknowledge.
	releasing map[uint64]chan struct{}
}

// A hold is one wish at the agent, shared by handles.
type hold struct {
	next   *hold // with the same key
	serial uint64
	wish   agent.Wish
	state  agent.State
	refs   int32
	// restores counts the returns to Held, and earlier is the record before the last.
	restores uint32
	earlier  string
	// changed is made by whoever waits, and closed at the next change.
	changed chan struct{}
	feed    *feed // subscriptions only
}

func (h *hold) nextChange() <-chan struct{} {
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	return h.changed
}

func (h *hold) wake() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

// Acquire returns a handle once the SA has what w asks for. A subscription's notices go to inbox from before then.
func (m *Member) Acquire(ctx context.Context, w agent.Wish, handle *Handle, inbox *Inbox) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	*handle = Handle{member: m, inbox: inbox}
	m.mu.Lock()
	err := m.share(w, handle)
	if err == nil && handle.hold == nil {
		m.mu.Unlock()
		err = m.addHold(w, handle)
		m.mu.Lock()
	}
	if err == nil && handle.hold.state.Status != agent.Held {
		err = m.awaitGrant(ctx, handle.hold)
	}
	if err == nil {
		handle.restores = handle.hold.restores
	}
	m.mu.Unlock()
	if err != nil && handle.hold != nil {
		handle.release()
	}
	return err
}

// share gives the handle an existing hold if one serves. A hold that is lost does not: a newcomer must learn what
// the SA says now, as it would in another process.
func (m *Member) share(w agent.Wish, handle *Handle) error {
	if m.closed {
		return mad.ErrClosed
	}
	for h := m.byKey[w.Key]; h != nil; h = h.next {
		if h.state.Status == agent.Lost || h.state.Status == agent.Failed {
			continue
		}
		if h.restores == 0 && w == h.wish { // the agent checked this very wish against this very record
			m.refer(handle, h)
			break
		}
		if serves, err := w.ServedBy(h.wish, h.state); err != nil {
			return err
		} else if serves {
			m.refer(handle, h)
			break
		}
	}
	return nil
}

func (m *Member) refer(handle *Handle, h *hold) {
	handle.hold = h
	h.refs++
	m.handles++
	if handle.inbox != nil {
		h.feed.add(handle.inbox)
	}
}

func (m *Member) addHold(w agent.Wish, handle *Handle) error {
	m.sendMu.Lock()
	defer m.sendMu.Unlock()
	m.mu.Lock()
	if err := m.share(w, handle); err != nil || handle.hold != nil {
		m.mu.Unlock()
		return err
	}
	m.nextSerial++
	h := &hold{next: m.byKey[w.Key], serial: m.nextSerial, wish: w}
	if w.Key.Kind == agent.Inform {
		h.feed = new(feed)
	}
	m.byKey[w.Key], m.bySerial[h.serial] = h, h
	m.refer(handle, h)
	m.mu.Unlock()
	if m.link != nil {
		m.link.Hold(h.serial, w, agent.State{})
	} else {
		poke(m.needed)
	}
	return nil
}

// awaitGrant is called, and returns, with mu held.
func (m *Member) awaitGrant(ctx context.Context, h *hold) error {
	_, bounded := ctx.Deadline()
	for expired := false; ; {
		switch {
		case m.closed:
			return mad.ErrClosed
		case h.state.Status == agent.Refused:
			return h.state.Fault
		case h.state.Established():
			return nil
		case expired && h.state.Fault != nil && ctx.Err() == nil:
			return h.state.Fault
		case expired && h.state.Fault != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), h.state.Fault)
		case ctx.Err() != nil && !m.attached:
			return fmt.Errorf("%w while looking for the port's agent", ctx.Err())
		case ctx.Err() != nil && h.state.Fault == nil:
			return fmt.Errorf("%w before the SA had answered", ctx.Err())
		}
		var patience time.Duration
		if h.state.Fault != nil && !bounded && h.wish.Flags&agent.Wait == 0 {
			patience = OutagePatience
		}
		changed := h.nextChange()
		m.mu.Unlock()
		expired = !agent.Await(ctx, changed, patience)
		m.mu.Lock()
	}
}

func (t *table) remove(h *hold) {
	delete(t.bySerial, h.serial)
	switch first := t.byKey[h.wish.Key]; {
	case first == h && h.next == nil:
		delete(t.byKey, h.wish.Key)
	case first == h:
		t.byKey[h.wish.Key] = h.next
	default:
		for first.next != h {
			first = first.next
		}
		first.next = h.next
	}
	h.next = nil
}

// retire takes h out of the table, and returns what to wait on for the agent's acknowledgement.
func (t *table) retire(h *hold) chan struct{} {
	t.remove(h)
	done := make(chan struct{})
	t.releasing[h.serial] = done
	return done
}

func (m *Member) sendReleases(serials ...uint64) {
	m.sendMu.Lock()
	defer m.sendMu.Unlock()
	if m.link == nil {
		poke(m.needed)
		return
	}
	for _, serial := range serials {
		m.link.Release(serial)
	}
}

// releaseAll ends every handle, and refuses new ones.
func (m *Member) releaseAll() (acknowledgements []chan struct{}) {
	m.mu.Lock()
	m.closed, m.handles = true, 0
	m.failListings(mad.ErrClosed)
	var serials []uint64
	for serial, h := range m.bySerial {
		serials = append(serials, serial)
		m.retire(h)
		h.wake()
		h.feed.wakeAll()
	}
	for _, done := range m.releasing {
		acknowledgements = append(acknowledgements, done)
	}
	m.mu.Unlock()
	if len(serials) > 0 {
		m.sendReleases(serials...)
	}
	return acknowledgements
}

// Changed implements agent.Listener.
func (m *Member) Changed(serial uint64, s agent.State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.bySerial[serial]; h != nil {
		m.change(h, s)
	}
}

func (m *Member) change(h *hold, s agent.State) {
	was := h.state
	switch {
	case !was.Established() && s.Status == agent.Refused:
		m.remove(h)
	case !was.Established():
	case s.Status == agent.Pending:
		return
	case s.Status == agent.Refused:
		s.Status = agent.Failed
	case s.Status == agent.Held && (was.Status != agent.Held || was.Record != s.Record):
		h.restores++
		h.earlier = was.Record
	}
	if s.Record == "" {
		s.Record = was.Record
	}
	if h.state = s; s.Status == agent.Held {
		h.feed.resume()
	} else if s.Established() {
		h.feed.forgetReports()
		h.interrupt()
	}
	if s != was {
		h.wake()
	}
}

func (h *hold) interrupt() {
	if h.state.Established() {
		h.feed.interrupt()
	}
}

// Released implements agent.Listener.
func (m *Member) Released(serial uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if done := m.releasing[serial]; done != nil {
		delete(m.releasing, serial)
		close(done)
	}
}

// Reported implements agent.Listener.
func (m *Member) Reported(serial uint64, r agent.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if h := m.bySerial[serial]; h != nil && h.feed != nil {
		h.feed.deliver(r)
	}
}

// fail tells everyone that there is no agent to be had, and reports whether there is still a reason to find one.
func (m *Member) fail(err error) bool {
	why := agent.AsFault(err)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failListings(why)
	unplugged := errors.Is(err, mad.ErrPortGone) // an outage to wait out, as it is for a running agent
	for _, h := range m.bySerial {
		if s := h.state; !s.Established() && unplugged {
			if !why.Same(s.Fault) {
				m.change(h, agent.State{Fault: why})
			}
		} else if !s.Established() {
			m.change(h, agent.State{Status: agent.Refused, Fault: why})
		} else if !why.Same(s.Fault) {
			s.Status, s.Fault = agent.Lost, why
			m.change(h, s)
		}
	}
	for serial, done := range m.releasing {
		delete(m.releasing, serial)
		close(done)
	}
	return len(m.bySerial) > 0 || m.owes || unplugged
}
