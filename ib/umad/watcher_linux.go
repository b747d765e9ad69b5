package umad

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// eventSize is that of struct ib_uverbs_async_event_desc: a port number of 8 bytes, then a type of 4.
	eventSize        = 16
	eventDeviceFatal = 8
	// maxQueued is the backlog at which repeats are merged.
	maxQueued = 64
	// removalCheck is how often an idle watcher looks for its device. Some drivers (hfi1, qib, mthca) announce no
	// removal, and wait for every verbs context to be closed.
	removalCheck = 3 * time.Second
)

// A watcher reads events on a goroutine of its own, so that it lets go of a removed device even if nobody calls Next.
type watcher struct {
	port    *Port
	name    string
	events  *os.File
	arrived chan struct{} // signals an addition to queue
	ended   chan struct{} // closed once nothing of the device is held

	mu    sync.Mutex // guards the rest
	queue []mad.Event
	err   error // why no more will come
}

func (p *Port) watch(b *binding, device string) (mad.Watcher, error) {
	c, err := p.host.openVerbs(b, device)
	if err != nil {
		return nil, err
	}
	return newWatcher(p, b, c), nil
}

func newWatcher(p *Port, b *binding, c *verbsContext) *watcher {
	w := &watcher{port: p, name: p.name, events: c.events, arrived: make(chan struct{}, 1), ended: make(chan struct{})}
	go func() {
		defer close(w.ended)
		err := w.collect(b, c)
		c.close()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.err == nil {
			w.err = err
		}
	}()
	return w
}

// collect queues events until it fails.
func (w *watcher) collect(b *binding, c *verbsContext) error {
	var buf [eventSize]byte
	for {
		if err := w.events.SetReadDeadline(time.Now().Add(removalCheck)); err != nil {
			return err
		}
		_, err := w.events.Read(buf[:])
		switch {
		case err != nil && !c.present():
			return mad.ErrPortGone
		case errors.Is(err, os.ErrDeadlineExceeded):
			continue
		case err != nil:
			return err
		}
		port, kind := binary.NativeEndian.Uint64(buf[:]), binary.NativeEndian.Uint32(buf[8:])
		if kind == eventDeviceFatal {
			return mad.ErrPortGone
		}
		if event, ok := portEvent(kind); ok && port == uint64(b.info.Number) {
			if event == mad.EventPKeyChange {
				b.forgetPKeys()
			}
			w.push(event)
		}
	}
}

func portEvent(kind uint32) (mad.Event, bool) {
	switch e := mad.Event(kind); e {
	case mad.EventPortActive, mad.EventPortError, mad.EventLIDChange, mad.EventPKeyChange, mad.EventSMChange,
		mad.EventClientReregister, mad.EventGIDChange:
		return e, uint32(e) == kind
	}
	return 0, false
}

func (w *watcher) push(e mad.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) >= maxQueued {
		w.queue = lastOfEach(w.queue)
	}
	w.queue = append(w.queue, e)
	select {
	case w.arrived <- struct{}{}:
	default:
	}
}

// lastOfEach drops every event that comes again later.
func lastOfEach(events []mad.Event) []mad.Event {
	var kept []mad.Event
	for i, e := range events {
		if !slices.Contains(events[i+1:], e) {
			kept = append(kept, e)
		}
	}
	return kept
}

func (w *watcher) Next(ctx context.Context) (mad.Event, error) {
	for {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if e, err := w.pop(); e != 0 || err != nil {
			return e, err
		}
		select {
		case <-w.arrived:
		case <-w.ended:
		case <-ctx.Done():
		}
	}
}

// pop returns the oldest event, or else why there will be no more, or else zeros.
func (w *watcher) pop() (mad.Event, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.queue) > 0 && !errors.Is(w.err, mad.ErrClosed):
		e := w.queue[0]
		w.queue = w.queue[1:]
		return e, nil
	case w.err != nil:
		return 0, &mad.OpError{Op: "watch events", Port: w.name, Err: w.err}
	}
	return 0, nil
}

func (w *watcher) Close() error {
	w.mu.Lock()
	w.err = mad.ErrClosed
	w.mu.Unlock()
	_ = w.events.Close() // ends the goroutine, which may have closed it already
	<-w.ended
	w.port.forget(w)
	return nil
}
