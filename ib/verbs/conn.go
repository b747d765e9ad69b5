package verbs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/ud"
)

// ErrTooLong means that a datagram is longer than the group's MTU, or that a MAD is longer than [mad.Size]. This
// package does not split messages.
var ErrTooLong = errors.New("the datagram is too long")

// Config tunes a Conn. The zero value suits most programs.
type Config struct {
	// Queue is how many datagrams can wait to be read. The default is 512, and the maximum is 16,384. The adapter gets
	// the same number of further buffers, but at least 128. Each buffer takes 4 KiB of locked memory.
	Queue int
}

// A Conn sends and receives a multicast group's datagrams. Datagrams may be lost, as with UDP. A Conn does not receive
// the datagrams that it has sent.
//
// It is a [net.PacketConn], and a [net.Conn] whose remote address is the group. It is safe for concurrent use.
type Conn struct {
	qp               *endpoint
	group            *groupQP
	senders          senders
	reading, writing deadline
}

var (
	_ net.PacketConn = (*Conn)(nil)
	_ net.Conn       = (*Conn)(nil)
)

// A Message is a datagram that ReadBatch received.
type Message struct {
	// Data is the payload. Its capacity is reused.
	Data []byte
	From Addr
}

// Listen opens a queue pair on m's port, and returns once the queue pair is attached to the group. ctx limits only that
// wait. The Conn of a send-only member receives nothing from the group, but does receive replies that are sent to it.
//
// The Conn follows the group through SM restarts, as [ib.Membership.Follow] does. After m is released, its methods
// return [net.ErrClosed]. If the device is removed or fails, they return [ib.ErrPortGone]. Call Listen again once m is
// restored.
func Listen(ctx context.Context, m *ib.Membership, cfg Config) (*Conn, error) {
	if m == nil || m.Port() == nil {
		return nil, &mad.OpError{Op: "listen", Err: invalid("there is no membership; call Join first")}
	}
	c, err := listen(ctx, m, cfg)
	if err != nil {
		return nil, &mad.OpError{Op: "listen to " + m.State().MGID.String(), Port: m.Port().Name(), Err: mad.Cause(err)}
	}
	return c, nil
}

func listen(ctx context.Context, m *ib.Membership, cfg Config) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	e, err := openEndpoint(m.Port(), cfg.Queue)
	if err != nil {
		return nil, err
	}
	c := &Conn{qp: e, group: newGroupQP(e, m.JoinState())}
	e.users.Go(func() { e.Fail(m.Follow(e.life, c.group)) })
	e.start()
	select {
	case <-c.group.ready:
		return c, nil
	case <-e.life.Done():
		err = context.Cause(e.life)
	case <-ctx.Done():
		err = ctx.Err()
	}
	return nil, errors.Join(err, e.close())
}

// MTU returns the length in bytes of the longest datagram. It can change if the group is made anew.
func (c *Conn) MTU() int { return c.group.info.Load().MTU.Bytes() }

// Read is ReadFrom without the sender.
func (c *Conn) Read(p []byte) (int, error) {
	n, _, err := c.read(p)
	return n, err
}

// ReadFrom waits for a datagram, and returns its length and its sender's [Addr]. If p is too short, the rest of the
// datagram is lost and the error is [io.ErrShortBuffer]. 4,096 bytes are always enough.
func (c *Conn) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := c.read(p)
	if from == (Addr{}) {
		return n, nil, err
	}
	return n, c.senders.netAddr(from), err
}

func (c *Conn) read(p []byte) (int, Addr, error) {
	d, err := c.qp.receive(c.reading.done())
	if err != nil {
		return 0, Addr{}, c.fail("read from", err)
	}
	defer c.qp.inbox.recycle(d)
	if len(p) < len(d.data) {
		err = c.fail("read from", fmt.Errorf("%w: it holds %d bytes of a datagram of %d", io.ErrShortBuffer, len(p), len(d.data)))
	}
	return copy(p, d.data), addrOf(d.from), err
}

