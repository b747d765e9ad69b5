// Package inflight limits the requests that a sweep of a subnet has under way, so that silent nodes do not hold up the
// nodes that answer.
//
// A node answers within microseconds or not at all. A request that has waited much longer is in no switch's buffer any
// more, so it stops counting against the window, and waits for its time-out beside it. Even if every node is slow or
// silent, at most one window of new requests starts in each period of patience.
package inflight

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Window serves one sweep.
type Window struct {
	taken    chan struct{}
	patience time.Duration

	work    func()
	spare   atomic.Int64   // how many more workers may start
	running sync.WaitGroup // the workers, and each request that may yet start one
}

// NewWindow returns a window of size requests, each of which is sent again after timeout. Up to maxOverdue more may wait
// beside it.
func NewWindow(size, maxOverdue int, timeout time.Duration) *Window {
	w := &Window{taken: make(chan struct{}, size), patience: timeout / 8}
	w.spare.Store(int64(maxOverdue))
	return w
}

// Start runs work on as many goroutines as the window has room for, and on one more whenever a request is overdue. Each
// must return once nothing is left to do.
func (w *Window) Start(work func()) {
	w.work = work
	for range cap(w.taken) {
		w.running.Go(work)
	}
}

// Wait returns when all the goroutines have.
func (w *Window) Wait() { w.running.Wait() }

// Do runs one of work's requests once there is room for it. If ctx ends first, it returns ctx's error. A nil Window runs
// the request at once.
func (w *Window) Do(ctx context.Context, request func() error) error {
	if w == nil {
		return request()
	}
	select {
	case w.taken <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	w.running.Add(1)
	overdue := time.AfterFunc(w.patience, w.takeOver)
	err := request()
	if overdue.Stop() {
		<-w.taken
		w.running.Done()
	}
	return err
}

// takeOver frees the room of an overdue request, and works in the stead of the goroutine that waits for it.
func (w *Window) takeOver() {
	defer w.running.Done()
	<-w.taken
	if w.spare.Add(-1) >= 0 {
		w.work()
	}
}
