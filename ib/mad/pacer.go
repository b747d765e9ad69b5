package mad

import (
	"context"
	"time"
)

// A Pacer times the copies of a request in place of the Client's congestion control. It is for a caller that knows more
// of the peer than round trips show. Madrigal's agent uses one, since OpenSM queues Sets apart from queries.
//
// It is called before the first copy, and again each time that the Wait of its last Turn passes without a reply. sent is
// the number of copies so far. An error ends the call with that error.
type Pacer func(sent int) (Turn, error)

// A Turn is one decision of a [Pacer].
type Turn struct {
	// Send says whether to send a copy now. The first Turn of a request always does.
	Send bool
	// Wait is the time until the next Turn.
	Wait time.Duration
	// Listen is how long a reply to this copy is of use. The kernel has few places for requests to the SA, so only four
	// copies at a time are listened for beyond their Wait.
	Listen time.Duration
}

// takeTurn asks k's Pacer, and reports whether to send.
func (c *Client) takeTurn(ctx context.Context, k *call, pacer Pacer) (turn Turn, send bool) {
	var err error
	sent := k.tries
	c.unlocked(func() { turn, err = pacer(sent) })
	if err == nil {
		err = ctx.Err()
	}
	switch {
	case err != nil:
		c.finish(k, err)
	case k.state != finished && !turn.Send && sent > 0:
		now := c.now()
		k.state = pausing
		c.schedule(k, now+turn.Wait, now)
	}
	return turn, k.state == cleared
}
