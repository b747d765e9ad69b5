// Package portwatch follows a port through its events and, more slowly, by reading its state. A Client has one Watch,
// to which its SA client, path cache and agent subscribe.
package portwatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Tick is the grid that all periodic work keeps to, so that an idle process wakes once for all of it.
const Tick = 1500 * time.Millisecond

// UntilTick returns the time to the next multiple of period.
func UntilTick(period time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(period).Add(period).Sub(now)
}

// A View is what is known of a port at one moment.
type View struct {
	Attr mad.PortAttr
	// Err is why Attr could not be read, usually mad.ErrPortGone.
	Err error
	// NoEvents is why the port gives no events, or nil while it does.
	NoEvents error
	// Disrupted is when the Watch last saw a Change that Disrupts, or zero.
	Disrupted time.Time
}

// Usable reports whether the port can send to the SA.
func (v View) Usable() bool {
	return v.Err == nil && v.Attr.State == mad.PortActive && v.Attr.SMLID != 0
}

// A Change is a new View, or an event after which the SA may have forgotten the port.
type Change struct {
	Old, New View
	Event    mad.Event // 0 if the change was found by reading
}

// Disrupts reports whether more has changed than the source of events.
func (c Change) Disrupts() bool {
	return c.Event != 0 || c.Old.Attr != c.New.Attr || (c.Old.Err == nil) != (c.New.Err == nil)
}

// A Watch tells its subscribers of a port's changes. It is safe for concurrent use.
type Watch struct {
	stop    context.CancelFunc
	stopped <-chan struct{}
	running sync.WaitGroup
	refresh *refresher

	mu          sync.Mutex // guards the rest, and is held while subscribers run
	view        View
	subscribers []*subscriber
}

type subscriber struct{ changed func(Change) }

// Start watches a port until Close.
func Start(port mad.Port) *Watch {
	ctx, stop := context.WithCancel(context.Background())
	r := newReader(port)
	w := &Watch{stop: stop, stopped: ctx.Done(), refresh: &r.refresh, view: r.view}
	w.running.Go(func() { r.run(ctx, w.publish) })
	return w
}

// Subscribe returns the present View, and has changed called for each later Change until cancel returns.
// changed must not block, or use the Watch.
func (w *Watch) Subscribe(changed func(Change)) (now View, cancel func()) {
	s := &subscriber{changed}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscribers = append(w.subscribers, s)
	return w.view, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.subscribers = slices.DeleteFunc(w.subscribers, func(other *subscriber) bool { return other == s })
	}
}

// Refresh has the port's state read now, instead of at the next tick. It does not wait, and subscribers may call it.
func (w *Watch) Refresh() { w.refresh.ask() }

// CatchUp is Refresh, but waits until the View is up to date. Subscribers must not call it.
func (w *Watch) CatchUp() {
	select {
	case <-w.refresh.ask():
	case <-w.stopped:
	}
}

func (w *Watch) publish(c Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.view = c.New
	for _, s := range w.subscribers {
		s.changed(c)
	}
}

// Close may be repeated.
func (w *Watch) Close() {
	w.stop()
	w.running.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscribers = nil
}
