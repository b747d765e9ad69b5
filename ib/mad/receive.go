package mad

import (
	"context"
	"errors"
	"slices"
	"time"
)

// reception is the role of calling Recv, which the waiting calls hand among themselves. A lone caller so reads its own
// reply, with no switch of goroutine. Client.mu guards it, except that the receiver owns inbox.
type reception struct {
	receiver  *call
	listeners ring // parked calls that expect a reply, oldest first
	inbox     Packet

	// Every Recv gets the same ctx until one has to be interrupted, so that a round trip makes no context.
	ctx    context.Context
	cancel context.CancelFunc

	// watched is the Done channel of the last receiver that could be cancelled. The watch stays after that call,
	// because the next one often has the same context.
	watched <-chan struct{}
	unwatch func() bool
}

func (r *reception) interrupt() {
	if r.ctx != nil {
		r.cancel()
		r.ctx = nil
	}
}

func (r *reception) stop() {
	r.interrupt()
	if r.watched != nil {
		r.unwatch()
		r.watched = nil
	}
}

// watch makes the end of ctx interrupt Recv.
func (c *Client) watch(ctx context.Context) {
	r := &c.reception
	done := ctx.Done()
	if done == nil || done == r.watched {
		return
	}
	if r.watched != nil {
		r.unwatch()
	}
	r.watched = done
	r.unwatch = context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if r.receiver != nil && r.watched == done {
			r.interrupt()
		}
	})
}

// wake makes k's goroutine look at its state again.
func (c *Client) wake(k *call) {
	switch {
	case c.reception.receiver == k:
		c.reception.interrupt()
	case !k.woken:
		k.woken = true
		k.wake <- struct{}{}
	}
}

// passReception finds a receiver if there is none. A goroutine calls it before it turns to anything but waiting.
func (c *Client) passReception() {
	if next := c.reception.listeners.first(); next != nil && c.reception.receiver == nil {
		c.wake(next)
	}
}

func (c *Client) park(ctx context.Context, k *call) {
	if len(k.copies) > 0 {
		c.reception.listeners.pushBack(&k.inListeners)
	}
	k.woken = false
	c.unlocked(func() {
		if done := ctx.Done(); done == nil {
			<-k.wake
		} else {
			select {
			case <-k.wake:
			case <-done:
			}
		}
	})
	// While a goroutine is not parked it counts as woken: it looks at its state before it blocks again.
	k.woken = true
	select {
	case <-k.wake:
	default:
	}
	k.inListeners.unlink()
}

// receive waits for one MAD on behalf of all calls.
func (c *Client) receive(ctx context.Context, k *call) {
	r := &c.reception
	c.watch(ctx)
	if r.ctx == nil {
		r.ctx, r.cancel = context.WithCancel(context.Background())
	}
	recvCtx, l := r.ctx, c.link
	r.receiver = k
	var broken bool
	var err error
	c.unlocked(func() { broken, err = recv(recvCtx, l.Transport, &r.inbox) })
	r.receiver = nil
	if broken {
		if recvCtx.Err() == nil {
			c.linkFailed(l, err)
		}
		return
	}

	var h Header
	isReply := h.Decode(r.inbox.Data) == nil && h.Method.IsResponse()
	if isReply {
		c.places.release(uint32(h.TID))
	}
	switch owner := c.byTID[uint32(h.TID)]; {
	case !isReply || owner == nil || !c.answers(owner, &h):
		c.stats.Ignored++
	case err != nil: // the Transport refuses this one reply, as when it is too long
		c.finish(owner, err)
	case h.Class.HasOUI() && !hasOUI(r.inbox.Data, c.agent.OUI):
		c.stats.Ignored++
	default:
		c.deliver(owner, &h)
	}
}

// recv calls t.Recv. An error is about one MAD, whose header is in p, unless broken is set.
func recv(ctx context.Context, t Transport, p *Packet) (broken bool, err error) {
	p.Data = p.Data[:0]
	clear(p.Data[:min(cap(p.Data), HeaderSize)]) // so that an error is not pinned on an earlier MAD
	err = t.Recv(ctx, p)
	return err != nil && (len(p.Data) < HeaderSize || p.Data[0] == 0 || isFatal(err)), err
}

// isFatal reports whether a Transport that returned err is of no more use.
func isFatal(err error) bool { return errors.Is(err, ErrPortGone) || errors.Is(err, ErrClosed) }

// answers reports whether a MAD with one of k's TIDs is a reply to what k asked.
func (c *Client) answers(k *call, h *Header) bool {
	switch {
	case h.Class != c.agent.Class:
		return false
	case h.Class == ClassSA && (k.method == methodGetTraceTable || k.method == methodGetMulti):
		return true // these are answered with another attribute than was sent
	case h.status() == 0:
		return h.Method == k.method.Response() && h.Attr == k.attr
	}
	// Any request may be refused with a GetResp, and a redirection carries a ClassPortInfo.
	return (h.Method == k.method.Response() || h.Method == MethodGetResp) &&
		(h.Attr == k.attr || h.Attr == AttrClassPortInfo && h.Status&StatusRedirect != 0)
}

// deliver gives k the reply in the inbox.
func (c *Client) deliver(k *call, h *Header) {
	i := slices.IndexFunc(k.copies, func(s sentCopy) bool { return uint32(s.serial) == uint32(h.TID) })
	sent := &k.copies[i]
	if sent.answered {
		c.stats.Ignored++
		return
	}
	sent.answered = true
	k.unanswered--
	if k.state == finished {
		c.stats.Ignored++
		return
	}

	now := c.now()
	k.peer.heard(now)
	k.replied, k.header, k.trip = true, *h, now-sent.at
	k.in, c.reception.inbox = c.reception.inbox, k.in
	switch {
	case h.Status&StatusRedirect != 0:
		c.stats.Redirects++
	case h.Status&StatusBusy != 0:
		c.stats.Busy++
		c.pause(k, sent, now)
		return
	case k.paced && k.trip >= quickTrip: // it may have waited in a queue that other requests overtake
	case max(len(k.in.Data), len(k.out.Data)) <= Size: // the time that a long message took says nothing of queues
		k.peer.measured(k.trip, sent.serial, c.serial)
	}
	c.finish(k, h.Err())
}

// pause holds k back after a BUSY.
func (c *Client) pause(k *call, refused *sentCopy, now time.Duration) {
	k.peer.shrink(refused.serial, c.serial)
	if k.state != awaiting || refused != k.lastCopy() {
		return // a later copy is on its way
	}
	until := now + k.peer.busyPause(k.busy)
	k.busy++
	if k.spent(until) {
		c.giveUp(k)
		return
	}
	k.state = pausing
	c.schedule(k, until, now)
}
