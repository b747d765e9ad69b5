package testfabric

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	maxQPN                  = 1<<24 - 2
	ouiOffset               = 37
	forever   time.Duration = 1 << 62
)

// A methodKey is what one agent on a port can own.
type methodKey struct {
	class   mad.Class
	version uint8
	method  mad.Method
	oui     uint32
}

func newMethodKey(class mad.Class, version uint8, method mad.Method, oui uint32) methodKey {
	if !class.HasOUI() {
		oui = 0
	}
	return methodKey{class, version, method, oui}
}

// A replyKey is how the kernel pairs a reply with its request.
type replyKey struct {
	class mad.Class
	tid   uint64
}

// A transport is an agent of the kernel's MAD layer, or a bare QP. The fabric's mutex guards it.
type transport struct {
	port      *port
	id        uint32 // 0 for a bare QP
	qpn, qkey uint32
	methods   []methodKey
	inbox     inbox[mad.Packet]
	awaited   map[replyKey]time.Duration // until when
	sweepAt   int                        // the size at which awaited is next rid of what has expired
	flow      *flowControl
}

// An outgoing is a MAD that the kernel has taken from a program.
type outgoing struct {
	to          mad.Addr
	header      mad.Header
	data        []byte
	replyWithin time.Duration
}

func (o *outgoing) replyKey() replyKey { return replyKey{o.header.Class, o.header.TID} }

func isSMP(c mad.Class) bool { return c == mad.ClassSMP || c == mad.ClassDirectedSMP }

func (p *port) Register(a mad.Agent) (t mad.Transport, err error) {
	err = p.use("register an agent", func() error {
		f, n := p.fabric, p.node
		if a.Class.HasOUI() && (a.OUI == 0 || a.OUI >= 1<<24) {
			return fmt.Errorf("class %#02x needs an OUI of 24 bits, other than 0", uint8(a.Class))
		}
		agent := &transport{port: p, id: f.newAgentID(), qpn: 1, inbox: newInbox[mad.Packet]()}
		if isSMP(a.Class) {
			agent.qpn = 0
		}
		agent.flow = f.flowControlFor(n, a.Class)
		for _, m := range a.Methods {
			key := newMethodKey(a.Class, a.ClassVersion, m, a.OUI)
			if n.methods[key] != nil || f.sm != nil && f.sm.node == n && saReceives(key) {
				return mad.ErrMethodInUse
			}
			agent.methods = append(agent.methods, key)
		}
		if n.agents == nil {
			n.agents, n.methods = map[uint32]*transport{}, map[methodKey]*transport{}
		}
		for _, key := range agent.methods {
			n.methods[key] = agent
		}
		t, n.agents[agent.id] = agent, agent
		return nil
	})
	return t, err
}

// QP opens a datagram queue pair above QP1, as an application would through verbs. It receives every MAD that carries
// its Q_Key (0 stands for mad.GSIQKey), and leaves TIDs alone.
func (f *Fabric) QP(node int, qpn, qkey uint32) (t mad.Transport, err error) {
	p := &port{fabric: f, node: f.node(node)}
	err = p.use(fmt.Sprintf("open QP %d", qpn), func() error {
		n := p.node
		if qpn < 2 || qpn > maxQPN || n.qps[qpn] != nil {
			return fmt.Errorf("it needs a number from 2 to %d that is not in use", maxQPN)
		}
		if n.qps == nil {
			n.qps = map[uint32]*transport{}
		}
		n.qps[qpn] = &transport{port: p, qpn: qpn, qkey: cmp.Or(qkey, mad.GSIQKey), inbox: newInbox[mad.Packet]()}
		t = n.qps[qpn]
		return nil
	})
	return t, err
}

func (t *transport) Send(ctx context.Context, p *mad.Packet) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return t.port.fail("send a MAD", t.send(p))
}

func (t *transport) send(p *mad.Packet) error {
	var h mad.Header
	if err := h.Decode(p.Data); err != nil {
		return err
	}
	if t.id != 0 && !h.Method.IsResponse() {
		h.TID = uint64(t.id)<<32 | h.TID&0xffffffff
	}
	data, err := t.asSent(h.Class, p.Data)
	if err != nil {
		return err
	}

	f := t.port.fabric
	f.mu.Lock()
	defer f.unlock()
	if t.inbox.err != nil {
		return t.inbox.err
	}
	to := p.Addr
	if t.qpn != 0 {
		to.PKey, err = t.port.wirePKey(cmp.Or(to.PKey, mad.DefaultPKey))
		if err != nil {
			return err
		}
	}
	if t.id != 0 && !h.Method.IsResponse() {
		out := &outgoing{to, h, data, min(p.ReplyWithin, forever)}
		if err := t.await(out.replyKey(), out.replyWithin); err != nil {
			return err
		}
		if out.replyWithin > 0 && !t.takePlace(out) {
			return nil
		}
	}
	fl := t.newFlight(to, h, data)
	f.inspect(fl)
	if t.inbox.err != nil { // closed while a tap ran
		return t.inbox.err
	}
	f.launch(fl)
	return nil
}

// newFlight is the fabric's newFlight for a program's MAD, which an adapter may filter.
func (t *transport) newFlight(to mad.Addr, h mad.Header, data []byte) *flight {
	f := t.port.fabric
	fl := f.newFlight(t.port.node, t.qpn, to, h, data)
	if f.cfg.MLX4 && !f.mlx4.forwards(&fl.Entry) || fl.Fate == Carried && t.breaksOff(fl) {
		fl.Fate = Lost
	}
	return fl
}

func (t *transport) await(key replyKey, within time.Duration) error {
	now := t.port.fabric.now()
	if t.awaited[key] > now {
		return fmt.Errorf("TID %#x is still waiting for a reply", uint32(key.tid))
	}
	t.freePlace(key) // if the TID's last use timed out at this very moment
	if within <= 0 {
		return nil
	}
	if t.awaited == nil {
		t.awaited = map[replyKey]time.Duration{}
	}
	if len(t.awaited) >= t.sweepAt {
		maps.DeleteFunc(t.awaited, func(_ replyKey, until time.Duration) bool { return until <= now })
		t.sweepAt = 2*len(t.awaited) + 8
	}
	t.awaited[key] = now + within
	return nil
}

// claimReply reports whether a request still waits for this reply, and ends its wait.
func (t *transport) claimReply(key replyKey) bool {
	until := t.awaited[key]
	delete(t.awaited, key)
	t.freePlace(key)
	return until > t.port.fabric.now()
}

func (t *transport) deliver(fl *flight) {
	from := fl.source
	from.PKey = t.port.localPKey(from.PKey)
	t.inbox.put(mad.Packet{Addr: from, Data: fl.Data})
}

func (t *transport) Recv(ctx context.Context, p *mad.Packet) error {
	got, err := t.inbox.take(ctx, &t.port.fabric.mu)
	if err != nil {
		return t.port.failWait(ctx, "receive a MAD", err)
	}
	*p = mad.Packet{Addr: got.Addr, Data: append(p.Data[:0], got.Data...)}
	return nil
}

func (t *transport) Close() error {
	t.port.fabric.mu.Lock()
	defer t.port.fabric.unlock()
	t.end(mad.ErrClosed)
	return nil
}

func (t *transport) end(cause error) {
	if n := t.port.node; t.inbox.err == nil {
		delete(n.agents, t.id)
		delete(n.qps, t.qpn)
		for _, key := range t.methods {
			delete(n.methods, key)
		}
	}
	t.inbox.end(cause)
	t.cancelRequests()
}
