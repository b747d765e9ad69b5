package sa

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/recent"
)

// PathCacheConfig holds a PathCache's settings. A value of zero or less stands for the default.
type PathCacheConfig struct {
	// MaxPaths is the most entries that the cache holds. The default is 131,072. An entry takes under 256 bytes, or
	// under 1,024 bytes for a [PathQuery] that ByGID and ByLID cannot express.
	MaxPaths int
	// TTL is the greatest age of a cached path, as long as the SA answers. The default is 20 minutes.
	//
	// A path goes stale at a random age between half and three quarters of the TTL. A stale path is refreshed when it
	// is next used. It is dropped if it goes unused for another quarter of the TTL.
	TTL time.Duration
	// NoPathTTL is how long the answer "no such path" is remembered. The default is 2 seconds.
	NoPathTTL time.Duration
	// RefreshInterval is the least time between two background queries. The default is 20 ms.
	RefreshInterval time.Duration
}

func (cfg PathCacheConfig) withDefaults() PathCacheConfig {
	const longest = 10 * 365 * 24 * time.Hour // as good as for ever, and sums of such times cannot overflow
	return PathCacheConfig{
		MaxPaths:        positiveOr(cfg.MaxPaths, 1<<17),
		TTL:             min(positiveOr(cfg.TTL, 20*time.Minute), longest),
		NoPathTTL:       min(positiveOr(cfg.NoPathTTL, 2*time.Second), longest),
		RefreshInterval: min(positiveOr(cfg.RefreshInterval, 20*time.Millisecond), longest),
	}
}

func positiveOr[T int | time.Duration](value, otherwise T) T {
	if value > 0 {
		return value
	}
	return otherwise
}

// PathCacheStats holds a PathCache's counters. Hits are not counted, because a shared counter would slow them down.
type PathCacheStats struct {
	// Entries is the present number of entries, including cached "no path" answers.
	Entries int
	// Misses counts the lookups that started a query. Joined counts the lookups that waited for a query already under
	// way.
	Misses, Joined uint64
	// NoPathHits counts the lookups that failed because of a cached "no path" answer.
	NoPathHits uint64
	// Refreshes counts the background queries. Renewals counts the queries that Resolve started for a stale path.
	// Changed counts the refreshes and renewals that found the path different or gone.
	Refreshes, Renewals, Changed uint64
	// ServedStale counts the times that Resolve returned a path that was due for a refresh, because the SA did not answer.
	ServedStale uint64
	// Invalidated and Rechecked count the paths that Invalidate and Recheck matched.
	Invalidated, Rechecked uint64
	// Expired counts the paths that were dropped for their age, and Evicted the entries dropped to make room.
	Expired, Evicted uint64
	// SATimeouts counts the cache's queries that no SA answered, and the calls of SATimedOut.
	SATimeouts uint64
}

// A PathCache remembers the paths from one port. It is safe for concurrent use. A hit of ByGID or ByLID takes no lock
// and allocates nothing, unless it is the first to find the path stale.
//
// The cache does not subscribe to traps. It refreshes paths as they age. To tell it of a change sooner, call
// Invalidate, Recheck, MarkStale or Notify.
type PathCache struct {
	table pathTable // written under mu

	client *Client
	keys   func() ([]mad.PKey, error) // the local port's, as of the last second
	cfg    PathCacheConfig
	born   time.Time
	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	busy   sync.WaitGroup // the queries under way

	mu      sync.Mutex // guards the rest
	flights map[pathKey]*flight
	flying  int    // flights under way, those that were taken out of the map included
	epoch   uint64 // counts the calls of MarkStale
	stats   PathCacheStats
	qos     qosState
	upkeep
}

// A flight is one query, and the lookups that wait for it.
type flight struct {
	waiters int
	cancel  context.CancelFunc
	done    chan struct{} // closed when the rest is set
	path    PathRecord
	err     error
	// outdated is set if MarkStale was called meanwhile. The answer may be from before the change, so nobody gets it.
	outdated bool
}

// maxAbandonedFlights bounds the queries that go on after their last caller gave up. They go on so that callers who
// are less patient than the SA is slow still get their paths in the end.
const maxAbandonedFlights = 256

// NewPathCache returns an empty cache that asks through c. Closing the cache leaves c open.
func NewPathCache(c *Client, cfg PathCacheConfig) *PathCache {
	pc := &PathCache{client: c, cfg: cfg.withDefaults(), born: time.Now(), flights: map[pathKey]*flight{}}
	pc.ctx, pc.cancel = context.WithCancel(context.Background())
	pc.keys = recent.Values(c.port.PKeys)
	pc.table.init()
	return pc
}

