package ib

import (
	"context"
	"fmt"
	"iter"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// Status says whether the SA has a registration.
type Status uint8

const (
	// Held means that the SA has had the registration since it was made.
	Held Status = 1 + iota
	// Lost means that the SA may have forgotten the registration, or is out of reach. The agent is restoring it.
	// Traffic may well go on meanwhile.
	Lost
	// Restored means that the SA has the registration again, after it was Lost.
	Restored
	// Failed means that the SA refuses to take the registration back. The agent tries again only when the SM or the
	// port changes.
	Failed
	// Blocked means that a subscription gets no notices, because the port's Reports go to another process. That process
	// is stopped, or does not share them.
	Blocked
	// Released means that the handle or its Client was closed. In an [AgentStatus] it marks a record that nobody holds,
	// and that the SA may still have.
	Released
	// Pending means that the first registration is under way. It appears only in an [AgentStatus] or an [Offer].
	Pending
)

var statusNames = [...]string{
	Held: "held", Lost: "lost", Restored: "restored", Failed: "failed", Blocked: "blocked", Released: "released", Pending: "pending",
}

// String returns the name in lower case.
func (s Status) String() string {
	if s == 0 || int(s) >= len(statusNames) {
		return fmt.Sprintf("status(%d)", uint8(s))
	}
	return statusNames[s]
}

// MarshalText returns what String does.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Active reports whether s is Held or Restored, which means that the SA has the registration.
func (s Status) Active() bool { return s == Held || s == Restored }

// An Update is the state of a registration.
type Update struct {
	Status Status
	// Err says why the Status is Lost, Failed or Blocked. It matches a cause such as ErrPortDown or ErrNoSA.
	//
	// With an active Status, Err is set only if the SA has refused a [Registration.Replace] that returned ErrPending.
	Err error
}

// A handle is what the three kinds have in common.
type handle struct {
	client *Client
	key    kind.Key
	ref    share.Handle
}

func statusOf(s table.Status) Status {
	switch s {
	case table.Pending:
		return Pending
	case table.Held:
		return Held
	case table.Lost:
		return Lost
	case table.Blocked:
		return Blocked
	default:
		return Failed
	}
}

func (h *handle) update(s share.Snapshot) Update {
	u := Update{Status: statusOf(s.Status)}
	switch {
	case s.Released:
		u.Status = Released
	case u.Status == Held && s.Restores > 0:
		u.Status = Restored
	case s.Fault != nil:
		u.Err = h.fail("hold", s.Fault)
	}
	if s.Refusal != nil && u.Status.Active() {
		u.Err = h.fail("replace", s.Refusal)
	}
	return u
}

func (h *handle) fail(verb string, err error) error {
	if h.client == nil {
		return &OpError{Op: verb, Err: err}
	}
	return h.client.opError(verb+" "+h.key.String(), err)
}

// follow yields the present state and then each later one that the consumer is in time for. convert also gets the
// state before, which for the first is itself.
func follow[U any](ctx context.Context, h *handle, convert func(now, before share.Snapshot) U) iter.Seq2[U, error] {
	return func(yield func(U, error) bool) {
		var last share.Snapshot
		for first := true; ; first = false {
			now, err := h.ref.Next(ctx, last)
			if err != nil {
				var zero U
				yield(zero, h.fail("follow", err))
				return
			}
			if first {
				last = now
			}
			if !yield(convert(now, last), nil) {
				return
			}
			last = now
		}
	}
}

func (h *handle) updates(ctx context.Context) iter.Seq2[Update, error] {
	return follow(ctx, h, func(now, _ share.Snapshot) Update { return h.update(now) })
}
