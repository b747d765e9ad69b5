package ib

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/config"
)

// subscribePause is the wait after a subscription for the path cache could not be made.
var subscribePause = backoff.Policy{First: 2 * time.Second, Max: 5 * time.Minute}

// WithPathTraps makes the cache of [Client.Paths] subscribe to traps 64 and 65. The cache then drops its paths to each
// port that comes up or goes down. This is off by default. It suits a small subnet, because the SA reports every such
// event to this port.
//
// The subscriptions are made in the background. A failure is logged and tried again, and the cache works without the
// traps meanwhile.
func WithPathTraps() Option { return func(c *config.Config) { c.PathTraps = true } }

// A trapFollower passes the port traps on to a Client's path cache. A nil one does nothing.
type trapFollower struct {
	log     *slog.Logger
	cancel  context.CancelFunc // nil before start
	running sync.WaitGroup
}

func newTrapFollower(cfg *config.Config) *trapFollower {
	if !cfg.PathTraps {
		return nil
	}
	return &trapFollower{log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))}
}

// start is called at most once, and not after stop.
func (f *trapFollower) start(c *Client, cache *sa.PathCache) {
	if f == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	f.cancel = cancel
	for _, trap := range []uint16{sa.TrapPortUp, sa.TrapPortDown} {
		f.running.Go(func() { f.keepFollowing(ctx, c, cache, trap) })
	}
}

func (f *trapFollower) stop() {
	if f != nil && f.cancel != nil {
		f.cancel()
		f.running.Wait()
	}
}

func (f *trapFollower) keepFollowing(ctx context.Context, c *Client, cache *sa.PathCache, trap uint16) {
	for tries := 0; ; tries++ {
		err := followTrap(ctx, c, cache, trap)
		if ctx.Err() != nil || errors.Is(err, ErrClosed) {
			return
		}
		f.log.Warn("the path cache does not follow a trap", "trap", trap, "error", err)
		select {
		case <-time.After(subscribePause.Pause(tries)):
		case <-ctx.Done():
			return
		}
	}
}

func followTrap(ctx context.Context, c *Client, cache *sa.PathCache, trap uint16) error {
	subscription, err := c.RegisterInform(ctx, Inform{Trap: trap})
	if err != nil {
		return err
	}
	defer subscription.Close()
	if cache.Stats().Misses > 0 { // news of those paths may have come before the subscription
		cache.MarkStale()
	}
	for event, err := range subscription.Events(ctx) {
		switch {
		case err != nil:
			return err
		case event.Gap:
			cache.MarkStale()
		default:
			cache.Notify(&event.Notice)
		}
	}
	return nil
}
