package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/ud"
)

const (
	defaultQueue = 512
	maxQueue     = 16384
	// minBuffers keeps a short Queue from moving the drops into the adapter, where they cannot be counted.
	minBuffers = 128

	// A full send queue drains at the speed of the link, which is sooner than a sleep ends. So a sender first yields
	// this many times, and sleeps only if the link has stalled.
	yieldsWhenFull = 100
)

var pauseWhenFull = backoff.Policy{First: 50 * time.Microsecond, Max: 5 * time.Millisecond}

// errClosed matches what callers of either package expect.
var errClosed error = closedError{}

type closedError struct{}

func (closedError) Error() string        { return mad.ErrClosed.Error() }
func (closedError) Is(target error) bool { return target == mad.ErrClosed || target == net.ErrClosed }

// errInterrupted is a wait that the caller's channel ended.
var errInterrupted = os.ErrDeadlineExceeded

// Stats counts what a queue pair has done. It does not count losses in the fabric. To measure those, number your
// datagrams.
type Stats struct {
	// Sent counts the datagrams given to the adapter. SendErrors counts those that the adapter then failed to send.
	Sent, SendErrors uint64
	// Received counts the datagrams that were queued for reading.
	Received uint64
	// Dropped counts the datagrams that arrived and were discarded, because the queue was full or they were faulty.
	Dropped uint64
	// Overruns counts the times that the adapter may have run out of buffers, because this process got no CPU time. The
	// adapter does not say how many datagrams it dropped.
	Overruns uint64
}

// An endpoint is what a Conn and a Transport have in common: a queue pair that stays in its partition, and that is
// freed as soon as it is of no more use, since some drivers hold up an unplug until then.
type endpoint struct {
	port   mad.Port
	guid   mad.GUID
	number atomic.Uint32 // the queue pair's
	inbox  *inbox

	life context.Context // its cause is why the endpoint has ended
	end  context.CancelCauseFunc
	// users are the goroutines that must end before the queue pair is freed.
	users    sync.WaitGroup
	freed    chan struct{}
	closeErr error // set before freed is closed

	mu        sync.Mutex // guards the rest, and every call of qp
	qp        ud.QP
	pkey      mad.PKey // zero until setKeys
	pkeyIndex int      // negative while the port is not in the partition
	qkey      uint32
	route     ud.Route // of the send under way; a local would be allocated
	sent      uint64
}

// openEndpoint opens a queue pair. The caller adds any users, and then calls start.
func openEndpoint(port mad.Port, queue int) (*endpoint, error) {
	if queue < 0 || queue > maxQueue {
		return nil, invalid("a Queue of %d; give 1 to %d, or 0 for %d", queue, maxQueue, defaultQueue)
	}
	attr, err := port.Attr()
	if err != nil {
		return nil, err
	}
	queue = cmp.Or(queue, defaultQueue)
	e := &endpoint{port: port, guid: attr.GUID, inbox: newInbox(queue), freed: make(chan struct{}), pkeyIndex: -1}
	e.life, e.end = context.WithCancelCause(context.Background())
	if simulated, ok := port.(ud.Simulated); ok {
		e.qp, err = simulated.OpenDatagramQP(e)
	} else {
		e.qp, err = openAdapterQP(port, max(queue, minBuffers), e)
	}
	if err != nil {
		return nil, err
	}
	e.number.Store(e.qp.Number())
	watcher, err := port.Watch()
	if err != nil {
		return nil, errors.Join(err, e.qp.Close())
	}
	e.users.Go(func() { e.watch(watcher) })
	return e, nil
}

// start frees the queue pair once the endpoint and its users have ended.
func (e *endpoint) start() {
	go func() {
		e.users.Wait()
		e.mu.Lock()
		e.closeErr = e.qp.Close()
		e.mu.Unlock()
		close(e.freed)
	}()
}

func (e *endpoint) close() error {
	e.end(errClosed)
	<-e.freed
	return e.opError("close", e.closeErr)
}

// watch follows the P_Key table, and ends the endpoint with its port.
func (e *endpoint) watch(w mad.Watcher) {
	defer w.Close()
	for {
		event, err := w.Next(e.life)
		if err == nil && event == mad.EventPKeyChange {
			err = e.reviewPartition()
		}
		if err != nil {
			e.Fail(err)
			return
		}
	}
}

// Fail ends the endpoint, unless it has ended already.
func (e *endpoint) Fail(err error) { e.end(e.deepestCause(err)) }

