package cm

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// DefaultOUI is the default OUI of keep-alive MADs. It is locally administered, so it belongs to no vendor.
const DefaultOUI = 0x024d44

const (
	defaultInterval  = 10 * time.Second
	shortestInterval = 100 * time.Millisecond
	longestInterval  = 10 * time.Minute

	maxPerPeer     = 1 << 16
	maxConnections = 1 << 20

	// An exchange and the node probe after it take 10 waits at most, and so end within the interval.
	attempts         = 5
	waitsPerInterval = 12
)

// A PortTable knows every connected QP of a port, whichever process owns it. It is safe for concurrent use.
type PortTable interface {
	// Connected reports whether the local QP is connected to the remote QP. If it cannot tell, it must return an error.
	// An answer of false after true tells the peer that the connection is lost.
	Connected(ctx context.Context, localQPN, remoteQPN uint32) (bool, error)
}

// KeepAliveConfig tunes a KeepAlive. The zero value suits a port on which one process uses keep-alive.
type KeepAliveConfig struct {
	// Interval is the time between two exchanges with a peer. The default is 10 s, and the range is 100 ms to 10 min.
	Interval time.Duration
	// OUI is the OUI of the keep-alive MADs. All peers must use the same value. The default is DefaultOUI.
	OUI uint32
	// Table, such as a [KernelTable], lets the KeepAlive answer for every connection of the port. Set it if several
	// processes on the port have connections. By default the answers cover only the connections that this KeepAlive
	// watches.
	Table PortTable
	// Snooper shows the port's CM messages. Only DREQProbe and LAPProbe need it. The KeepAlive does not close it.
	Snooper Snooper

	boot uint64 // stands in for the host's boot ID, which simulated nodes would otherwise share
}

// A KeepAlive asks peers about this process's connections on one port, and answers peers that ask. It is safe for
// concurrent use.
//
//	k, err := cm.NewKeepAlive(port, cm.KeepAliveConfig{})
//	...
//	conn, err := k.Watch(cm.Connection{Peer: mad.Addr{LID: 4}, LocalQPN: 0x48, RemoteQPN: 0x51})
//	...
//	for change, err := range k.Changes(ctx) {
//		// change.Verdict says whether change.Conn is Alive or Lost
//	}
//
// Any number of KeepAlives may share a port. Each asks about its own connections, but only one answers for the port.
// When the answering KeepAlive ends, another takes over.
type KeepAlive struct {
	port     mad.Port
	cfg      KeepAliveConfig
	self     identity
	epoch    time.Time
	exchange *mad.Client // the vendor class
	nodes    *mad.Client // the node probe
	probes   probeSender

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	running  sync.WaitGroup
	closeAll func() error
	reading  atomic.Bool // a loop over Changes is under way

	mu         sync.Mutex // guards the rest, and the parts of Conn and peer that say so
	closed     bool
	responding bool
	conns      map[uint32]*Conn // by local QPN
	peers      map[mad.Addr]*peer
	overheard  overheard
	changes    list.List     // of *Conn, each at most once
	changed    chan struct{} // has a value when changes may have grown
}

// NewKeepAlive starts a KeepAlive on p. Keep p open until you have closed the KeepAlive.
func NewKeepAlive(p mad.Port, cfg KeepAliveConfig) (*KeepAlive, error) {
	k, err := newKeepAlive(p, cfg)
	if err != nil {
		return nil, &mad.OpError{Op: "start keep-alive", Port: p.Name(), Err: err}
	}
	return k, nil
}

func newKeepAlive(p mad.Port, cfg KeepAliveConfig) (*KeepAlive, error) {
	cfg.Interval, cfg.OUI = cmp.Or(cfg.Interval, defaultInterval), cmp.Or(cfg.OUI, DefaultOUI)
	if cfg.Interval < shortestInterval || cfg.Interval > longestInterval {
		return nil, fmt.Errorf("the interval is %v, and must be from %v to %v", cfg.Interval, shortestInterval, longestInterval)
	}
	if cfg.OUI >= 1<<24 {
		return nil, fmt.Errorf("OUI %#x is longer than 24 bits", cfg.OUI)
	}
	for name, helper := range map[string]any{"Table": cfg.Table, "Snooper": cfg.Snooper} {
		// It would panic later, in a goroutine of ours, and a Table only once a peer asks.
		if v := reflect.ValueOf(helper); v.Kind() == reflect.Pointer && v.IsNil() {
			return nil, fmt.Errorf("the %s is a nil %T; leave it unset if it could not be opened", name, helper)
		}
	}
	attr, err := p.Attr()
	if err != nil {
		return nil, err
	}
	k := &KeepAlive{
		port: p, cfg: cfg, epoch: time.Now(), probes: probeSender{port: p},
		self:  identity{instance: rand.Uint64(), boot: cmp.Or(cfg.boot, bootID()), port: attr.GUID},
		conns: map[uint32]*Conn{}, peers: map[mad.Addr]*peer{}, overheard: newOverheard(),
		changed: make(chan struct{}, 1),
	}
	// Waits are fixed, so that the time to a verdict is too. Each peer has one request in flight at most.
	timing := mad.ClientConfig{Attempts: attempts, Timeout: k.replyWait(), Fixed: true}
	k.exchange, err = mad.Dial(p, k.agent(), timing)
	if err != nil {
		return nil, err
	}
	k.nodes, err = mad.Dial(p, cmAgent, timing)
	if err != nil {
		return nil, errors.Join(err, k.exchange.Close())
	}
	requests, err := k.claim()
	if err != nil && !errors.Is(err, mad.ErrMethodInUse) {
		return nil, errors.Join(err, k.exchange.Close(), k.nodes.Close())
	}

	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.closeAll = sync.OnceValue(k.shutDown)
	k.running.Go(func() { k.respond(k.ctx, requests) })
	if cfg.Snooper != nil {
		k.running.Go(func() { k.overhear(k.ctx) })
	}
	return k, nil
}

