package sa

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Config holds a Client's settings. The zero value suits most subnets.
type Config struct {
	// SMKey is the SM_Key. With it the SA trusts the client, and also shows it other ports' memberships, keys and P_Key
	// tables. By default no key is sent. OpenSM does not answer a request with a wrong key.
	SMKey uint64
	// MAD sets the window, the retries and the time-outs; [mad.ClientConfig] gives the defaults. If its Resolve is nil,
	// the Client asks the SA for the path to a redirection target that is named by GID alone.
	MAD mad.ClientConfig
}

// A Client sends requests to the SA of one port's subnet. It is safe for concurrent use.
//
// The Client takes the SA's address from the port, and reads the address again whenever no SA has answered. A call
// under way therefore follows an SM that moves. If the SA redirects, the Client uses the new address until Reset is
// called or the SM's address changes.
//
// When a request goes unanswered, the Client asks for ClassPortInfo, which every SA answers. If the SA answers that,
// the request fails with [ErrIgnored], and otherwise with [ErrNoSA]. The Client registers a second agent on the port
// for this check, and keeps it until Close.
type Client struct {
	port    mad.Port
	mad     *mad.Client
	smKey   uint64
	checker *checker

	route atomic.Pointer[route] // nil when the port must be read again

	mu     sync.Mutex // makes one read of the port at a time, and guards lastSA
	lastSA mad.Addr
}

// A route is the two ends of an exchange with the SA.
type route struct {
	sa    mad.Addr
	local mad.GID
}

var saAgent = mad.Agent{Class: mad.ClassSA, ClassVersion: ClassVersion}

// saGUID is the well-known GUID at which an SA receives packets with a GRH.
const saGUID mad.GUID = 0x0200000000000002

// Dial returns a client on p, which need not be active yet. Closing the client leaves p open.
func Dial(p mad.Port, cfg Config) (*Client, error) {
	c := &Client{port: p, smKey: cfg.SMKey, checker: newChecker(p, positiveOr(cfg.MAD.Timeout, time.Second))}
	if cfg.MAD.Resolve == nil {
		cfg.MAD.Resolve = c.resolve
	}
	var err error
	c.mad, err = mad.Dial(p, saAgent, cfg.MAD)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// resolve finds the way to a redirected SA. It needs no cache, since the redirection table keeps the result.
func (c *Client) resolve(ctx context.Context, gid mad.GID, pkey mad.PKey) (mad.Addr, error) {
	path, err := c.queryPath(ctx, pathKey{gid: gid, pkey: fullPKey(pkey)})
	if err != nil {
		return mad.Addr{}, mad.Cause(err)
	}
	route, err := c.currentRoute()
	if err != nil {
		return mad.Addr{}, err
	}
	to := path.Addr()
	if !route.sa.GID.IsZero() { // this port sends nothing without a GRH
		to.GID = gid
	}
	return to, nil
}

// Reset tells the Client that the SM may have changed. The Client forgets the SA's address, the round-trip times and
// any redirection.
func (c *Client) Reset() {
	c.forgetRoute()
	c.mad.Reset()
}

// Stats returns the client's counters.
func (c *Client) Stats() mad.ClientStats { return c.mad.Stats() }

// Close ends the calls under way with mad.ErrClosed. It undoes nothing at the SA.
func (c *Client) Close() error { return errors.Join(c.mad.Close(), c.checker.close()) }

// whyDown returns nil unless the port is known to be Down.
func (c *Client) whyDown() error {
	if attr, err := c.port.Attr(); err == nil && attr.State == mad.PortDown {
		return attr.WhyInactive()
	} else if err == nil && attr.WhyInactive() != nil {
		return alsoMatching{attr.WhyInactive(), ErrNoSA} // it has a link, but no SM
	}
	return nil
}

func (c *Client) forgetRoute() {
	c.mu.Lock() // or a read that began before the change could be stored after this
	defer c.mu.Unlock()
	c.route.Store(nil)
}

func (c *Client) currentRoute() (*route, error) {
	if r := c.route.Load(); r != nil {
		return r, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.route.Load(); r != nil {
		return r, nil
	}
	attr, err := c.port.Attr()
	switch {
	case err != nil:
		return nil, err
	case attr.State == mad.PortDown:
		return nil, attr.WhyInactive()
	case attr.State != mad.PortActive || attr.SMLID == 0:
		return nil, alsoMatching{attr.WhyInactive(), ErrNoSA} // it has a link, but no SM
	}
	r := &route{sa: mad.Addr{LID: attr.SMLID, QPN: 1, QKey: mad.GSIQKey, SL: attr.SMSL}, local: attr.GID()}
	if attr.GRHRequired {
		r.sa.GID = mad.MakeGID(attr.GIDPrefix, saGUID)
	}
	if r.sa != c.lastSA && c.lastSA.LID != 0 {
		c.mad.Reset()
	}
	c.lastSA = r.sa
	c.route.Store(r)
	return r, nil
}
