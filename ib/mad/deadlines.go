package mad

import (
	"math"
	"slices"
	"time"
)

const never time.Duration = math.MaxInt64

// deadlines holds every unfinished call, and the one timer that serves them all. Client.mu guards it.
//
// The timer is moved only to an earlier time, and is left to run out when calls finish. Back-to-back requests so touch
// it a few times a second rather than twice each, and an idle Client has it fire once more at most.
type deadlines struct {
	calls   []*call // a heap, soonest first; container/heap's calls through an interface show in a round trip
	timer   *time.Timer
	armed   bool
	firesAt time.Duration
}

func (d *deadlines) add(k *call) {
	k.deadline, k.deadlineSlot = never, len(d.calls)
	d.calls = append(d.calls, k)
}

func (d *deadlines) remove(k *call) {
	end := len(d.calls) - 1
	last := d.calls[end]
	d.calls[end], d.calls = nil, d.calls[:end]
	if last != k {
		last.deadlineSlot = k.deadlineSlot
		d.move(last, last.deadline)
	}
}

// snapshot returns the calls in a slice that stays as it is while they are finished or moved.
func (d *deadlines) snapshot() []*call { return slices.Clone(d.calls) }

func (d *deadlines) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// move gives k a deadline, and sifts it from its slot to where that belongs.
func (d *deadlines) move(k *call, at time.Duration) {
	heap, slot := d.calls, k.deadlineSlot
	for {
		next := 2*slot + 1
		if next+1 < len(heap) && heap[next+1].deadline < heap[next].deadline {
			next++
		}
		if parent := (slot - 1) / 2; slot > 0 && heap[parent].deadline > at {
			next = parent
		} else if next >= len(heap) || heap[next].deadline >= at {
			break
		}
		heap[slot] = heap[next]
		heap[slot].deadlineSlot, slot = slot, next
	}
	heap[slot], k.deadline, k.deadlineSlot = k, at, slot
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