// deepestCause prefers the removal of the device to the error that verbs gives for it, which depends on the driver.
func (e *endpoint) deepestCause(err error) error {
	if errors.Is(err, mad.ErrClosed) {
		return errClosed
	}
	if _, attrErr := e.port.Attr(); errors.Is(attrErr, mad.ErrPortGone) {
		return mad.ErrPortGone
	}
	if errors.Is(err, syscall.EIO) { // the kernel cuts verbs off a moment before the port disappears
		return fmt.Errorf("%w, or has failed: %w", mad.ErrPortGone, mad.Cause(err))
	}
	return mad.Cause(err)
}

// Deliver drops the endpoint's own multicast, which some adapters loop back and others do not.
func (e *endpoint) Deliver(from mad.Addr, multicast bool, data []byte) {
	if !multicast || from.QPN != e.number.Load() || from.GID.GUID() != e.guid {
		e.inbox.put(from, data)
	}
}

func (e *endpoint) setKeys(pkey mad.PKey, qkey uint32) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pkey, e.qkey = pkey, qkey
	return e.applyKeys()
}

func (e *endpoint) reviewPartition() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pkey == 0 {
		return nil
	}
	return e.applyKeys()
}

// applyKeys stops the queue pair while the port is out of its partition, since the index may come to mean another.
func (e *endpoint) applyKeys() error {
	table, err := e.port.PKeys()
	if err != nil {
		return err
	}
	e.pkeyIndex = slices.Index(table, e.pkey.Full())
	if e.pkeyIndex < 0 {
		e.pkeyIndex = slices.IndexFunc(table, e.pkey.SamePartition)
	}
	return e.qp.SetKeys(e.pkeyIndex, e.qkey)
}

// usable says why nothing can be sent, if so. e.mu is held.
func (e *endpoint) usable() error {
	switch {
	case e.life.Err() != nil:
		return context.Cause(e.life)
	case e.pkeyIndex < 0:
		return fmt.Errorf("the port is not in partition %v; add it in the SM's partition settings", e.pkey.Full())
	}
	return nil
}

// send queues the datagrams in order, and returns how many it did. It waits for room until interrupt is closed.
func (e *endpoint) send(to *ud.Route, datagrams [][]byte, interrupt <-chan struct{}) (sent int, err error) {
	for idle := 0; ; {
		if e.life.Err() == nil && isClosed(interrupt) {
			return sent, errInterrupted
		}
		n, err := e.sendSome(to, datagrams[sent:])
		sent += n
		switch {
		case err != nil || sent == len(datagrams):
			return sent, err
		case n > 0:
			idle = 0
		case idle < yieldsWhenFull:
			idle++
			runtime.Gosched()
		default:
			idle++
			time.Sleep(pauseWhenFull.Limit(idle - yieldsWhenFull - 1))
		}
	}
}

func (e *endpoint) sendSome(to *ud.Route, datagrams [][]byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.usable(); err != nil {
		return 0, err
	}
	for _, d := range datagrams {
		if !e.qp.Stage(d) {
			break
		}
	}
	e.route = *to
	n, err := e.qp.Post(&e.route)
	e.sent += uint64(n)
	if err != nil {
		return n, e.deepestCause(err)
	}
	return n, nil
}

// receive waits for a datagram until interrupt is closed. The caller recycles it.
func (e *endpoint) receive(interrupt <-chan struct{}) (*datagram, error) {
	switch {
	case e.life.Err() != nil:
		return nil, context.Cause(e.life)
	case isClosed(interrupt):
		return nil, errInterrupted
	}
	if d := e.inbox.poll(); d != nil {
		return d, nil
	}
	select {
	case d := <-e.inbox.unread:
		return d, nil
	case <-e.life.Done():
		return nil, context.Cause(e.life)
	case <-interrupt:
		return nil, errInterrupted
	}
}

func (e *endpoint) stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	counts := e.qp.Counts()
	return Stats{
		Sent: e.sent, SendErrors: counts.SendErrors, Received: e.inbox.received.Load(),
		Dropped: e.inbox.dropped.Load() + counts.ReceiveErrors, Overruns: counts.Overruns,
	}
}

func (e *endpoint) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &mad.OpError{Op: op, Port: e.port.Name(), Err: mad.Cause(err)}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ib.ErrInvalid, fmt.Sprintf(format, args...))
}
