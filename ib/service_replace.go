package ib

import (
	"cmp"
	"context"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// Service returns the values that the SA last accepted, from any holder on the port. It has no Key.
func (r *Registration) Service() Service { return serviceOf(r.record()) }

func (r *Registration) record() sa.ServiceRecord {
	return kind.ServiceRecord(r.handle.ref.Snapshot().Record)
}

// Replace gives the service the values of s, for all its holders on the port, and returns once the SA has them. It
// takes one request, and no look-up misses the service meanwhile. The ID and PKey must stay, and a zero Key keeps the
// present one.
//
// The latest call wins. Calls that come faster than the SA answers are sent as the last of them, and share its outcome.
//
// If ctx ends first, or with no deadline after 30 s, the error matches [ErrPending]. The change then goes ahead when the
// SA answers, and a refusal shows in [Registration.State]. After a refusal the old values stand, as they do if ctx had
// ended before the call. errors.ErrUnsupported is a port whose agent, or a service whose other holder, is a program
// built with a Madrigal that cannot replace.
func (r *Registration) Replace(ctx context.Context, s Service) error {
	call, err := r.startReplace(ctx, s)
	if err != nil {
		return r.handle.fail("replace", err)
	}
	return r.awaitReplace(ctx, call)
}

func (r *Registration) awaitReplace(ctx context.Context, call *share.Replacement) error {
	if err := call.Await(ctx); err != nil {
		return r.handle.fail("replace", err)
	}
	return nil
}

func (r *Registration) startReplace(ctx context.Context, s Service) (*share.Replacement, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return r.handle.ref.Replace(func(present string) (string, error) {
		wish, err := s.inPlaceOf(present)
		return wish.Record, err
	})
}

// inPlaceOf returns the wish for s as the successor of a record.
func (s Service) inPlaceOf(record string) (kind.Wish, error) {
	old := kind.ServiceRecord(record)
	if s.ID != old.ID || partition(s.PKey) != old.PKey {
		return kind.Wish{}, invalid("ID %#x and PKey %v are another service's; keep %#x and %v, or register that one",
			s.ID, partition(s.PKey), old.ID, old.PKey)
	}
	s.Key = cmp.Or(s.Key, old.Key)
	return s.wish()
}
