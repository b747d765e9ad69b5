package model

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// A pressure is a load or a mishap that one process of a node brings on, and that must cost the other nothing. Its keys
// are its own, and it leaves none behind.
type pressure func(m *model, node int, bystander, culprit *modelProcess)

var pressures = []pressure{(*model).bulk, (*model).ignoredRequests, (*model).burst, (*model).refusedFlags, (*model).handBack}

// press applies some pressures on a sound subnet, among whatever the random calls have left held.
func (m *model) press() {
	for range 2 {
		node := oneOf(m, modelClientNodes...)
		m.note("pressure on node %d", node)
		oneOf(m, pressures...)(m, node, m.processAt(node, 0), m.processAt(node, 1))
		sim.Pass(12 * time.Second)
		require.Empty(m.t, m.leaks())
	}
}

// countRequests counts, by node, what is sent to the SA until the result is called.
func (m *model) countRequests(matches func(testfabric.Entry) bool) (result func() map[int]int) {
	var mu sync.Mutex
	counts := map[int]int{}
	stop := m.Tap(func(e testfabric.Entry) {
		if e.Class == mad.ClassSA && !e.Method.IsResponse() && e.Method != mad.MethodReport && matches(e) {
			mu.Lock()
			defer mu.Unlock()
			counts[e.From]++
		}
	})
	return func() map[int]int {
		stop()
		mu.Lock()
		defer mu.Unlock()
		return counts
	}
}

// moveAgent ends the node's owner, cleanly or not, unless that is one of the first two slots.
func (m *model) moveAgent(node int) {
	const slot = modelSlots - 1
	if a := m.slots[node][slot]; a != nil && a.Stats().Owner {
		m.exit(node, slot, m.random.IntN(2) == 0)
		return
	}
	usurper, kill, err := m.open(node, ib.WithOwnership())
	require.NoError(m.t, err)
	sim.Pass(2 * time.Second)
	if m.random.IntN(2) == 0 {
		kill()
	} else {
		assert.NoError(m.t, usurper.Close())
	}
}

func (m *model) timeJoin(p *modelProcess, n int) time.Duration {
	began := time.Now()
	membership := sim.Must(p.Join(sim.ContextOf(m.t, time.Minute), sim.Creatable(n)))(m.t)
	took := time.Since(began)
	require.NoError(m.t, membership.Close())
	return took
}

// bulk joins more groups than the SA serves in a lease, and then moves the agent.
func (m *model) bulk(node int, bystander, culprit *modelProcess) {
	const groups, perSecond, firstGroup = 100, 25, 1000
	service := sim.Must(bystander.RegisterService(m.t.Context(), ib.Service{ID: 77, Lease: 5 * time.Second}))(m.t)
	watchLease := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); sim.Pass(250 * time.Millisecond) {
			_, listed := m.Service(77, m.GID(node), mad.DefaultPKey)
			require.True(m.t, listed, "a lease lapsed")
			require.Equal(m.t, ib.Held, service.State().Status)
		}
	}
	m.SetSACapacity(perSecond, 0)
	held := make([]*ib.Membership, groups)
	var joining sync.WaitGroup
	for n := range held {
		joining.Go(func() {
			var err error
			held[n], err = culprit.Join(context.Background(), sim.Creatable(firstGroup+n))
			assert.NoError(m.t, err)
		})
	}
	sim.Pass(100 * time.Millisecond)
	const window = 16 + 6
	require.LessOrEqual(m.t, m.timeJoin(bystander, 900), window*time.Second/perSecond, "a bystander paid for the bulk")
	watchLease(8 * time.Second)
	joining.Wait()
	m.SetSACapacity(0, 0)

	sim.Pass(12 * time.Second) // a Set that had to be repeated leaves a doubt for this long
	sets := m.countRequests(func(e testfabric.Entry) bool {
		return e.Is(mad.MethodSet, sa.AttrMCMemberRecord) && int(e.Record()[14])<<8 >= firstGroup&^0xff
	})
	m.moveAgent(node)
	watchLease(8 * time.Second)
	// Without a table, two witnesses that the SA has evicted cannot be told from a restart.
	n := sets()[node]
	if !m.profile.HardenedSA || bystander.Stats().Agent.Recoveries == 0 {
		require.Zero(m.t, n, "a hand-over registered the groups again")
	}
	for _, membership := range held {
		require.NoError(m.t, membership.Close())
	}
	require.NoError(m.t, service.Close())
}

