package mad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

const (
	// maxRedirects bounds a Client's table. It has room for every LID of a subnet.
	maxRedirects = 1 << 16
	// maxHops bounds the redirections that one call follows.
	maxHops = 8
)

// errRerouted ends an exchange whose address is no longer the right one. It never reaches a caller.
var errRerouted = errors.New("rerouted")

// A Redirect sends the requests meant for one address to another. From is matched by its LID, GID, QP and partition.
type Redirect struct{ From, To Addr }

// A RedirectError is a redirection that the Client did not follow. It matches StatusRedirect under errors.Is.
// To.LID is 0 where the target is named by GID alone.
type RedirectError struct{ From, To Addr }

// Error names the target.
func (e *RedirectError) Error() string { return "redirected to " + e.To.String() }

// Unwrap returns StatusRedirect.
func (e *RedirectError) Unwrap() error { return StatusRedirect }

// Redirects lists the Client's redirections, in the order of their From addresses.
func (c *Client) Redirects() []Redirect {
	c.mu.Lock()
	list := slices.Collect(maps.Values(c.redirects))
	c.mu.Unlock()
	slices.SortFunc(list, func(a, b Redirect) int {
		x, y := destinationOf(a.From), destinationOf(b.From)
		return cmp.Or(cmp.Compare(x.lid, y.lid), slices.Compare(x.gid[:], y.gid[:]), cmp.Compare(x.qpn, y.qpn), cmp.Compare(x.pkey, y.pkey))
	})
	return list
}

// SetRedirect makes the Client send requests for the address from to the address to, as if the peer had redirected
// them. Redirecting an address to itself removes its entry. The table holds 65,536 entries. When it is full, a new
// entry displaces an arbitrary old entry.
func (c *Client) SetRedirect(from, to Addr) error {
	err := checkTarget(to)
	switch {
	case c.agent.Class.IsSMP():
		err = errors.New("subnet management packets cannot be redirected")
	case err == nil && to.LID == 0:
		err = errors.New("the target has no LID; look up the path to its GID first")
	}
	if err != nil {
		return &OpError{Op: fmt.Sprintf("redirect %v to %v", from, to), Err: err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remember(from, to)
	return nil
}

// ClearRedirects makes the Client forget all redirections.
func (c *Client) ClearRedirects() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.redirects)
}

// route returns where requests for origin go.
func (c *Client) route(origin Addr) Addr {
	if len(c.redirects) > 0 {
		if r, ok := c.redirects[destinationOf(origin)]; ok {
			return r.To
		}
	}
	return origin
}

func (c *Client) remember(from, to Addr) {
	key := destinationOf(from)
	delete(c.redirects, key)
	if sameRoute(from, to) {
		return
	}
	if c.redirects == nil {
		c.redirects = map[destination]Redirect{}
	}
	if len(c.redirects) >= maxRedirects {
		for victim := range c.redirects {
			delete(c.redirects, victim)
			break
		}
	}
	c.redirects[key] = Redirect{From: from, To: to}
}

// forget drops the entry that k used, unless another call has replaced it since.
func (c *Client) forget(k *call) {
	if c.route(k.origin) == k.out.Addr {
		delete(c.redirects, destinationOf(k.origin))
	}
}

// sameRoute compares two addresses with their defaults filled in.
func sameRoute(a, b Addr) bool {
	return destinationOf(a) == destinationOf(b) && cmp.Or(a.QKey, GSIQKey) == cmp.Or(b.QKey, GSIQKey) &&
		a.SL == b.SL && a.TClass == b.TClass && a.FlowLabel == b.FlowLabel
}

// A journey is what one call has met on its way from address to address.
type journey struct {
	redirectors []Addr
	fellBack    bool // a target was silent, and the original address was asked again
	used        int  // sends that count against the call's attempts
}

// follow runs k's exchanges, with one address after another, until one gives an outcome.
func (c *Client) follow(ctx context.Context, k *call, req *Request) error {
	var j journey
	to := c.route(k.origin)
	for {
		err := c.exchange(ctx, k, to, c.allowanceAt(to, k, &j), req)
		if err == nil {
			return nil
		}
		j.used += k.tries
		mayResend := k.attempts == 0 || j.used < k.attempts

		switch {
		case k.replied && k.header.Status&StatusRedirect != 0 && !c.agent.Class.IsSMP():
			j.used--
			to, err = c.nextHop(ctx, k, &j)
			if err != nil {
				return err
			}
			continue
		case errors.Is(err, errRerouted):
			if !mayResend {
				return fmt.Errorf("%w from %v before the route changed", ErrTimeout, to)
			}
		case !k.redirected() || k.replied || !c.targetFailed(ctx, k, err):
			return err
		default:
			c.forget(k)
			if !errors.Is(err, ErrTimeout) || j.fellBack || !mayResend {
				return fmt.Errorf("redirected to %v: %w", to, err)
			}
			j.fellBack = true
		}
		to, k.hops, j.redirectors = c.route(k.origin), 0, nil
	}
}

// allowanceAt keeps part of a call's time or attempts back from a target, so that the original address can be asked again.
func (c *Client) allowanceAt(to Addr, k *call, j *journey) allowance {
	allow := allowance{patience: c.cfg.patience()}
	if k.attempts > 0 {
		allow.sends = k.attempts - j.used
	}
	switch {
	case j.fellBack:
		allow.patience -= allow.patience / 3
	case to != k.origin:
		allow = allowance{patience: allow.patience / 3, sends: allow.sends - allow.sends/2}
	}
	return allow
}

// targetFailed reports whether an exchange that ended with err and no reply tells against its target.
func (c *Client) targetFailed(ctx context.Context, k *call, err error) bool {
	if ctx.Err() != nil {
		// Callers that all give up early must not keep a dead target in the table for ever.
		return k.peer != nil && c.now()-k.peer.silentSince >= c.cfg.patience()/3
	}
	return errors.Is(err, ErrTimeout) || k.refused
}

// nextHop reads the redirection that k got, and enters it in the table.
func (c *Client) nextHop(ctx context.Context, k *call, j *journey) (Addr, error) {
	from := k.out.Addr
	to, err := decodeTarget(k.in.Data, c.agent.Class, from)
	if err == nil && c.cfg.ManualRedirects {
		return to, &RedirectError{From: from, To: to}
	}
	c.forget(k)
	if err != nil {
		return to, fmt.Errorf("%w, but to no usable target: %w", k.header.Err(), err)
	}
	if to.LID == 0 {
		named := to
		to, err = c.resolve(ctx, named)
		if err != nil {
			return to, fmt.Errorf("%w: %w", &RedirectError{From: from, To: named}, err)
		}
	}
	j.redirectors = append(j.redirectors, from)
	k.hops++
	if k.hops > maxHops || slices.ContainsFunc(j.redirectors, func(a Addr) bool { return sameRoute(a, to) }) {
		return to, fmt.Errorf("%w: %v", ErrRedirectLoop, append(j.redirectors, to))
	}
	if sameRoute(to, k.origin) {
		to = k.origin
	}
	c.remember(k.origin, to)
	return to, nil
}
