package cm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestAnotherProcessesConnectionsSurviveATakeover(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		client, first, second := w.start(near, defaults), w.start(far, defaults), w.start(far, defaults)
		ofFirst, _ := w.connect(client, first, 2)
		ofSecond := w.watch(client, near, far, 2, 2)
		secondEnds := w.watch(second, far, near, 2, 2)
		pass(4)
		assert.Equal(t, []bool{true, false}, []bool{first.Responding(), second.Responding()})
		requireAll(t, Alive, append(ofSecond, secondEnds...)...) // the second process's own requests vouch for them

		require.NoError(t, first.Close())
		pass(3)
		assert.True(t, second.Responding())
		requireAll(t, Lost, ofFirst...)
		requireAll(t, Alive, append(ofSecond, secondEnds...)...)
	})
}

func TestAResponderWithItsOwnTableDoesNotJudgeOthers(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		wide := w.start(far, KeepAliveConfig{Table: farTable(2)})
		narrow := w.start(far, defaults)
		conns := w.watch(w.start(near, defaults), near, far, 0, 2)
		pass(1)
		requireAll(t, Alive, conns...)
		require.NoError(t, wide.Close())
		pass(5)
		require.True(t, narrow.Responding())
		requireFinding(t, foundUnlisted, conns[0])

		require.NoError(t, narrow.Close())
		w.start(far, KeepAliveConfig{Table: farTable(1)})
		pass(1)
		assert.Equal(t, []Verdict{Alive, Lost}, []Verdict{conns[0].Verdict(), conns[1].Verdict()})
	})
}

func TestAPortTableAnswersForEveryProcessAndEveryAsker(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		table := farTable(4)
		first := w.start(far, KeepAliveConfig{Table: table})
		w.start(far, KeepAliveConfig{Table: table})
		conns := append(w.watch(w.start(near, defaults), near, far, 0, 2), w.watch(w.start(near, defaults), near, far, 2, 2)...)
		pass(1)
		assert.Equal(t, 2*2*10, w.cost(10))
		require.NoError(t, first.Close())
		table.set(qpn(far, 3), 0)
		pass(3)
		requireAll(t, Alive, conns[:3]...)
		requireAll(t, Lost, conns[3])
	})
}

type countingPort struct {
	mad.Port
	registrations atomic.Int32
}

func (p *countingPort) Register(a mad.Agent) (mad.Transport, error) {
	p.registrations.Add(1)
	return p.Port.Register(a)
}

func TestAStandbyDoesNotTryToRegisterWhileTheResponderAnswers(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.start(far, defaults)
		port := &countingPort{Port: w.Port(far)}
		k, err := NewKeepAlive(port, defaults)
		require.NoError(t, err)
		before := port.registrations.Load()
		pass(20)
		assert.Equal(t, before, port.registrations.Load(), "the kernel logs each refusal")
		require.NoError(t, k.Close())
	})
}

func TestField06AStandbyChecksWithAGRHWhereThePortNeedsOne(t *testing.T) {
	simulateOn(t, testfabric.Config{GRHRequired: true}, func(t *testing.T, w world) {
		w.start(far, defaults)
		w.start(far, defaults)
		w.ResetLog()
		pass(2)
		require.NotEmpty(t, w.Log())
		for _, e := range w.Log() {
			assert.Equal(t, w.GID(far), e.Addr.GID)
		}
	})
}

func TestABrokenTableLosesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		table := farTable(1)
		w.start(far, KeepAliveConfig{Table: table})
		c := w.watch(w.start(near, defaults), near, far, 0, 1)[0]
		pass(1)
		table.setBroken(true)
		pass(2)
		requireFinding(t, foundUnsure, c)
		table.setBroken(false)
		pass(1)
		requireAll(t, Alive, c)
	})
}

// A slowTable takes long enough for the asker to repeat its request.
type slowTable struct{ lookups atomic.Int32 }

func (s *slowTable) Connected(context.Context, uint32, uint32) (bool, error) {
	s.lookups.Add(1)
	time.Sleep(interval / 4)
	return true, nil
}

func TestRepeatedRequestsDoNotPileUpBehindASlowTable(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		table := new(slowTable)
		w.start(far, KeepAliveConfig{Table: table})
		c := w.watch(w.start(near, defaults), near, far, 0, 1)[0]
		pass(3)
		table.lookups.Store(0)
		pass(10)
		assert.EqualValues(t, 10, table.lookups.Load())
		requireAll(t, Alive, c)
	})
}

// A process may go on watching a QP that the kernel has put in error. Its requests must not keep the peer quiet.
func TestAnAskerDoesNotVouchForWhatItsTableLacks(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		table := newQPTable()
		table.set(qpn(near, 0), qpn(far, 0))
		client, server := w.start(near, KeepAliveConfig{Table: table}), w.start(far, KeepAliveConfig{Interval: 5 * interval})
		_, b := w.connect(client, server, 1)
		pass(10)
		table.set(qpn(near, 0), 0)
		pass(8)
		requireAll(t, Lost, b...)
	})
}

