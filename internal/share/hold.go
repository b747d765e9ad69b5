package share

import (
	"cmp"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// A hold is one wish at the agent, shared by handles. holds.mu guards it.
type hold struct {
	next   *hold // with the same key
	serial uint64
	wish   kind.Wish
	state  table.State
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

func (h *hold) change(s table.State) {
	was := h.state
	switch {
	case !was.Established():
	case s.Status == table.Pending:
		return
	case s.Status == table.Refused:
		s.Status = table.Failed
	case s.Status == table.Held && (was.Status != table.Held || was.Record != s.Record):
		h.restores++
		h.earlier = was.Record
	}
	s.Record, s.Revision = cmp.Or(s.Record, was.Record), cmp.Or(s.Revision, was.Revision)
	h.state = s
	if s.Status == table.Held {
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

// checkLease runs before anyone sees the state, since the agent may be stopped. It returns the time that is left, or 0
// if no lease is running.
func (h *hold) checkLease() time.Duration {
	if h.state.Status != table.Held || h.state.Expires.IsZero() {
		return 0
	}
	left := time.Until(h.state.Expires)
	if left <= 0 {
		h.change(table.State{Status: table.Lost, Fault: kind.ErrLeaseExpired})
	}
	return max(left, 0)
}
