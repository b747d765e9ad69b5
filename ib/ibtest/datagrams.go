package ibtest

import (
	"fmt"
	"slices"
	"sync"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/ud"
)

// maxUnread is how many datagrams a MulticastQP keeps.
const maxUnread = 1 << 16

// OpenDatagramQP makes package verbs work on a client's memberships, with or without its build tag.
func (p *clientPort) OpenDatagramQP(r ud.Receiver) (ud.QP, error) {
	return p.Port.(ud.Simulated).OpenDatagramQP(r)
}

// A MulticastQP simulates a UD queue pair of the application's own verbs binding. It is an [ib.QueuePair], and is safe
// for concurrent use.
//
// It receives a datagram if all of these hold:
//
//   - the sender's port is a member of the group;
//   - its own port is a member that is not send-only;
//   - it has the datagram's MGID, MLID, Q_Key and partition.
//
// Traffic goes on while the SM is stopped. A new SM cuts off each port until the port has joined again. [Faults] do not
// apply to datagrams.
type MulticastQP struct {
	port   mad.Port
	unread unread

	mu    sync.Mutex // guards the rest
	qp    ud.QP      // nil once closed
	group ib.GroupInfo
}

var _ ib.QueuePair = (*MulticastQP)(nil)

// MulticastQP opens a queue pair on a node. Code that uses package verbs needs none: verbs.Listen works on this fabric.
func (f *Fabric) MulticastQP(node int) (*MulticastQP, error) {
	if err := f.checkNode("open a queue pair", node); err != nil {
		return nil, err
	}
	q := &MulticastQP{port: f.sim.Port(node)}
	var err error
	q.qp, err = q.port.(ud.Simulated).OpenDatagramQP(&q.unread)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *MulticastQP) use(op string, do func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := mad.ErrClosed
	if q.qp != nil {
		err = do()
	}
	if err != nil {
		return &mad.OpError{Op: op, Port: q.port.Name(), Err: mad.Cause(err)}
	}
	return nil
}

// Configure sets the Q_Key, the partition, and the group to which Send sends.
func (q *MulticastQP) Configure(g ib.GroupInfo) error {
	return q.use("configure a queue pair", func() error {
		pkeys, err := q.port.PKeys()
		if err != nil {
			return err
		}
		index := slices.IndexFunc(pkeys, g.PKey.SamePartition)
		if index < 0 {
			return fmt.Errorf("%w: the port is not in partition %v", ib.ErrInvalid, g.PKey)
		}
		q.group = g
		return q.qp.SetKeys(index, g.QKey)
	})
}

// Attach simulates ibv_attach_mcast. Like the hfi1 driver, it fails with EINVAL while a queue pair on the node is
// attached to the MGID with another MLID.
func (q *MulticastQP) Attach(mgid ib.GID, mlid ib.LID) error {
	return q.use("attach", func() error { return q.qp.Attach(mgid, mlid) })
}

// Detach simulates ibv_detach_mcast.
func (q *MulticastQP) Detach(mgid ib.GID, mlid ib.LID) error {
	return q.use("detach", func() error { return q.qp.Detach(mgid, mlid) })
}

// Send sends to the group of the last Configure. When Send returns, the datagram has either arrived or been lost. A
// sender that is attached receives its own datagram.
func (q *MulticastQP) Send(data []byte) error {
	return q.use("send", func() error {
		g := q.group
		switch {
		case g.MGID.IsZero():
			return fmt.Errorf("%w: call Configure first, or let Follow do it", ib.ErrInvalid)
		case len(data) > g.MTU.Bytes():
			return fmt.Errorf("%w: %d bytes, and the group's MTU is %d", ib.ErrInvalid, len(data), g.MTU.Bytes())
		}
		q.qp.Stage(data)
		_, err := q.qp.Post(&ud.Route{Addr: mad.Addr{GID: g.MGID, LID: g.MLID, QPN: ud.MulticastQPN, QKey: g.QKey, SL: g.SL}})
		return err
	})
}

// Received returns the datagrams that have arrived since the last call. It keeps only the first 65,536.
func (q *MulticastQP) Received() [][]byte {
	q.unread.mu.Lock()
	defer q.unread.mu.Unlock()
	datagrams := q.unread.datagrams
	q.unread.datagrams = nil
	return datagrams
}

// Close destroys the queue pair. It may be repeated.
func (q *MulticastQP) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	qp := q.qp
	if qp == nil {
		return nil
	}
	q.qp = nil
	return qp.Close()
}

type unread struct {
	mu        sync.Mutex // guards datagrams
	datagrams [][]byte
}

func (u *unread) Deliver(_ mad.Addr, _ bool, data []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.datagrams) < maxUnread {
		u.datagrams = append(u.datagrams, slices.Clone(data))
	}
}

// Fail is never called by the simulated fabric.
func (*unread) Fail(error) {}
