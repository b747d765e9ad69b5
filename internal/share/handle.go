package share

import (
	"context"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// A Handle is one reference to a hold. holds.mu guards it. The zero Handle is released.
type Handle struct {
	holds *holds
	hold  *hold
	inbox *Inbox
	// restores is the hold's count when this handle was granted.
	restores uint32
	released bool
}

// A Snapshot is a handle's state at one moment.
type Snapshot struct {
	table.State
	// Restores counts the returns to Held since the grant, and Earlier is the Record before the last of them.
	Restores uint32
	Earlier  string
	Released bool
	// Refusal is why a replacement that no caller waited for was not made.
	Refusal *kind.Fault
}

// Release always takes effect. It waits a moment for the SA, so that in the usual case the record is gone on return.
func (h *Handle) Release(ctx context.Context) {
	if done := h.release(); done != nil && !isClosed(done) {
		agent.Await(ctx, done, releasePatience)
	}
}

func (h *Handle) release() (done chan struct{}) {
	t := h.holds
	if t == nil {
		return nil
	}
	t.mu.Lock()
	if h.released || t.closed {
		t.mu.Unlock()
		return nil
	}
	h.released = true
	t.handles--
	h.hold.wake()
	if h.inbox != nil {
		h.hold.feed.remove(h.inbox)
	}
	h.hold.refs--
	if h.hold.refs == 0 && h.hold.state.Status != table.Refused {
		done = t.retire(h.hold)
	}
	t.mu.Unlock()
	if done != nil {
		t.sendReleases(h.hold.serial)
	}
	return done
}

// Snapshot returns the present state.
func (h *Handle) Snapshot() Snapshot {
	if h.holds == nil {
		return Snapshot{Released: true}
	}
	h.holds.mu.Lock()
	defer h.holds.mu.Unlock()
	return h.snapshot()
}

func (h *Handle) snapshot() Snapshot {
	h.hold.checkLease()
	s := Snapshot{State: h.hold.state, Restores: h.hold.restores - h.restores, Earlier: h.hold.state.Record, Released: h.released || h.holds.closed}
	s.CanCreate, s.Expires, s.Revision = false, time.Time{}, 0 // the agent's business, and no news
	s.Refusal = h.holds.refusalOf(h.hold)
	if s.Restores > 0 {
		s.Earlier = h.hold.earlier
	}
	return s
}

// Next waits for a state other than last. It returns mad.ErrClosed once the handle is released.
func (h *Handle) Next(ctx context.Context, last Snapshot) (Snapshot, error) {
	for h.holds != nil {
		h.holds.mu.Lock()
		leaseLeft := h.hold.checkLease()
		s := h.snapshot()
		if s.Released {
			h.holds.mu.Unlock()
			break
		}
		changed := h.hold.nextChange()
		h.holds.mu.Unlock()
		if s.Fault.Same(last.Fault) {
			s.Fault = last.Fault
		}
		if err := ctx.Err(); err != nil || s != last {
			return s, err
		}
		agent.Await(ctx, changed, leaseLeft)
	}
	return Snapshot{Released: true}, mad.ErrClosed
}
