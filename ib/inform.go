package ib

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// AllTraps is the value of [Inform.Trap] that asks for every generic notice. A large subnet sends many.
const AllTraps = kind.AllTraps

const (
	defaultEventBuffer = 1024
	maxEventBuffer     = 1 << 20
)

// An Inform says which notices a subscriber wants. A notice must match every filter that is set.
type Inform struct {
	// Trap is a trap number, such as sa.TrapGroupCreated, or AllTraps. It must be set.
	Trap uint16
	// Subject, if set, selects the notices of traps 64 to 67 that are about this port or group.
	Subject GID
	// SubjectLID, if set, selects the notices of trap 128 about this switch, or of trap 144 about this port.
	SubjectLID LID
	// Issuer and IssuerLID, if set, select the notices that this port raised. The SM raises traps 64 to 67.
	Issuer    GID
	IssuerLID LID
	// Buffer is how many events can wait to be read. When the buffer is full, later notices are dropped and a Gap takes
	// their place. The default is 1,024, and the maximum is 1,048,576.
	Buffer int
}

func (f Inform) check() error {
	aboutGID := f.Trap >= sa.TrapPortUp && f.Trap <= sa.TrapGroupDeleted
	aboutGroup := f.Trap == sa.TrapGroupCreated || f.Trap == sa.TrapGroupDeleted
	aboutLID := f.Trap == sa.TrapLinkChanged || f.Trap == sa.TrapPortChanged
	switch all := f.Trap == AllTraps; {
	case f.Trap == 0:
		return invalid("no Trap is set; give its number, or ib.AllTraps")
	case !f.Subject.IsZero() && (!aboutGID && !all || f.SubjectLID != 0):
		return invalid("Subject goes with traps 64 to 67, and without SubjectLID, so nothing would match")
	case !f.Subject.IsZero() && aboutGID && f.Subject.IsMulticast() != aboutGroup:
		return invalid("traps 64 and 65 are about a port, and 66 and 67 about a group, so that Subject would match nothing")
	case f.SubjectLID != 0 && !aboutLID && !all:
		return invalid("SubjectLID goes with traps 128 and 144, so nothing would match")
	case f.Issuer.IsMulticast():
		return invalid("a group issues no traps; for traps about it, set Subject")
	case f.Buffer < 0 || f.Buffer > maxEventBuffer:
		return invalid("a Buffer of %d; give at most %d", f.Buffer, maxEventBuffer)
	}
	return nil
}

// matches applies the filters other than Trap, which the agent has applied.
func (f Inform) matches(n *Notice) bool {
	gid, _ := n.SubjectGID()
	lid, _ := n.SubjectLID()
	return (f.Subject.IsZero() || f.Subject == gid) && (f.SubjectLID == 0 || f.SubjectLID == lid) &&
		(f.Issuer.IsZero() || f.Issuer == n.IssuerGID) && (f.IssuerLID == 0 || f.IssuerLID == n.IssuerLID)
}

// An Event is a Notice, or a Gap.
type Event struct {
	Notice Notice
	// Gap marks a point at which notices may have been missed. That happens when the reader is too slow, when the SA
	// has forgotten the subscription, and when the agent moves to another process. After a Gap, query the SA for the
	// state that you follow.
	Gap bool
}

// A Subscription is one subscriber's stream of notices. It is safe for concurrent use.
type Subscription struct {
	handle    handle
	consuming atomic.Bool
}

// RegisterInform subscribes to a trap, and returns once the SA has the subscription. It waits for the SA as
// [Client.Join] does. It fails with [ErrReportsTaken] if a program that does not use this library receives the port's
// Reports.
func (c *Client) RegisterInform(ctx context.Context, f Inform) (*Subscription, error) {
	wish := kind.InformWish(f.Trap)
	s := &Subscription{handle: handle{client: c, key: wish.Key}}
	err := f.check()
	if err == nil {
		err = c.member.Acquire(ctx, wish, &s.handle.ref, &share.Inbox{Wants: f.matches, Limit: cmp.Or(f.Buffer, defaultEventBuffer)})
	}
	if err != nil {
		return nil, s.handle.fail("subscribe to", err)
	}
	return s, nil
}

// UnregisterInform releases s, and discards the events that were not read. It waits and returns as [Leave] does.
func UnregisterInform(ctx context.Context, s *Subscription) error {
	if s != nil {
		s.handle.ref.Release(ctx)
	}
	return nil
}

// UnregisterInform is the same as the function [UnregisterInform].
func (c *Client) UnregisterInform(ctx context.Context, s *Subscription) error {
	return UnregisterInform(ctx, s)
}

// Close is [UnregisterInform] with no context.
func (s *Subscription) Close() error { return UnregisterInform(context.Background(), s) }

// State returns the present state.
func (s *Subscription) State() Update { return s.handle.update(s.handle.ref.Snapshot()) }

// Updates is like [Membership.Updates].
func (s *Subscription) Updates(ctx context.Context) iter.Seq2[Update, error] {
	return s.handle.updates(ctx)
}

// Events yields each matching notice once, in the order of arrival. Notices are buffered from the time of the
// registration, so a loop may stop and a later loop goes on from there. Only one loop may read at a time.
//
// The last thing yielded is an error: the context's error, ErrClosed after the release, or ErrInvalid if another loop
// is reading.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	const verb = "read events of"
	return func(yield func(Event, error) bool) {
		if !s.consuming.CompareAndSwap(false, true) {
			yield(Event{}, s.handle.fail(verb, invalid("another loop is reading them; register once for each consumer")))
			return
		}
		defer s.consuming.Store(false)
		for {
			e, err := s.handle.ref.NextEvent(ctx)
			if err != nil {
				yield(Event{}, s.handle.fail(verb, err))
				return
			}
			if !yield(Event(e), nil) {
				return
			}
		}
	}
}
