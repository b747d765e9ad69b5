package ib

import (
	"context"
	"errors"
	"sync"
)

// Notify subscribes to several traps, and calls notify for each notice. It is for a program that reads the subnet's
// state again whenever that may have changed. Notify returns once the SA has all the subscriptions, and ctx limits only
// that wait.
//
// Until you call stop, notify is called from several goroutines with one of these:
//
//   - a notice;
//   - a zero Notice, where notices may have been missed;
//   - an error, when the SM has restarted, the SA is out of reach or the Client is closed.
//
// The subscriptions are restored after an SM restart. notify must return quickly, and must not call stop.
func (c *Client) Notify(ctx context.Context, notify func(Notice, error), traps ...uint16) (stop func(), _ error) {
	listening, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var listeners sync.WaitGroup
	var subscriptions []*Subscription
	stop = func() {
		cancel()
		listeners.Wait()
		for _, s := range subscriptions {
			_ = UnregisterInform(listening, s) // the context has ended, so this does not wait for an SA that may be away
		}
	}
	for _, trap := range traps {
		s, err := c.RegisterInform(ctx, Inform{Trap: trap})
		if err != nil {
			stop()
			return nil, err
		}
		subscriptions = append(subscriptions, s)
	}
	for i, s := range subscriptions {
		listeners.Go(func() { s.passNotices(listening, notify) })
		if i == 0 { // what befalls one subscription befalls all, and is to be told once
			listeners.Go(func() { s.passLosses(listening, notify) })
		}
	}
	return stop, nil
}

func (s *Subscription) passNotices(ctx context.Context, notify func(Notice, error)) {
	for e, err := range s.Events(ctx) {
		if err == nil {
			notify(e.Notice, nil)
		}
	}
}

func (s *Subscription) passLosses(ctx context.Context, notify func(Notice, error)) {
	before := Held
	for u, err := range s.Updates(ctx) {
		switch {
		case ctx.Err() != nil:
		case err != nil:
			notify(Notice{}, err)
		case u.Err != nil:
			notify(Notice{}, u.Err)
		case u.Status == Restored:
			if before.Active() { // it was lost and restored between two looks
				notify(Notice{}, s.handle.fail("hold", errForgotten))
			}
			notify(Notice{}, nil)
		}
		before = u.Status
	}
}

var errForgotten = errors.New("the SA may have forgotten it for a moment, as when the SM restarts")
