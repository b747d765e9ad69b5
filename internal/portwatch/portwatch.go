// Package portwatch follows a port through its events and, more slowly, by reading its state.
package portwatch

import (
	"context"
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// Tick is the grid that all periodic work keeps to, so that an idle process wakes once for all of it.
	Tick = 1500 * time.Millisecond
	// With live events, reading the state is only a second line of defence.
	ticksWithEvents = 4
	pollWhileGone   = Tick / 3
	// The verbs device appears a moment after its port, or whenever someone loads its module.
	eagerListens   = 8
	ticksPerListen = 20
)

// UntilTick returns the time to the next multiple of period.
func UntilTick(period time.Duration) time.Duration {
	now := time.Now()
	return now.Truncate(period).Add(period).Sub(now)
}

// A View is what is known of a port at one moment.
type View struct {
	Attr mad.PortAttr
	// Err is why Attr could not be read, usually mad.ErrPortGone.
	Err error
	// NoEvents is why the port gives no events, or nil while it does.
	NoEvents error
}

// Usable reports whether the port can send to the SA.
func (v View) Usable() bool {
	return v.Err == nil && v.Attr.State == mad.PortActive && v.Attr.SMLID != 0
}

// A Change is a new View, or an event after which the SA may have forgotten the port.
type Change struct {
	Old, New View
	Event    mad.Event // 0 if the change was found by reading
}

// Disrupts reports whether more has changed than the source of events.
func (c Change) Disrupts() bool {
	return c.Event != 0 || c.Old.Attr != c.New.Attr || (c.Old.Err == nil) != (c.New.Err == nil)
}

// A Watch belongs to the goroutine that calls Run.
type Watch struct {
	port   mad.Port
	events mad.Watcher
	view   View
	// deafPolls counts the readings since the port returned or its events stopped.
	deafPolls int
}

// Start returns the port's state. No later event is missed, provided that Run follows.
func Start(port mad.Port) (*Watch, View) {
	w := &Watch{port: port}
	w.listen()
	w.view.Attr, w.view.Err = port.Attr()
	return w, w.view
}

// Run reports changes until ctx ends.
func (w *Watch) Run(ctx context.Context, report func(Change)) {
	defer w.deafen(mad.ErrClosed)
	for {
		old := w.view
		event, err := w.wait(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.deafen(err)
		}
		if errors.Is(err, mad.ErrPortGone) {
			// Said even if the device is already back, since it has then lost its memberships.
			w.view.Attr, w.view.Err = mad.PortAttr{}, err
		} else {
			w.read()
		}
		if event == mad.EventGIDChange {
			event = 0 // also raised for alias GUIDs; a new prefix shows in Attr
		}
		change := Change{Old: old, New: w.view, Event: event}
		if change.Disrupts() || (old.NoEvents == nil) != (w.view.NoEvents == nil) {
			report(change)
		}
	}
}

func (w *Watch) read() {
	wasGone := w.view.Err != nil
	w.view.Attr, w.view.Err = w.port.Attr()
	if wasGone && w.view.Err == nil && w.events == nil {
		w.deafPolls = 0
		w.listen()
		w.view.Attr, w.view.Err = w.port.Attr()
	}
}

// wait returns the next event, or 0 when it is time to read the state.
func (w *Watch) wait(ctx context.Context) (mad.Event, error) {
	period := Tick
	switch {
	case w.view.Err != nil, w.events == nil && errors.Is(w.view.NoEvents, mad.ErrPortGone):
		period = pollWhileGone
	case w.events != nil && w.view.Usable():
		period *= ticksWithEvents
	}
	ctx, cancel := context.WithTimeout(ctx, UntilTick(period))
	defer cancel()
	if w.events == nil {
		<-ctx.Done()
		if w.deafPolls++; w.view.Err == nil && (w.deafPolls <= eagerListens || w.deafPolls%ticksPerListen == 0) {
			w.listen()
		}
		return 0, nil
	}
	event, err := w.events.Next(ctx)
	if err != nil && ctx.Err() != nil {
		return 0, nil
	}
	return event, err
}

func (w *Watch) listen() {
	events, err := w.port.Watch()
	if w.view.NoEvents = err; err == nil {
		w.events = events
	}
}

func (w *Watch) deafen(why error) {
	if w.events != nil {
		_ = w.events.Close()
	}
	w.events, w.view.NoEvents, w.deafPolls = nil, why, 0
}