// ignoredRequests has the SA drop the Sets of one group, or of more than a window, and answer all else.
func (m *model) ignoredRequests(node int, bystander, culprit *modelProcess) {
	const firstGroup, triesAtFirst = 2000, 4
	groups, isIgnored := oneOf(m, 1, 40), map[mad.GID]bool{}
	for n := range groups {
		isIgnored[sim.MGID(firstGroup+n)] = true
	}
	ignored := func(e testfabric.Entry) bool {
		return e.Is(mad.MethodSet, sa.AttrMCMemberRecord) && isIgnored[mad.GID(e.Record())]
	}
	service := sim.Must(bystander.RegisterService(m.t.Context(), ib.Service{ID: 79, Lease: 5 * time.Second}))(m.t)
	m.SetFaults(testfabric.Faults{Delay: time.Millisecond, Drop: ignored})
	inVain := m.countRequests(ignored)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for n := range groups {
		m.running.Go(func() {
			_, err := culprit.Join(ctx, sim.Creatable(firstGroup+n))
			assert.ErrorIs(m.t, err, context.DeadlineExceeded)
		})
	}
	patience := 10 * time.Millisecond
	if groups > 1 && m.profile.FlowControl {
		// The kernel's places are full until one of them times out. A wait grows by a quarter with each try, and so may its jitter.
		patience += time.Duration(float64(250*time.Millisecond) * math.Pow(1.25, triesAtFirst))
	}
	for ctx.Err() == nil {
		sim.Pass(time.Duration(m.random.IntN(6000)) * time.Millisecond)
		require.LessOrEqual(m.t, m.timeJoin(bystander, 900), patience, "a bystander paid for an ignored request")
		require.Equal(m.t, ib.Held, service.State().Status, "a bystander's lease paid for an ignored request")
	}
	// After their first tries, two go at a time, and each waits at least 250 ms. One alone mostly backs off.
	limit := map[int]int{1: 60, 40: 40*triesAtFirst + 2*4*60}[groups]
	require.LessOrEqual(m.t, inVain()[node], limit, "unkind to the SA")
	m.SetFaults(testfabric.Faults{Delay: time.Millisecond})
	require.NoError(m.t, service.Close())
	sim.Pass(20 * time.Second)
}

// burst raises many notices while the wildcard comes or goes.
func (m *model) burst(_ int, bystander, culprit *modelProcess) {
	const notices = 300
	s := sim.Must(bystander.RegisterInform(m.t.Context(), ib.Inform{Trap: sa.TrapPortDown}))(m.t)
	all := sim.Must(culprit.RegisterInform(m.t.Context(), ib.Inform{Trap: ib.AllTraps}))(m.t)
	if m.random.IntN(2) == 0 {
		sim.Pass(time.Second)
		m.running.Go(func() { assert.NoError(m.t, all.Close()) })
		sim.Pass(time.Duration(m.random.IntN(4)) * time.Millisecond)
	}
	sim.RaiseDistinct(m.t, m.Fabric, sa.TrapPortDown, notices)
	sim.Pass(2 * time.Second)
	heard := sim.Tally(m.t, s)
	require.Equal(m.t, heard.Distinct, heard.Notices, "a notice came twice")
	require.True(m.t, heard.Notices == notices || heard.Gaps > 0, "%+v", heard)
	require.NoError(m.t, s.Close())
	require.NoError(m.t, all.Close())
	m.raise()() // empties the other subscriptions
}

// refusedFlags asks in vain for the right to leave IPoIB's broadcast group.
func (m *model) refusedFlags(node int, bystander, culprit *modelProcess) {
	membership := sim.Must(bystander.Join(m.t.Context(), ib.Group{MGID: testfabric.BroadcastMGID}))(m.t)
	state := oneOf(m, ib.FullMember, ib.SendOnlyFullMember)
	_, err := culprit.Join(m.t.Context(), ib.Group{MGID: testfabric.BroadcastMGID, State: state, LeaveIPoIB: true, Create: &ib.GroupParams{QKey: 0x77}})
	require.ErrorIs(m.t, err, ib.ErrConflict)
	if m.random.IntN(2) == 0 {
		m.moveAgent(node)
		sim.Pass(time.Second)
	}
	require.NoError(m.t, membership.Close())
	sim.Pass(time.Second)
	require.Equal(m.t, ib.FullMember, m.JoinState(node, testfabric.BroadcastMGID), "a refused wish made the port leave")
}

// handBack lets another SM be master while calls and releases go on. press then looks for what the first has revived.
func (m *model) handBack(node int, bystander, _ *modelProcess) {
	first, _ := m.SMNode()
	service := sim.Must(bystander.RegisterService(m.t.Context(), ib.Service{ID: 78, Lease: ib.LeaseForever}))(m.t)
	m.HandOver(modelNodes - 1 - first)
	sim.Pass(5 * time.Second)
	require.NoError(m.t, service.Close())
	for range 6 {
		m.act()
		sim.Pass(time.Second)
	}
	if m.processAt(node, 0) == bystander && m.random.IntN(2) == 0 {
		m.moveAgent(node)
	}
	m.HandOver(first)
	sim.Pass(5 * time.Second)
	require.False(m.t, slices.ContainsFunc(m.Services(), func(r sa.ServiceRecord) bool { return r.ID == 78 && m.ownerOf(node) != nil }))
}