// ByGID returns a reversible path to a port, or the path to a group, in the partition of pkey. A pkey of 0 stands for
// mad.DefaultPKey, and the membership bit is ignored. If there is no path, the error matches StatusNoRecords.
//
// A stale path is returned at once, and refreshed in the background. ctx limits only the wait after a miss.
func (c *PathCache) ByGID(ctx context.Context, gid mad.GID, pkey mad.PKey) (PathRecord, error) {
	pkey = fullPKey(pkey)
	if e := c.table.findGID(&gid, pkey); e != nil && (e.state.Load() == entryUsed || c.touch(e)) {
		return e.path, nil
	}
	return c.lookUp(ctx, pathKey{gid: gid, pkey: pkey}, anyPath)
}

// ByLID is ByGID for a destination that is known by its LID.
func (c *PathCache) ByLID(ctx context.Context, lid mad.LID, pkey mad.PKey) (PathRecord, error) {
	pkey = fullPKey(pkey)
	if e := c.table.findLID(lid, pkey); e != nil && (e.state.Load() == entryUsed || c.touch(e)) {
		return e.path, nil
	}
	return c.lookUp(ctx, pathKey{lid: lid, pkey: pkey}, anyPath)
}

func fullPKey(pkey mad.PKey) mad.PKey {
	if pkey == 0 {
		return mad.DefaultPKey
	}
	return pkey.Full()
}

// touch notes a use of e, and reports whether e holds a path. It writes to e only when there is news.
func (c *PathCache) touch(e *pathEntry) bool {
	state := e.state.Load()
	if state&entryNoPath != 0 {
		return false
	}
	if state&entryUsed == 0 {
		e.state.Or(entryUsed)
	}
	if state&(entryStale|entryQueued) == entryStale {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.queueRefresh(e)
	}
	return true
}

func anyPath(*pathEntry) bool { return true }

// lookUp is the way of a lookup that found no path without the lock. It asks the SA unless the cached path is fit.
func (c *PathCache) lookUp(ctx context.Context, key pathKey, fit func(*pathEntry) bool) (PathRecord, error) {
	for {
		e, f, err := c.findOrFly(ctx, key, fit)
		switch {
		case err != nil:
			return PathRecord{}, c.lookupError(key, err)
		case e != nil:
			c.touch(e)
			return e.path, nil
		}
		select {
		case <-f.done:
			if !f.outdated {
				return f.path, f.err
			}
		case <-ctx.Done():
			c.abandon(key, f)
			return PathRecord{}, c.lookupError(key, ctx.Err())
		}
	}
}

func (c *PathCache) lookupError(key pathKey, err error) error {
	to := key.gid.String()
	if key.gid.IsZero() {
		to = "LID " + key.lid.String()
	}
	err = mad.Cause(err)
	if errors.Is(err, StatusNoRecords) {
		err = fmt.Errorf("%w: %w", inWords(err), c.whyNoPath(key.pkey))
	}
	return c.client.opError(fmt.Sprintf("find a path to %s with P_Key %v", to, key.pkey), err)
}

// whyNoPath looks at the local port's partitions before it blames the destination. It may read sysfs, so c.mu must not
// be held.
func (c *PathCache) whyNoPath(pkey mad.PKey) error {
	switch keys, err := c.keys(); {
	case err != nil || slices.Contains(keys, pkey.Full()):
		return errors.New("the destination is unknown or down, or not in that partition")
	case slices.ContainsFunc(keys, pkey.SamePartition):
		return fmt.Errorf("the destination is unknown or down, or no full member of that partition, and at this end %w", mad.ErrLimitedMember)
	default:
		return errors.New("the local port is not in that partition; add it in the SM's partition settings")
	}
}

// findOrFly returns the entry that holds key's path, or else the flight that will bring it.
func (c *PathCache) findOrFly(ctx context.Context, key pathKey, fit func(*pathEntry) bool) (*pathEntry, *flight, error) {
	if key.gid.IsZero() && key.lid == 0 {
		return nil, nil, errors.New("the destination is not set")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return nil, nil, mad.ErrClosed
	}
	e := c.table.find(key)
	switch {
	case e == nil:
	case !e.is(entryNoPath) && fit(e):
		return e, nil, nil
	case e.is(entryNoPath) && c.now() < e.expiry.At():
		c.stats.NoPathHits++
		return nil, nil, StatusNoRecords
	}
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	f := c.flights[key]
	switch {
	case f != nil:
		c.stats.Joined++
	case e != nil && !e.is(entryNoPath):
		c.stats.Renewals++
		f = c.fly(key)
	default:
		c.stats.Misses++
		f = c.fly(key)
	}
	f.waiters++
	return nil, f, nil
}

