package share

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// MaxClients is how many connections an owner keeps, greeted or not.
	MaxClients = 1024
	// helloTime is how long a connection may take to say who it is, and listingTime to read a part of a listing.
	helloTime   = 5 * time.Second
	listingTime = 2 * time.Second

	// workingRoom is how many descriptors an owner keeps free for its own work: the journal, listings, Reports, and the
	// copies that it passes.
	workingRoom = 8
	// maxAwaited bounds the places that are kept for holders who have yet to come back.
	maxAwaited = 64
)

var (
	errTooManyClients = fmt.Errorf("%w: at most %d clients on one port; close some", kind.ErrLimit, MaxClients)
	errNoRoom         = fmt.Errorf("%w: the process that runs the port's agent is out of descriptors, and needs two for each client; "+
		"raise its ulimit -n, or close some clients", kind.ErrLimit)
	errOldMember = fmt.Errorf("%w: this program was built with a Madrigal that is too old to share the port with its agent; rebuild it: %w",
		kind.ErrRunDir, errors.ErrUnsupported)
	errStranger = errors.New("not a client of this epoch")
)

// A peer is the owner's end of a member's connection, and that member's table.Listener.
type peer struct {
	conn rundir.Conn
	out  outbox
	// greeted is guarded by owner.mu.
	greeted bool
}

func (p *peer) Changed(serial uint64, s table.State) {
	p.out.send(&frame{verb: verbChanged, serial: serial, state: s, expires: wallTimeOf(s.Expires)})
}

func (p *peer) Released(serial uint64) { p.out.send(&frame{verb: verbReleased, serial: serial}) }

func (p *peer) Reported(serial uint64, r reports.Report) {
	p.out.send(&frame{verb: verbReported, serial: serial, report: r})
}

func (p *peer) Replaced(serial uint64, revision table.Revision, refusal *kind.Fault) {
	p.out.send(&frame{verb: verbReplaced, serial: serial, proposal: table.Proposal{Revision: revision}, state: table.State{Fault: refusal}})
}

// refuse tells a member why it is not served, so that it does not take this owner for stopped.
func refuse(conn rundir.Conn, why error) {
	conn.TryWrite((&frame{verb: verbRefuse, state: table.State{Fault: kind.AsFault(why)}}).appendTo(nil))
	conn.Close()
}

func (o *owner) accept() {
	for o.ctx.Err() == nil {
		conn, err := o.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			agent.Await(o.ctx, nil, lockPoll.Max)
			continue
		}
		p := &peer{conn: conn, out: outbox{conn: conn, transports: o.port.transports, files: o.references.Files}}
		o.mu.Lock()
		switch {
		case o.ctx.Err() != nil:
			conn.Close()
		case len(o.peers) >= MaxClients:
			refuse(conn, errTooManyClients)
		case !o.folder.HasRoom(workingRoom / 2):
			refuse(conn, errNoRoom)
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
	var f frame
	_ = p.conn.SetReadDeadline(time.Now().Add(helloTime))
	err := in.next(&f)
	id := f.secret.id()
	switch {
	case err != nil || f.verb != verbHello:
	case f.version < protocolVersion:
		err = errOldMember
	default:
		err = o.converse(p, id, &in)
	}
	closeFiles(p.conn.Files())
	switch {
	case errors.Is(err, errNoRoom), errors.Is(err, errOldMember):
		refuse(p.conn, err)
	case errors.Is(err, errBadFrame):
		o.log.Warn("closing a member's connection", "err", err)
	}
	p.out.close()
	o.mu.Lock()
	delete(o.peers, p)
	if c := o.clients[id]; c != nil && c.peer == p {
		c.peer = nil
	}
	o.mu.Unlock()
	poke(o.departed)
}

// greet admits a client whose death the owner would be able to see.
func (o *owner) greet(p *peer, id table.ClientID) (*agent.Session, error) {
	o.reap(false) // a program that was just restarted must not conflict with its own remains
	o.adopt(p.conn.Files())
	stats := o.stats()
	o.mu.Lock()
	defer o.mu.Unlock()
	if id == o.self.id || o.ctx.Err() != nil || !o.epoch.current() {
		return nil, errStranger
	}
	c := o.clients.get(id)
	if c.lock == nil {
		if o.agent.Holds(id) == 0 && !o.folder.HasRoom(1+workingRoom+o.awaitedRoom()) {
			return nil, errNoRoom
		}
		lock, err := o.folder.Observe(clientFile(id))
		if outOfDescriptors(err) {
			return nil, errNoRoom
		} else if err != nil {
			return nil, err
		}
		c.lock = lock
	}
	if c.dropped {
		return nil, errStranger
	}
	if c.peer != nil {
		c.peer.conn.Close()
	}
	c.peer, p.greeted = p, true
	p.out.send(&frame{verb: verbWelcome, version: protocolVersion, namespace: o.namespace})
	p.out.sendWithTransports(&frame{verb: verbBeat, stats: &stats})
	return o.agent.Attach(id, fencedListener{p, o.epoch}), nil
}

// awaitedRoom counts the connections that holders who are away will need. They come before newcomers.
func (o *owner) awaitedRoom() (n int) {
	for _, c := range o.clients {
		if c.peer == nil && c.lock != nil && !c.dropped {
			n++
		}
	}
	return min(n, maxAwaited)
}

func (o *owner) converse(p *peer, id table.ClientID, in *frameReader) error {
	session, err := o.greet(p, id)
	if err != nil {
		return err
	}
	defer session.Detach()
	_ = p.conn.SetReadDeadline(time.Time{})
	p.out.drain(o.ctx, helloTime) // no hold is granted to a member that could not yet fence this agent
	var f frame
	for {
		if err := in.next(&f); err != nil {
			return err
		}
		switch f.verb {
		case verbHold:
			o.hold(session, p, f.serial, f.wish, f.state)
			p.out.allow(o.agent.Holds(id))
		case verbSynced:
			session.Synced()
		case verbRelease:
			session.Release(f.serial)
		case verbReplace:
			session.Replace(f.serial, f.proposal)
		case verbDeleted:
			session.Deleted(agent.Deletion{Key: f.deletion.key, Parts: f.deletion.parts, At: f.deletion.at.time()})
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
