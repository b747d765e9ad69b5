package model

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// The model has few keys, so that calls collide. Its SM runs on the first node or the last, and clients on the others.
const (
	modelNodes    = 5
	modelSlots    = 3 // processes on a node
	modelGroups   = 3
	modelServices = 2
)

var (
	modelClientNodes = []int{1, 2, 3}
	modelTraps       = []uint16{sa.TrapPortUp, sa.TrapGroupCreated, ib.AllTraps}
)

// A model makes random calls and troubles, and knows what is wanted. Its steps are taken by one goroutine.
type model struct {
	*testfabric.Fabric
	t       *testing.T
	random  *rand.Rand
	open    func(node int, opts ...ib.Option) (c *ib.Client, kill func(), err error)
	slots   [modelNodes][modelSlots]*modelProcess
	elders  int // how many of each node's first slots never exit
	running sync.WaitGroup
	nextLID mad.LID
	notices uint64
	profile testfabric.Config
	// loads counts the replacements, each of which gives its service the next number.
	loads uint32
	// revived names the records that returning SMs have brought back since the subnet was last sound.
	revived []string

	mu      sync.Mutex // guards the rest, and every claim
	claims  []*claim
	granted int
	// subscribed is the last word that each node sent the SA about each trap.
	subscribed [modelNodes]map[uint16]bool
	history    []string
}

// A modelProcess is a client that can be killed.
type modelProcess struct {
	*ib.Client
	node int
	kill func()
}

// A claim is a call under way or, once it has a handle, a registration. One of group, service and trap is set.
type claim struct {
	process *modelProcess
	group   ib.Group
	service ib.Service
	trap    uint16

	cancel context.CancelFunc
	handle interface{ Close() error }
	// replacedBy is the last load that this claim has asked for. Its service must come to have that, or a later one.
	replacedBy uint32
}

func (c *claim) String() string {
	what := fmt.Sprintf("trap %d", c.trap)
	if c.service.ID != 0 {
		what = fmt.Sprintf("service %d with data %d", c.service.ID, c.service.Data8[0])
	} else if c.trap == 0 {
		what = fmt.Sprintf("group %v as %v (create %t, wait %t)", c.group.MGID, c.group.State, c.group.Create != nil, c.group.Wait)
	}
	return fmt.Sprintf("%s on node %d", what, c.process.node)
}

func newModel(t *testing.T, f *testfabric.Fabric, seed uint64, open func(int, ...ib.Option) (*ib.Client, func(), error)) *model {
	m := &model{Fabric: f, t: t, random: rand.New(rand.NewPCG(seed, 0)), open: open, nextLID: 100}
	for node := range m.subscribed {
		m.subscribed[node] = map[uint16]bool{}
	}
	stop := f.Tap(m.checkNoEarlyLeave)
	t.Cleanup(func() {
		m.dismiss()
		stop()
		if t.Failed() {
			for _, line := range m.history {
				t.Log(line)
			}
		}
	})
	return m
}

func oneOf[T any](m *model, choices ...T) T { return choices[m.random.IntN(len(choices))] }

// note keeps the latest steps, to be shown after a failure.
func (m *model) note(format string, args ...any) {
	const kept = 200
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.history) == kept {
		m.history = slices.Delete(m.history, 0, 1)
	}
	m.history = append(m.history, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// processAt starts a process if the slot has none. It returns nil while the device is unplugged.
func (m *model) processAt(node, slot int) *modelProcess {
	if m.slots[node][slot] == nil {
		client, kill, err := m.open(node)
		if err != nil {
			assert.ErrorIs(m.t, err, ib.ErrPortGone)
			return nil
		}
		m.slots[node][slot] = &modelProcess{client, node, kill}
	}
	return m.slots[node][slot]
}

// act does what an application might.
func (m *model) act() {
	node, slot := oneOf(m, modelClientNodes...), m.random.IntN(modelSlots)
	switch n := m.random.IntN(20); {
	case n < 2:
		m.replaceOne()
	case n < 11:
		if a := m.processAt(node, slot); a != nil {
			m.call(m.randomClaim(a))
		}
	case n < 18:
		m.giveUpOne()
	case slot >= m.elders:
		m.exit(node, slot, n == 18)
	}
}

func (m *model) randomClaim(a *modelProcess) *claim {
	c := &claim{process: a}
	switch m.random.IntN(4) {
	case 0:
		c.trap = oneOf(m, modelTraps...)
	case 1:
		// The two conflict by their data. A service that changed its name could outlast a crash or a failover.
		c.service = oneOf(m, ib.Service{Data8: [16]uint8{1}, Lease: 20 * time.Second}, ib.Service{Data8: [16]uint8{2}, Lease: ib.LeaseForever})
		c.service.ID, c.service.Name = 1+m.random.Uint64N(modelServices), "model"
	default:
		c.group = ib.Group{MGID: sim.MGID(m.random.IntN(modelGroups)), Wait: m.random.IntN(4) == 0}
		c.group.State = oneOf(m, ib.FullMember, ib.FullMember, ib.NonMember, ib.SendOnlyNonMember, ib.SendOnlyFullMember,
			ib.JoinState(1+m.random.IntN(15)))
		if c.group.State&fullStates != 0 && m.random.IntN(4) > 0 {
			c.group.Create = &ib.GroupParams{QKey: oneOf[uint32](m, 0, 1, 1, 2)}
		}
	}
	return c
}

const fullStates = ib.FullMember | ib.SendOnlyFullMember

func (m *model) call(c *claim) {
	patience := oneOf(m, time.Millisecond, 300*time.Millisecond, 5*time.Second, time.Minute, time.Minute)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	c.cancel = cancel
	m.note("ask for %v within %v", c, patience)
	m.mu.Lock()
	m.claims = append(m.claims, c)
	m.mu.Unlock()
	m.running.Go(func() {
		defer cancel()
		var handle interface{ Close() error }
		var err error
		switch {
		case c.trap != 0:
			handle, err = c.process.RegisterInform(ctx, ib.Inform{Trap: c.trap, Buffer: 64})
		case c.service.ID != 0:
			handle, err = c.process.RegisterService(ctx, c.service)
		default:
			handle, err = c.process.Join(ctx, c.group)
		}
		m.note("  %v: %v", c, err)
		if !m.conclude(c, handle, err) && err == nil {
			assert.NoError(m.t, handle.Close())
		}
	})
}

// conclude reports whether the claim was still wanted.
func (m *model) conclude(c *claim, handle interface{ Close() error }, err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.claims, c)
	switch {
	case i < 0:
	case err == nil:
		c.handle = handle
		m.granted++
	default:
		m.claims = slices.Delete(m.claims, i, i+1)
		// StatusInvalid is a group that came and went between the requests of one join.
		expected := []error{context.DeadlineExceeded, ib.ErrNoGroup, ib.ErrConflict, ib.ErrPortGone, sa.StatusInvalid}
		assert.True(m.t, slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }), "%v: %v", c, err)
	}
	return i >= 0
}

