package sa

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/timerq"
)

// A pathKey is what a lookup asks for: either a GID or a LID, a P_Key, and for Resolve perhaps more.
type pathKey struct {
	gid  mad.GID
	lid  mad.LID
	pkey mad.PKey
	pathDetail
}

func (k *pathKey) isDetailed() bool { return k.pathDetail != pathDetail{} }

func (k pathKey) index() pathIndex {
	if k.lid != 0 {
		return byLID
	}
	return byGID
}

type pathIndex uint8

const (
	byGID pathIndex = iota
	byLID
)

// The bits of an entry's state.
const (
	entryUsed    uint32 = 1 << iota // looked up since eviction last passed it
	entryStale                      // to be refreshed when next used
	entryDoubted                    // stale for a reason other than its age, so Resolve never returns it
	entryQueued                     // waiting for its refresh
	entryUrgent                     // waiting among the rechecks
	entryNoPath                     // the SA has no such path, and path holds only the destination
)

// A pathEntry is the SA's answer to one key.
type pathEntry struct {
	// These never change once the entry is in the table.
	path    PathRecord
	pkey    mad.PKey
	askedBy pathIndex
	former  lidPair      // what the path had before the SA last changed its LIDs
	detail  *detailLinks // nil unless its key is detailed
	learned millis       // when the SA answered

	state atomic.Uint32
	next  [2]atomic.Pointer[pathEntry] // by pathIndex

	// expiry is the writer's. It is pending for as long as the entry is in the table.
	expiry timerq.Timer[*pathEntry]
}

// millis is a time since the cache was made, small enough to fit in an entry's padding. It wraps after 49 days, so only
// differences mean anything.
type millis uint32

func toMillis(d time.Duration) millis { return millis(d.Milliseconds()) }

func (e *pathEntry) age(now time.Duration) time.Duration {
	return time.Duration(toMillis(now)-e.learned) * time.Millisecond
}

type lidPair struct{ slid, dlid mad.LID }

func lidsOf(p *PathRecord) lidPair { return lidPair{p.SLID, p.DLID} }

// succeed notes the LIDs that e puts right. They outlast refreshes that change nothing.
func (e *pathEntry) succeed(old *pathEntry) {
	e.former = old.former
	if lidsOf(&e.path) != lidsOf(&old.path) {
		e.former = lidsOf(&old.path)
	}
}

func (e *pathEntry) inTable() bool { return e.expiry.Pending() }

func (e *pathEntry) is(state uint32) bool { return e.state.Load()&state != 0 }

func newPathEntry(key pathKey, path *PathRecord, learned time.Duration) *pathEntry {
	e := &pathEntry{path: *path, pkey: key.pkey, askedBy: key.index(), learned: toMillis(learned)}
	if key.isDetailed() {
		e.detail = &detailLinks{pathDetail: key.pathDetail}
	}
	return e
}

func (e *pathEntry) key() pathKey {
	key := e.destinations()[e.askedBy]
	key.pkey = e.pkey
	if e.detail != nil {
		key.pathDetail = e.detail.pathDetail
	}
	return key
}

// A pathTable holds entries, chained both by destination GID and by destination LID however they were asked for. So
// the two hash tables serve lookups and invalidation alike. Entries with a detailed key are in a detailIndex instead.
//
// It has one writer at a time, and any number of readers, who call only findGID and findLID. A reader that races with
// the writer may miss an entry, and must then look again as the writer. It never finds a wrong one.
type pathTable struct {
	seed  [2]uint64
	heads atomic.Pointer[pathHeads]

	detailed detailIndex
	entries  timerq.Queue[*pathEntry]
	hand     int // where the search for a victim goes on
}

// pathHeads is the heads of the chains, by pathIndex. There is a power of two of them, and at least two for each
// entry: a hit that is not first in its chain costs a cache miss and a mispredicted branch.
type pathHeads [2][]atomic.Pointer[pathEntry]

const minChains = 16

func (t *pathTable) init() {
	t.seed = [2]uint64{rand.Uint64(), rand.Uint64()} //nolint:gosec // it only spreads keys over chains
	t.clear()
}

func (t *pathTable) clear() {
	t.entries.Clear()
	t.detailed = detailIndex{}
	t.rehash(minChains)
}

func (t *pathTable) chain(index pathIndex, a, b uint64) *atomic.Pointer[pathEntry] {
	hi, lo := bits.Mul64(a^t.seed[0], b^t.seed[1])
	hi, lo = bits.Mul64(hi^lo, 0x9e3779b97f4a7c15)
	heads := t.heads.Load()[index]
	return &heads[(hi^lo)&uint64(len(heads)-1)]
}

