package sa

import (
	"context"
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// capabilityQoS is the bit of the SA's CapabilityMask2 that says that QoS is on.
	capabilityQoS = 1 << 1
	// qosWait is how long after the question lookups wait for the ClassPortInfo. An SA may answer for paths and not for it.
	qosWait = 500 * time.Millisecond
	// qosAttempts is few, since a question that is ignored takes a place that path queries need.
	qosAttempts = 2
	// qosRetry is the pause after a question that got no answer.
	qosRetry = 10 * time.Second
)

// qosBelief is what the cache knows of QoS. It is fresh until it has aged.
type qosBelief struct{ on, known, fresh bool }

// qosState is guarded by the cache's mutex. Times are since the cache was made. MarkStale zeroes it, and the
// answer to a question under way is then ignored.
type qosState struct {
	on, known  bool
	freshUntil time.Duration
	asking     chan struct{} // closed when the question under way ends; nil if there is none
	waitUntil  time.Duration // until then lookups wait for that question
	retryAt    time.Duration
}

func (s *qosState) belief(now time.Duration) qosBelief {
	return qosBelief{on: s.on, known: s.known, fresh: now < s.freshUntil}
}

// QoS reports whether the SA has QoS on, according to its ClassPortInfo. With QoS on, a path may depend on the service
// ID and the class.
//
// The answer is cached until MarkStale is called, or for half the TTL. When it has expired, QoS asks the SA again, and
// returns the old answer if the SA takes more than half a second. If the SA is silent and no answer is cached, the
// error matches mad.ErrTimeout. QoS treats ctx as [PathCache.Resolve] does.
func (c *PathCache) QoS(ctx context.Context) (bool, error) {
	qos, err := c.learnQoS(ctx)
	if err == nil && !qos.known {
		err = mad.ErrTimeout
	}
	if err != nil {
		return false, c.client.opError("ask whether QoS is on", err)
	}
	return qos.on, nil
}

// learnQoS fails only if the cache is closed or ctx is cancelled.
func (c *PathCache) learnQoS(ctx context.Context) (qosBelief, error) {
	belief, asking, wait, err := c.believeOrAsk(ctx)
	if asking == nil {
		return belief, err
	}
	select {
	case <-asking:
	case <-time.After(wait):
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return qosBelief{}, ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.qos.belief(c.now()), nil
}

// believeOrAsk returns the present belief, or else a question to wait for, and for how long.
func (c *PathCache) believeOrAsk(ctx context.Context) (_ qosBelief, asking <-chan struct{}, wait time.Duration, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, s := c.now(), &c.qos
	switch {
	case c.closed():
		return qosBelief{}, nil, 0, mad.ErrClosed
	case now < s.freshUntil, now < s.retryAt, s.asking != nil && now >= s.waitUntil:
		return s.belief(now), nil, 0, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return qosBelief{}, nil, 0, ctx.Err()
	case s.asking == nil:
		s.asking, s.waitUntil = c.askQoS(), now+qosWait
	}
	return qosBelief{}, s.asking, s.waitUntil - now, nil
}

func (c *PathCache) askQoS() chan struct{} {
	done := make(chan struct{})
	c.busy.Go(func() {
		defer close(done)
		var info mad.ClassPortInfo
		var reply Reply
		err := c.client.Do(c.ctx, &Request{Method: mad.MethodGet, Attr: info.Attr(), Attempts: qosAttempts}, &reply)
		if err == nil {
			err = info.Decode(reply.Data)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case c.qos.asking != done:
		case err != nil:
			c.qos.asking, c.qos.retryAt = nil, c.now()+qosRetry
		default:
			c.qos = qosState{on: info.CapabilityMask2&capabilityQoS != 0, known: true, freshUntil: c.now() + c.cfg.TTL/2}
		}
	})
	return done
}
