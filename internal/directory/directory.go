package directory

import (
	"context"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Directory has a poller for each query that is being watched, and a marker while it has any. It is safe for
// concurrent use.
type Directory struct {
	client      *sa.Client
	port        mad.Port
	pathChanged func(sa.PathMatch)
	hold        Holder
	memory      memory

	// mu guards the rest. It is held while the marker is deleted, and a mutex would then stop the clock of a synctest bubble.
	mu      chan struct{}
	pollers map[Query]*poller
	marker  *marker // nil while there is no poller
	closed  bool
}

// New sends nothing until the first Watch. pathChanged hears of each path that has gone or come back.
func New(client *sa.Client, port mad.Port, hold Holder, pathChanged func(sa.PathMatch)) *Directory {
	return &Directory{
		client: client, port: port, hold: hold, pathChanged: pathChanged, mu: make(chan struct{}, 1), pollers: map[Query]*poller{},
	}
}

func (d *Directory) lock()   { d.mu <- struct{}{} }
func (d *Directory) unlock() { <-d.mu }

// Doubt says that the SA may have forgotten, as after a port event. It does not block.
func (d *Directory) Doubt() { d.memory.doubt() }

// Watch calls see with the present View, and then with the latest View whenever there is a newer one. It returns nil
// when see returns false, and otherwise why it has ended.
func (d *Directory) Watch(ctx context.Context, q Query, see func(*View) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	p, err := d.join(q)
	if err != nil {
		return err
	}
	defer d.leave(p)
	for last := p.blank; ; {
		select {
		case <-last.outdated:
		case <-p.stopped:
			return mad.ErrClosed
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		last = p.latest.Load()
		if !see(last) {
			return nil
		}
	}
}

func (d *Directory) join(q Query) (*poller, error) {
	d.lock()
	defer d.unlock()
	if d.closed {
		return nil, mad.ErrClosed
	}
	if d.marker == nil {
		d.marker = startMarker(d.client, d.port, &d.memory, d.hold)
	}
	if d.pollers[q] == nil {
		d.pollers[q] = startPoller(d, q)
	}
	d.pollers[q].watchers++
	return d.pollers[q], nil
}

func (d *Directory) leave(p *poller) {
	d.lock()
	defer d.unlock()
	p.watchers--
	if p.watchers == 0 && !d.closed {
		d.retire(context.Background(), p)
	}
}

func (d *Directory) retire(ctx context.Context, p *poller) {
	p.stop()
	<-p.stopped
	delete(d.pollers, p.query)
	if len(d.pollers) == 0 {
		d.marker.remove(ctx)
		d.marker = nil
	}
}

// Close ends every Watch, and lets go of the marker. It waits a moment for the SA, unless ctx has ended. It may be repeated.
func (d *Directory) Close(ctx context.Context) {
	d.lock()
	defer d.unlock()
	d.closed = true
	for _, p := range d.pollers {
		d.retire(ctx, p)
	}
}
