package mad

import (
	"context"
	"slices"
	"time"
)

// places rations the kernel's room for requests that await a reply. Client.mu guards it.
//
// Current kernels give an agent of some classes a fixed number of places, and hold back its further requests. A request
// keeps its place until it is answered or its ReplyWithin is over, and cannot be withdrawn. A long ReplyWithin so lets
// a few lost requests stop all others. With a short one the kernel discards late replies, and neither a slow peer nor a
// long table is ever heard.
//
// Therefore a copy has its place only until it is due to be sent again, except that a few may linger: they stay open to
// a late reply for as long as their call could use one. That reply makes the waits of all calls longer.
//
// No interface tells whether a kernel has the limit, so this is done on all.
type places struct {
	total     int // 0 if the class has no limit
	lingering []lingerer
}

type lingerer struct {
	tid        uint32
	due, until time.Duration // when it counts as lost, and when the kernel lets go of it
}

// placesFor returns Linux's limit for a class, with a receive queue of the default size.
func placesFor(class Class) places {
	switch {
	case class == ClassSA:
		return places{total: 16}
	case class == ClassCM || class.IsSMP():
		return places{total: 128}
	}
	return places{}
}

// mayLinger leaves half of the places to copies that do not linger, and keeps some of the others for tables, which may
// be slow to make at any time.
func (p *places) mayLinger(k *call, now time.Duration) bool {
	p.expire(now)
	most := p.total * 3 / 8
	switch {
	case k.paced:
		return len(p.lingering) < p.total/4 // these may stay for long, and queries need the rest
	case k.bulk:
		return len(p.lingering) < p.total/2
	case k.timeouts == 0 && k.sends == 0 && k.peer.isQuick():
		return false // if it is late it is most likely lost; its repeats find out whether the peer has become slow
	case k.timeouts == 1 && k.sends == 0 && k.peer.isQuick():
		return len(p.lingering) < most/2 // on a lossy link these would soon have all the places, long after their calls
	case k.peer.calls > most && p.isLingering(k):
		return false // the reply to its earlier copy would end the call, and leave this one's place of use to none
	}
	return len(p.lingering) < most
}

func (p *places) isLingering(k *call) bool {
	return slices.ContainsFunc(p.lingering, func(l lingerer) bool {
		return slices.ContainsFunc(k.copies, func(s sentCopy) bool { return uint32(s.serial) == l.tid })
	})
}

// expire forgets the copies that the kernel has let go of.
func (p *places) expire(now time.Duration) {
	p.lingering = slices.DeleteFunc(p.lingering, func(l lingerer) bool { return l.until <= now })
}

func (p *places) release(tid uint32) {
	p.lingering = slices.DeleteFunc(p.lingering, func(l lingerer) bool { return l.tid == tid })
}

// overdue counts the places that are taken by copies which no window counts any more.
func (p *places) overdue(now time.Duration) (n int) {
	for _, l := range p.lingering {
		if l.due <= now && now < l.until {
			n++
		}
	}
	return n
}

// hasRoom reports whether another call may send to p. It keeps a full window from queueing in the kernel behind lost
// copies. A Window above the kernel's limit is left to do so, since the caller may know that there is none.
func (c *Client) hasRoom(p *peer) bool {
	most := max(c.places.total, c.cfg.Window)
	return p.inFlight < p.limit() &&
		(p.inFlight+len(c.places.lingering) < most || p.inFlight+c.places.overdue(c.now()) < most)
}

// takePlace returns the ReplyWithin of k's last copy.
func (c *Client) takePlace(ctx context.Context, k *call, now time.Duration, turn Turn) time.Duration {
	wait, useful := turn.Wait, max(turn.Listen, turn.Wait)
	if c.places.total == 0 {
		return max(c.cfg.replyWithin(), useful)
	}
	if deadline, ok := ctx.Deadline(); ok {
		useful = min(useful, max(deadline.Sub(c.epoch)-now, 1))
	}
	if useful <= wait || !c.places.mayLinger(k, now) {
		return min(useful, wait+k.peer.overlap())
	}
	c.places.lingering = append(c.places.lingering, lingerer{uint32(k.lastCopy().serial), now + wait, now + useful})
	return useful
}

// overlap keeps a lost copy in the kernel until the next is answered, by which a snooper knows that the request has not
// failed. No window counts that time, so a silent peer gets none.
func (g *congestion) overlap() time.Duration {
	if g.isQuick() && g.silence == 0 {
		return quickTrip
	}
	return 0
}

// listensFor estimates for how long k could use a reply to its last copy.
func (k *call) listensFor(now, wait time.Duration, cfg *ClientConfig) time.Duration {
	rest := k.giveUpAt() - now + cfg.Timeout
	if k.sends > 0 {
		// Twice the wait for each further send allows for the growth of waits.
		rest = wait * time.Duration(1+2*min(k.sends-k.tries, maxCopies))
	}
	return max(wait, min(rest, cfg.replyWithin()))
}
