package cm

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// probeQPN is the QPN in every DREQ probe. It is QP1's, which no connection can have, so a probe disconnects
	// nothing even if the caller has mixed up its QPNs. A number derived from theirs could not promise that.
	probeQPN = 1
	// probeBurst keeps well within the 512 receive buffers of a Linux QP1.
	probeBurst = 32
)

// cmAgent receives no requests, since the kernel's CM has them all.
var cmAgent = mad.Agent{Class: mad.ClassCM, ClassVersion: ClassVersion}

var (
	foundNoIDs      = finding{Unknown, "its handshake was not overheard, so it cannot be probed"}
	foundDeaf       = finding{Unknown, "the snooper did not show the probe, so it may have missed the answer"}
	foundNoAPR      = finding{Unknown, "the node is up, but did not answer the LAP"}
	foundNoDREP     = finding{Alive, "the node is up, and its CM did not disown the connection"}
	foundAPR        = finding{Alive, "the peer's CM knows the connection"}
	foundAPRUnclear = finding{Unknown, "the peer's CM does not take LAPs"}
	foundDisowned   = finding{Lost, "the peer's CM does not know the connection"}
)

// probeNode asks for the CM's ClassPortInfo. Any reply will do: Linux's says that it has none.
func (p *peer) probeNode(ctx context.Context) error {
	var reply mad.Reply
	var status mad.Status
	err := p.k.nodes.Do(ctx, &mad.Request{To: p.addr, Method: mad.MethodGet, Attr: mad.AttrClassPortInfo}, &reply)
	if errors.As(err, &status) {
		return nil
	}
	return err
}

// probe sends each connection's DREQ or LAP, and judges those that the overheard answers have not.
func (p *peer) probe(ctx context.Context, conns []*Conn) {
	if len(conns) == 0 {
		return
	}
	err := p.sendProbes(ctx, conns)
	if !sleep(ctx, 3*p.k.replyWait()) {
		return
	}
	var failed finding
	if err != nil {
		failed = p.failure(err)
	}
	p.k.mu.Lock()
	defer p.k.mu.Unlock()
	for _, c := range conns {
		switch {
		case c.probe.answered:
		case err != nil:
			c.judgeLocked(failed)
		case p.k.overheard.err != nil:
			c.judgeLocked(finding{Unknown, "the snooper has stopped: " + p.k.overheard.err.Error()})
		case c.probe.ids == commIDs{}:
			c.judgeLocked(foundNoIDs)
		case !c.probe.overheard:
			c.judgeLocked(foundDeaf)
		case c.spec.Probe == DREQProbe:
			c.judgeLocked(foundNoDREP)
		default:
			c.judgeLocked(foundNoAPR)
		}
	}
}

func (p *peer) sendProbes(ctx context.Context, conns []*Conn) error {
	local, err := p.k.port.Attr()
	var messages []Message
	p.k.mu.Lock()
	for _, c := range conns {
		c.probe.overheard, c.probe.answered = false, false
		if c.probe.ids != (commIDs{}) && p.k.overheard.err == nil {
			messages = append(messages, probeMessage(c.spec, c.probe.ids, local))
		}
	}
	p.k.mu.Unlock()
	if err != nil {
		return err
	}
	for burst := range slices.Chunk(messages, probeBurst) {
		for _, m := range burst {
			if err := p.k.probes.send(ctx, p.addr, m); err != nil {
				return err
			}
		}
		// This paces the bursts, and shows that the silence after a DREQ is not that of a dead node.
		if err := p.probeNode(ctx); err != nil {
			return err
		}
	}
	return nil
}

func probeMessage(c Connection, ids commIDs, local mad.PortAttr) Message {
	if c.Probe == DREQProbe {
		return &DREQ{LocalCommID: ids.local, RemoteCommID: ids.remote, RemoteQPN: probeQPN}
	}
	const oneSecond = 18
	return &LAP{
		LocalCommID: ids.local, RemoteCommID: ids.remote, RemoteQPN: c.RemoteQPN,
		LocalLID: local.LID | mad.LID(c.Peer.PathBits), RemoteLID: c.Peer.LID, LocalGID: local.GID(), RemoteGID: c.Peer.GID,
		FlowLabel: c.Peer.FlowLabel, TClass: c.Peer.TClass, HopLimit: c.Peer.HopLimit, SL: c.Peer.SL,
		SubnetLocal: c.Peer.HopLimit <= 1, RemoteCMResponseTimeout: oneSecond, LocalACKTimeout: oneSecond,
	}
}

// A probeSender sends CM messages. It registers on first use, and again after a failure.
type probeSender struct {
	port mad.Port

	mu        sync.Mutex // guards transport
	transport mad.Transport
}

func (s *probeSender) send(ctx context.Context, to mad.Addr, m Message) error {
	data, err := Marshal(m, uint64(rand.Uint32()))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport == nil {
		t, err := s.port.Register(cmAgent)
		if err != nil {
			return err
		}
		s.transport = t
	}
	err = s.transport.Send(ctx, &mad.Packet{Addr: to, Data: data})
	if errors.Is(err, mad.ErrPortGone) {
		_ = s.transport.Close() // err already says what is wrong with it
		s.transport = nil
	}
	return err
}

func (s *probeSender) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport == nil {
		return nil
	}
	return s.transport.Close()
}
