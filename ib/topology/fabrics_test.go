package topology_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// planarFabric has three adapters with four planes each, on a chain of four switch chips. Host n has LID 20+n.
func planarFabric() string {
	var b strings.Builder
	for host := range 3 {
		fmt.Fprintf(&b, "\nHca 4 \"h%d\"\n", host)
		for plane := 1; plane <= 4; plane++ {
			fmt.Fprintf(&b, "[%d](a%d00) \"chip%[1]d\"[%[3]d] # lid 2%[2]d lmc 0 \"\" lid 0 1xXDR\n", plane, host, host+1)
		}
	}
	for chip := 1; chip <= 4; chip++ {
		fmt.Fprintf(&b, "\nSwitch 5 \"chip%d\"\n", chip)
		for host := range 3 {
			fmt.Fprintf(&b, "[%d] \"h%d\"[%d] # \"\" lid 0 1xXDR\n", host+1, host, chip)
		}
		if chip > 1 {
			fmt.Fprintf(&b, "[4] \"chip%d\"[5] # \"\" lid 0 1xXDR\n", chip-1)
		}
		if chip < 4 {
			fmt.Fprintf(&b, "[5] \"chip%d\"[4] # \"\" lid 0 1xXDR\n", chip+1)
		}
	}
	return b.String()
}

// firstPlanesOnly imitates an SA that keeps one NodeRecord for all the planes of a port.
func firstPlanesOnly(port mad.Port) mad.Port {
	const recordsStart, recordSize, portNumber = 56, 112, 40
	return testfabric.Edited(port, func(reply []byte) {
		if mad.AttrID(reply[17]) != sa.AttrNodeRecord {
			return
		}
		for at := recordsStart; at+recordSize <= len(reply); at += recordSize {
			if reply[at+portNumber] > 1 {
				clear(reply[at : at+recordSize])
			}
		}
	})
}

func TestField21PlanesAreOnePortWithSeveralCables(t *testing.T) {
	saved := read(t, planarFabric())
	simulate(t, planarFabric(), func(t *testing.T, f *testfabric.Fabric) {
		require.Equal(t, 3, f.Nodes())
		g := discover(t, f.Port(1), fromSA)
		assert.Equal(t, g, discover(t, f.Port(2), directly))
		assert.Empty(t, topology.Compare(saved, g))
		require.Len(t, g.Cables, 15)
		for _, g := range []*topology.Graph{g, saved, read(t, written(t, g))} {
			third := named(g, "h1").Port(3)
			assert.Equal(t, []string{"h1[1]", "h1[2]", "h1[3]", "h1[4]"}, texts(third.Planes()))
			assert.Nil(t, third.Peer().Planes())
			assert.Equal(t, mad.PerfTarget{LID: 21, Port: 3, GUID: 0xa100}, third.PerfTarget())
		}
		// The blanked records are problems of their own.
		assert.Empty(t, topology.Compare(g, partial(t, firstPlanesOnly(f.Port(1)), fromSA)))
	})
	assert.Nil(t, named(read(t, sample(t)), "alpha mlx5_0").Port(1).Planes(), "two ports with a GUID each")
}

func TestTrueDuplicatesAreFoundAmongPlanes(t *testing.T) {
	for says, edit := range map[string][2]string{
		`^\[h2\[1\]: .*LID 21, as another port does: h1\[1\]\]$`: {"lid 22 ", "lid 21 "},
		`^\[h2\[1\]: .*GUID 0x0+a100, as another port does: h1`:  {"(a200)", "(a100)"},
		`^\[h1\[4\]: .*GUID 0x0+a100, as another port does: h1`:  {`"chip4"[2] # lid 21`, `"chip4"[2] # lid 30`},
		`^\[h1\[4\]: .*LID 21, as another port does: h1`:         {"[4](a100)", "[4](a104)"},
	} {
		g, err := topology.Read(strings.NewReader(strings.ReplaceAll(planarFabric(), edit[0], edit[1])))
		require.ErrorIs(t, err, topology.ErrDuplicate, says)
		assert.Regexp(t, says, texts(g.Problems))
	}
	g := read(t, strings.Replace(planarFabric(), `"chip1"[2] # lid 21`, `"chip1"[2] # lid 0`, 1))
	assert.Len(t, named(g, "h1").Port(1).Planes(), 4, "a plane that has just come up has no LID")

	simulate(t, planarFabric(), func(t *testing.T, f *testfabric.Fabric) {
		whole := discover(t, f.Port(0), directly)
		for _, cfg := range []topology.Config{fromSA, directly} {
			_, err := topology.Discover(t.Context(), impersonate(f.Port(0), named(whole, "h2").GUID, named(whole, "h1").GUID), cfg)
			assert.ErrorIs(t, err, topology.ErrDuplicate)
		}
	})
}

