package snoop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// ErrDetached means that a Snooper has ended, because a kernel module was unloaded or the chosen device was removed or
// renamed. Open a new Snooper once the module or the device is back.
var ErrDetached = errors.New("snooping was cut off")

var errLayout = fmt.Errorf("%w: this kernel's RDMA structures are not laid out as the eBPF programs expect; "+
	"please report the versions of the kernel and its driver stack", errors.ErrUnsupported)

const (
	defaultBufferSize = 4 << 20
	minBufferSize     = 64 << 10 // a page, on the largest that arm64 has
	maxBufferSize     = 1 << 30
	failureBufferSize = 1 << 20

	// batchDelay is how long the reader rests once it has caught up. Waking for each record would double a round trip.
	batchDelay = 20 * time.Millisecond
	// checkEvery is how soon a Snooper finds out that it is deaf.
	checkEvery = time.Second
)

// A Config says what to watch. At least one of Traffic, Failures and Retries is needed.
type Config struct {
	// Traffic gives a Sent or Received event for each MAD.
	Traffic bool
	// Failures gives a TimedOut or SendError event for each request that got no answer. Failures have their own buffer,
	// so heavy Traffic cannot crowd them out. If Traffic is set too, it also gives the SendErrors that are not
	// [Event.Unanswered].
	Failures bool
	// Withdrawals adds Withdrawn events to the Failures. Without it you miss the many programs that exit just before
	// the kernel would time their request out.
	Withdrawals bool
	// Retries gives Retried events. They share the buffer of the Failures.
	Retries bool

	// Port, Classes and Attrs are filters, which run in the kernel. An Event must pass every filter that is set.
	Port    string // "mlx5_0", "mlx5_0:1" or a port's GUID
	Classes []mad.Class
	Attrs   []mad.AttrID

	// ShowKeys leaves the keys in each MAD. By default [Event.BlankKeys] zeroes them.
	ShowKeys bool
	// BufferSize is the kernel memory, in bytes, for Traffic that has not been read yet. An Event takes 408 bytes. The
	// default is 4 MiB, and the maximum is 1 GiB. The size is rounded up to a power of two, and to at least 64 KiB.
	BufferSize int

	// outsiders fills in Event.outsider.
	outsiders bool
}

func (c *Config) check() error {
	if c.Withdrawals && !c.Failures {
		return errors.New("withdrawals are among the failures: set Failures too")
	}
	if !c.Traffic && !c.Failures && !c.Retries {
		return errors.New("nothing to watch: set Traffic, Failures or Retries")
	}
	if c.BufferSize < 0 || c.BufferSize > maxBufferSize {
		return fmt.Errorf("a buffer of %d bytes is outside the limits, 0 to %d", c.BufferSize, maxBufferSize)
	}
	return nil
}

func (c *Config) bufferSize() uint32 {
	if c.Traffic && c.BufferSize == 0 {
		return defaultBufferSize
	}
	size := minBufferSize
	for c.Traffic && size < c.BufferSize {
		size *= 2
	}
	return uint32(size)
}

// The two rings.
const (
	trafficRing = iota
	failureRing
	rings
)

// A source is the kernel's side of a Snooper. Only check, detach, lost and interrupt are called during another call.
type source interface {
	// next returns a ring's oldest record, or nil at once. The bytes last until that ring's next call.
	next(ring int) ([]byte, error)
	// lost is the number of records that a ring has ever had no room for.
	lost(ring int) uint64
	// wait returns once a ring has a record, the deadline passes, or interrupt has been called since the last wait.
	wait(deadline time.Time) error
	interrupt()
	// check says why the hooks no longer see everything.
	check() error
	// detach removes the hooks. The rings keep what they hold.
	detach() error
	close() error
}

// A Snooper watches this host's MADs. Only one goroutine at a time may call Read. The other methods are safe for
// concurrent use.
type Snooper struct {
	src      source
	port     string
	showKeys bool
	boot     time.Time // when the records' clock read zero

	stopOnce sync.Once
	ended    error // why it was deaf when it stopped; set, like stopErr, before stopped is closed
	stopErr  error
	stopped  chan struct{} // closed once the hooks are gone
	closed   atomic.Bool
	read     atomic.Uint64

	mu        sync.Mutex // held throughout Read; guards what follows
	heads     [rings]head
	locals    localEnds
	busy      bool // there was a record since the last rest
	checkedAt time.Time
}

// A head is the record that is next from one ring.
type head struct {
	record   record
	held     bool
	reported uint64 // the losses that Gaps have told of
}

// Open starts watching. The Snooper sees everything that happens after Open returns:
//
//	s, err := snoop.Open(ctx, snoop.Config{Traffic: true})
//	...
//	defer s.Close()
//	var e snoop.Event
//	for s.Read(ctx, &e) == nil {
//		fmt.Println(e.Kind, snoop.Describe(&e).Attr)
//	}
//
// An error says which module to load or which capability to grant. It matches fs.ErrPermission for a missing
// capability, and fs.ErrNotExist for a missing module, hook or port. It matches errors.ErrUnsupported if this host
// cannot snoop at all.
func Open(ctx context.Context, cfg Config) (*Snooper, error) {
	s := newSnooper(&cfg)
	err := cfg.check()
	if err == nil {
		s.src, s.boot, err = openKernel(ctx, &cfg)
	}
	if err != nil {
		return nil, s.wrap(err)
	}
	return s, nil
}

