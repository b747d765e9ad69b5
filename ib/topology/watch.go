package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	// DefaultWatchInterval is the default for [WatchConfig.Interval].
	DefaultWatchInterval = time.Minute

	// subscribePatience keeps an SA that is away from delaying a sweep for long.
	subscribePatience = 5 * time.Second
	// firstRetry is the wait after a sweep that failed. It doubles up to the interval.
	firstRetry = time.Second
	// settleTime is how long the SM gets to finish its work when a sweep finds it half done.
	settleTime = 500 * time.Millisecond
)

// ErrNoTraps means that [Watch] could not subscribe to the SM's traps. The watch goes on, but for now it finds changes
// only at each interval.
var ErrNoTraps = errors.New("changes are found only by polling")

// A Client is the part of an *ib.Client that [Watch] uses. Pass an *ib.Client.
type Client interface {
	Port() mad.Port
	Notify(ctx context.Context, notify func(sa.Notice, error), traps ...uint16) (stop func(), err error)
}

// WatchConfig holds the settings of Watch. The zero value asks the SA.
type WatchConfig struct {
	// Config says how each sweep reads the subnet.
	Config
	// Interval is the longest time between sweeps, and so the time in which a change is found if its trap is lost. The
	// default is [DefaultWatchInterval].
	Interval time.Duration
}

// An Update is what a sweep found.
type Update struct {
	// Graph is the subnet now. The watch goes on reading it, so do not change it.
	Graph *Graph
	// Changes lists the changes since the previous Update. The first Update has none.
	Changes []Change
	// Problems lists the Graph's problems that are new since the previous Update, such as a node that has fallen
	// silent.
	Problems []Problem
}

// Watch yields the subnet, and then an Update whenever the subnet has changed. It reads the subnet again after each
// burst of traps from the SM, and at each interval. It does not see a link that goes down and comes back between two
// sweeps.
//
// Watch reports the changes that [Compare] does, and also Recovered. A cable that comes back slower than it was is both
// New and Slower. A node or cable is Missing only when a port that led to it is down or leads elsewhere. A node that is
// only silent or hidden appears in Problems instead.
//
// Do not break out of the loop on an error. When the SM restarts, the SA is out of reach or the local port is down,
// Watch yields an error and goes on. The next Update comes even if nothing has changed, and is compared with the last
// Update before the error. The loop ends by itself, after a last error, only if ctx ends, the client is closed or cfg
// is invalid.
func Watch(ctx context.Context, client Client, cfg WatchConfig) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopped := false
		w := &watch{client: client, cfg: cfg, traps: newTrapInbox(), yield: func(u Update, err error) {
			if err != nil {
				err = &mad.OpError{Op: "watch the subnet", Port: client.Port().Name(), Err: mad.Cause(err)}
			}
			if !stopped && !yield(u, err) {
				stopped = true
				cancel()
			}
		}}
		w.yield(Update{}, w.run(ctx))
	}
}

// A watch belongs to the goroutine that loops over it, but for its traps.
type watch struct {
	client Client
	cfg    WatchConfig
	yield  func(Update, error)
	traps  *trapInbox

	unsubscribe func() // nil while there is no subscription
	toldNoTraps bool
	failing     bool          // the last thing yielded was an outage
	retry       time.Duration // the wait after the last sweep if that failed, and otherwise 0
	rested      time.Time     // traps start no sweep before this
	known       *history      // nil until a sweep has worked
	suspects    suspects
}

// run returns the error that ends the stream.
func (w *watch) run(ctx context.Context) error {
	if _, err := newSurvey(w.cfg.Config); err != nil {
		return err
	}
	if w.cfg.Interval < 0 {
		return fmt.Errorf("the interval is %v; give more than 0", w.cfg.Interval)
	}
	w.cfg.Interval = cmp.Or(w.cfg.Interval, DefaultWatchInterval)
	defer func() {
		if w.unsubscribe != nil {
			w.unsubscribe()
		}
	}()
	for {
		w.subscribe(ctx)
		err := w.sweep(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, mad.ErrClosed), errors.Is(err, errors.ErrUnsupported):
			return err
		case err != nil:
			w.retry = min(max(2*w.retry, firstRetry), w.cfg.Interval)
			w.fail(err)
		default:
			w.retry = 0
		}
		if err := w.awaitReason(ctx); err != nil {
			return err
		}
	}
}

