package testfabric

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A port is one process's handle on a node. The fabric's mutex guards it.
type port struct {
	fabric *Fabric
	node   *node
	closed bool
	// pkeys is the table as last read. As with umad, a send names an index, which may since hold another key.
	pkeys []mad.PKey
}

// Port returns a new handle on a node, as another process would get. Closing it is that process's death: its
// transports end, and the SA is told nothing.
func (f *Fabric) Port(node int) mad.Port { return &port{fabric: f, node: f.node(node)} }

func (p *port) Name() string { return fmt.Sprintf("sim%d:1", p.node.index) }

func (p *port) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &mad.OpError{Op: op, Port: p.Name(), Err: err}
}

// failWait leaves the context's own error bare.
func (p *port) failWait(ctx context.Context, op string, err error) error {
	if err == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return p.fail(op, err)
}

// use runs do with the mutex held, if the handle works.
func (p *port) use(op string, do func() error) error {
	p.fabric.mu.Lock()
	defer p.fabric.mu.Unlock()
	switch {
	case p.closed || p.fabric.closed:
		return p.fail(op, mad.ErrClosed)
	case p.node.unplugged:
		return p.fail(op, mad.ErrPortGone)
	}
	return p.fail(op, do())
}

func (p *port) Attr() (a mad.PortAttr, err error) {
	err = p.use("read the port's state", func() error {
		a = p.fabric.attr(p.node)
		return nil
	})
	return a, err
}

func (p *port) PKeys() (table []mad.PKey, err error) {
	err = p.use("read the P_Key table", func() error {
		p.pkeys, table = p.node.pkeys, slices.Clone(p.node.pkeys)
		return nil
	})
	return table, err
}

// wirePKey returns the key that a send to k's partition really carries.
func (p *port) wirePKey(k mad.PKey) (mad.PKey, error) {
	i := pkeyIndex(p.pkeys, k)
	if i < 0 {
		p.pkeys = p.node.pkeys
		i = pkeyIndex(p.pkeys, k)
	}
	switch {
	case i < 0:
		return 0, fmt.Errorf("the port is not in partition %#04x", uint16(k))
	case i >= len(p.node.pkeys):
		return 0, nil
	}
	return p.node.pkeys[i], nil
}

// localPKey names the partition of a received packet so that wirePKey leads back to the same index.
func (p *port) localPKey(k mad.PKey) mad.PKey {
	i := pkeyIndex(p.node.pkeys, k)
	if i < 0 { // an SMP, which no partition stops
		return k
	}
	if i >= len(p.pkeys) || !validPKey(p.pkeys[i]) {
		p.pkeys = p.node.pkeys
	}
	return p.pkeys[i]
}

func (p *port) Close() error {
	p.fabric.mu.Lock()
	defer p.fabric.unlock()
	p.closed = true
	p.node.endAll(p, mad.ErrClosed)
	return nil
}

type watcher struct {
	port  *port
	inbox inbox[mad.Event]
}

func (p *port) Watch() (w mad.Watcher, err error) {
	err = p.use("watch events", func() error {
		if p.node.noEvents {
			return fmt.Errorf("this simulated port has no event source: %w", errors.ErrUnsupported)
		}
		opened := &watcher{port: p, inbox: newInbox[mad.Event]()}
		w, p.node.watchers = opened, append(p.node.watchers, opened)
		return nil
	})
	return w, err
}

func (w *watcher) Next(ctx context.Context) (mad.Event, error) {
	e, err := w.inbox.take(ctx, &w.port.fabric.mu)
	return e, w.port.failWait(ctx, "wait for an event", err)
}

func (w *watcher) Close() error {
	w.port.fabric.mu.Lock()
	defer w.port.fabric.mu.Unlock()
	w.end(mad.ErrClosed)
	return nil
}

func (w *watcher) end(cause error) {
	w.inbox.end(cause)
	n := w.port.node
	n.watchers = slices.DeleteFunc(n.watchers, func(other *watcher) bool { return other == w })
}
