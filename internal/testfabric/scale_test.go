package testfabric_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestTenThousandNodesNeedNoGoroutine(t *testing.T) {
	const nodes, groups, services = 10000, 5, 4
	simulate(t, testfabric.Config{Nodes: nodes, LogLimit: -1}, func(t *testing.T, f *testfabric.Fabric) {
		before := runtime.NumGoroutine()
		f.SetSACapacity(10000, 0)
		for i := range nodes {
			p := newPeer(t, f.Port(i))
			for g := range byte(groups) {
				rec := p.member(mgid(g), sa.FullMember)
				p.send(mad.MethodSet, createMask, &rec)
			}
			for id := range uint64(services) {
				rec := p.service(id)
				p.send(mad.MethodSet, 0x7, &rec)
			}
			info := inform(sa.TrapPortChanged)
			p.send(mad.MethodSet, 0, &info)
		}
		require.LessOrEqual(t, runtime.NumGoroutine(), before)
		last := newPeer(t, f.Port(1))
		rec := last.service(0)
		require.Zero(t, last.call(mad.MethodSet, 0x7, &rec).Status, "it is answered after all the others")
		require.Equal(t, testfabric.Totals{
			Groups: groups, Memberships: groups * nodes, Services: services * nodes, Subscriptions: nodes,
		}, f.Totals())
		require.Empty(t, f.Log())
		require.Equal(t, groups*nodes, f.Count(mad.MethodSet, sa.AttrMCMemberRecord))
	})
}

func TestLargestFabricFitsTheLIDs(t *testing.T) {
	f := testfabric.New(testfabric.Config{Nodes: testfabric.MaxNodes})
	defer f.Close()
	p := newPeer(t, f.Port(testfabric.MaxNodes-1))
	for _, s := range table(p, 0, sa.SwitchInfoRecord{}) {
		require.True(t, s.LID.IsUnicast())
	}
	require.ErrorContains(t, testfabric.Config{Nodes: testfabric.MaxNodes + 1}.Validate(), "1 to 48900 nodes")
}
