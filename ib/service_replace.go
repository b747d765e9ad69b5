package ib

import (
	"cmp"
	"context"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// Service returns the values that the SA last accepted, whichever holder on the port gave them. The Key is left zero.
func (r *Registration) Service() Service { return serviceOf(r.record()) }

func (r *Registration) record() sa.ServiceRecord {
	return kind.ServiceRecord(r.handle.ref.Snapshot().Record)
}

// Replace changes the service's values to s for all its holders on the port, and returns once the SA has them. It sends
// one Set, so look-ups find the service throughout. The ID and PKey must not change. A zero Key keeps the present key.
//
// The latest call wins. If calls come faster than the SA answers, only the last is sent, and the skipped calls return
// its result.
//
// If the SA refuses, or if ctx had ended before the call, the old values stay.
//
// Replace waits until ctx ends, or for 30 s if ctx has no deadline. It then returns an error that matches [ErrPending],
// and the change goes ahead when the SA answers. A refusal at that point shows in the Err of [Registration.State].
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
