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

// AllTraps as an Inform's Trap asks for every generic notice. On a large subnet that is many.
const AllTraps = kind.AllTraps

const (
	defaultEventBuffer = 1024
	maxEventBuffer     = 1 << 20
)

// An Inform says which notices a subscriber wants. The filters that are set must all match.
type Inform struct {
	// Trap is a trap number, such as sa.TrapGroupCreated, or AllTraps. It must be set.
	Trap uint16
	// Subject is the port or group that traps 64 to 67 are about.
	Subject GID
	// SubjectLID is the switch that trap 128 is about, or the port of trap 144.
	SubjectLID LID
	// Issuer and IssuerLID are who raised the trap. For 64 to 67 that is the SM.
	Issuer    GID
	IssuerLID LID
	// Buffer is how many events wait for a slow consumer before later ones become a Gap: 1,024 if zero, and at most
	// 1,048,576.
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
	// Gap stands where notices may have been missed: the consumer was too slow, the SA had forgotten the port, or the
	// agent moved to another process. Reading the SA's state now makes up for them.
	Gap bool
}

// A Subscription is one subscriber's stream of notices. It is safe for concurrent use.
type Subscription struct {
	handle    handle
	consuming atomic.Bool
}

// RegisterInform returns once the SA reports the trap to this port. It behaves as [Client.Join] does, and fails with
// ErrReportsTaken if a program that does not use this library receives the port's Reports.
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

// UnregisterInform releases s, as [Leave] does a Membership. Events that were not read are discarded.
func UnregisterInform(ctx context.Context, s *Subscription) error {
	if s != nil {
		s.handle.ref.Release(ctx)
	}
	return nil
}

// UnregisterInform is the function [UnregisterInform].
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

// Events yields each matching notice once, in the order of arrival, from the registration on. A loop that stops
// loses nothing, and a later one goes on from there. It ends with an error: the context's, ErrClosed after the
// release, or ErrInvalid if another loop is reading.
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
