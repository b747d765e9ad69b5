package mad

import (
	"context"
	"time"
)

// A Pacer decides when a request is sent and resent, instead of the Client's congestion control. Most programs need
// none. It is for a caller that knows more about the peer than round trips show.
//
// The Client calls the Pacer before the first send. It calls it again whenever the last Turn's Wait has passed without
// a reply. sent is the number of copies sent so far. If the Pacer returns an error, Do ends with that error.
type Pacer func(sent int) (Turn, error)

// A Turn is one decision of a [Pacer].
type Turn struct {
	// Send says whether to send a copy now. The first Turn of a request always sends.
	Send bool
	// Wait is the time until the next Turn.
	Wait time.Duration
	// Listen is how long a reply to this copy is still accepted. The kernel allows few pending requests in some
	// classes. So the Client listens beyond Wait for at most 4 SA requests at a time, or 32 CM or subnet management
	// requests.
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
