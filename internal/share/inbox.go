package share

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
)

// An Event is a notice, or a Gap where some may be missing.
type Event struct {
	Notice sa.Notice
	Gap    bool
}

// An Inbox buffers one subscriber's events. holds.mu guards it.
type Inbox struct {
	// Wants picks the notices. It runs under the lock.
	Wants func(*sa.Notice) bool
	// Limit is how many events are kept for a subscriber that does not read.
	Limit int

	events []Event
	ready  chan struct{} // made by the consumer when it waits
}

// put drops the newest when the inbox is full, so that the Gap stands where the loss is.
func (in *Inbox) put(e Event) {
	n := len(in.events)
	if n >= in.Limit {
		e = Event{Gap: true}
	}
	if e.Gap && n > 0 && in.events[n-1].Gap {
		return
	}
	in.events = append(in.events, e)
	in.wake()
}

func (in *Inbox) wake() {
	if in.ready != nil {
		close(in.ready)
		in.ready = nil
	}
}

// NextEvent waits for an event. Once the handle is released it returns mad.ErrClosed.
func (h *Handle) NextEvent(ctx context.Context) (Event, error) {
	t, in := h.holds, h.inbox
	if t == nil {
		return Event{}, mad.ErrClosed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		switch {
		case h.released || t.closed:
			return Event{}, mad.ErrClosed
		case ctx.Err() != nil:
			return Event{}, ctx.Err()
		case len(in.events) > 0:
			e := in.events[0]
			in.events = in.events[1:]
			return e, nil
		}
		ready := make(chan struct{})
		in.ready = ready
		t.mu.Unlock()
		agent.Await(ctx, ready, 0)
		t.mu.Lock()
	}
}

// A feed hands a subscription's Reports to its inboxes. A nil feed, as other kinds have, ignores every call.
type feed struct {
	inboxes map[*Inbox]struct{}
	// interrupted lasts from when Reports may stop until they are known to flow; unmarked, until a Gap has said so.
	interrupted, unmarked bool
	// The agent removes the port's copies, but a new one has not seen the last Reports.
	repeats reports.Repeats
}

func (f *feed) add(in *Inbox) {
	if f.inboxes == nil {
		f.inboxes = map[*Inbox]struct{}{}
	}
	f.inboxes[in] = struct{}{}
}

func (f *feed) remove(in *Inbox) {
	delete(f.inboxes, in)
	in.events = nil
	in.wake()
}

func (f *feed) wakeAll() {
	if f != nil {
		for in := range f.inboxes {
			in.wake()
		}
	}
}

func (f *feed) interrupt() {
	if f != nil {
		f.interrupted, f.unmarked = true, true
	}
}

// resume gives the Gap only now, so that a subscriber who reacts by reading the SA's state misses nothing after.
func (f *feed) resume() {
	if f != nil && f.interrupted {
		f.interrupted = false
		f.markGap()
	}
}

func (f *feed) markGap() {
	f.unmarked = false
	for in := range f.inboxes {
		in.put(Event{Gap: true})
	}
}

// forgetReports is for a new SM, which counts its TIDs from the start.
func (f *feed) forgetReports() {
	if f != nil {
		f.repeats = reports.Repeats{}
	}
}

func (f *feed) deliver(r reports.Report) {
	fate := f.repeats.Sift(r)
	if fate == reports.DropWithGap || fate == reports.Deliver && f.unmarked {
		f.markGap()
	}
	if fate != reports.Deliver {
		return
	}
	var e Event
	_ = e.Notice.Decode(r.Notice[:])
	for in := range f.inboxes {
		if in.Wants(&e.Notice) {
			in.put(e)
		}
	}
}
