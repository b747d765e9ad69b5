package share

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
)

// A Handle is one reference to a hold. Member.mu guards it. The zero Handle is released.
type Handle struct {
	member *Member
	hold   *hold
	inbox  *Inbox
	// ended is made by whoever waits, and closed by the release.
	ended chan struct{}
	// restores is the hold's count when this handle was granted.
	restores uint32
	released bool
}

// A Snapshot is a handle's state at one moment.
type Snapshot struct {
	agent.State
	// Restores counts the returns to Held since the grant, and Earlier is the Record before the last of them.
	Restores uint32
	Earlier  string
	Released bool
}

// Release always takes effect. It waits a moment for the SA, so that in the usual case the record is gone on return.
func (h *Handle) Release(ctx context.Context) {
	if done := h.release(); done != nil && !isClosed(done) {
		agent.Await(ctx, done, releasePatience)
	}
}

func (h *Handle) release() (done chan struct{}) {
	m := h.member
	if m == nil {
		return nil
	}
	m.mu.Lock()
	if h.released || m.closed {
		m.mu.Unlock()
		return nil
	}
	h.released = true
	m.handles--
	if h.ended != nil {
		close(h.ended)
	}
	if h.inbox != nil {
		h.hold.feed.remove(h.inbox)
	}
	if h.hold.refs--; h.hold.refs == 0 && h.hold.state.Status != agent.Refused {
		done = m.retire(h.hold)
	}
	m.mu.Unlock()
	if done != nil {
		m.sendReleases(h.hold.serial)
	}
	return done
}

// Snapshot returns the present state.
func (h *Handle) Snapshot() Snapshot {
	if h.member == nil {
		return Snapshot{Released: true}
	}
	h.member.mu.Lock()
	defer h.member.mu.Unlock()
	return h.snapshot()
}

func (h *Handle) snapshot() Snapshot {
	s := Snapshot{State: h.hold.state, Restores: h.hold.restores - h.restores, Earlier: h.hold.state.Record, Released: h.released || h.member.closed}
	if s.CanCreate = false; s.Restores > 0 { // CanCreate is the agent's business, and no news
		s.Earlier = h.hold.earlier
	}
	return s
}

// Next waits for a state other than last. It returns mad.ErrClosed once the handle is released.
func (h *Handle) Next(ctx context.Context, last Snapshot) (Snapshot, error) {
	for h.member != nil {
		h.member.mu.Lock()
		s := h.snapshot()
		if s.Released {
			h.member.mu.Unlock()
			break
		}
		if h.ended == nil {
			h.ended = make(chan struct{})
		}
		changed, ended := h.hold.nextChange(), h.ended
		h.member.mu.Unlock()
		if s.Fault.Same(last.Fault) {
			s.Fault = last.Fault
		}
		if err := ctx.Err(); err != nil || s != last {
			return s, err
		}
		select {
		case <-changed:
		case <-ended:
		case <-ctx.Done():
		}
	}
	return Snapshot{Released: true}, mad.ErrClosed
}
