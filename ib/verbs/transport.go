package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/ud"
)

// TransportConfig describes a Transport's queue pair. The zero value can be reached from any QP1.
type TransportConfig struct {
	// QKey is the queue pair's Q_Key. The default is [mad.GSIQKey], which is the only Q_Key that Linux's QP1 sends
	// with.
	//
	// A Q_Key with the top bit set, as the default has, needs CAP_NET_RAW. Any other Q_Key needs no privilege, but then
	// only other Transports can reach this Transport.
	QKey uint32
	// PKey is the queue pair's partition. If it is zero, the default partition is used.
	PKey mad.PKey
	// Queue is how many MADs can wait to be read. The default is 512, and the maximum is 16,384.
	Queue int
}

// A Transport is a [mad.Transport] on a queue pair of its own, for [mad.Server.ServeTarget] or [mad.NewClient]. It
// carries any general service class. A message must fit in one MAD, because the kernel does RMPP only on QP1.
type Transport struct {
	qp   *endpoint
	pkey mad.PKey
	qkey uint32
}

var _ mad.Transport = (*Transport)(nil)

// OpenTransport opens a queue pair on a real port. The Transport ends when the port is closed or its device removed.
// On a simulated fabric, use ibtest's Fabric.QP.
func OpenTransport(port mad.Port, cfg TransportConfig) (*Transport, error) {
	const op = "open a queue pair"
	if port == nil {
		return nil, &mad.OpError{Op: op, Err: invalid("the port is nil")}
	}
	if _, simulated := port.(ud.Simulated); simulated {
		err := fmt.Errorf("%w: the port is simulated; use ibtest's Fabric.QP", errors.ErrUnsupported)
		return nil, &mad.OpError{Op: op, Port: port.Name(), Err: err}
	}
	t, err := openTransport(port, cfg)
	if err != nil {
		return nil, &mad.OpError{Op: op, Port: port.Name(), Err: mad.Cause(err)}
	}
	return t, nil
}

func openTransport(port mad.Port, cfg TransportConfig) (*Transport, error) {
	t := &Transport{pkey: cmp.Or(cfg.PKey, mad.DefaultPKey).Full(), qkey: cmp.Or(cfg.QKey, mad.GSIQKey)}
	if t.pkey.SamePartition(0) {
		return nil, invalid("%v is no partition", cfg.PKey)
	}
	e, err := openEndpoint(port, cfg.Queue)
	if err != nil {
		return nil, err
	}
	t.qp = e
	err = e.setKeys(t.pkey, t.qkey)
	e.start()
	if err == nil {
		e.mu.Lock()
		err = e.usable()
		e.mu.Unlock()
	}
	if err != nil {
		return nil, errors.Join(mad.Cause(err), e.close())
	}
	return t, nil
}

// Addr returns the address at which others reach t. Return it from [mad.ServerConfig.Redirect]. It has the port's
// present LID, and has a GID only if the port requires a GRH.
func (t *Transport) Addr() (mad.Addr, error) {
	attr, err := t.qp.port.Attr()
	if err != nil {
		return mad.Addr{}, err
	}
	addr := mad.Addr{LID: attr.LID, QPN: t.qp.number.Load(), QKey: t.qkey, PKey: t.pkey}
	if attr.GRHRequired {
		addr.GID = attr.GID()
	}
	return addr, nil
}

// Send queues one MAD. It refuses an address in another partition than t's. It also refuses a Q_Key that has the top
// bit set and differs from t's, because the adapter would replace it. So only a Transport with the default Q_Key can
// send to a QP1.
func (t *Transport) Send(ctx context.Context, p *mad.Packet) error {
	to := ud.Route{Addr: p.Addr}
	to.QPN, to.QKey = cmp.Or(to.QPN, 1), cmp.Or(to.QKey, mad.GSIQKey)
	if err := t.check(&to.Addr, p.Data); err != nil {
		return t.qp.opError("send", err)
	}
	data := p.Data
	if len(data) < mad.Size {
		data = make([]byte, mad.Size)
		copy(data, p.Data)
	}
	_, err := t.qp.send(&to, [][]byte{data}, ctx.Done())
	return t.outcome(ctx, "send", err)
}

func (t *Transport) check(to *mad.Addr, data []byte) error {
	var h mad.Header
	if err := h.Decode(data); err != nil {
		return err
	}
	const maxSL, maxFlowLabel = 15, 1<<20 - 1
	switch {
	case len(data) > mad.Size:
		return fmt.Errorf("%w: %d bytes, and a MAD has %d; only QP1 sends in segments", ErrTooLong, len(data), mad.Size)
	case h.Class.IsSMP():
		return invalid("subnet management packets go only through QP0")
	case !to.LID.IsUnicast() || to.QPN >= ud.MulticastQPN || to.SL > maxSL || to.FlowLabel > maxFlowLabel:
		return invalid("%v with SL %d and flow label %#x is not the way to a port's queue pair", *to, to.SL, to.FlowLabel)
	case !cmp.Or(to.PKey, mad.DefaultPKey).SamePartition(t.pkey):
		return fmt.Errorf("%w: the queue pair is in partition %v; open another for %v", errors.ErrUnsupported, t.pkey, cmp.Or(to.PKey, mad.DefaultPKey))
	case to.QKey&ud.ControlledQKey != 0 && to.QKey != t.qkey:
		return fmt.Errorf("%w: only a queue pair that has Q_Key %#x can send with it", errors.ErrUnsupported, to.QKey)
	}
	return nil
}

// Recv waits for a MAD. It discards a datagram of any other length, and counts it in Stats.Dropped. The adapter does
// not report the sender's Q_Key, so p.Addr has t's own Q_Key.
func (t *Transport) Recv(ctx context.Context, p *mad.Packet) error {
	p.Data = p.Data[:0]
	for len(p.Data) == 0 {
		d, err := t.qp.receive(ctx.Done())
		if err != nil {
			return t.outcome(ctx, "receive", err)
		}
		if len(d.data) >= mad.HeaderSize && len(d.data) <= mad.Size {
			*p = mad.Packet{Addr: d.from, Data: append(p.Data, d.data...)}
			p.Addr.QKey, p.Addr.PKey = t.qkey, t.pkey
		} else {
			t.qp.inbox.dropped.Add(1)
		}
		t.qp.inbox.recycle(d)
	}
	return nil
}

func (t *Transport) outcome(ctx context.Context, op string, err error) error {
	if errors.Is(err, errInterrupted) {
		return ctx.Err()
	}
	return t.qp.opError(op, err)
}

// Stats returns the Transport's counters. It works after Close too.
func (t *Transport) Stats() Stats { return t.qp.stats() }

// Close ends Recv, lets what was sent leave, and frees the queue pair. It may be repeated.
func (t *Transport) Close() error { return t.qp.close() }
