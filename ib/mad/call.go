package mad

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/internal/timerq"
)

const (
	// maxCopies is how many of a request's latest copies can still be answered.
	maxCopies = 64
	// maxSpareCalls and maxSpareBuffer bound what a Client keeps for reuse.
	maxSpareCalls  = 256
	maxSpareBuffer = 16 << 10
)

type callState uint8

const (
	finished callState = iota
	queued             // waits for room in the peer's window
	cleared            // has room, and its goroutine is to send
	awaiting           // sent
	pausing            // told BUSY, or to wait by its Pacer; keeps its room, so that the peer gets a rest
)

// A call is one Do. It holds no pointer to the caller's Request or Reply, which can so stay on the stack.
// Client.mu guards it, except that its own goroutine reads out while sending.
type call struct {
	origin     Addr // as the caller gave it
	method     Method
	attr       AttrID
	bulk       bool // asks for a table or is long itself, and so is slow however idle the peer is
	urgent     bool // needs no room in the window
	attempts   int  // 0: limited by time
	paced      bool // has a Pacer
	sent       int
	unanswered int
	hops       int // redirections followed

	exchangeState

	out    Packet
	in     Packet // the reply, if replied
	header Header // of in
	trip   time.Duration
	copies []sentCopy

	wake        chan struct{}
	woken       bool // false only while the goroutine is parked and wake is empty
	inQueue     ringNode
	inListeners ringNode
	deadline    timerq.Timer[*call] // pending until the exchange is finished
}

// exchangeState is the part of a call that starts afresh with each address that it tries.
type exchangeState struct {
	allowance
	peer     *peer
	state    callState
	hasRoom  bool // counted in peer.inFlight
	since    time.Duration
	queuedAt time.Duration
	tries    int
	timeouts int
	busy     int
	replied  bool
	refused  bool // by the Transport
	err      error
}

// An allowance says when an exchange gives up.
type allowance struct {
	sends    int           // if not 0, after this many sends
	patience time.Duration // otherwise after this long; and in any case after this long in the queue of a silent peer
}

type sentCopy struct {
	serial   uint64
	at       time.Duration
	answered bool
}

func (k *call) lastCopy() *sentCopy { return &k.copies[len(k.copies)-1] }

func (k *call) redirected() bool { return k.out.Addr != k.origin }

func (c *Client) newCall(req *Request) *call {
	var k *call
	if last := len(c.spare) - 1; last >= 0 {
		k, c.spare = c.spare[last], c.spare[:last]
	} else {
		k = &call{wake: make(chan struct{}, 1), woken: true}
		k.out = Packet{Data: make([]byte, Size)}
		k.inQueue.call, k.inListeners.call, k.deadline.Value = k, k, k
	}
	k.origin, k.method, k.attr, k.urgent = req.To, req.Method, req.Attr, req.Urgent
	k.bulk = c.agent.Class == ClassSA && req.Method >= MethodGetTable && req.Method <= methodGetMulti
	k.attempts = cmp.Or(max(req.Attempts, 0), c.cfg.Attempts)
	k.sent, k.unanswered, k.hops, k.replied, k.paced = 0, 0, 0, false, req.Pacer != nil
	if k.paced {
		k.urgent, k.attempts = true, math.MaxInt32
	}

	h := Header{
		BaseVersion: baseVersion, Class: c.agent.Class, ClassVersion: c.agent.ClassVersion,
		Method: req.Method, ClassSpecific: req.ClassSpecific, Attr: req.Attr, AttrMod: req.AttrMod,
	}
	k.out.Data = body{req.Data, req.Payload}.compose(k.out.Data, &h, c.agent.OUI)
	k.bulk = k.bulk || len(k.out.Data) > Size
	return k
}

func (c *Client) recycle(k *call) {
	if len(c.spare) < maxSpareCalls && max(cap(k.in.Data), cap(k.out.Data)) <= maxSpareBuffer {
		c.spare = append(c.spare, k)
	}
}

// exchange sends k to one address until it is answered or its allowance is spent. Like all that it calls, it runs with
// c.mu held and lets go of it only to block.
func (c *Client) exchange(ctx context.Context, k *call, to Addr, allow allowance, req *Request) error {
	k.out.Addr, k.exchangeState = to, exchangeState{allowance: allow}
	if err := c.connect(ctx); err != nil {
		return err
	}
	now := c.now()
	k.peer, k.since = c.peerFor(k, now), now
	defer c.leave(k)
	c.enqueue(k, now)

	for first := true; k.state != finished; first = false {
		switch {
		case ctx.Err() != nil:
			c.finish(k, ctx.Err())
		case k.state == cleared:
			if !first {
				now = c.now()
			}
			c.send(ctx, k, now, req)
		case len(k.copies) > 0 && c.reception.receiver == nil:
			c.receive(ctx, k)
		default:
			c.park(ctx, k)
		}
	}
	return k.err
}