func newSnooper(cfg *Config) *Snooper {
	return &Snooper{
		port: cfg.Port, showKeys: cfg.ShowKeys, stopped: make(chan struct{}), locals: localEnds{sys: sysfs}, checkedAt: time.Now(),
	}
}

// Probe returns nil if this process should be able to watch both traffic and failures. Otherwise it returns the error
// that Open would. Probe only looks at modules, capabilities and tracefs, and loads nothing. So Open may still fail,
// for example under a security policy.
func Probe() error {
	if err := probe(); err != nil {
		return &mad.OpError{Op: "snoop", Err: err}
	}
	return nil
}

// Missing says which MADs Config.Traffic cannot show on this kernel, and why. It returns "" if nothing is missing. Like
// Probe, it loads nothing.
func Missing() string { return missing() }

func (s *Snooper) wrap(err error) error {
	return &mad.OpError{Op: "snoop", Port: mad.Printable(s.port), Err: err}
}

// Read waits for the next Event, in order of time. Under load, Events come in batches, up to 20 ms late.
//
// When ctx ends, Read returns ctx.Err() and loses no Event. After Stop it returns the buffered Events, and then io.EOF.
// If the Snooper can no longer see MADs, Read notices within a second. It returns the buffered Events, and then
// [ErrDetached] or errors.ErrUnsupported.
func (s *Snooper) Read(ctx context.Context, e *Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if s.closed.Load() {
			return s.wrap(mad.ErrClosed)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.checkIfDue()
		stopped := s.isStopped() // before the rings are found empty, or their last records could be missed
		if ok, err := s.take(e); err != nil {
			return s.wrap(err)
		} else if ok {
			s.busy = true
			return nil
		}
		switch {
		case stopped && s.ended != nil:
			return s.wrap(s.ended)
		case stopped:
			return io.EOF
		}
		if err := s.idle(ctx); err != nil {
			return s.wrap(err)
		}
	}
}

func (s *Snooper) checkIfDue() {
	if time.Since(s.checkedAt) < checkEvery || s.isStopped() {
		return
	}
	s.checkedAt = time.Now()
	if s.src.check() != nil {
		s.Stop()
	}
}

// take gives the oldest record of the two rings, or first a Gap for what was lost before it.
func (s *Snooper) take(e *Event) (bool, error) {
	var oldest *head
	for ring := range s.heads {
		h := &s.heads[ring]
		if !h.held {
			lost := s.src.lost(ring) // before the ring is found empty, so that a Gap follows all that came before it
			b, err := s.src.next(ring)
			if err != nil {
				return false, err
			}
			if b == nil {
				if h.gap(e, lost, time.Time{}) {
					return true, nil
				}
				continue
			}
			h.record, err = parseRecord(b)
			if err != nil {
				return false, err
			}
			h.held = true
		}
		if oldest == nil || h.record.ns < oldest.record.ns {
			oldest = h
		}
	}
	if oldest == nil {
		return false, nil
	}
	r := &oldest.record
	at := s.timeOf(time.Duration(r.ns))
	if oldest.gap(e, r.lost, at) {
		return true, nil
	}
	oldest.held = false
	local := s.locals.of(r, at)
	*e = Event{
		Time: at, Kind: r.kind, Port: local.name, Route: r.route(local.lid, local.pkey), MAD: *r.mad,
		Sender: r.sender, Completion: r.completion, Resent: r.resent, outsider: int(r.outsider),
	}
	if !s.showKeys {
		e.BlankKeys()
	}
	s.read.Add(1)
	return true, nil
}

// gap makes e a Gap if lost is more than has been reported. The zero time stands for now.
func (h *head) gap(e *Event, lost uint64, at time.Time) bool {
	if lost <= h.reported {
		return false
	}
	if at.IsZero() {
		at = time.Now()
	}
	*e = Event{Time: at, Kind: Gap, Lost: lost - h.reported}
	h.reported = lost
	return true
}

// idle rests if records have just come, and otherwise waits for one. It may return early.
func (s *Snooper) idle(ctx context.Context) error {
	if !s.busy {
		defer context.AfterFunc(ctx, s.src.interrupt)()
		return s.src.wait(s.checkedAt.Add(checkEvery))
	}
	s.busy = false
	select {
	case <-time.After(batchDelay):
	case <-ctx.Done():
	case <-s.stopped:
	}
	return nil
}

// Stats counts a Snooper's Events. Every Event that passed the filters is in one of the three counts, unless it is
// still buffered.
type Stats struct {
	Read         uint64 // without the Gaps
	LostTraffic  uint64
	LostFailures uint64
}

// Stats returns the counts so far. It works after Close too.
func (s *Snooper) Stats() Stats {
	return Stats{Read: s.read.Load(), LostTraffic: s.src.lost(trafficRing), LostFailures: s.src.lost(failureRing)}
}

// Stop stops watching. Read then returns the Events that are still buffered. You must still call Close, which reports
// any error.
func (s *Snooper) Stop() {
	s.stopOnce.Do(func() {
		s.ended = s.src.check()
		s.stopErr = s.src.detach()
		close(s.stopped)
		s.src.interrupt()
	})
}

func (s *Snooper) isStopped() bool {
	select {
	case <-s.stopped:
		return true
	default:
		return false
	}
}

// Close stops watching and discards the Events that were not read. A Read that is waiting returns mad.ErrClosed. Close
// may be repeated.
func (s *Snooper) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	s.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := errors.Join(s.stopErr, s.src.close()); err != nil {
		return s.wrap(err)
	}
	return nil
}