func (k *KeepAlive) agent(methods ...mad.Method) mad.Agent {
	return mad.Agent{Class: wireClass, ClassVersion: wireVersion, OUI: k.cfg.OUI, Methods: methods}
}

func (k *KeepAlive) now() time.Duration { return time.Since(k.epoch) }

func (k *KeepAlive) replyWait() time.Duration {
	return min(k.cfg.Interval/waitsPerInterval, time.Second)
}

// Watch starts checking a connection, and tells the peer that the connection is open here. Call it as soon as both QPNs
// are known, even if the peer is still setting up. A KeepAlive can watch 65,536 connections for each peer, and
// 1,048,576 in all.
func (k *KeepAlive) Watch(spec Connection) (*Conn, error) {
	c, err := k.watch(spec)
	if err != nil {
		return nil, &mad.OpError{Op: "watch " + spec.String(), Port: k.port.Name(), Err: err}
	}
	return c, nil
}

func (k *KeepAlive) watch(spec Connection) (*Conn, error) {
	if err := spec.validate(k.cfg.Snooper != nil); err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	key := peerKey(spec.Peer)
	p := k.peers[key]
	switch {
	case k.closed:
		return nil, mad.ErrClosed
	case k.conns[spec.LocalQPN] != nil:
		return nil, fmt.Errorf("the local QP is already watched, as %v; close that first", k.conns[spec.LocalQPN].spec)
	case len(k.conns) >= maxConnections:
		return nil, fmt.Errorf("the limit is %d connections", maxConnections)
	case p == nil:
		p = k.startPeer(spec.Peer)
		k.peers[key] = p
	case len(p.conns) >= maxPerPeer:
		return nil, fmt.Errorf("the limit is %d connections to one peer", maxPerPeer)
	}
	c := &Conn{k: k, peer: p, spec: spec}
	k.conns[spec.LocalQPN] = c
	k.overheard.adopt(c)
	p.add(c)
	return c, nil
}

// Changes yields each connection's first verdict, and then each change of verdict. A slow loop delays nothing, and
// skips to each connection's latest verdict. Only one loop may read at a time, and a second loop gets an error at once.
//
// The last thing yielded is an error: the context's error, or mad.ErrClosed after Close.
func (k *KeepAlive) Changes(ctx context.Context) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		if !k.reading.CompareAndSwap(false, true) {
			yield(Change{}, k.waitError(errors.New("another loop is reading the changes; read them in one place")))
			return
		}
		defer k.reading.Store(false)
		for {
			change, err := k.nextChange(ctx)
			if !yield(change, err) || err != nil {
				return
			}
		}
	}
}

func (k *KeepAlive) nextChange(ctx context.Context) (Change, error) {
	for ctx.Err() == nil && k.ctx.Err() == nil {
		if change, ok := k.takeChange(); ok {
			return change, nil
		}
		select {
		case <-k.changed:
		case <-ctx.Done():
		case <-k.ctx.Done():
		}
	}
	return Change{}, k.waitError(cmp.Or(ctx.Err(), mad.ErrClosed))
}

func (k *KeepAlive) waitError(err error) error {
	return &mad.OpError{Op: "wait for a verdict", Port: k.port.Name(), Err: err}
}

func (k *KeepAlive) takeChange() (Change, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	first := k.changes.Front()
	if first == nil {
		return Change{}, false
	}
	c := k.changes.Remove(first).(*Conn)
	c.queued = nil
	return Change{Conn: c, Verdict: c.verdict, Reason: c.reason}, true
}

// Responding reports whether this is the KeepAlive that answers for its port.
func (k *KeepAlive) Responding() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.responding
}

// Close stops the KeepAlive, and may be repeated. Without a Table, this has the effect of closing every Conn, so peers
// may find those connections Lost.
func (k *KeepAlive) Close() error { return k.closeAll() }

func (k *KeepAlive) shutDown() error {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.cancel()
	k.running.Wait()
	return errors.Join(k.exchange.Close(), k.nodes.Close(), k.probes.close())
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
