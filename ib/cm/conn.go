package cm

import (
	"container/list"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Connection names one end of an RC or UC connection.
type Connection struct {
	// Peer is the address of the remote port. Give its LID, and the connection's partition, SL and any GRH. Its QPN and
	// QKey are ignored.
	Peer                mad.Addr
	LocalQPN, RemoteQPN uint32

	// Probe is how to check the connection while no KeepAlive at the peer reports on it. The default is NodeProbe.
	Probe Probe
	// LocalCommID and RemoteCommID are the CM's communication IDs, which DREQProbe and LAPProbe need. If they are zero,
	// the Snooper learns them from the handshake. Set them only for a connection that is already established.
	LocalCommID, RemoteCommID uint32
}

// String names the QPs and the peer.
func (c Connection) String() string {
	return fmt.Sprintf("QP %#x to QP %#x at LID %d", c.LocalQPN, c.RemoteQPN, uint16(c.Peer.LID))
}

// connectable excludes QP0, QP1 and the number that stands for multicast.
func connectable(qpn uint32) bool { return qpn > 1 && qpn < 0xffffff }

func (c Connection) validate(canOverhear bool) error {
	switch {
	case !c.Peer.LID.IsUnicast():
		return errors.New("the peer needs a unicast LID")
	case !connectable(c.LocalQPN) || !connectable(c.RemoteQPN):
		return errors.New("a connected QP has a number from 0x2 to 0xfffffe")
	case c.Probe > LAPProbe:
		return fmt.Errorf("there is no probe %d", c.Probe)
	case c.Probe != NodeProbe && !canOverhear:
		return errors.New("the answer to that probe can only be overheard; set KeepAliveConfig.Snooper")
	case (c.LocalCommID == 0) != (c.RemoteCommID == 0):
		return errors.New("give both communication IDs or neither")
	}
	return nil
}

// A Probe is a way to check a connection whose peer runs no KeepAlive.
type Probe uint8

const (
	// NodeProbe asks only whether the node is up, so its verdict is Unknown or Unreachable. The other probes make this
	// check too.
	NodeProbe Probe = iota
	// DREQProbe sends a DREQ with the connection's IDs and a wrong QP number. Linux ignores the DREQ if it has the
	// connection, and answers if it does not. Use it only with Linux peers, because another CM might disconnect.
	DREQProbe
	// LAPProbe proposes the present path as an alternate, and reads the APR. Never use it with Linux, which sends no
	// APR and lets the LAP disturb the connection.
	LAPProbe
)

// A Verdict is what is known of a connection.
type Verdict uint8

const (
	// Unknown means that the peer has said nothing about the connection. The connection may still be in setup, or
	// belong to another process at the peer, or the peer may run no KeepAlive.
	Unknown Verdict = iota
	// Alive means that the peer has the connection, or that the connection carried traffic in the last interval.
	Alive
	// Unreachable means that the peer's node does not answer. The connection may become Alive again.
	Unreachable
	// Lost means that the peer no longer has the connection. This verdict is final. Silence alone never causes it.
	Lost
)

// String returns a name such as "alive", or else the number.
func (v Verdict) String() string {
	return nameOf(int(v), "verdict", "unknown", "alive", "unreachable", "lost")
}

// A Change is a new verdict.
type Change struct {
	Conn    *Conn
	Verdict Verdict
	// Reason is for people to read. Its wording may change.
	Reason string
}

// A Conn is a watched connection. It is safe for concurrent use.
type Conn struct {
	k    *KeepAlive
	peer *peer
	spec Connection
	// provenUntil, on k's clock, is when the last traffic or the peer's last request stops standing in for ours.
	provenUntil atomic.Int64

	// These belong to the peer's goroutine.
	listed   bool // it is in the peer's session
	evidence evidence

	// k.mu guards these.
	verdict Verdict
	reason  string        // empty before the first verdict
	ended   bool          // closed or lost
	queued  *list.Element // its place in k.changes
	probe   probeState
}

// Connection returns what was given to Watch.
func (c *Conn) Connection() Connection { return c.spec }

// Verdict returns the latest verdict.
func (c *Conn) Verdict() Verdict {
	c.k.mu.Lock()
	defer c.k.mu.Unlock()
	return c.verdict
}

// Heard tells the KeepAlive that something arrived on the connection, which then counts as Alive for one interval.
// While that is so for every connection to a peer, the KeepAlive does not ask that peer. Heard takes no lock, so you
// can call it in a receive loop.
func (c *Conn) Heard() { c.prove(c.k.cfg.Interval) }

func (c *Conn) prove(d time.Duration) { c.provenUntil.Store(int64(c.k.now() + d)) }

func (c *Conn) provenFor() time.Duration { return time.Duration(c.provenUntil.Load()) - c.k.now() }

// Close marks the connection as ended, and stops watching it. Call it before you destroy or reset the QP, even after
// the verdict Lost. Close may be repeated, c may be nil, and the error is always nil.
func (c *Conn) Close() error {
	if c == nil {
		return nil
	}
	k := c.k
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.conns[c.spec.LocalQPN] == c {
		delete(k.conns, c.spec.LocalQPN)
	}
	if c.queued != nil {
		k.changes.Remove(c.queued)
		c.queued = nil
	}
	c.end()
	return nil
}

func (c *Conn) pair() pair { return pair{asker: c.spec.LocalQPN, responder: c.spec.RemoteQPN} }

// end stops all asking about c. The caller holds k.mu.
func (c *Conn) end() {
	if !c.ended {
		c.ended = true
		c.k.overheard.unbind(c)
		c.peer.remove(c)
	}
}

func (c *Conn) judge(f finding) {
	c.k.mu.Lock()
	defer c.k.mu.Unlock()
	c.judgeLocked(f)
}

func (c *Conn) judgeLocked(f finding) {
	if (f.verdict == Unknown || f.verdict == Unreachable) && c.provenFor() > 0 {
		f = foundInUse
	}
	if c.ended || c.k.closed {
		return
	}
	isNews := f.verdict != c.verdict || c.reason == ""
	c.verdict, c.reason = f.verdict, f.reason
	if isNews && c.queued == nil {
		c.queued = c.k.changes.PushBack(c)
		select {
		case c.k.changed <- struct{}{}:
		default:
		}
	}
	if f.verdict == Lost {
		c.end()
	}
}
