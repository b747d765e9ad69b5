package share

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// MaxClients is how many connections an owner keeps, greeted or not.
	MaxClients = 1024
	// helloTime is how long a connection may take to say who it is, and listingTime to read a part of a listing.
	helloTime   = 5 * time.Second
	listingTime = 2 * time.Second
)

// A peer is the owner's end of a member's connection, and that member's agent.Listener.
type peer struct {
	conn rundir.Conn
	out  outbox
	// greeted is guarded by owner.mu.
	greeted bool
}

func (p *peer) Changed(serial uint64, s agent.State) {
	p.out.send(&frame{verb: verbChanged, serial: serial, state: s})
}

func (p *peer) Released(serial uint64) { p.out.send(&frame{verb: verbReleased, serial: serial}) }

func (p *peer) Reported(serial uint64, r agent.Report) {
	p.out.send(&frame{verb: verbReported, serial: serial, report: r})
}

func (o *owner) accept() {
	for {
		conn, err := o.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			if agent.Await(o.ctx, nil, lastLockPoll); o.ctx.Err() != nil {
				return
			}
			continue
		}
		p := &peer{conn: conn, out: outbox{conn: conn, transports: o.port.transports}}
		o.mu.Lock()
		switch {
		case o.ctx.Err() != nil:
			conn.Close()
		case len(o.peers) >= MaxClients:
			full := fmt.Errorf("%w: at most %d clients on one port; close some", agent.ErrLimit, MaxClients)
			conn.TryWrite((&frame{verb: verbRefuse, state: agent.State{Fault: agent.AsFault(full)}}).appendTo(nil))
			conn.Close()
		default:
			o.peers[p] = struct{}{}
			o.serving.Go(func() { o.serve(p) })
		}
		o.mu.Unlock()
	}
}

// serve runs one connection. Whatever ends it costs the member nothing but that connection.
func (o *owner) serve(p *peer) {
	in := frameReader{conn: p.conn, limit: maxMemberFrame}
	var l *life
	var f frame
	_ = p.conn.SetReadDeadline(time.Now().Add(helloTime))
	err := in.next(&f)
	if err == nil && f.verb == verbHello && f.version >= 1 {
		var session *agent.Session
		if l, session = o.greet(p, f.secret.id()); l != nil {
			_ = p.conn.SetReadDeadline(time.Time{})
			p.out.drain(o.ctx, helloTime) // no hold is granted to a member that could not yet fence this agent
			err = o.relay(p, &in, session)
			session.Detach()
		}
	}
	if errors.Is(err, errBadFrame) {
		o.member.log.Warn("closing a member's connection", "err", err)
	}
	p.out.close()
	o.mu.Lock()
	if delete(o.peers, p); l != nil && l.peer == p {
		l.peer = nil
	}
	o.mu.Unlock()
	poke(o.departed)
}

// greet admits a client whose death the owner would be able to see.
func (o *owner) greet(p *peer, id agent.ClientID) (*life, *agent.Session) {
	o.reap() // a program that was just restarted must not conflict with its own remains
	stats := o.stats()
	o.mu.Lock()
	defer o.mu.Unlock()
	if id == o.member.id || !o.epoch.current() {
		return nil, nil
	}
	l := o.lifeOf(id)
	if l.observer == nil || l.dropped {
		return nil, nil
	}
	if l.peer != nil {
		l.peer.conn.Close()
	}
	l.peer, p.greeted = p, true
	p.out.send(&frame{verb: verbWelcome, version: protocolVersion})
	p.out.sendWithTransports(&frame{verb: verbBeat, stats: &stats})
	return l, o.agent.Attach(id, fencedListener{p, o.epoch})
}

func (o *owner) relay(p *peer, in *frameReader, session *agent.Session) error {
	var f frame
	for {
		if err := in.next(&f); err != nil {
			return err
		}
		switch f.verb {
		case verbHold:
			session.Hold(f.serial, f.wish, f.state)
			p.out.allow(session.Holds())
		case verbSynced:
			session.Synced()
		case verbRelease:
			session.Release(f.serial)
		case verbStatus:
			if !o.sendStatus(p) {
				return errors.New("the member does not read its listing")
			}
		default:
			return fmt.Errorf("%w: verb %#x from a member", errBadFrame, uint8(f.verb))
		}
	}
}

// beat skips a member that is behind: it has something to read already.
func (o *owner) beat(withTransports bool) {
	stats := o.stats()
	f := frame{verb: verbBeat, stats: &stats}
	o.mu.Lock()
	defer o.mu.Unlock()
	for p := range o.peers {
		switch {
		case !p.greeted:
		case withTransports:
			p.out.sendWithTransports(&f)
		case !p.out.behind():
			p.out.send(&f)
		}
	}
}
