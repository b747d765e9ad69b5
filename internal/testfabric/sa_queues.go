package testfabric

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetSACapacity limits each of the SA's two queues to perSecond requests, first come first served. As in OpenSM, Sets and
// Deletes have a queue of their own that never drops, so a query overtakes them. A query that would wait longer than
// maxWait is dropped without an answer. Zero lifts either limit.
func (f *Fabric) SetSACapacity(perSecond int, maxWait time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saOptions.queryTime, f.saOptions.writeTime, f.saOptions.maxWait = serviceTime(perSecond), serviceTime(perSecond), maxWait
}

// SetSAWriteCapacity changes the limit of Sets and Deletes alone.
func (f *Fabric) SetSAWriteCapacity(perSecond int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saOptions.writeTime = serviceTime(perSecond)
}

func serviceTime(perSecond int) time.Duration {
	if perSecond <= 0 {
		return 0
	}
	return time.Second / time.Duration(perSecond)
}

// enqueue keeps no list of requests: with a fixed service time, a request's turn is known when it arrives.
func (sm *subnetManager) enqueue(fl *flight) {
	f := sm.fabric
	load, now := f.currentLoad(), f.now()
	load.Arrived++
	freeAt, takes, maxWait := &sm.queriesDoneAt, f.saOptions.queryTime, f.saOptions.maxWait
	if fl.Method == mad.MethodSet || fl.Method == mad.MethodDelete {
		freeAt, takes, maxWait = &sm.writesDoneAt, f.saOptions.writeTime, 0
		load.Writes++
	}
	switch wait := max(*freeAt-now, 0); {
	case fl.busy:
		f.refuse(fl, mad.StatusBusy)
	case takes == 0 && wait == 0:
		sm.serve(fl)
	case maxWait > 0 && wait > maxWait:
		load.Dropped++
	default:
		*freeAt = now + wait + takes
		f.at(*freeAt, func() {
			switch {
			case f.sm != sm:
			case sm.paused:
				sm.backlog = append(sm.backlog, fl)
			default:
				sm.serve(fl)
			}
		})
	}
}
