package sa

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A PathMatch selects the cached paths that have its pair of LIDs, and those that have its pair of GIDs.
// A pair whose destination is zero selects nothing, and a source of zero stands for any. A path that had those LIDs
// until a refresh gave it others is not selected: news of its old self says nothing against it.
type PathMatch struct {
	SLID, DLID mad.LID
	SGID, DGID mad.GID
	// PKey, unless zero, keeps the match to one partition.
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

// Invalidate drops the paths that m matches, so that their next lookups ask the SA, and returns how many there were.
// A match without a source also drops the memory of "no path" to its destination.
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

// Recheck asks the SA again about the paths that m matches, in the background and ahead of other refreshes, and
// returns how many there are. ByGID and ByLID serve them meanwhile, and Resolve does not.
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

// MarkStale says that any path may have changed, as after a port event. It drops the paths from a LID that the port no
// longer has, and the memories of "no path". ByGID and ByLID still serve the other paths, and each is refreshed in the
// background once it is used. Resolve returns none of them until the SA has confirmed it.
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

// Epoch counts the calls of MarkStale. Whoever keeps other facts about the port can tell by it when to read them again.
func (c *PathCache) Epoch() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.epoch
}

// Notify tells the cache of a notice that its user has received. One that says that a port has come up or gone down, or
// that a group was made or deleted, drops the paths there and any memory of "no path". Others change nothing. Where
// notices may have been missed, call MarkStale.
func (c *PathCache) Notify(n *Notice) {
	if gid, ok := n.SubjectGID(); ok {
		c.Invalidate(PathMatch{DGID: gid})
	}
}

// SATimedOut says that someone's request to the SA went unanswered. The cache holds back its background queries for
// a while, and keeps the paths that it would have dropped for their age.
func (c *PathCache) SATimedOut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.SATimeouts++
	c.backOff()
	c.schedule()
}
