package agent

import (
	"container/heap"
	"container/list"
	"time"
)

// A lane is a queue of entries that have a job.
type lane uint8

const (
	// laneUrgent has what a caller or a lease is waiting for.
	laneUrgent lane = iota
	// laneRestoring has what can be restored without another node's help.
	laneRestoring
	// laneWaiting has what may need a creator elsewhere, and so goes last.
	laneWaiting
	// laneLeaving has the Deletes, of which one client's end can bring very many.
	laneLeaving
	laneCount
)

// turns are served in rotation, so that none starves another. Within one, the first lane goes first.
var turns = [...][]lane{{laneUrgent}, {laneRestoring, laneWaiting}, {laneLeaving}}

// A schedule orders the agent's work. An idle one has at most one goroutine.
type schedule struct {
	lanes   [laneCount]list.List
	turn    int
	workers int
	// starting are the workers that have yet to take their first job.
	starting int
	// standing says that a worker, not counted above, waits on rouse. That has room for every worker, and Close closes it.
	standing bool
	rouse    chan struct{}
	timers   timerHeap
	timer    *time.Timer
	timerAt  moment
}

// place queues e for j or, if that is no job, sets its timer.
func (s *schedule) place(e *entry, j job, due moment) {
	if j.op == opNone || e.lane != j.lane {
		unlink(&s.lanes[e.lane], &e.queued)
	}
	if j.op != opNone && e.queued == nil {
		e.lane, e.queued = j.lane, s.lanes[j.lane].PushBack(e)
	}
	switch e.due = due; {
	case due == 0 && e.timerIndex != 0:
		heap.Remove(&s.timers, int(e.timerIndex-1))
	case due != 0 && e.timerIndex != 0:
		heap.Fix(&s.timers, int(e.timerIndex-1))
	case due != 0:
		heap.Push(&s.timers, e)
	}
}

func (s *schedule) queued() (n int) {
	for l := range s.lanes {
		n += s.lanes[l].Len()
	}
	return n
}

// next takes an entry from the next turn that has one.
func (s *schedule) next() *entry {
	for range turns {
		s.turn = (s.turn + 1) % len(turns)
		for _, l := range turns[s.turn] {
			if front := s.lanes[l].Front(); front != nil {
				e, _ := front.Value.(*entry)
				unlink(&s.lanes[l], &e.queued)
				return e
			}
		}
	}
	return nil
}

// dispatch starts what can start, and sets the timer for the rest.
func (a *Agent) dispatch() {
	if a.closed {
		return
	}
	wake := a.probeAt
	sooner := func(t moment) {
		if wake == 0 || t < wake {
			wake = t
		}
	}
	if len(a.timers) > 0 {
		sooner(a.timers[0].due)
	}
	switch {
	case !a.view.Usable():
	case !a.unsure:
		for a.workers < a.window && a.starting < a.queued() {
			a.startWorker()
		}
	case a.knocking || a.queued() == 0 && (!a.silent || a.holds == 0):
	case a.now() < a.knockAt:
		sooner(a.knockAt)
	default:
		a.knocking = true
		a.running.Go(a.knock)
	}
	// A timer that is early does no harm, so it is moved only forward.
	if wake == 0 || a.timerAt != 0 && a.timerAt <= wake {
		return
	}
	if a.timerAt = wake; a.timer == nil {
		a.timer = time.AfterFunc(wake-a.now(), a.tick)
	} else {
		a.timer.Reset(wake - a.now())
	}
}

func (a *Agent) tick() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	a.timerAt = 0
	now := a.now()
	for len(a.timers) > 0 && a.timers[0].due <= now {
		e, _ := heap.Pop(&a.timers).(*entry)
		a.review(e)
	}
	if a.probeAt != 0 && a.probeAt <= now {
		a.probeNext(now)
	}
	a.dispatch()
}

func (s *schedule) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// A timerHeap has the entry that is due first on top.
type timerHeap []*entry

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerIndex, h[j].timerIndex = int32(i+1), int32(j+1)
}

func (h *timerHeap) Push(x any) {
	e, _ := x.(*entry)
	*h = append(*h, e)
	e.timerIndex = int32(len(*h))
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	e.timerIndex = 0
	return e
}
