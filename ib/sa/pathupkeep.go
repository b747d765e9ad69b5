package sa

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

const (
	// sweepInterval is the least time between two wake-ups for expiry.
	sweepInterval = time.Second
	// staleSpread is the time over which the nodes that saw the same event start their refreshes.
	staleSpread = 2 * time.Second

	never = time.Duration(math.MaxInt64)
)

// refreshPause is the pause in background queries while the SA is silent.
var refreshPause = backoff.Policy{First: 2 * time.Second, Max: time.Minute}

// upkeep is the state of a PathCache's background work: ageing, and one refresh at a time. All of it runs from one
// timer, so that an idle cache has no goroutine. Times are since the cache was made.
type upkeep struct {
	timer *time.Timer

	rechecks, stale refreshQueue
	refreshing      bool

	nextSweep   time.Duration
	nextRefresh time.Duration // keeps to RefreshInterval
	holdUntil   time.Duration // after MarkStale; rechecks do not wait for it

	pauses     int // in a row; 0 while the SA answers
	pauseUntil time.Duration
	keepUntil  time.Duration // until then no path is dropped for its age
}

// A refreshQueue is first in, first out. It may hold entries that have since left the table.
type refreshQueue []*pathEntry

// push adds e. The entries that have left are cleared out before they outnumber the most that can be in the table.
func (q *refreshQueue) push(e *pathEntry, maxPaths int) {
	if len(*q)/2 >= maxPaths {
		*q = slices.DeleteFunc(*q, func(e *pathEntry) bool { return !e.inTable() })
	}
	*q = append(*q, e)
}

// pop returns the first entry that is still in the table and has the given state, or nil.
func (q *refreshQueue) pop(state uint32) *pathEntry {
	for len(*q) > 0 {
		e := (*q)[0]
		(*q)[0], *q = nil, (*q)[1:]
		if e.inTable() && e.is(state) {
			return e
		}
	}
	*q = nil
	return nil
}

// The methods below are called with c.mu held, apart from wake.

func (c *PathCache) queueRefresh(e *pathEntry) {
	if !c.closed() && e.inTable() && e.state.Or(entryQueued)&entryQueued == 0 {
		c.stale.push(e, c.cfg.MaxPaths)
		c.schedule()
	}
}

// holdRefreshes delays the refresh of stale paths at random. A run of events does not prolong the delay.
func (c *PathCache) holdRefreshes() {
	if now := c.now(); now >= c.holdUntil {
		c.holdUntil = now + backoff.Between(0, staleSpread)
	}
}

// backOff starts the next, longer pause. The time-outs that come during a pause count as one.
func (c *PathCache) backOff() {
	now := c.now()
	if now < c.pauseUntil {
		return
	}
	if now >= c.keepUntil {
		c.pauses = 0
	}
	c.pauseUntil = now + refreshPause.Pause(c.pauses)
	c.pauses++
	c.keepUntil = c.pauseUntil + max(c.cfg.TTL, refreshPause.Max)
}

// noteOutcome learns from a query how the SA is doing.
func (c *PathCache) noteOutcome(err error) {
	switch {
	case isVerdict(err):
		c.pauses, c.pauseUntil, c.keepUntil = 0, 0, 0
	case saIsAbsent(err):
		c.stats.SATimeouts++
		c.backOff()
	}
}

// isVerdict reports whether a query ended with the SA's word on the path, rather than in trouble that may pass.
func isVerdict(err error) bool {
	if err == nil {
		return true
	}
	var status mad.Status
	return errors.As(err, &status) && status > StatusNoResources && status&0xff == 0
}

// refreshTime returns when the next background query may start.
func (c *PathCache) refreshTime() time.Duration {
	switch {
	case c.refreshing:
		return never
	case len(c.rechecks) > 0:
		return max(c.nextRefresh, c.pauseUntil)
	case len(c.stale) > 0:
		return max(c.nextRefresh, c.pauseUntil, c.holdUntil)
	default:
		return never
	}
}

// schedule sets the timer for the next thing to do.
func (c *PathCache) schedule() {
	next := c.refreshTime()
	if expiry, ok := c.table.entries.Next(); ok {
		next = min(next, max(expiry, c.nextSweep))
	}
	switch {
	case next == never:
	case c.timer == nil:
		c.timer = time.AfterFunc(next-c.now(), c.wake)
	default:
		c.timer.Reset(next - c.now())
	}
}

func (c *PathCache) stopUpkeep() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.upkeep = upkeep{}
}

func (c *PathCache) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return
	}
	now := c.now()
	if now >= c.nextSweep {
		c.sweep(now)
	}
	if now >= c.refreshTime() {
		c.startRefresh(now)
	}
	c.schedule()
}

// sweep moves each entry whose time has come one step on: from fresh to stale, and from stale to gone.
func (c *PathCache) sweep(now time.Duration) {
	c.nextSweep = now + sweepInterval
	grace := max(c.cfg.TTL/4, 1)
	entries := &c.table.entries
	for e, ok := entries.PopDue(now); ok; e, ok = entries.PopDue(now) {
		switch {
		case e.is(entryNoPath):
			c.table.remove(e)
		case e.is(entryQueued) || now < c.keepUntil:
			e.state.Or(entryStale)
			entries.Set(&e.expiry, now+grace)
		case e.is(entryStale):
			c.table.remove(e)
			c.stats.Expired++
		default:
			// The grace counts from the deadline, so that a process that was suspended serves nothing too old.
			e.state.Or(entryStale)
			entries.Set(&e.expiry, e.expiry.At()+grace)
		}
	}
}

func (c *PathCache) startRefresh(now time.Duration) {
	e := c.rechecks.pop(entryUrgent)
	if e == nil && now >= c.holdUntil {
		e = c.stale.pop(entryQueued)
	}
	if e == nil {
		return
	}
	c.refreshing, c.nextRefresh = true, now+c.cfg.RefreshInterval
	c.stats.Refreshes++
	epoch := c.epoch
	c.busy.Go(func() {
		path, err := c.client.queryPath(c.ctx, e.key())
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.closed() {
			c.finishRefresh(e, &path, err, epoch)
			c.schedule()
		}
	})
}

func (c *PathCache) finishRefresh(e *pathEntry, path *PathRecord, err error, epoch uint64) {
	c.refreshing = false
	c.noteOutcome(err)
	switch {
	case !isVerdict(err):
		c.backOff()
		e.state.And(^(entryQueued | entryUrgent)) // still stale, so its next use queues it again
	case epoch != c.epoch: // the answer may be from before the change
		e.state.And(^(entryQueued | entryUrgent))
	case e.inTable(): // or else it was invalidated meanwhile, and this answer may be from before that
		c.remember(e.key(), path, err)
	}
}