func (w *watch) fail(err error) {
	w.failing = true
	w.yield(Update{}, err)
}

// subscribe comes before the sweep, so that no change falls between the two.
func (w *watch) subscribe(ctx context.Context) {
	if w.unsubscribe != nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, subscribePatience)
	defer cancel()
	var err error
	w.unsubscribe, err = w.client.Notify(limited, w.traps.put, sa.TrapLinkChanged, sa.TrapPortUp, sa.TrapPortDown)
	if err != nil && !w.toldNoTraps && ctx.Err() == nil {
		w.toldNoTraps = true
		w.yield(Update{}, fmt.Errorf("%w until a subscription works: %w", ErrNoTraps, mad.Cause(err)))
	}
}

// sweep reads the subnet, and yields what is new.
func (w *watch) sweep(ctx context.Context) error {
	u, next, err := w.look(ctx)
	if err == nil && w.known != nil && u.isHalfDone() {
		pause(ctx, settleTime)
		u, next, err = w.look(ctx)
	}
	if err != nil {
		return err
	}
	isNews := w.known == nil || w.failing || len(u.Changes)+len(u.Problems) > 0
	w.known, w.failing = next, false
	if isNews {
		w.yield(u, nil)
	}
	return nil
}

func (w *watch) look(ctx context.Context) (Update, *history, error) {
	w.suspects.add(w.traps.takeSwitches()) // this sweep serves the traps so far
	start := time.Now()
	g, err := Discover(ctx, w.client.Port(), w.cfg.Config)
	w.rested = time.Now().Add(time.Since(start)) // so a link that flaps keeps the SA busy for at most half the time
	// These leave a graph too, but one that says nothing about the subnet.
	if g == nil || ctx.Err() != nil || errors.Is(err, mad.ErrPortDown) || errors.Is(err, mad.ErrPortGone) || errors.Is(err, mad.ErrClosed) {
		return Update{}, nil, cmp.Or(err, ctx.Err())
	}
	u, next := w.known.advance(g)
	return u, next, nil
}

// isHalfDone reports whether the SM may be in the middle of what the sweep saw.
func (u Update) isHalfDone() bool {
	return len(u.Problems) > 0 || slices.ContainsFunc(u.Changes, func(c Change) bool { return c.Kind == Inactive })
}

// awaitReason returns when it is time for the next sweep, or with the error that ends the stream.
func (w *watch) awaitReason(ctx context.Context) error {
	poll := time.After(cmp.Or(w.retry, w.cfg.Interval))
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-poll:
			return nil
		case err := <-w.traps.lost:
			if errors.Is(err, mad.ErrClosed) {
				return err
			}
			w.fail(err)
		case <-w.traps.arrived:
			w.traps.awaitLull(ctx)
			pause(ctx, time.Until(w.rested))
			if len(w.traps.lost) == 0 {
				return nil
			}
			w.traps.signal() // the loss is told first, so that the sweep ends the outage
		case <-w.suspects.due():
			if switches := w.suspects.take(); w.known != nil && w.mayBeBehind(ctx, switches) {
				return nil
			}
		}
	}
}

// mayBeBehind reports whether the SM may have done more about these switches' links since the last sweep.
func (w *watch) mayBeBehind(ctx context.Context, switches map[mad.LID]bool) bool {
	g := w.known.graph
	if !w.cfg.Direct {
		return differsAtSA(ctx, w.client.Port(), w.cfg.SMKey, g, switches)
	}
	// The nodes themselves told of every link. All that was left for the SM was to make a new one active.
	return slices.ContainsFunc(g.Cables, func(c *Cable) bool { return c.Inactive() && (switches[c.A.LID] || switches[c.B.LID]) })
}
