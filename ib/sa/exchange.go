package sa

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// headerSize is the length of a Header.
const headerSize = DataOffset - mad.HeaderSize

// An exchange is the state of one call. It is reused, so that a call allocates nothing.
type exchange struct {
	client     *Client
	ctx        context.Context // the call's
	diagnosis  diagnosis
	beforeSend func() error // the caller's
	callerErr  error        // what it last returned
	sends      int
	moved      bool // once is all that a call follows

	req  mad.Request
	rep  mad.Reply
	body [headerSize + maxRecordSize]byte

	// A typed call's buffers.
	record []byte
	answer Reply
}

func newExchange() *exchange {
	x := new(exchange)
	x.req.BeforeSend = x.checkRoute
	return x
}

var exchanges = sync.Pool{New: func() any { return newExchange() }}

// release lets go of all that was the caller's.
func (x *exchange) release() {
	x.client, x.ctx, x.beforeSend, x.req.Pacer, x.rep.Data, x.diagnosis = nil, nil, nil, nil, nil, diagnosis{}
	exchanges.Put(x)
}

var errMoved = errors.New("the SM has moved")

// checkRoute runs before each send. A repeat means that the SA was silent, which it may be because the SM has moved.
// If the port is down the request is still repeated, so that it outlasts a short flap.
func (x *exchange) checkRoute() error {
	x.sends++
	if !x.moved {
		if x.sends > 1 {
			x.client.forgetRoute()
		}
		if route, err := x.client.currentRoute(); err == nil && route.sa != x.req.To {
			x.moved, x.req.To = true, route.sa
			return errMoved
		}
	}
	if err := x.diagnosis.beforeSend(x.ctx, x.sends-1); err != nil {
		return err
	}
	if x.beforeSend != nil {
		x.callerErr = x.beforeSend()
	}
	return x.callerErr
}

// run sends the request, and again if the SM turns out to have moved.
func (x *exchange) run(ctx context.Context) error {
	err := x.client.mad.Do(ctx, &x.req, &x.rep)
	if err == nil || !errors.Is(err, errMoved) {
		return err
	}
	sent, unanswered := x.rep.Sent, x.rep.Unanswered
	if x.req.Attempts > 0 {
		x.req.Attempts = max(x.req.Attempts-sent, 1)
	}
	err = x.client.mad.Do(ctx, &x.req, &x.rep)
	x.rep.Sent += sent
	x.rep.Unanswered += unanswered
	return err
}

// Do sends a raw request for any attribute, and waits for the reply. Reuse rep between calls: once its buffer is large
// enough, a successful call allocates nothing.
//
// The error matches one of these causes:
//
//   - the SA's status, such as [StatusNoRecords], if the SA refuses;
//   - mad.ErrTimeout, with [ErrNoSA] or [ErrIgnored], if there is no reply;
//   - mad.ErrPortDown, if the port cannot reach an SM;
//   - [ErrTruncated], if only part of a table arrives.
func (c *Client) Do(ctx context.Context, req *Request, rep *Reply) error {
	x := exchanges.Get().(*exchange)
	defer x.release()
	if err := c.do(ctx, x, req, rep); err != nil {
		return c.opError(opName(req.Method, req.Attr), err)
	}
	return nil
}

func (c *Client) do(ctx context.Context, x *exchange, req *Request, rep *Reply) error {
	*rep = Reply{Data: rep.Data[:0]}
	if len(req.Data) > maxRecordSize {
		return fmt.Errorf("the record has %d bytes, and a request holds at most %d", len(req.Data), maxRecordSize)
	}
	route, err := c.currentRoute()
	if err != nil {
		return err
	}
	header := Header{SMKey: c.smKey, ComponentMask: req.Mask}
	if err := header.Encode(x.body[:]); err != nil {
		return err
	}
	size := headerSize + copy(x.body[headerSize:], req.Data)
	x.client, x.beforeSend, x.sends, x.moved, x.rep.Data = c, req.BeforeSend, 0, false, rep.Data
	x.ctx, x.diagnosis, x.callerErr = ctx, c.newDiagnosis(req), nil
	x.req = mad.Request{
		To: route.sa, Method: req.Method, Attr: req.Attr, AttrMod: req.AttrMod, Data: x.body[:size],
		Attempts: req.Attempts, Urgent: req.Urgent, Pacer: req.Pacer, BeforeSend: x.req.BeforeSend,
	}

	err = x.run(ctx)
	rep.Data, rep.Sent, rep.Unanswered, rep.RoundTrip = x.rep.Data[:0], x.rep.Sent, x.rep.Unanswered, x.rep.RoundTrip
	if err == nil {
		return rep.fill(x.rep.Method, x.rep.Data)
	}
	return x.failed(ctx, err, rep)
}

// failed draws the conclusions from an exchange that ended in err.
func (x *exchange) failed(ctx context.Context, err error, rep *Reply) error {
	c, attr, body := x.client, x.req.Attr, x.rep.Data
	var status mad.Status
	refused := errors.As(err, &status)
	if refused && len(body) > headerSize {
		rep.Data = append(body[:0], body[headerSize:]...)
	}
	if !refused || status == mad.StatusUnsupportedAttr {
		c.forgetRoute()
	}
	switch {
	case x.callerErr != nil, errors.Is(err, ErrNoSA), errors.Is(err, ErrIgnored): // explained already
		return err
	case errors.Is(err, mad.ErrTimeout):
		if down := c.whyDown(); down != nil {
			return fmt.Errorf("%w; %w", mad.Cause(err), down)
		}
		return x.diagnosis.explainSilence(ctx, err, rep.Sent)
	case errors.Is(err, context.DeadlineExceeded):
		if down := c.whyDown(); down != nil {
			return fmt.Errorf("%w; %w", mad.Cause(err), down)
		}
		return x.diagnosis.explainDeadline(err, rep.Sent)
	case status == mad.StatusUnsupportedAttr:
		return x.diagnosis.explainUnsupported(ctx)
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