// fly starts a query. It has a goroutine of its own, so that no caller's context can fail the others.
func (c *PathCache) fly(key pathKey) *flight {
	ctx, cancel := context.WithCancel(c.ctx)
	f, epoch := &flight{cancel: cancel, done: make(chan struct{})}, c.epoch
	c.flights[key] = f
	c.flying++
	c.busy.Go(func() {
		defer close(f.done)
		defer cancel()
		path, err := c.client.queryPath(ctx, key)
		if err != nil {
			f.err = c.lookupError(key, err)
		}

		c.mu.Lock()
		defer c.mu.Unlock()
		c.flying--
		if c.closed() {
			f.err = c.lookupError(key, mad.ErrClosed)
			return
		}
		f.path, f.outdated = path, epoch != c.epoch && isVerdict(err)
		c.noteOutcome(err)
		if c.flights[key] == f {
			c.ground(key)
			c.remember(key, &path, err)
		}
		c.schedule()
	})
	return f
}

// ground forgets key's flight, so that its answer goes to those who already wait and no further.
func (c *PathCache) ground(key pathKey) {
	delete(c.flights, key)
	if len(c.flights) == 0 {
		c.flights = map[pathKey]*flight{} // a map never gives back what a burst made it take
	}
}

func (c *PathCache) abandon(key pathKey, f *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f.waiters--
	if f.waiters == 0 && c.flying > maxAbandonedFlights {
		f.cancel()
		if c.flights[key] == f {
			c.ground(key)
		}
	}
}

// queryPath asks the SA. The source is named by its GID, since a LID that has just changed could be another port's.
func (c *Client) queryPath(ctx context.Context, key pathKey) (PathRecord, error) {
	route, err := c.currentRoute()
	if err != nil {
		return PathRecord{}, err
	}
	path, zeroes := key.record(route.local)
	if err := c.Get(ctx, path, zeroes...); err != nil {
		return PathRecord{}, err
	}
	key.setDestination(path)
	return *path, nil
}

// setDestination keeps a path under the name that was asked for, should the SA answer with another for the same port.
func (k pathKey) setDestination(path *PathRecord) {
	if k.index() == byLID {
		path.DLID = k.lid
	} else {
		path.DGID = k.gid
	}
}

// remember stores the outcome of a query that began after the last MarkStale, in place of what was known. Trouble that
// may pass changes nothing.
func (c *PathCache) remember(key pathKey, path *PathRecord, err error) {
	if !isVerdict(err) {
		return
	}
	e := newPathEntry(key, path, c.now())
	if old := c.table.find(key); old != nil {
		if !old.is(entryNoPath) && *path != old.path {
			c.stats.Changed++
		}
		c.table.remove(old)
		e.succeed(old)
	}
	var life time.Duration
	switch {
	case err == nil:
		life = backoff.Between(c.cfg.TTL/2, c.cfg.TTL/4*3)
	case errors.Is(err, StatusNoRecords):
		key.setDestination(&e.path)
		life = c.cfg.NoPathTTL
		e.state.Store(entryNoPath)
	default:
		return
	}
	if c.table.entries.Len() >= c.cfg.MaxPaths {
		c.table.remove(c.table.victim())
		c.stats.Evicted++
	}
	c.table.insert(e, c.now()+life)
}

// LocalPort returns the name of the port where the paths start, such as "mlx5_0:1".
func (c *PathCache) LocalPort() string { return c.client.port.Name() }

// Stats returns the cache's counters.
func (c *PathCache) Stats() PathCacheStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.Entries = c.table.entries.Len()
	return stats
}

// Close empties the cache and ends its queries. Lookups then fail with mad.ErrClosed.
func (c *PathCache) Close() error {
	c.mu.Lock()
	c.cancel()
	c.table.clear()
	c.stopUpkeep()
	c.mu.Unlock()
	c.busy.Wait()
	return nil
}

func (c *PathCache) closed() bool { return c.ctx.Err() != nil }

func (c *PathCache) now() time.Duration { return time.Since(c.born) }