func TestField20CountersOfPortsThatShareALIDAreUnknown(t *testing.T) {
	simulate(t, fatTree(2, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		const lidOffset = 64 + 16
		leaf := named(discover(t, f.Port(1), directly), "leaf1").Port(0).LID
		claims := map[mad.LID]mad.LID{f.LID(4): f.LID(2), f.LID(5): leaf}
		g := partial(t, testfabric.Edited(f.Port(1), func(reply []byte) {
			if lid := claims[mad.LID(binary.BigEndian.Uint16(reply[lidOffset:]))]; lid != 0 && mad.AttrID(reply[17]) == mad.AttrPortInfo {
				binary.BigEndian.PutUint16(reply[lidOffset:], uint16(lid))
			}
		}), directly)
		perf, err := mad.DialPerf(f.Port(1), mad.ClientConfig{})
		require.NoError(t, err)
		defer perf.Close()
		for p := range g.Ports() {
			var want error
			if slices.Contains([]string{"h2", "h4", "h5", "leaf1"}, p.Node.Name) {
				want = mad.ErrSharedLID
			}
			for r := range perf.Sweep(t.Context(), []mad.PerfTarget{p.PerfTarget()}, mad.SweepOptions{}) {
				assert.ErrorIs(t, r.Err, want, p)
			}
			assert.ErrorIs(t, perf.Reset(t.Context(), p.PerfTarget()), want, p)
		}
	})
}

func TestField20CableThatStaysInInitIsDegradedAndAChange(t *testing.T) {
	simulate(t, fatTree(2, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		sound := discover(t, f.Port(1), directly)
		f.StopSM()
		f.SetLink(4, false)
		f.SetLink(4, true)
		g := discover(t, f.Port(1), directly)
		assert.Equal(t, []string{"leaf1[2] - h4[1]"}, texts(g.Degraded()))
		for _, before := range []*topology.Graph{sound, read(t, written(t, sound))} {
			assert.Equal(t, []string{"inactive cable leaf1[2] - h4[1]: it is in Init, and carries no data"}, texts(topology.Compare(before, g)))
		}
		assert.Empty(t, topology.Compare(g, g))
		assert.Empty(t, topology.Compare(g, sound))
	})
}

func TestAggregationNodeIsKnownByItsDeviceOrItsDescription(t *testing.T) {
	for text, want := range map[string]bool{
		"vendid=0x2c9\ndevid=0xcf09\nHca 1 \"a\" # \"renamed\"":     true,
		`Hca 1 "a" # "Mellanox Technologies Aggregation Node"`:      true,
		"vendid=0x2c9\ndevid=0x1021\nHca 1 \"a\" # \"node1 HCA-1\"": false,
		`Switch 1 "a" # "Aggregation Node"`:                         false,
	} {
		assert.Equal(t, want, read(t, text+"\n[1] \"s\"\nSwitch 1 \"s\"\n[1] \"a\"").Nodes[0].IsAggregationNode(), text)
	}
}

const limitedDefault mad.PKey = 0x7fff

// rentOut leaves the SM on h0 as the only adapter that is a full member of the default partition. One tenant has h1 and
// h4, another has h2 and h5, and h3 belongs to nobody.
func rentOut(f *testfabric.Fabric) {
	for node, tenant := range map[int]mad.PKey{1: 0x8001, 4: 0x8001, 2: 0x8002, 5: 0x8002, 3: 0} {
		f.SetPKeys(node, limitedDefault, tenant)
	}
}

// hiddenAt returns where a graph's problems are, all of which must name a partition as their cause.
func hiddenAt(t *testing.T, g *topology.Graph) (places []string) {
	t.Helper()
	for _, p := range g.Problems {
		require.ErrorIs(t, p, topology.ErrHidden)
		require.NotContains(t, p.Error(), "changed")
		if p.Port != nil {
			places = append(places, p.Port.String())
		} else {
			places = append(places, "a LID")
		}
	}
	return places
}

func TestField21WhatAPartitionHidesIsAProblemThatSaysSo(t *testing.T) {
	simulate(t, fatTree(2, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		whole := discover(t, f.Port(1), fromSA)
		rentOut(f)
		assert.Equal(t, whole, discover(t, f.Port(1), directly))

		tenants := partial(t, f.Port(1), fromSA)
		assert.Equal(t, []string{"leaf0[3]", "leaf1[1]", "leaf1[3]"}, hiddenAt(t, tenants))
		assert.ErrorContains(t, tenants.Problems[0], "no full member of the default partition")
		assert.Zero(t, named(tenants, "leaf0").Port(3).State)

		assert.Equal(t, []string{"leaf1[1]", "h3[1]"}, hiddenAt(t, partial(t, f.Port(0), fromSA)), "even the SM's port lacks a cable")

		f.SetSwitchPKeys(limitedDefault)
		assert.Equal(t, []string{"a LID", "a LID", "a LID", "a LID", "h0[1]", "h1[1]", "h4[1]"}, hiddenAt(t, partial(t, f.Port(1), fromSA)))
	})
}

func TestNoChoiceOfPartitionsLeavesASilentGap(t *testing.T) {
	tables := [][]mad.PKey{{mad.DefaultPKey}, {limitedDefault}, {limitedDefault, 0x8001}, {limitedDefault, 0x0001}, {0x8002}}
	simulate(t, fatTree(1, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		whole := discover(t, f.Port(1), fromSA)
		for _, local := range tables[:4] { // the last does not reach the SA
			for _, other := range tables {
				for _, switches := range tables[:4] {
					f.SetPKeys(1, local...)
					f.SetPKeys(2, other...)
					f.SetSwitchPKeys(switches...)
					g, _ := topology.Discover(t.Context(), f.Port(1), fromSA)
					require.NotNil(t, g)
					assert.Equal(t, len(topology.Compare(whole, g)) > 0, len(hiddenAt(t, g)) > 0, "%v %v %v", local, other, switches)
				}
			}
		}
	})
}
