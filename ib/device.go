package ib

import (
	"context"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A deviceWatch tells of the removal of a port's device, however late it is asked. A handle's state cannot do that: a
// process that was suspended may wake to find the device back and the handle restored. A Transport stays dead, so the
// deviceWatch keeps one open that carries nothing.
type deviceWatch struct {
	receiving sync.WaitGroup

	mu sync.Mutex // guards life
	// life is nil before the first use.
	life context.Context
}

// present returns a context that ends when the device that is now plugged in is removed, or the port is closed.
// Its cause says which.
func (d *deviceWatch) present(port mad.Port) (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life != nil && d.life.Err() == nil {
		return d.life, nil
	}
	t, err := port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion})
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(context.Background())
	d.life = life
	d.receiving.Go(func() {
		// With no methods and no requests, only a failure can arrive.
		end(mad.Cause(t.Recv(life, new(mad.Packet))))
		_ = t.Close()
	})
	return life, nil
}

// wait is for after the port has been closed.
func (d *deviceWatch) wait() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.receiving.Wait()
}
