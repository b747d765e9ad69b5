package topology_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var bothSources = []topology.Config{fromSA, directly}

// way names the hops' nodes, with any spine as "spine".
func way(hops topology.Hops) string {
	var names []string
	for _, h := range hops {
		names = append(names, h.Node.Name)
	}
	return strings.NewReplacer("spine0", "spine", "spine1", "spine").Replace(strings.Join(names, " "))
}

func TestTraceFollowsTheCablesBetweenAnyTwoNodes(t *testing.T) {
	simulate(t, "devid=0xc738\n"+fatTree(2, "4xFDR10"), func(t *testing.T, f *testfabric.Fabric) {
		g := discover(t, f.Port(1), fromSA)
		for _, from := range g.Nodes {
			for _, to := range g.Nodes {
				hops, err := topology.Trace(t.Context(), f.Port(1), from.Name, to.GUID.String(), fromSA)
				require.NoError(t, err)
				direct, err := topology.Trace(t.Context(), f.Port(1), from.Ports[0].LID.String(), to.Ports[0].LID.String(), directly)
				require.NoError(t, err)
				require.Equal(t, texts(hops), texts(direct))

				first, last := hops[0], hops[len(hops)-1]
				require.Equal(t, []any{from.GUID, to.GUID, true}, []any{first.Node.GUID, last.Node.GUID, first.In == nil && last.Out == nil})
				for i, h := range hops[1:] {
					out := hops[i].Out
					require.Same(t, h.In, out.Peer())
					require.Equal(t, g.Node(out.Node.GUID).Port(out.Number).Peer().String(), h.In.String())
					require.Equal(t, "4xFDR10", out.Cable.Link.String())
				}
			}
		}
	})
}

func TestTraceOfABrokenWayGivesTheHopsSoFarAndTheCause(t *testing.T) {
	type fault func(f *testfabric.Fabric, guid func(string) mad.GUID, h4 mad.LID) error
	routeAtLeaf1 := func(port uint8) fault {
		return func(f *testfabric.Fabric, guid func(string) mad.GUID, h4 mad.LID) error {
			return f.SetRoute(guid("leaf1"), h4, port)
		}
	}
	for name, c := range map[string]struct {
		fault     fault
		sources   []topology.Config
		way, says string
		cause     error
	}{
		"a loop":            {routeAtLeaf1(5), bothSources, "h1 leaf0 spine leaf1 spine", "come back to spine0", topology.ErrLoop},
		"no route":          {routeAtLeaf1(mad.NoRoute), bothSources, "h1 leaf0 spine leaf1", "leaf1 has no route to LID 5", topology.ErrDeadEnd},
		"an empty port":     {routeAtLeaf1(4), bothSources, "h1 leaf0 spine leaf1", "leaf1[4], which is Down (Polling)", topology.ErrDeadEnd},
		"no such port":      {routeAtLeaf1(9), bothSources, "h1 leaf0 spine leaf1", "to port 9", topology.ErrDeadEnd},
		"the switch itself": {routeAtLeaf1(0), bothSources, "h1 leaf0 spine leaf1", "to port 0", topology.ErrDeadEnd},
		"another adapter":   {routeAtLeaf1(1), bothSources, "h1 leaf0 spine leaf1 h3", "arrive at h3[1], which has LID 4", topology.ErrDeadEnd},
		"a pulled cable and no SM": {
			func(f *testfabric.Fabric, guid func(string) mad.GUID, _ mad.LID) error {
				f.StopSM()
				return f.SetCable(guid("spine0"), 2, false)
			}, []topology.Config{directly}, "h1 leaf0 spine", "spine0[2], which is Down", topology.ErrDeadEnd,
		},
		"a link in Init": {
			func(f *testfabric.Fabric, _ func(string) mad.GUID, _ mad.LID) error {
				f.StopSM()
				f.SetLink(4, false)
				f.SetLink(4, true)
				return nil
			}, []topology.Config{directly}, "h1 leaf0 spine leaf1", "leaf1[2], which is Init", topology.ErrDeadEnd,
		},
		"a silent switch": {
			func(f *testfabric.Fabric, guid func(string) mad.GUID, _ mad.LID) error {
				return f.SetSilent(guid("leaf1"), true)
			},
			[]topology.Config{directly}, "h1 leaf0 spine", "the node beyond spine0[2] is unknown", mad.ErrTimeout,
		},
		"another tenant's host": {
			func(f *testfabric.Fabric, _ func(string) mad.GUID, _ mad.LID) error {
				f.SetPKeys(4, 0x8002)
				return nil
			},
			[]topology.Config{fromSA}, "h1 leaf0 spine leaf1", "a direct trace asks the nodes", topology.ErrHidden,
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, fatTree(2, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
				g := discover(t, f.Port(1), fromSA)
				guid := func(name string) mad.GUID { return named(g, name).GUID }
				require.NoError(t, f.SetRoute(guid("leaf0"), f.LID(4), 5))
				require.NoError(t, c.fault(f, guid, f.LID(4)))
				for _, cfg := range c.sources {
					hops, err := topology.Trace(t.Context(), f.Port(1), "", f.LID(4).String(), cfg)
					assert.Equal(t, c.way, way(hops))
					assert.ErrorIs(t, err, c.cause)
					assert.ErrorContains(t, err, c.says)
				}
			})
		})
	}
}

