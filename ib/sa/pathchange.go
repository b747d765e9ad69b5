package sa

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A PathMatch selects cached paths by their LIDs, by their GIDs, or by both. A path is selected if it matches either
// pair. A pair with a zero destination selects nothing, and a zero source matches any source. Only a path's present
// LIDs count, and not those that it had before a refresh.
type PathMatch struct {
	SLID, DLID mad.LID
	SGID, DGID mad.GID
	// PKey, unless zero, limits the match to one partition.
	PKey mad.PKey
}

func (m *PathMatch) byLIDs(p lidPair) bool {
	return m.DLID != 0 && m.DLID == p.dlid && (m.SLID == 0 || m.SLID == p.slid)
}

// isPastOf reports whether m describes e as it was before the cache corrected it.
func (m *PathMatch) isPastOf(e *pathEntry) bool {
	return m.byLIDs(e.former) && !m.byLIDs(lidsOf(&e.path))
}

func (m *PathMatch) byGIDs(p *PathRecord) bool {
	return !m.DGID.IsZero() && m.DGID == p.DGID && (m.SGID.IsZero() || m.SGID == p.SGID)
}

func (m *PathMatch) inPartition(pkey mad.PKey) bool { return m.PKey == 0 || m.PKey.SamePartition(pkey) }

// Invalidate drops the paths that m matches, and returns their number. The next lookup of such a path asks the SA. If m
// has no source, Invalidate also drops any cached "no path" answer for the destination.
func (c *PathCache) Invalidate(m PathMatch) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := 0
	for _, e := range c.table.matching(&m) {
		c.table.remove(e)
		if !e.is(entryNoPath) {
			n++
		}
	}
	// An answer that is on its way may be from before the change.
	for key := range c.flights {
		if m.inPartition(key.pkey) && (key.lid != 0 && key.lid == m.DLID || key.lid == 0 && key.gid == m.DGID) {
			c.ground(key)
		}
	}
	c.stats.Invalidated += uint64(n)
	return n
}

// Recheck asks the SA again about the paths that m matches, and returns their number. The queries run in the
// background, ahead of other refreshes. Until the SA answers, ByGID and ByLID return the old paths, but Resolve does
// not.
func (c *PathCache) Recheck(m PathMatch) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := 0
	for _, e := range c.table.matching(&m) {
		if e.is(entryNoPath) {
			continue
		}
		n++
		if e.state.Or(entryStale|entryDoubted|entryQueued|entryUrgent)&entryUrgent == 0 {
			c.rechecks.push(e, c.cfg.MaxPaths)
		}
	}
	c.stats.Rechecked += uint64(n)
	c.schedule()
	return n
}

// MarkStale tells the cache that any path may have changed, as after a port event. The cache drops its "no path"
// answers, and the paths from a LID that the port no longer has.
//
// ByGID and ByLID still return each of the other paths, and refresh it in the background when it is used. Resolve
// returns a path only after the SA has confirmed it.
func (c *PathCache) MarkStale() {
	c.client.forgetRoute()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.epoch++
	c.flights = map[pathKey]*flight{} // their answers are outdated
	c.qos = qosState{}
	attr, err := c.client.port.Attr()
	for _, e := range slices.Collect(c.table.entries.All()) {
		if e.is(entryNoPath) || err != nil || e.path.SLID>>attr.LMC != attr.LID>>attr.LMC {
			c.table.remove(e)
		} else {
			e.state.Or(entryStale | entryDoubted)
		}
	}
	c.holdRefreshes()
	c.schedule()
}

// Epoch returns the number of calls of MarkStale. If you cache other facts about the port, read them again when Epoch
// changes.
func (c *PathCache) Epoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// Notify passes the cache a notice that you have received. For traps 64 to 67, the cache drops its paths and "no path"
// answers for the port or group that the notice is about. It ignores other notices. If notices may have been missed,
// call MarkStale.
func (c *PathCache) Notify(n *Notice) {
	if gid, ok := n.SubjectGID(); ok {
		c.Invalidate(PathMatch{DGID: gid})
	}
}

// SATimedOut tells the cache that some other request to the SA went unanswered. The cache pauses its background queries
// for a while. It also keeps the paths that it would have dropped for their age.
func (c *PathCache) SATimedOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.SATimeouts++
	c.backOff()
	c.schedule()
}
