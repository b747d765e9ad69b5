package mad

import (
	"container/heap"
	"math"
	"slices"
	"time"
)

const never time.Duration = math.MaxInt64

// deadlines holds every unfinished call, soonest first, and the one timer that serves them all. Client.mu guards it.
//
// The timer is moved only to an earlier time, and is left to run out when calls finish. Back-to-back requests so touch
// it a few times a second rather than twice each, and an idle Client has it fire once more at most.
type deadlines struct {
	calls   callHeap
	timer   *time.Timer
	armed   bool
	firesAt time.Duration
}

func (d *deadlines) add(k *call) {
	k.deadline = never
	heap.Push(&d.calls, k)
}

func (d *deadlines) remove(k *call) { heap.Remove(&d.calls, k.deadlineSlot) }

// snapshot returns the calls in a slice that stays as it is while they are finished or moved.
func (d *deadlines) snapshot() []*call { return slices.Clone(d.calls) }

func (d *deadlines) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *deadlines) move(k *call, at time.Duration) {
	k.deadline = at
	heap.Fix(&d.calls, k.deadlineSlot)
}

// schedule has k expire at the given time.
func (c *Client) schedule(k *call, at, now time.Duration) {
	c.deadlines.move(k, at)
	c.arm(at, now)
}

func (c *Client) arm(at, now time.Duration) {
	d := &c.deadlines
	if at == never || d.armed && d.firesAt <= at {
		return
	}
	d.armed, d.firesAt = true, at
	if d.timer == nil {
		d.timer = time.AfterFunc(at-now, c.tick)
	} else {
		d.timer.Reset(at - now)
	}
}

func (c *Client) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	d, now := &c.deadlines, c.now()
	for len(d.calls) > 0 && d.calls[0].deadline <= now {
		c.expire(d.calls[0], now)
	}
	d.armed = false
	if len(d.calls) > 0 {
		c.arm(d.calls[0].deadline, now)
	}
}

type callHeap []*call

func (h *callHeap) Len() int           { return len(*h) }
func (h *callHeap) Less(i, j int) bool { return (*h)[i].deadline < (*h)[j].deadline }

func (h *callHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].deadlineSlot, s[j].deadlineSlot = i, j
}

func (h *callHeap) Push(x any) {
	k, _ := x.(*call)
	k.deadlineSlot = len(*h)
	*h = append(*h, k)
}

func (h *callHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return k
}