func (t *pathTable) gidChain(gid *mad.GID) *atomic.Pointer[pathEntry] {
	return t.chain(byGID, binary.LittleEndian.Uint64(gid[:8]), binary.LittleEndian.Uint64(gid[8:]))
}

func (t *pathTable) lidChain(lid mad.LID) *atomic.Pointer[pathEntry] {
	return t.chain(byLID, uint64(lid), 0)
}

// chains yields the heads of the chains that e belongs in. A destination that is not known has none.
func (t *pathTable) chains(e *pathEntry) iter.Seq2[pathIndex, *atomic.Pointer[pathEntry]] {
	return func(yield func(pathIndex, *atomic.Pointer[pathEntry]) bool) {
		if e.detail != nil || !e.path.DGID.IsZero() && !yield(byGID, t.gidChain(&e.path.DGID)) {
			return
		}
		if e.path.DLID != 0 {
			yield(byLID, t.lidChain(e.path.DLID))
		}
	}
}

func (t *pathTable) findGID(gid *mad.GID, pkey mad.PKey) *pathEntry {
	e := t.gidChain(gid).Load()
	for e != nil && (e.path.DGID != *gid || e.pkey != pkey || e.askedBy != byGID) {
		e = e.next[byGID].Load()
	}
	return e
}

func (t *pathTable) findLID(lid mad.LID, pkey mad.PKey) *pathEntry {
	e := t.lidChain(lid).Load()
	for e != nil && (e.path.DLID != lid || e.pkey != pkey || e.askedBy != byLID) {
		e = e.next[byLID].Load()
	}
	return e
}

func (t *pathTable) find(k pathKey) *pathEntry {
	switch {
	case k.isDetailed():
		return t.detailed.byKey[k]
	case k.index() == byLID:
		return t.findLID(k.lid, k.pkey)
	default:
		return t.findGID(&k.gid, k.pkey)
	}
}

// candidates returns every entry with this destination, among a few others. to has only a GID, or only a LID.
func (t *pathTable) candidates(to pathKey) []*pathEntry {
	head := t.gidChain(&to.gid)
	if to.index() == byLID {
		head = t.lidChain(to.lid)
	}
	found := slices.Clone(t.detailed.towards[to])
	for e := head.Load(); e != nil; e = e.next[to.index()].Load() {
		found = append(found, e)
	}
	return found
}

// matching returns each entry that m matches, once.
func (t *pathTable) matching(m *PathMatch) (found []*pathEntry) {
	for _, e := range t.candidates(pathKey{gid: m.DGID}) {
		if m.inPartition(e.pkey) && m.byGIDs(&e.path) && !m.isPastOf(e) {
			found = append(found, e)
		}
	}
	for _, e := range t.candidates(pathKey{lid: m.DLID}) {
		if m.inPartition(e.pkey) && m.byLIDs(lidsOf(&e.path)) && !m.byGIDs(&e.path) {
			found = append(found, e)
		}
	}
	return found
}

func (t *pathTable) insert(e *pathEntry, deadline time.Duration) {
	if n := len(t.heads.Load()[byGID]); 2*t.entries.Len() >= n {
		t.rehash(2 * n)
	}
	e.expiry.Value = e
	t.entries.Set(&e.expiry, deadline)
	t.link(e)
	if e.detail != nil {
		t.detailed.insert(e)
	}
}

func (t *pathTable) link(e *pathEntry) {
	for index, head := range t.chains(e) {
		e.next[index].Store(head.Load())
		head.Store(e)
	}
}

// rehash links the entries into n new chains of each index. A reader in an old chain is led into a new one, which ends too.
func (t *pathTable) rehash(n int) {
	t.heads.Store(&pathHeads{make([]atomic.Pointer[pathEntry], n), make([]atomic.Pointer[pathEntry], n)})
	for e := range t.entries.All() {
		t.link(e)
	}
}

// remove leaves e's own links alone, for any reader that stands on it.
func (t *pathTable) remove(e *pathEntry) {
	t.entries.Stop(&e.expiry)
	if e.detail != nil {
		t.detailed.remove(e)
	}
	for index, link := range t.chains(e) {
		for link.Load() != e {
			link = &link.Load().next[index]
		}
		link.Store(e.next[index].Load())
	}
}

// victim picks an entry to make room: a memory of "no path", or else one that was not used since the hand last passed.
func (t *pathTable) victim() *pathEntry {
	e := t.entries.Peek(0)
	if e.is(entryNoPath) {
		return e
	}
	for range t.entries.Len() + 1 {
		t.hand = (t.hand + 1) % t.entries.Len()
		e = t.entries.Peek(t.hand)
		if e.state.And(^entryUsed)&entryUsed == 0 {
			break
		}
	}
	return e
}
