package ib

import (
	"context"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A deviceWatch tells of the removal of a port's device, however late it is asked. A handle's state cannot do that: a
// process that was suspended may wake to find the device back and the handle restored. A Transport stays dead, so the
// deviceWatch keeps one open that carries nothing, for as long as it has users.
type deviceWatch struct {
	mu      sync.Mutex // guards current, and every plugging's users
	current *plugging
}

// A plugging is a device's time from when it is first asked about until it is removed.
type plugging struct {
	life  context.Context
	end   context.CancelCauseFunc
	users int
	// closed is closed after the Transport.
	closed chan struct{}
}

// present returns a context that ends when the device that is now plugged in is removed, or the port is closed.
// Its cause says which. The caller calls done once, when it needs the context no more.
func (d *deviceWatch) present(port mad.Port) (_ context.Context, done func(), _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil || d.current.life.Err() != nil {
		t, err := port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion})
		if err != nil {
			return nil, nil, err
		}
		d.current = watchTransport(t)
	}
	p := d.current
	p.users++
	return p.life, func() {
		if d.leave(p) {
			<-p.closed
		}
	}, nil
}

func (d *deviceWatch) leave(p *plugging) (last bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p.users--
	if p.users == 0 {
		p.end(nil)
	}
	return p.users == 0
}

func watchTransport(t mad.Transport) *plugging {
	p := &plugging{closed: make(chan struct{})}
	p.life, p.end = context.WithCancelCause(context.Background())
	go func() {
		defer close(p.closed)
		// With no methods and no requests, only a failure can arrive.
		p.end(mad.Cause(t.Recv(p.life, new(mad.Packet))))
		_ = t.Close()
	}()
	return p
}
