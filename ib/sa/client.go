package sa

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Config holds a Client's settings. The zero value suits most subnets.
type Config struct {
	// SMKey makes the client a trusted one, which also sees other ports' memberships, keys and P_Key tables.
	// OpenSM does not answer a wrong key at all.
	SMKey uint64
	// MAD sets the window, the retries and the time-outs.
	MAD mad.ClientConfig
}

// A Client sends requests to the SA of one port's subnet. It is safe for concurrent use.
//
// It finds the SA where the port says that the SM is, and looks again after a request that no SA answered. It follows
// an SA that redirects, until Reset or until the SM's address changes.
type Client struct {
	port  mad.Port
	mad   *mad.Client
	smKey uint64

	route atomic.Pointer[route] // nil when the port must be read again

	mu     sync.Mutex // makes one read of the port at a time, and guards lastSA
	lastSA mad.Addr
}

// A route is the two ends of an exchange with the SA.
type route struct {
	sa    mad.Addr
	local mad.GID
}

// saGUID is the well-known GUID at which an SA receives packets with a GRH.
const saGUID mad.GUID = 0x0200000000000002

// Dial returns a client on p, which need not be active yet. Closing the client leaves p open.
func Dial(p mad.Port, cfg Config) (*Client, error) {
	m, err := mad.Dial(p, mad.Agent{Class: mad.ClassSA, ClassVersion: ClassVersion}, cfg.MAD)
	if err != nil {
		return nil, err
	}
	return &Client{port: p, mad: m, smKey: cfg.SMKey}, nil
}

// Reset says that the SM may have changed. The client forgets its address, round-trip times and redirections.
func (c *Client) Reset() {
	c.forgetRoute()
	c.mad.Reset()
}

// Stats returns the client's counters.
func (c *Client) Stats() mad.ClientStats { return c.mad.Stats() }

// Close ends the calls under way with mad.ErrClosed. It undoes nothing at the SA.
func (c *Client) Close() error { return c.mad.Close() }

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
		return nil, fmt.Errorf("%w: it has no link, so check the cable and the switch", mad.ErrPortDown)
	case attr.State != mad.PortActive || attr.SMLID == 0:
		return nil, fmt.Errorf("%w: no subnet manager has set it up, so check that one is running", mad.ErrPortDown)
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

// headerSize is the length of a Header.
const headerSize = DataOffset - mad.HeaderSize

// An exchange is the memory that one call needs.
type exchange struct {
	req  mad.Request
	rep  mad.Reply
	body [headerSize + maxRecordSize]byte
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// Do sends a raw request, of any attribute, and waits for the reply. Once rep has grown to fit, a call that succeeds
// allocates nothing.
//
// A refusal matches its status, as in errors.Is(err, StatusNoRecords). Silence is mad.ErrTimeout, a port that cannot
// reach an SM is mad.ErrPortDown, and part of a table is ErrTruncated.
func (c *Client) Do(ctx context.Context, req *Request, rep *Reply) error {
	*rep = Reply{Data: rep.Data[:0]}
	if err := c.do(ctx, req, rep); err != nil {
		return c.opError(opName(req.Method, req.Attr), err)
	}
	return nil
}

func (c *Client) do(ctx context.Context, req *Request, rep *Reply) error {
	if len(req.Data) > maxRecordSize {
		return fmt.Errorf("the record has %d bytes, and a request holds at most %d", len(req.Data), maxRecordSize)
	}
	route, err := c.currentRoute()
	if err != nil {
		return err
	}
	x := exchanges.Get().(*exchange)
	defer func() {
		*x = exchange{}
		exchanges.Put(x)
	}()
	header := Header{SMKey: c.smKey, ComponentMask: req.Mask}
	if err := header.Encode(x.body[:]); err != nil {
		return err
	}
	copy(x.body[headerSize:], req.Data)
	x.req = mad.Request{
		To: route.sa, Method: req.Method, Attr: req.Attr, Data: x.body[:],
		Attempts: req.Attempts, BeforeSend: req.BeforeSend,
	}
	x.rep.Data = rep.Data

	err = c.mad.Do(ctx, &x.req, &x.rep)
	rep.Data, rep.Sent, rep.Unanswered = x.rep.Data[:0], x.rep.Sent, x.rep.Unanswered
	if err == nil {
		return rep.fill(x.rep.Method, x.rep.Data)
	}
	return c.failed(err, req.Attr, x.rep.Data, rep)
}

// failed draws the conclusions from an exchange that ended in err.
func (c *Client) failed(err error, attr mad.AttrID, body []byte, rep *Reply) error {
	var status mad.Status
	refused := errors.As(err, &status)
	if refused && len(body) > headerSize {
		rep.Data = append(body[:0], body[headerSize:]...)
	}
	if !refused || status == mad.StatusUnsupportedAttr {
		c.forgetRoute()
	}
	switch {
	case c.smKey != 0 && errors.Is(err, mad.ErrTimeout):
		return fmt.Errorf("%w; an SA may also ignore a request whose SM_Key is wrong", causeOf(err))
	case c.smKey == 0 && attr == AttrPKeyTableRecord && status == StatusInvalid:
		return fmt.Errorf("%w; it gives P_Key tables only to a client with its SM_Key", inWords(status))
	default:
		return err
	}
}

// fill moves the records to the start of body, which is what follows the MAD header, and makes them rep's.
func (rep *Reply) fill(method mad.Method, body []byte) error {
	var header Header
	if err := header.Decode(body); err != nil {
		return err
	}
	records := body[headerSize:]
	size := len(records)
	if method == mad.MethodGetTableResp {
		size = int(header.AttributeOffset) * 8
		if size == 0 {
			return nil
		}
		if len(records)%size != 0 || len(records) == maxRecordSize && !header.isWholeTransfer() {
			return fmt.Errorf("%w after %d bytes: narrow the filter until the records fit one MAD, or use a port with RMPP",
				ErrTruncated, len(records))
		}
	}
	rep.Data, rep.RecordSize = append(body[:0], records...), size
	return nil
}

// isWholeTransfer reports whether RMPP vouches that a full MAD has no other after it. ibsim has no RMPP, and leaves
// the version 0.
func (r *Header) isWholeTransfer() bool {
	const last = 0x4
	return r.RMPPVersion != 0 && r.RMPPFlags&last != 0
}
