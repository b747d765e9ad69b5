package share

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

const (
	// OutagePatience is when a first registration with no deadline gives up, if something is known to be in its way.
	OutagePatience = 30 * time.Second
	// releasePatience is how long a release waits for its Delete, which goes ahead in any case.
	releasePatience = 500 * time.Millisecond
)

// holds is a client's table. It counts handles, so that the agent hears only of the first and the last, and knows
// nothing of how its link was found.
type holds struct {
	// needed is poked when there is something to say, and no link.
	needed chan struct{}

	// sendMu keeps messages to the agent in the order of the table's changes. It is taken before the agent's lock,
	// which is taken before mu.
	sendMu sync.Mutex
	link   link

	mu         sync.Mutex // guards the rest, and all holds, handles and inboxes
	byKey      map[kind.Key]*hold
	bySerial   map[uint64]*hold
	nextSerial uint64
	handles    int
	// releasing has a channel to close for each release that the agent has yet to acknowledge.
	releasing map[uint64]chan struct{}
	replacing map[*hold]*replacing
	listings  []*listing

	closed, attached bool
	// owes says that the last agent was left with holds or releases that no agent has heard of since.
	owes     bool
	local    localAgent
	lastBeat Stats
}

func newHolds() *holds {
	return &holds{
		needed: make(chan struct{}, 1),
		byKey:  map[kind.Key]*hold{}, bySerial: map[uint64]*hold{}, releasing: map[uint64]chan struct{}{},
		replacing: map[*hold]*replacing{},
	}
}

// Acquire returns a handle once the SA has what w asks for. A subscription's notices go to inbox from before then.
func (t *holds) Acquire(ctx context.Context, w kind.Wish, handle *Handle, inbox *Inbox) error {
	err := t.acquire(ctx, w, handle, inbox)
	if !t.refusedByIdleOwner(err) {
		return err
	}
	// The other run directory may have released everything, and then lets go of the guard at its next beat.
	for start, tries := time.Now(), 0; t.refusedByIdleOwner(err) && time.Since(start) < guardWaitForeign; tries++ {
		agent.Await(ctx, nil, guardBackoff.Limit(tries))
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		err = t.acquire(ctx, w, handle, inbox)
	}
	return err
}

// refusedByIdleOwner tells an owner's refusal, which comes at once, from a failed election, which has waited already.
func (t *holds) refusedByIdleOwner(err error) bool {
	if !errors.Is(err, kind.ErrForeignAgent) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.attached
}

func (t *holds) acquire(ctx context.Context, w kind.Wish, handle *Handle, inbox *Inbox) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	*handle = Handle{holds: t, inbox: inbox}
	t.mu.Lock()
	err := t.share(w, handle)
	if err == nil && handle.hold == nil {
		t.mu.Unlock()
		err = t.addHold(w, handle)
		t.mu.Lock()
	}
	if err == nil && handle.hold.state.Status != table.Held {
		err = t.awaitGrant(ctx, handle.hold)
	}
	if err == nil {
		handle.restores = handle.hold.restores
	}
	t.mu.Unlock()
	if err != nil && handle.hold != nil {
		handle.release()
	}
	return err
}

// share gives the handle an existing hold if one serves. A hold that is lost does not: a newcomer must learn what
// the SA says now, as it would in another process.
func (t *holds) share(w kind.Wish, handle *Handle) error {
	if t.closed {
		return mad.ErrClosed
	}
	for h := t.byKey[w.Key]; h != nil; h = h.next {
		h.checkLease()
		if h.state.Status == table.Lost || h.state.Status == table.Failed {
			continue
		}
		if h.restores == 0 && w == h.wish { // the agent checked this very wish against this very record
			t.refer(handle, h)
			break
		}
		if serves, err := h.state.Serves(h.wish, w); err != nil {
			return err
		} else if serves {
			t.refer(handle, h)
			break
		}
	}
	return nil
}

func (t *holds) refer(handle *Handle, h *hold) {
	handle.hold = h
	h.refs++
	t.handles++
	if handle.inbox != nil {
		h.feed.add(handle.inbox)
	}
}

