package reports

import (
	"hash/maphash"
	"maps"
	"time"
)

const (
	// NoticeSize is the length of a Notice on the wire.
	NoticeSize = 80

	// Reports are remembered in two generations, each of at most this long and this many. The SA repeats one within a
	// second, but the copies can wait long in the kernel for a process that is busy.
	generationTime = 30 * time.Second
	generationSize = 1 << 16
	// twinsApart is the least time for which a notice awaits its twin. The SA sends the two together.
	twinsApart = 5 * time.Second
)

// A Report is a notice as the SA sent it.
type Report struct {
	TID    uint64
	Notice [NoticeSize]byte
}

// A Fate is what to do with a Report.
type Fate uint8

// DropWithGap is for one that may be a copy, and may not.
const (
	Deliver Fate = iota
	Drop
	DropWithGap
)

var digestSeed = maphash.MakeSeed()

// A Filter removes a port's copies. A notice comes twice if the SA has missed the answer to its Report, or if two
// subscriptions match it. The zero Filter is ready.
type Filter struct {
	repeats Repeats
	twins   twins
}

// Sift decides about a Report of a trap. overlapping says that two subscriptions may match it.
func (f *Filter) Sift(r Report, trap uint16, overlapping bool) Fate {
	if fate := f.repeats.Sift(r); fate != Deliver {
		return fate
	}
	return f.twins.sift(r, trap, overlapping)
}

// ForgetTIDs is for a new SM, which counts them from the start.
func (f *Filter) ForgetTIDs() { f.repeats = Repeats{} }

// Repeats knows the Reports that the SA sends again, with the same TID, when it has missed the answer. The zero value
// is ready.
type Repeats struct {
	recent, older map[uint64]struct{}
	recentSince   time.Time
	// recentTop and olderTop are the highest TIDs of the generations. Up to doubtful, TIDs were forgotten for want of room.
	recentTop, olderTop, doubtful uint64
}

// Sift remembers r, and says whether it is new.
func (rs *Repeats) Sift(r Report) Fate {
	switch age := time.Since(rs.recentSince); {
	case age > 2*generationTime:
		*rs = Repeats{recent: map[uint64]struct{}{}, recentSince: time.Now()}
	case age > generationTime:
		rs.turnOver(0)
	case len(rs.recent) >= generationSize:
		rs.turnOver(rs.olderTop)
	}
	digest := maphash.Comparable(digestSeed, r)
	_, isRecent := rs.recent[digest]
	_, isOlder := rs.older[digest]
	switch {
	case isRecent || isOlder:
		return Drop
	case rs.doubtful != 0 && r.TID <= rs.doubtful:
		return DropWithGap
	}
	rs.recent[digest], rs.recentTop = struct{}{}, max(rs.recentTop, r.TID)
	return Deliver
}

func (rs *Repeats) turnOver(doubtful uint64) {
	*rs = Repeats{recent: map[uint64]struct{}{}, older: rs.recent, recentSince: time.Now(), olderTop: rs.recentTop, doubtful: doubtful}
}

// twins knows the Reports that two overlapping subscriptions each bring of one notice. They have different TIDs, so
// they are paired by their bytes. Two events can have the same bytes too, so the second Report costs a Gap.
type twins struct {
	// unpaired has, for each trap, the notices that await their twin, and since when.
	unpaired map[uint16]map[uint64]time.Time
	sweptAt  time.Time
}

func (t *twins) sift(r Report, trap uint16, overlapping bool) Fate {
	if !overlapping {
		delete(t.unpaired, trap)
		return Deliver
	}
	now := time.Now()
	t.sweep(now)
	unpaired, digest := t.unpaired[trap], maphash.Comparable(digestSeed, r.Notice)
	if _, waits := unpaired[digest]; waits {
		delete(unpaired, digest)
		return DropWithGap
	}
	if len(unpaired) >= generationSize {
		return DropWithGap
	}
	if unpaired == nil {
		unpaired = map[uint64]time.Time{}
		t.unpaired[trap] = unpaired
	}
	unpaired[digest] = now
	return Deliver
}

// sweep forgets the notices that have no twin, since an overlap that the SA never made can be feared for any time.
func (t *twins) sweep(now time.Time) {
	if t.unpaired == nil {
		t.unpaired = map[uint16]map[uint64]time.Time{}
	}
	if now.Sub(t.sweptAt) < twinsApart {
		return
	}
	t.sweptAt = now
	for _, unpaired := range t.unpaired {
		maps.DeleteFunc(unpaired, func(_ uint64, since time.Time) bool { return now.Sub(since) > twinsApart })
	}
}
