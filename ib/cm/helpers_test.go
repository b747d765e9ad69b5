package cm

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const (
	interval = defaultInterval
	near     = 1 // the node that most tests look from
	far      = 2
)

// A world is a simulated fabric inside a synctest bubble.
type world struct {
	*testfabric.Fabric
	t *testing.T
}

func simulate(t *testing.T, story func(t *testing.T, w world)) {
	simulateOn(t, testfabric.Config{}, story)
}

func simulateOn(t *testing.T, cfg testfabric.Config, story func(t *testing.T, w world)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(cfg)
		t.Cleanup(func() { require.NoError(t, f.Close()) })
		story(t, world{f, t})
	})
}

// start is a process that starts using keep-alive on a node.
func (w world) start(node int, cfg KeepAliveConfig) *KeepAlive {
	k, err := NewKeepAlive(w.Port(node), cfg)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, k.Close()) })
	return k
}

// qpn gives connection i different numbers at its two ends.
func qpn(node, i int) uint32 { return uint32(node<<20 + i) }

func connection(lid mad.LID, from, to, i int) Connection {
	return Connection{Peer: mad.Addr{LID: lid}, LocalQPN: qpn(from, i), RemoteQPN: qpn(to, i)}
}

func mustWatch(t testing.TB, k *KeepAlive, spec Connection) *Conn {
	t.Helper()
	c, err := k.Watch(spec)
	require.NoError(t, err)
	return c
}

// watch names connections first to first+n-1 to a KeepAlive on node from.
func (w world) watch(k *KeepAlive, from, to, first, n int) (conns []*Conn) {
	for i := range n {
		conns = append(conns, mustWatch(w.t, k, connection(w.LID(to), from, to, first+i)))
	}
	return conns
}

// connect names n connections to both their ends, and waits until they are confirmed.
func (w world) connect(a, b *KeepAlive, n int) (nearEnds, farEnds []*Conn) {
	nearEnds, farEnds = w.watch(a, near, far, 0, n), w.watch(b, far, near, 0, n)
	pass(3)
	requireAll(w.t, Alive, nearEnds...)
	requireAll(w.t, Alive, farEnds...)
	return nearEnds, farEnds
}

func pass(intervals float64) {
	time.Sleep(time.Duration(intervals * float64(interval)))
	synctest.Wait()
}

// cost returns how many MADs cross between nodes while the intervals pass.
func (w world) cost(intervals float64) (n int) {
	w.ResetLog()
	pass(intervals)
	for _, e := range w.Log() {
		if e.From != e.To {
			n++
		}
	}
	return n
}

func tally(conns []*Conn) map[Verdict]int {
	counts := map[Verdict]int{}
	for _, c := range conns {
		counts[c.Verdict()]++
	}
	return counts
}

func requireAll(t testing.TB, want Verdict, conns ...*Conn) {
	t.Helper()
	require.Equal(t, map[Verdict]int{want: len(conns)}, tally(conns))
}

func requireFinding(t testing.TB, want finding, c *Conn) {
	t.Helper()
	c.k.mu.Lock()
	got := finding{c.verdict, c.reason}
	c.k.mu.Unlock()
	require.Equal(t, want, got)
}

// A qpTable plays a node's kernel.
type qpTable struct {
	mu     sync.Mutex
	remote map[uint32]uint32
	broken bool
}

func newQPTable() *qpTable { return &qpTable{remote: map[uint32]uint32{}} }

// set connects a QP, or with remote 0 destroys it.
func (q *qpTable) set(local, remote uint32) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remote[local] = remote
}

func (q *qpTable) setBroken(broken bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.broken = broken
}

func (q *qpTable) Connected(_ context.Context, local, remote uint32) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.broken {
		return false, errors.New("the table is broken")
	}
	return q.remote[local] == remote, nil
}

// farTable holds the far ends of connections 0 to n-1.
func farTable(n int) *qpTable {
	table := newQPTable()
	for i := range n {
		table.set(qpn(far, i), qpn(near, i))
	}
	return table
}
