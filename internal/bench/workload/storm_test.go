package workload

import (
	"cmp"
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var stormNodes = flag.Int("nodes", 100, "the nodes in a storm; the SA's speed is scaled to match")

// Each node holds this many groups and services, and one subscription.
const nodeGroups, nodeServices, nodeRegistrations = 5, 4, 10

// A cluster is a fabric with an agent on every node. It lives in a synctest bubble.
type cluster struct {
	*testfabric.Fabric
	held atomic.Int64 // registrations whose holder was last told Held
}

// A holder is a node's table.Listener.
type holder struct {
	cluster *cluster
	held    [nodeRegistrations]bool
}

func (h *holder) Replaced(uint64, table.Revision, *kind.Fault) {}
func (h *holder) Released(uint64)                              {}
func (h *holder) Reported(uint64, reports.Report)              {}

func (h *holder) Changed(serial uint64, s table.State) {
	was := h.held[serial-1]
	h.held[serial-1] = s.Status == table.Held
	switch {
	case h.held[serial-1] && !was:
		h.cluster.held.Add(1)
	case was && !h.held[serial-1]:
		h.cluster.held.Add(-1)
	}
}

func nodeWishes(t *testing.T, lease time.Duration) (wishes []kind.Wish) {
	for n := range nodeGroups {
		w, err := kind.GroupWish(group(n).MGID, sa.FullMember, kind.Create, &sa.MCMemberRecord{QKey: 0x1234})
		require.NoError(t, err)
		wishes = append(wishes, w)
	}
	for n := range nodeServices {
		w, err := kind.ServiceWish(sa.ServiceRecord{ID: service(n).ID, PKey: mad.DefaultPKey, Lease: uint32(lease.Seconds())})
		require.NoError(t, err)
		wishes = append(wishes, w)
	}
	return append(wishes, kind.InformWish(65))
}

func newCluster(t *testing.T, nodes int, wishes []kind.Wish) *cluster {
	c := &cluster{Fabric: newFabric(t, nodes)}
	for node := range nodes {
		a, err := agent.New(c.Port(node), agent.Config{})
		require.NoError(t, err)
		t.Cleanup(a.Close)
		session := a.Attach(1, &holder{cluster: c})
		for i, w := range wishes {
			session.Hold(uint64(i+1), w, table.State{})
		}
		synctest.Wait()
	}
	require.EqualValues(t, nodes*len(wishes), c.held.Load())
	return c
}

func (c *cluster) load() (sum testfabric.Load) {
	for _, l := range c.SALoad() {
		sum.Arrived += l.Arrived
		sum.Writes += l.Writes
	}
	return sum
}

// A storm is every node being told at one instant to register again.
type storm struct {
	// writes is how many Sets a second the SA would serve for 10,000 nodes. It serves four times as many Gets.
	writes int
	// sweep is how long the new SM ignores requests after it has asked for them.
	sweep time.Duration
	// lease is the default if it is 0. A short one adds its renewals to the load.
	lease time.Duration
	// The goals are multiples of the SA's own time, and of the number of registrations.
	mostTime, mostSets float64
}

func (s storm) run(t *testing.T) {
	const openSMsLimit = 10 * time.Second // on the time that a query waits
	nodes := *stormNodes
	perSecond, all := s.writes*nodes/10000, nodes*nodeRegistrations
	floor := time.Duration(all) * time.Second / time.Duration(perSecond)
	c := newCluster(t, nodes, nodeWishes(t, cmp.Or(s.lease, ib.DefaultLease)))
	time.Sleep(5 * time.Second) // so that no node remembers a window from registering
	before := c.Totals()
	c.SetSACapacity(4*perSecond, openSMsLimit)
	c.SetSAWriteCapacity(perSecond)
	if s.sweep > 0 {
		c.SetFaults(testfabric.Faults{Loss: 1})
	}
	c.ResetLog()
	c.RestartSM()
	time.Sleep(s.sweep)
	synctest.Wait()
	c.SetFaults(testfabric.Faults{})
	require.Zero(t, c.held.Load())

	began := time.Now()
	for c.held.Load() < int64(all) && time.Since(began) < 3*floor {
		time.Sleep(testfabric.LoadInterval)
		synctest.Wait()
	}
	took, load := time.Since(began), c.load()
	sets, gets := float64(load.Writes)/float64(all), float64(load.Arrived-load.Writes)/float64(all)
	t.Logf("%d of %d restored after %v (floor %v), with %.2f Sets and %.2f Gets for each", c.held.Load(), all, took, floor, sets, gets)
	require.EqualValues(t, all, c.held.Load())
	require.Equal(t, before, c.Totals())
	assert.LessOrEqual(t, took.Seconds(), s.mostTime*floor.Seconds())
	assert.LessOrEqual(t, sets, s.mostSets)
}

func TestStormEndsNearTheFloor(t *testing.T) {
	for _, s := range []storm{
		{writes: 10000, mostTime: 1.5, mostSets: 1.5},
		{writes: 3300, mostTime: 2, mostSets: 2},
		{writes: 1000, mostTime: 2, mostSets: 2},
		{writes: 3300, sweep: 20 * time.Second, mostTime: 2, mostSets: 2},
		{writes: 10000, lease: 30 * time.Second, mostTime: 2, mostSets: 2},
		{writes: 3300, lease: time.Minute, mostTime: 2, mostSets: 2},
	} {
		t.Run(fmt.Sprintf("writes=%d/sweep=%v/lease=%v", s.writes, s.sweep, s.lease), func(t *testing.T) { synctest.Test(t, s.run) })
	}
}

func TestIdleLoadIsProbesAndRenewals(t *testing.T) {
	const nodes, period = 20, time.Hour
	wishes := nodeWishes(t, ib.DefaultLease)
	probes := 1 / agent.DefaultProbeInterval.Seconds()
	// A renewal comes before half of the lease is gone.
	renewals := nodeServices / (0.4 * ib.DefaultLease.Seconds())
	for _, c := range []struct {
		name        string
		wishes      []kind.Wish
		least, most float64
	}{
		{"nothing", nil, 0, 0},
		{"groups", wishes[:nodeGroups], 0.9 * probes, 1.1 * probes},
		{"all kinds", wishes, probes, probes + renewals},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newCluster(t, nodes, c.wishes)
			f.ResetLog()
			time.Sleep(period)
			each := float64(f.load().Arrived) / nodes / period.Seconds()
			t.Logf("holding %s: %.4f requests a second from each node, %.0f from 10,000, %.0f from 48,000", c.name, each, 10000*each, 48000*each)
			assert.GreaterOrEqual(t, each, c.least)
			assert.LessOrEqual(t, each, c.most)
		})
	}
}