func (c *Client) send(ctx context.Context, k *call, now time.Duration, req *Request) {
	if k.hops == 0 && c.route(k.origin) != k.out.Addr {
		c.finish(k, errRerouted)
		return
	}
	c.passReception()
	var turn Turn
	if k.paced {
		var sends bool
		turn, sends = c.takeTurn(ctx, k, req.Pacer)
		if !sends {
			return
		}
	}
	var err error
	if req.BeforeSend != nil {
		c.unlocked(func() { err = req.BeforeSend() })
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			c.finish(k, err)
			k.err = err // even if BeforeSend has ended the exchange by a Reset
		}
		if k.state == finished {
			return
		}
	}
	if req.BeforeSend != nil || k.paced {
		now = c.now()
	}

	c.addCopy(k, now)
	if !k.paced {
		turn = k.ownTurn(now, &c.cfg)
	}
	k.out.ReplyWithin = c.takePlace(ctx, k, now, turn)
	k.state, k.replied = awaiting, false
	c.schedule(k, now+turn.Wait, now)

	l := c.link
	c.unlocked(func() { err = l.Send(ctx, &k.out) })
	if err == nil {
		k.sent++
		c.stats.Sent++
		return
	}
	if last := k.lastCopy(); !last.answered {
		last.answered = true
		k.unanswered--
		c.places.release(uint32(last.serial))
	}
	k.refused = true
	c.finish(k, err)
	if isFatal(err) {
		c.linkFailed(l, err)
	}
}

// ownTurn times the last copy of a call that has no Pacer.
func (k *call) ownTurn(now time.Duration, cfg *ClientConfig) Turn {
	wait := k.peer.wait(k.timeouts, k.bulk)
	if k.sends == 0 {
		// The last wait is cut short, but not to nothing.
		wait = min(wait, max(k.giveUpAt()-now, cfg.Timeout))
	}
	return Turn{Send: true, Wait: wait, Listen: k.listensFor(now, wait, cfg)}
}

// addCopy gives k a fresh TID. The kernel refuses a TID that still awaits its reply, and a reply that names its copy
// is a true measure of the round trip.
func (c *Client) addCopy(k *call, now time.Duration) {
	if len(k.copies) == maxCopies {
		delete(c.byTID, uint32(k.copies[0].serial))
		k.copies = slices.Delete(k.copies, 0, 1)
	}
	c.serial++
	tid := uint32(c.serial)
	c.byTID[tid] = k
	binary.BigEndian.PutUint64(k.out.Data[8:], uint64(tid))
	k.copies = append(k.copies, sentCopy{serial: c.serial, at: now})
	k.tries++
	k.unanswered++
	k.peer.sending(now)
}

func (k *call) giveUpAt() time.Duration { return k.since + k.peer.stretch(k.patience) }

// spent reports whether k may not send again at the given time.
func (k *call) spent(at time.Duration) bool {
	if k.sends > 0 {
		return k.tries >= k.sends
	}
	return at >= k.giveUpAt()
}

// expire moves on a call whose deadline has come.
func (c *Client) expire(k *call, now time.Duration) {
	switch k.state {
	case queued:
		k.creditQueueing()
		if at := k.giveUpAt(); at > now {
			c.schedule(k, at, now)
			return
		}
		c.giveUp(k)
		return
	case awaiting:
		c.stats.Timeouts++
		k.timeouts++
		if !k.paced {
			k.peer.timedOut(k.lastCopy().serial, c.serial)
		}
	default:
	}
	if k.spent(now) {
		c.giveUp(k)
		return
	}
	c.vacate(k)
	c.enqueue(k, now)
}

func (c *Client) giveUp(k *call) {
	switch {
	case k.replied: // BUSY was the last word
		c.finish(k, k.header.Err())
	case k.tries == 0:
		c.finish(k, fmt.Errorf("%w to the requests ahead of this one, which was not sent", ErrTimeout))
	default:
		c.finish(k, fmt.Errorf("%w (sent %d, waited %v)", ErrTimeout, k.tries, (c.now()-k.copies[0].at).Round(time.Millisecond)))
	}
}

// finish decides the outcome of k's exchange, unless it has one.
func (c *Client) finish(k *call, err error) {
	if k.state == finished {
		return
	}
	k.state, k.err = finished, err
	k.inQueue.unlink()
	c.deadlines.calls.Stop(&k.deadline)
	c.wake(k)
}

func (c *Client) finishAll(err error) {
	for _, k := range c.deadlines.snapshot() {
		c.finish(k, err)
	}
}

// leave frees what an exchange held. Its own goroutine does that, so that a redirection is in the table before the
// next in the queue can send.
func (c *Client) leave(k *call) {
	c.finish(k, nil) // needed only if the caller's BeforeSend panicked
	for _, sent := range k.copies {
		delete(c.byTID, uint32(sent.serial))
	}
	k.copies = k.copies[:0]
	c.vacate(k)
	k.peer.calls--
	c.passReception()
}