// ReadBatch waits for at least one datagram, and fills batch with the datagrams that have arrived. It returns their
// number.
func (c *Conn) ReadBatch(batch []Message) (int, error) {
	if len(batch) == 0 {
		return 0, c.fail("read from", invalid("the batch has a length of 0"))
	}
	d, err := c.qp.receive(c.reading.done())
	if err != nil {
		return 0, c.fail("read from", err)
	}
	n := 0
	for ; d != nil; d = c.qp.inbox.poll() {
		batch[n] = Message{Data: append(batch[n].Data[:0], d.data...), From: addrOf(d.from)}
		c.qp.inbox.recycle(d)
		n++
		if n == len(batch) {
			break
		}
	}
	return n, nil
}

// Write sends p to the group. Success means that the adapter has taken the datagram, and not that it was delivered.
// Write blocks only while the adapter's queue is full.
func (c *Conn) Write(p []byte) (int, error) {
	if _, err := c.WriteBatch([][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteBatch sends datagrams to the group in order, with fewer calls to the adapter than Write would make. It returns
// the number sent, and an error if that is not all of them. If any datagram is longer than the MTU, none is sent.
func (c *Conn) WriteBatch(datagrams [][]byte) (int, error) {
	g := c.group.info.Load()
	route := routeTo(g, Addr{GID: g.MGID, LID: g.MLID, QPN: ud.MulticastQPN})
	return c.write(g, &route, datagrams)
}

// WriteTo sends p to an [Addr]. That is either the group's address from RemoteAddr, or a sender's address from
// ReadFrom. A datagram to a single sender uses the group's Q_Key, partition, SL and MTU.
func (c *Conn) WriteTo(p []byte, to net.Addr) (int, error) {
	g := c.group.info.Load()
	peer, _ := to.(Addr)
	switch {
	case peer.GID == g.MGID:
		return c.Write(p)
	case !peer.LID.IsUnicast() || peer.GID.IsMulticast() || peer.QPN < firstOwnQPN || peer.QPN >= ud.MulticastQPN:
		return 0, c.fail("write to", invalid("%T %[1]v is no destination; give a verbs.Addr from RemoteAddr or ReadFrom", to))
	}
	route := routeTo(g, peer)
	if _, err := c.write(g, &route, [][]byte{p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *Conn) write(g *ib.GroupInfo, to *ud.Route, datagrams [][]byte) (int, error) {
	mtu := min(g.MTU.Bytes(), ud.MaxPayload)
	for _, d := range datagrams {
		if len(d) > mtu {
			return 0, c.fail("write to", fmt.Errorf("%w: %d bytes, and the group's MTU is %d; split it", ErrTooLong, len(d), mtu))
		}
	}
	n, err := c.qp.send(to, datagrams, c.writing.done())
	if err != nil {
		return n, c.fail("write to", err)
	}
	return n, nil
}

// LocalAddr returns the queue pair's [Addr]. Its GID and LID are zero if the port can no longer be read.
func (c *Conn) LocalAddr() net.Addr {
	local := Addr{QPN: c.qp.number.Load()}
	if attr, err := c.qp.port.Attr(); err == nil {
		local.GID, local.LID = attr.GID(), attr.LID
	}
	return local
}

// RemoteAddr returns the group's [Addr], which stays valid when the MLID changes.
func (c *Conn) RemoteAddr() net.Addr {
	return Addr{GID: c.group.info.Load().MGID, QPN: ud.MulticastQPN}
}

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadlines(t, &c.reading, &c.writing) }

// SetReadDeadline makes reads fail with [os.ErrDeadlineExceeded] from t on, including reads that are already waiting. A
// zero t means no deadline.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.reading) }

// SetWriteDeadline is SetReadDeadline for writes.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writing) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	if c.qp.life.Err() != nil {
		return c.fail("set a deadline for", context.Cause(c.qp.life))
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}

// Stats returns the Conn's counters. It works after Close too.
func (c *Conn) Stats() Stats { return c.qp.stats() }

// Close ends the calls that are waiting, lets the written datagrams leave, and frees the queue pair. It does not
// release the membership. It may be repeated.
func (c *Conn) Close() error {
	err := c.qp.close()
	c.reading.set(time.Time{})
	c.writing.set(time.Time{})
	return err
}

func (c *Conn) fail(op string, err error) error {
	opErr := &mad.OpError{Op: op + " " + c.RemoteAddr().String(), Port: c.qp.port.Name(), Err: err}
	if errors.Is(err, errInterrupted) {
		return timeoutError{opErr}
	}
	return opErr
}
