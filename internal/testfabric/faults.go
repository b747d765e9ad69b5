package testfabric

import (
	"iter"
	"math/rand/v2"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// ReorderWithin is the longest that Faults.Reorder holds a MAD back.
const ReorderWithin = 10 * time.Millisecond

// Faults say what goes wrong with MADs, replies and Reports included. The numbers are chances from 0 to 1, drawn
// from Config.Seed for each MAD. The zero value carries every MAD at once.
type Faults struct {
	Loss      float64
	Vanish    float64 // the send completes in error, which umad never reports
	Duplicate float64 // it arrives twice
	Reorder   float64 // it is held back, so that later ones overtake it
	Busy      float64 // a Get, Set, GetTable or Delete is answered BUSY, and not carried out

	// Delay is added to every MAD, which keeps their order. Up to Jitter more is added at random, which does not.
	Delay, Jitter time.Duration

	// Drop loses the MADs for which it returns true. It is called as a Tap is.
	Drop func(Entry) bool

	// Class and Attr, unless zero, spare all other MADs.
	Class mad.Class
	Attr  mad.AttrID
}

// SetFaults replaces the faults of the whole fabric.
func (f *Fabric) SetFaults(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}

// SetNodeFaults replaces the faults of what one node sends and receives. They add to the fabric's.
func (f *Fabric) SetNodeFaults(node int, faults Faults) {
	n := f.node(node)
	f.mu.Lock()
	defer f.mu.Unlock()
	n.faults = &faults
}

func (f *Fabric) faultsOn(fl *flight) iter.Seq[*Faults] {
	return func(yield func(*Faults) bool) {
		all := [3]*Faults{&f.faults, fl.from.faults}
		if fl.to != nil && fl.to != fl.from {
			all[2] = fl.to.faults
		}
		for _, x := range all {
			if x != nil && (x.Class == 0 || x.Class == fl.Class) && (x.Attr == 0 || x.Attr == fl.Attr) && !yield(x) {
				return
			}
		}
	}
}

func (x *Faults) strike(fl *flight, r *rand.Rand) {
	happens := func(chance float64) bool { return chance > 0 && r.Float64() < chance }
	upTo := func(d time.Duration) time.Duration { return 1 + time.Duration(r.Int64N(int64(d))) }
	switch {
	case happens(x.Vanish):
		fl.Fate = Vanished
	case happens(x.Loss):
		fl.Fate = Lost
	}
	if happens(x.Duplicate) {
		fl.copies++
	}
	if isQueryOrUpdate(fl.Method) && happens(x.Busy) {
		fl.busy = true
	}
	fl.delay += max(x.Delay, 0)
	if x.Jitter > 0 {
		fl.delay += upTo(x.Jitter)
	}
	if happens(x.Reorder) {
		fl.delay += upTo(ReorderWithin)
	}
}

func isQueryOrUpdate(m mad.Method) bool {
	return m == mad.MethodGet || m == mad.MethodSet || m == mad.MethodGetTable || m == mad.MethodDelete
}
