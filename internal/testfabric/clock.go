package testfabric

import (
	"cmp"
	"container/heap"
	"time"
)

// A clock runs all of a fabric's delayed work from one timer, in order of time and then of scheduling.
type clock struct {
	alarms alarms
	serial uint64
	timer  *time.Timer // nil unless set
	due    time.Duration
}

type alarm struct {
	at     time.Duration // since the fabric was made
	serial uint64
	index  int // in the heap, or -1
	run    func()
}

type alarms []*alarm

func (h alarms) Len() int { return len(h) }

func (h alarms) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].at, h[j].at), cmp.Compare(h[i].serial, h[j].serial)) < 0
}

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *alarms) Push(v any) {
	a := v.(*alarm)
	a.index = len(*h)
	*h = append(*h, a)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	a.index = -1
	return a
}

func (f *Fabric) now() time.Duration { return time.Since(f.start) }

// after has run called, with the mutex held, once d has passed.
func (f *Fabric) after(d time.Duration, run func()) *alarm { return f.at(f.now()+d, run) }

func (f *Fabric) at(when time.Duration, run func()) *alarm {
	if f.closed {
		return nil
	}
	f.clock.serial++
	a := &alarm{at: when, serial: f.clock.serial, run: run}
	heap.Push(&f.clock.alarms, a)
	f.setTimer()
	return a
}

// cancel accepts nil, and an alarm that has run.
func (f *Fabric) cancel(a *alarm) {
	if a != nil && a.index >= 0 && !f.closed {
		heap.Remove(&f.clock.alarms, a.index)
	}
}

func (f *Fabric) setTimer() {
	c := &f.clock
	if len(c.alarms) == 0 {
		return
	}
	due := c.alarms[0].at
	if c.timer == nil {
		f.ticking.Add(1)
	} else if c.due <= due || !c.timer.Stop() { // if it has fired, tick will set it again
		return
	}
	c.due, c.timer = due, time.AfterFunc(due-f.now(), f.tick)
}

func (f *Fabric) tick() {
	defer f.ticking.Done()
	f.mu.Lock()
	defer f.unlock()
	c := &f.clock
	for now := f.now(); len(c.alarms) > 0 && c.alarms[0].at <= now; {
		heap.Pop(&c.alarms).(*alarm).run()
	}
	c.timer = nil
	f.setTimer()
}

func (f *Fabric) stopClock() {
	if t := f.clock.timer; t != nil && t.Stop() {
		f.ticking.Done()
	}
	f.clock = clock{}
}