func TestTraceSaysWhyItCannotStart(t *testing.T) {
	text := strings.NewReplacer(`"h4"`, `"twin a"`, `"h5"`, `"twin b"`).Replace(fatTree(2, "4xEDR"))
	simulate(t, text, func(t *testing.T, f *testfabric.Fabric) {
		for _, cfg := range bothSources {
			for ends, want := range map[[2]string]string{
				{"", "twin"}: "2 ports, so give one's whole name or LID: twin a[1] has LID 5, twin b[1] has LID 6", {"h9", "h0"}: `none is named "h9"`,
				{"", ""}: "empty", {"", "0xc001"}: "names no port", {"999", "h0"}: "LID 999",
			} {
				hops, err := topology.Trace(t.Context(), f.Port(1), ends[0], ends[1], cfg)
				assert.Empty(t, hops)
				assert.ErrorContains(t, err, want)
			}
			hops, err := topology.Trace(t.Context(), f.Port(1), "", "9999", cfg)
			assert.Equal(t, "h1 leaf0", way(hops))
			assert.ErrorIs(t, err, topology.ErrDeadEnd)
		}
	})
}

func TestTraceCostsAFewRequestsForEachHopHoweverLargeTheSubnet(t *testing.T) {
	var costs []int
	for _, leaves := range []int{2, 30} {
		simulate(t, fatTree(leaves, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
			for _, cfg := range bothSources {
				_, err := topology.Trace(t.Context(), f.Port(1), "", "5", cfg)
				require.NoError(t, err)
			}
			costs = append(costs, len(f.Log()))
		})
	}
	assert.Equal(t, costs[0], costs[1])
}

func TestTraceTakesEachOfAPortsLIDsAndTheNamesThatItIsGiven(t *testing.T) {
	f := testfabric.New(testfabric.Config{LMC: 2})
	defer f.Close()
	for _, cfg := range bothSources {
		cfg.Names = map[mad.GUID]string{f.Attr(3).GUID - 1: "storage"}
		for _, to := range []string{fmt.Sprint(f.LID(3) + 3), "storage"} {
			hops, err := topology.Trace(t.Context(), f.Port(1), fmt.Sprint(f.LID(2)+1), to, cfg)
			require.NoError(t, err)
			assert.Equal(t, "node2 sim2 leaf0 storage", way(hops))
		}
	}
}

func TestCountGivesWhatHappenedInTheInterval(t *testing.T) {
	simulate(t, fatTree(2, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
		hops, err := topology.Trace(t.Context(), f.Port(1), "", "h4", fromSA)
		require.NoError(t, err)
		uplink := hops[1].Out
		require.NoError(t, f.SetCounter(uplink.Node.GUID, uplink.Number, mad.PortXmitWait, 100))
		time.AfterFunc(time.Second, func() {
			assert.NoError(t, f.SetCounter(uplink.Node.GUID, uplink.Number, mad.PortXmitWait, 130))
			assert.NoError(t, f.SetSilent(hops[2].Node.GUID, true))
		})
		counted, err := hops.Count(t.Context(), f.Port(1), 5*time.Second)
		require.NoError(t, err)
		assert.Len(t, counted, 8)
		assert.Equal(t, "30", counted[uplink].Counters.Get(mad.PortXmitWait).String())
		assert.ErrorIs(t, counted[hops[2].In].Err, mad.ErrTimeout)
		assert.Equal(t, "-", counted[hops[2].In].Counters.Get(mad.PortXmitWait).String())

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = hops.Count(ctx, f.Port(1), time.Hour)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestTraceTakesAPlaneThatIsUp(t *testing.T) {
	simulate(t, planarFabric(), func(t *testing.T, f *testfabric.Fabric) {
		require.NoError(t, f.SetCable(f.GID(2).GUID(), 1, false))
		for _, cfg := range bothSources {
			hops, err := topology.Trace(t.Context(), f.Port(1), "h2", "h0", cfg)
			require.NoError(t, err)
			assert.Equal(t, "h2 chip2 h0", way(hops))
		}
	})
}

func TestAGUIDNeverCostsTheTableOfAllNodes(t *testing.T) {
	simulate(t, fatTree(30, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
		client, err := sa.Dial(f.Port(1), sa.Config{})
		require.NoError(t, err)
		defer client.Close()
		finder := topology.Finder{SA: client}
		ports, err := finder.Find(t.Context(), "5")
		require.NoError(t, err)
		node := ports[0].Node
		require.NotEqual(t, node.GUID, ports[0].GUID)

		// A Finder that had read the whole table would go on finding the node in it.
		found, err := finder.Find(t.Context(), node.GUID.String())
		require.NoError(t, err)
		assert.Equal(t, ports, found)
		require.NoError(t, f.SetCable(node.GUID, 1, false))
		for _, guid := range []mad.GUID{node.GUID, ports[0].GUID} {
			_, err = finder.Find(t.Context(), guid.String())
			assert.ErrorIs(t, err, topology.ErrNoNode)
		}
	})
}
