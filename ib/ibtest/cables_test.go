package ibtest_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/ibtest"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// twoSwitches has a host on each of two switches, which ports 2 and 3 join.
const twoSwitches = `Hca 1 "a"
[1] "left"[1]

Hca 1 "b"
[1] "right"[1]

switchguid=0x10
Switch 3 "left"
[1] "a"[1]
[2] "right"[2]
[3] "right"[3]

switchguid=0x20
Switch 3 "right"
[1] "b"[1]
[2] "left"[2]
[3] "left"[3]
`

func TestPacketsFollowTheForwardingTables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const left, right = 0x10, 0x20
		f := ibtest.New(t, ibtest.Config{Topology: strings.NewReader(twoSwitches)})
		smp, err := mad.DialSMP(f.Port(0), mad.SMPConfig{})
		require.NoError(t, err)
		defer smp.Close()
		g, err := topology.Discover(t.Context(), f.Port(0), topology.Config{})
		require.NoError(t, err)
		b := f.LID(1)
		answers := func(lid mad.LID) bool { _, err := smp.NodeInfo(t.Context(), lid); return err == nil }
		wayToB := func() uint8 {
			table, err := smp.LinearForwardingTable(t.Context(), g.Node(left).Ports[0].LID, b.ForwardingBlock())
			require.NoError(t, err)
			return table.Port(b)
		}

		first := wayToB()
		require.NoError(t, f.SetCable(left, first, false))
		second := wayToB()
		assert.ElementsMatch(t, []uint8{2, 3}, []uint8{first, second})
		assert.True(t, answers(b), "the SM routes around the cable")

		require.NoError(t, f.SetRoute(right, b, second))
		assert.False(t, answers(b), "a loop")
		f.RestartSM()
		require.NoError(t, f.SetSilent(right, true))
		assert.Equal(t, []bool{true, false}, []bool{answers(b), answers(g.Node(right).Ports[0].LID)}, "a silent switch forwards")

		f.StopSM()
		require.NoError(t, f.SetCable(right, first, true))
		require.NoError(t, f.SetCable(right, second, false))
		assert.False(t, answers(b), "nobody routes around it")
		f.RestartSM()
		assert.True(t, answers(b))

		require.NoError(t, f.SetCable(left, first, false))
		assert.Equal(t, mad.NoRoute, wayToB())
		g, err = topology.Discover(t.Context(), f.Port(0), topology.Config{})
		require.NoError(t, err)
		assert.Len(t, g.Nodes, 2, "the SM has lost what it cannot reach")

		for _, err := range []error{f.SetCable(left, 9, false), f.SetSilent(7, true), f.SetRoute(f.GID(0).GUID(), b, 1), f.SetRoute(left, 0, 1)} {
			assert.ErrorIs(t, err, ib.ErrInvalid)
		}
	})
}

func TestPartitionsDecideWhoHasAPath(t *testing.T) {
	f := ibtest.New(t, ibtest.Config{})
	require.NoError(t, f.SetPartition(mad.DefaultPKey, nil, nil))
	require.NoError(t, f.SetPartition(0x8001, []int{1}, []int{2}))
	client := f.Client(t, 1).SA()
	for node, want := range map[int]mad.PKey{0: 0x7fff, 2: 0x8001, 3: 0} {
		path := sa.PathRecord{SLID: f.LID(1), DLID: f.LID(node)}
		err := client.Get(t.Context(), &path)
		assert.Equal(t, want != 0, err == nil, node)
		assert.True(t, want.SamePartition(path.PKey), node)
	}
	assert.ErrorIs(t, f.SetPartition(0x8000, nil, nil), ib.ErrInvalid)
	assert.ErrorIs(t, f.SetPartition(1, nil, []int{4}), ib.ErrInvalid)
}

func TestHostShowsItsNodesAsSysfsWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := ibtest.New(t, ibtest.Config{})
		host := f.Host(1, 2, 3)
		f.SetLink(1, false)
		f.SetPlugged(3, false)
		ports, err := host.Ports()
		require.NoError(t, err)
		require.Len(t, ports, 2)
		assert.Equal(t, []mad.Link{{}, {Lanes: 4, Speed: mad.EDR}}, []mad.Link{ports[0].Link(), ports[1].Link()})
		counts, err := host.Counters(ports[0])
		require.NoError(t, err)
		assert.Equal(t, "1", counts.Get(mad.LinkDownedCounter).String())

		port, err := host.Open("")
		require.NoError(t, err)
		assert.Equal(t, "sim2:1", port.Name())
		_, err = host.Open("sim3")
		assert.ErrorIs(t, err, umad.ErrNoPort)
		f.SetPlugged(3, true)
		time.Sleep(time.Second)
		_, err = host.Open("sim3")
		assert.NoError(t, err)
	})
}