func (t *holds) addHold(w kind.Wish, handle *Handle) error {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	t.mu.Lock()
	err := t.share(w, handle)
	if err != nil || handle.hold != nil {
		t.mu.Unlock()
		return err
	}
	t.nextSerial++
	h := &hold{next: t.byKey[w.Key], serial: t.nextSerial, wish: w}
	if handle.inbox != nil {
		h.feed = new(feed)
	}
	if w.Key.Replaceable() {
		h.state.Revision = table.FirstRevision
	}
	first := h.state
	t.byKey[w.Key], t.bySerial[h.serial] = h, h
	t.refer(handle, h)
	t.mu.Unlock()
	if t.link != nil {
		t.link.Hold(h.serial, w, first)
	} else {
		poke(t.needed)
	}
	return nil
}

// awaitGrant is called, and returns, with mu held.
func (t *holds) awaitGrant(ctx context.Context, h *hold) error {
	_, hasDeadline := ctx.Deadline()
	givesUp, giveUpAt := !hasDeadline && h.wish.Flags&kind.Wait == 0, time.Now().Add(OutagePatience)
	for {
		obstacle, patience := h.state.Fault, time.Duration(0)
		switch {
		case t.closed:
			return mad.ErrClosed
		case h.state.Status == table.Refused:
			return obstacle
		case h.state.Established():
			return nil
		case ctx.Err() != nil && obstacle != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), obstacle)
		case ctx.Err() != nil && !t.attached:
			return fmt.Errorf("%w while looking for the port's agent", ctx.Err())
		case ctx.Err() != nil:
			return fmt.Errorf("%w before the SA had answered", ctx.Err())
		case givesUp && obstacle != nil:
			patience = time.Until(giveUpAt)
			if patience <= 0 {
				return obstacle
			}
		}
		changed := h.nextChange()
		t.mu.Unlock()
		agent.Await(ctx, changed, patience)
		t.mu.Lock()
	}
}

func (t *holds) remove(h *hold) {
	delete(t.bySerial, h.serial)
	delete(t.replacing, h)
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
func (t *holds) retire(h *hold) chan struct{} {
	t.remove(h)
	done := make(chan struct{})
	t.releasing[h.serial] = done
	return done
}

func (t *holds) sendReleases(serials ...uint64) {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	if t.link == nil {
		poke(t.needed)
		return
	}
	for _, serial := range serials {
		t.link.Release(serial)
	}
}

// releaseAll ends every handle, and refuses new ones. A hold with OnBehalf is not released, so that its record stays: the
// agent ends it when it finds this client gone.
func (t *holds) releaseAll() (acknowledgements []chan struct{}) {
	t.mu.Lock()
	t.closed, t.handles = true, 0
	t.failListings(mad.ErrClosed)
	var serials []uint64
	for serial, h := range t.bySerial {
		if h.wish.Flags&kind.OnBehalf != 0 {
			t.remove(h)
		} else {
			t.retire(h)
			serials = append(serials, serial)
		}
		h.wake()
		h.feed.wakeAll()
	}
	acknowledgements = slices.Collect(maps.Values(t.releasing))
	t.mu.Unlock()
	if len(serials) > 0 {
		t.sendReleases(serials...)
	}
	return acknowledgements
}

// askForAgent is for an owner whose epoch ended with Deletes to do. It releases a serial that no hold has, which the
// next agent acknowledges at once.
func (t *holds) askForAgent() chan struct{} {
	const unused = 0
	done := make(chan struct{})
	t.mu.Lock()
	t.releasing[unused], t.owes = done, !t.attached
	t.mu.Unlock()
	t.sendReleases(unused)
	return done
}

// awaitReleases waits until all are acknowledged or they stall, and returns when the last one was. They finish in any
// order, so a stall is judged by their count.
func (t *holds) awaitReleases(ctx context.Context, acknowledgements []chan struct{}, patience time.Duration) time.Time {
	left, progressed := len(acknowledgements), time.Now()
	for _, done := range acknowledgements {
		for !agent.Await(ctx, done, patience/10) {
			t.mu.Lock()
			if n := len(t.releasing); n < left {
				left, progressed = n, time.Now()
			}
			t.mu.Unlock()
			if ctx.Err() != nil || time.Since(progressed) >= patience {
				return progressed
			}
		}
	}
	return time.Now()
}

// neverHeld reports whether no journal can have a hold of this table.
func (t *holds) neverHeld() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.nextSerial == 0
}
