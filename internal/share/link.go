package share

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// A link leads from a table of holds to the agent, in this process or another. The answers come to the table, which is
// a table.Listener.
type link interface {
	Hold(serial uint64, w kind.Wish, last table.State)
	Synced()
	Release(serial uint64)
	Replace(serial uint64, p table.Proposal)
	Deleted(d agent.Deletion)
	askStatus()
}

// A localAgent is what more can be asked of an agent in this process.
type localAgent interface {
	stats() Stats
	// finish deletes what nobody holds. It returns table.ErrSuperseded if another agent must.
	finish(ctx context.Context, patience time.Duration, progressed time.Time) error
}

// attach tells a new agent all that the table holds. local is nil if another process runs it.
func (t *holds) attach(l link, local localAgent) {
	type claim struct {
		serial uint64
		wish   kind.Wish
		last   table.State
	}
	var granted, asking []claim
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	t.link = l
	t.mu.Lock()
	t.attached, t.owes, t.local = true, false, local
	for serial, h := range t.bySerial {
		h.checkLease()
		c := claim{serial, h.wish, h.state}
		c.last.Fault = nil
		if c.last.Established() {
			granted = append(granted, c)
		} else {
			asking = append(asking, c)
		}
	}
	releases := slices.Collect(maps.Keys(t.releasing))
	t.mu.Unlock()

	// What was granted goes first, so that no release can cost it its record. What is new goes last, in the order of
	// asking. By then Synced has ended every hold that was released before, so none of those can conflict with it.
	for _, c := range granted {
		l.Hold(c.serial, c.wish, c.last)
	}
	for _, serial := range releases {
		l.Release(serial)
	}
	l.Synced()
	slices.SortFunc(asking, func(a, b claim) int { return cmp.Compare(a.serial, b.serial) })
	for _, c := range asking {
		l.Hold(c.serial, c.wish, c.last)
	}
	t.repeatReplacements(l)
	t.askForListings()
}

// detach leaves the handles as they are: the SA has heard of no change.
func (t *holds) detach() {
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	t.link = nil
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attached, t.owes, t.local = false, len(t.bySerial)+len(t.releasing) > 0, nil
	for _, h := range t.bySerial {
		h.interrupt()
	}
	for _, l := range t.listings {
		l.asked = false
	}
}

// localAgent returns the agent if it runs here, and whether an agent has yet to hear of something.
func (t *holds) localAgent() (local localAgent, owes bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.local, t.owes
}

// Changed implements table.Listener.
func (t *holds) Changed(serial uint64, s table.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.bySerial[serial]; h != nil {
		t.change(h, s)
	}
}

func (t *holds) change(h *hold, s table.State) {
	if !h.state.Established() && s.Status == table.Refused {
		t.remove(h)
	}
	if s.Revision != 0 {
		t.follow(h, s.Record)
	}
	h.change(s)
}

// Released implements table.Listener. An agent of this process can still speak between detach and its end. That is
// ignored, so that the next agent is asked and Close waits for its answer.
func (t *holds) Released(serial uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if done := t.releasing[serial]; done != nil && t.attached {
		delete(t.releasing, serial)
		close(done)
	}
}

// Reported implements table.Listener.
func (t *holds) Reported(serial uint64, r reports.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.bySerial[serial]; h != nil && h.feed != nil {
		h.feed.deliver(r)
	}
}

// fail tells everyone that there is no agent to be had, and reports whether there is still a reason to find one.
func (t *holds) fail(err error) bool {
	why := kind.AsFault(err)
	unplugged := errors.Is(err, mad.ErrPortGone) // an outage to wait out, as it is for a running agent
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failListings(why)
	for _, h := range t.bySerial {
		switch s := h.state; {
		case !s.Established() && !unplugged:
			t.change(h, table.State{Status: table.Refused, Fault: why})
		case why.Same(s.Fault):
		case !s.Established():
			t.change(h, table.State{Fault: why})
		default:
			t.change(h, table.State{Status: table.Lost, CanCreate: s.CanCreate, Fault: why})
		}
	}
	for serial, done := range t.releasing {
		delete(t.releasing, serial)
		close(done)
	}
	return len(t.bySerial) > 0 || t.owes || unplugged
}
