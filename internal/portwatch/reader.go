package portwatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// With live events, reading the state is only a second line of defence.
	ticksWithEvents = 4
	pollWhileGone   = Tick / 3
	// The verbs device appears a moment after its port, or whenever someone loads its module.
	eagerListens   = 8
	ticksPerListen = 20
)

// A reader turns a port's events and state into Changes. It belongs to the goroutine that calls run.
type reader struct {
	port   mad.Port
	events mad.Watcher
	view   View
	// pollsWithoutEvents counts the readings since the port returned or its events stopped.
	pollsWithoutEvents int
	// refresh is the one field that other goroutines use.
	refresh refresher
}

// A refresher lets any goroutine end the reader's wait.
type refresher struct {
	mu      sync.Mutex
	endWait context.CancelFunc
	// next is closed when a reading that has yet to begin has been reported. It is nil unless one was asked for.
	next chan struct{}
}

func (r *refresher) ask() (reported <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = make(chan struct{})
	}
	if r.endWait != nil {
		r.endWait()
	}
	return r.next
}

// waiting has endWait called if a refresh is asked for, or has been since the last call of reading.
func (r *refresher) waiting(endWait context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endWait = endWait
	if r.next != nil {
		endWait()
	}
}

// reading returns the channel to close once this reading is reported, or nil.
func (r *refresher) reading() (reported chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reported, r.next = r.next, nil
	return reported
}

// newReader listens before it reads the state, so that no later event is missed.
func newReader(port mad.Port) *reader {
	r := &reader{port: port}
	r.listen()
	r.view.Attr, r.view.Err = port.Attr()
	return r
}

func (r *reader) run(ctx context.Context, report func(Change)) {
	defer r.stopListening(mad.ErrClosed)
	for {
		old := r.view
		event, err := r.wait(ctx)
		if ctx.Err() != nil {
			return
		}
		reported := r.refresh.reading()
		if err != nil {
			r.stopListening(err)
		}
		if errors.Is(err, mad.ErrPortGone) {
			// Said even if the device is already back, since it has then lost its memberships.
			r.view.Attr, r.view.Err = mad.PortAttr{}, err
		} else {
			r.read()
		}
		if event == mad.EventGIDChange {
			event = 0 // also raised for alias GUIDs; a new prefix shows in Attr
		}
		disrupts := Change{old, r.view, event}.Disrupts()
		if disrupts {
			r.view.Disrupted = time.Now()
			_, _ = r.port.PKeys() // the management P_Key may have moved; a failure shows in the next send
		}
		if disrupts || (old.NoEvents == nil) != (r.view.NoEvents == nil) {
			report(Change{old, r.view, event})
		}
		if reported != nil {
			close(reported)
		}
	}
}

func (r *reader) read() {
	wasGone := r.view.Err != nil
	r.view.Attr, r.view.Err = r.port.Attr()
	if wasGone && r.view.Err == nil && r.events == nil {
		r.pollsWithoutEvents = 0
		r.listen()
		r.view.Attr, r.view.Err = r.port.Attr()
	}
}

// wait returns the next event, or 0 when it is time to read the state.
func (r *reader) wait(ctx context.Context) (mad.Event, error) {
	period := Tick
	switch {
	case r.view.Err != nil, r.events == nil && errors.Is(r.view.NoEvents, mad.ErrPortGone):
		period = pollWhileGone
	case r.events != nil && r.view.Usable():
		period *= ticksWithEvents
	}
	ctx, cancel := context.WithTimeout(ctx, UntilTick(period))
	defer cancel()
	r.refresh.waiting(cancel)
	if r.events == nil {
		<-ctx.Done()
		r.pollsWithoutEvents++
		if r.view.Err == nil && (r.pollsWithoutEvents <= eagerListens || r.pollsWithoutEvents%ticksPerListen == 0) {
			r.listen()
		}
		return 0, nil
	}
	event, err := r.events.Next(ctx)
	if err != nil && ctx.Err() != nil {
		return 0, nil
	}
	return event, err
}

func (r *reader) listen() {
	events, err := r.port.Watch()
	r.view.NoEvents = err
	if err == nil {
		r.events = events
	}
}

func (r *reader) stopListening(why error) {
	if r.events != nil {
		_ = r.events.Close()
	}
	r.events, r.view.NoEvents, r.pollsWithoutEvents = nil, why, 0
}
