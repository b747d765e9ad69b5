package share

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// A connection may fall behind by this much, and then is closed. That loses no hold: the member connects again.
const (
	backlogBase    = 1 << 20
	backlogPerHold = 1 << 10
)

// An outbox writes frames in order without ever making its caller wait. It has a goroutine only while it is behind.
type outbox struct {
	conn rundir.Conn
	// transports and files list what an owner passes with a beat.
	transports func() []mad.Transport
	files      func() []*os.File
	flusher    sync.WaitGroup

	mu      sync.Mutex // guards the rest
	pending []byte
	// holds is the most that the member has had, each of which may have news at once.
	holds    int
	pass     []byte // a frame to send with the transports
	flushing chan struct{}
	closed   bool
}

func (o *outbox) send(f *frame) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	if f.verb == verbRelease { // its hold may have been made on an earlier connection
		o.holds = min(o.holds+1, table.MaxHoldsPerClient)
	}
	o.pending = f.appendTo(o.pending)
	if len(o.pending) > backlogBase+o.holds*backlogPerHold {
		o.closed, o.pending = true, nil
		o.conn.Close()
		return
	}
	if o.flushing != nil {
		return
	}
	if n := o.conn.TryWrite(o.pending); n == len(o.pending) {
		o.pending = o.pending[:0]
	} else {
		o.pending = o.pending[n:]
		o.startFlush()
	}
}

// allow raises the backlog limit for a member with this many holds.
func (o *outbox) allow(holds int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holds = max(o.holds, min(holds, table.MaxHoldsPerClient))
}

// sendWithTransports replaces any earlier such frame that has not left.
func (o *outbox) sendWithTransports(f *frame) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pass = f.appendTo(nil)
	if o.flushing == nil && !o.closed {
		o.startFlush()
	}
}

func (o *outbox) behind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.flushing != nil
}

// drain waits for the backlog to go, and reports whether the connection is still good.
func (o *outbox) drain(ctx context.Context, patience time.Duration) bool {
	o.mu.Lock()
	flushing, closed := o.flushing, o.closed
	o.mu.Unlock()
	return !closed && (flushing == nil || agent.Await(ctx, flushing, patience))
}

func (o *outbox) startFlush() {
	o.flushing = make(chan struct{})
	o.flusher.Go(o.flush)
}

func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && (len(o.pending) > 0 || o.pass != nil) {
		batch, pass := o.pending, o.pass
		o.pending, o.pass = nil, nil
		o.mu.Unlock()
		var err error
		if len(batch) > 0 {
			err = o.conn.Write(batch, nil)
		}
		if pass != nil && err == nil {
			err = o.conn.Write(pass, o.transports(), o.files()...)
		}
		o.mu.Lock()
		// The reader sees the same failure, after it has read what the peer said last.
		o.closed = o.closed || err != nil
	}
	close(o.flushing)
	o.flushing = nil
}

// close closes the connection, and waits for the goroutine.
func (o *outbox) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	o.conn.Close()
	o.flusher.Wait()
}