// An end is one side of a connection in the random story.
type end struct {
	node, index int
	owner       *KeepAlive // nil until it is set up
	conn        *Conn
	closed      bool
	other       *end
}

// A story is two nodes on which processes and connections come and go.
type story struct {
	world
	random    *rand.Rand
	wide      float64 // the chance that a process uses its node's table
	tables    [3]*qpTable
	boots     [3]uint64
	processes [3][]*KeepAlive
	ends      []*end
}

func (s *story) startProcess(node int) {
	cfg := KeepAliveConfig{boot: s.boots[node]}
	if s.random.Float64() < s.wide {
		cfg.Table = s.tables[node]
	}
	s.processes[node] = append(s.processes[node], s.start(node, cfg))
}

func (s *story) setUp(e *end) {
	if e.owner != nil || e.closed {
		return
	}
	e.owner = s.processes[e.node][s.random.IntN(len(s.processes[e.node]))]
	s.tables[e.node].set(qpn(e.node, e.index), qpn(e.other.node, e.index))
	e.conn = s.watch(e.owner, e.node, e.other.node, e.index, 1)[0]
}

func (s *story) closeEnd(e *end) {
	if e.conn != nil && !e.closed {
		require.NoError(s.t, e.conn.Close())
		s.tables[e.node].set(qpn(e.node, e.index), 0)
	}
	e.closed = true
}

func (s *story) endProcess(node, i int) {
	k := s.processes[node][i]
	s.processes[node] = append(s.processes[node][:i], s.processes[node][i+1:]...)
	require.NoError(s.t, k.Close())
	for _, e := range s.ends {
		if e.owner == k {
			s.closeEnd(e)
		}
	}
}

func (s *story) reboot(node int) {
	for len(s.processes[node]) > 0 {
		s.endProcess(node, 0)
	}
	for _, e := range s.ends {
		if e.node == node {
			s.closeEnd(e) // those being set up too
		}
	}
	s.boots[node]++
	s.startProcess(node)
}

func (s *story) step() {
	node := near + s.random.IntN(2)
	switch n := s.random.IntN(100); {
	case n < 30 || len(s.ends) == 0:
		a, b := &end{node: near, index: len(s.ends)}, &end{node: far, index: len(s.ends)}
		a.other, b.other = b, a
		s.ends = append(s.ends, a, b)
		s.setUp(s.ends[len(s.ends)-node])
	case n < 70:
		s.setUp(s.ends[max(0, len(s.ends)-1-s.random.IntN(6))])
	case n < 82:
		s.closeEnd(s.ends[s.random.IntN(len(s.ends))])
	case n < 88:
		s.startProcess(node)
	case n < 92:
		s.startProcess(node)
		s.endProcess(node, 0)
	case n < 93:
		s.reboot(node)
	default:
		s.SetLink(node, n < 98)
	}
}

func TestNeverLostWhileLive(t *testing.T) {
	seen := map[Verdict]int{}
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulateOn(t, testfabric.Config{Seed: seed, LogLimit: -1}, func(t *testing.T, w world) {
				s := &story{world: w, random: rand.New(rand.NewPCG(seed, 0)), wide: float64(seed%3) / 2}
				for _, node := range []int{near, far} {
					s.tables[node], s.boots[node] = newQPTable(), uint64(node)<<32
					s.startProcess(node)
				}
				w.SetFaults(testfabric.Faults{Loss: 0.3, Duplicate: 0.1, Jitter: time.Duration(seed%4) * interval / 8})
				for range 150 {
					s.step()
					pass(s.random.Float64() / 2)
					for _, e := range s.ends {
						if e.conn != nil && !e.closed {
							verdict := e.conn.Verdict()
							seen[verdict]++
							require.True(t, verdict != Lost || e.other.closed, "%v is live", e.conn.Connection())
						}
					}
				}
				s.requireSettles()
			})
		})
	}
	assert.Len(t, seen, 4, "the stories reach every verdict")
}

// requireSettles checks that on a healed fabric no dead connection stays alive, and that port tables find every live
// one alive.
func (s *story) requireSettles() {
	s.SetFaults(testfabric.Faults{})
	s.SetLink(near, true)
	s.SetLink(far, true)
	pass(6)
	for _, e := range s.ends {
		if e.conn == nil || e.closed {
			continue
		}
		verdict := e.conn.Verdict()
		switch {
		case e.other.closed || e.other.conn == nil:
			require.Contains(s.t, []Verdict{Unknown, Lost}, verdict)
		case s.wide == 1:
			require.Equal(s.t, Alive, verdict)
		default:
			require.Contains(s.t, []Verdict{Unknown, Alive}, verdict)
		}
	}
}