// giveUpOne cancels a call, or releases a handle, if there is any.
func (m *model) giveUpOne() bool {
	m.mu.Lock()
	if len(m.claims) == 0 {
		m.mu.Unlock()
		return false
	}
	i := m.random.IntN(len(m.claims))
	if m.random.IntN(3) == 0 {
		i = len(m.claims) - 1 // the likeliest to be under way
	}
	c := m.claims[i]
	m.claims = slices.Delete(m.claims, i, i+1)
	m.mu.Unlock()
	m.note("give up %v", c)
	c.cancel()
	if c.handle != nil {
		m.running.Go(func() { assert.NoError(m.t, c.handle.Close()) })
	}
	return true
}

func (m *model) exit(node, slot int, killed bool) {
	a := m.slots[node][slot]
	if a == nil {
		return
	}
	m.slots[node][slot] = nil
	m.note("a process on node %d ends (killed %t, owner %t)", node, killed, a.Stats().Owner)
	m.mu.Lock()
	m.claims = slices.DeleteFunc(m.claims, func(c *claim) bool { return c.process == a })
	m.mu.Unlock()
	if killed {
		a.kill()
	} else {
		m.running.Go(func() { _ = a.Close() }) // in an outage it says that records are left
	}
}

// dismiss closes every process.
func (m *model) dismiss() {
	for _, node := range modelClientNodes {
		for slot := range modelSlots {
			m.exit(node, slot, false)
			m.running.Wait()
		}
	}
}

// trouble does what a subnet might. The fabric delivers the two copies of a duplicated MAD together: a copy that came
// after a later request had been answered would undo it, and no client could know.
func (m *model) trouble() {
	node := oneOf(m, modelClientNodes...)
	switch m.random.IntN(17) {
	case 0, 1, 2:
		chance := func() float64 { return oneOf(m, 0, 0, 0.1, 0.4) }
		faults := testfabric.Faults{
			Loss: chance(), Vanish: chance() / 2, Duplicate: chance(), Reorder: chance(), Busy: chance(),
			Delay: oneOf(m, 0, 5*time.Millisecond, 100*time.Millisecond), Jitter: oneOf(m, 0, 20*time.Millisecond, 2*time.Second),
		}
		m.note("faults %+v", faults)
		m.SetFaults(faults)
	case 3, 4, 5:
		home := oneOf(m, 0, 0, modelNodes-1)
		opts := slices.DeleteFunc([]testfabric.SMOption{testfabric.Silent, testfabric.NoSMChange, testfabric.ShuffleMLIDs},
			func(testfabric.SMOption) bool { return m.random.IntN(2) == 0 })
		m.note("an SM starts on node %d with options %v", home, opts)
		m.StartSM(home, opts...)
	case 6:
		m.note("the SM dies")
		m.StopSM()
	case 7:
		m.note("the SM is paused")
		m.PauseSM()
	case 8:
		m.nextLID++
		m.note("node %d gets LID %d", node, m.nextLID)
		assert.NoError(m.t, m.SetLID(node, m.nextLID))
	case 9:
		m.note("node %d loses its link", node)
		m.SetLink(node, false)
	case 10:
		m.note("node %d is unplugged", node)
		m.Unplug(node)
	case 11:
		kinds := testfabric.Records(1 + m.random.IntN(7))
		m.note("the SA drops kinds %03b of node %d", kinds, node)
		m.Forget(node, kinds)
	case 12, 13:
		home := oneOf(m, 0, modelNodes-1)
		m.note("the SM hands over to node %d", home)
		m.HandOver(home)
		for _, node := range modelClientNodes {
			m.revived = append(m.revived, namesOf(m.recordsOf(node))...)
		}
	case 14:
		m.note("node %d is unplugged, and plugged in at once", node)
		m.Unplug(node)
		m.Plug(node)
	default:
		m.reconnect()
	}
}

func (m *model) reconnect() {
	m.note("cables, devices and a paused SM are back")
	m.ResumeSM()
	for _, node := range modelClientNodes {
		m.Plug(node)
		m.SetLink(node, true)
	}
}

// heal ends all troubles, and leaves a process on each node. A little delay remains, so that calls overlap.
func (m *model) heal() {
	m.revived = nil
	m.reconnect()
	m.SetFaults(testfabric.Faults{Delay: time.Millisecond})
	if _, running := m.SMNode(); !running {
		m.StartSM(0, testfabric.Silent)
	}
	for _, node := range modelClientNodes {
		m.processAt(node, 0)
	}
}
