package topology_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestBothSourcesGiveTheSameGraphAtEverySpeedAndOnlyRead(t *testing.T) {
	for link, gbps := range map[string]float64{"1xSDR": 2.5, "4xQDR": 40, "4xFDR10": 40, "4xFDR": 56, "2xHDR": 100, "4xXDR": 800, "8xXDR": 1600} {
		text := fatTree(4, link)
		simulate(t, text, func(t *testing.T, f *testfabric.Fabric) {
			g := discover(t, f.Port(1), fromSA)
			assert.Equal(t, g, discover(t, f.Port(7), directly))
			assert.Empty(t, topology.Compare(read(t, text), g))
			require.Len(t, g.Cables, 20)
			for _, c := range g.Cables {
				assert.Equal(t, []any{link, gbps, link, false}, []any{c.Link.String(), c.Link.Gbps(), c.Best.String(), c.Degraded()})
			}
			host, spare := g.Node(f.GID(4).GUID()).Port(1), named(g, "leaf1").Port(4)
			assert.Equal(t, []any{"leaf1[2]", f.LID(4), mad.PortActive, mad.PhysLinkUp}, []any{host.Peer().String(), host.LID, host.State, host.PhysState})
			assert.Equal(t, []any{mad.PortDown, mad.PhysPolling, host.Peer().LID}, []any{spare.State, spare.PhysState, spare.LID})
			assert.Nil(t, spare.Peer())
			assert.True(t, named(g, "spine0").EnhancedPort0)
			for _, e := range f.Log() {
				assert.Contains(t, []mad.Method{mad.MethodGet, mad.MethodGetTable}, e.Method&^0x80)
			}

			client, err := sa.Dial(f.Port(1), sa.Config{})
			require.NoError(t, err)
			defer client.Close()
			path := sa.PathRecord{SLID: f.LID(1), DLID: f.LID(2)}
			require.NoError(t, client.Get(t.Context(), &path))
			assert.InDelta(t, gbps, path.Rate.Gbps(), 0)
		})
	}
}

func TestSAIsAskedForFourTablesAndNothingElse(t *testing.T) {
	simulate(t, fatTree(4, "4xNDR"), func(t *testing.T, f *testfabric.Fabric) {
		discover(t, f.Port(1), fromSA)
		assert.Len(t, f.Log(), 2*4)
	})
}

func TestOnlyDirectDiscoveryWorksWithNoSM(t *testing.T) {
	simulate(t, sample(t), func(t *testing.T, f *testfabric.Fabric) {
		want := discover(t, f.Port(0), fromSA)
		require.Len(t, named(want, "alpha mlx5_0").Ports, 2)
		f.StopSM()
		for node := range f.Nodes() {
			assert.Equal(t, want, discover(t, f.Port(node), directly))
		}
		g, err := topology.Discover(t.Context(), f.Port(2), fromSA)
		assert.Nil(t, g)
		assert.Empty(t, g.Degraded())
		assert.ErrorContains(t, err, "direct discovery needs no SA")
	})
}

func TestTwoAdaptersBackToBackAreASubnet(t *testing.T) {
	simulate(t, "Hca 1 \"a\"\n[1] \"b\"\nHca 1 \"b\"\n[1] \"a\"", func(t *testing.T, f *testfabric.Fabric) {
		g := discover(t, f.Port(1), directly)
		assert.Equal(t, []string{"a[1] - b[1]"}, texts(g.Cables))
		assert.Empty(t, topology.Compare(g, read(t, written(t, g))))
	})
}

func TestDegradedCablesAreThoseBelowWhatBothEndsAllow(t *testing.T) {
	simulate(t, fatTree(2, "4xNDR"), func(t *testing.T, f *testfabric.Fabric) {
		sound := discover(t, f.Port(1), fromSA)
		require.NoError(t, f.Degrade(f.GID(4).GUID(), 1, mad.Link{Lanes: 2, Speed: mad.NDR}))
		require.NoError(t, f.Degrade(named(sound, "spine1").GUID, 1, mad.Link{Lanes: 4, Speed: mad.FDR10}))
		for _, cfg := range []topology.Config{fromSA, directly} {
			g := discover(t, f.Port(1), cfg)
			assert.Equal(t, []string{"leaf0[6] - spine1[1]", "leaf1[2] - h4[1]"}, texts(g.Degraded()))
			assert.Equal(t, []string{
				"slower cable leaf0[6] - spine1[1]: was 4xNDR, is 4xFDR10", "slower cable leaf1[2] - h4[1]: was 4xNDR, is 2xNDR",
			}, texts(topology.Compare(sound, g)))
		}
	})
}

func TestSpeedIsUnknownWhereNodesWillNotTellFDR10FromQDR(t *testing.T) {
	simulate(t, fatTree(1, "4xFDR10"), func(t *testing.T, f *testfabric.Fabric) {
		f.SetFaults(testfabric.Faults{Attr: mad.AttrMellanoxPortInfo, Loss: 1})
		for _, cfg := range []topology.Config{fromSA, directly} {
			g, err := topology.Discover(t.Context(), f.Port(1), cfg)
			require.ErrorContains(t, err, "QDR or FDR10")
			require.Len(t, g.Cables, 5)
			for _, c := range g.Cables {
				assert.Equal(t, "4x???", c.Link.String())
			}
		}
	})
}

func partial(t *testing.T, port mad.Port, cfg topology.Config) *topology.Graph {
	t.Helper()
	g, err := topology.Discover(t.Context(), port, cfg)
	require.ErrorIs(t, err, topology.ErrProblems)
	return g
}

func TestSilentNodeIsAProblemAtThePortThatLeadsToIt(t *testing.T) {
	simulate(t, fatTree(4, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		whole := discover(t, f.Port(1), directly)
		f.SetNodeFaults(7, testfabric.Faults{Loss: 1})
		start := time.Now()
		g := partial(t, f.Port(1), directly)
		assert.Equal(t, 2*time.Second, time.Since(start))
		require.Len(t, g.Problems, 1)
		assert.ErrorIs(t, g.Problems[0], mad.ErrTimeout)
		assert.Regexp(t, `^leaf2\[2\]: what the cable leads to is unknown: get NodeInfo by route 0,1,[\d,]+,3,2 `, g.Problems[0].Error())
		assert.Equal(t, []string{"missing node h7 (CA 0x000000000010000e)", "missing cable leaf2[2] - h7[1]"}, texts(topology.Compare(whole, g)))

		saved, err := topology.Read(strings.NewReader(written(t, g)))
		require.ErrorIs(t, err, topology.ErrProblems, "a saved graph remembers that it is partial")
		assert.Equal(t, texts(g.Problems), texts(saved.Problems))
	})
}

func TestPortWithNoLinkFindsItselfAndSaysSo(t *testing.T) {
	simulate(t, fatTree(1, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		f.SetLink(1, false)
		g := partial(t, f.Port(1), directly)
		assert.Equal(t, []string{"h1"}, texts(g.Nodes))
		assert.ErrorIs(t, g.Problems[0], mad.ErrPortDown)
	})
}

// Whichever SMP is the last to pass a cable, what is found is true, and a gap is never silent.
func TestCablePulledAtAnyMomentLeavesNoSilentGap(t *testing.T) {
	text := fatTree(3, "4xHDR")
	gaps := 0
	for moment := int64(1); moment < 160; moment += 3 {
		simulate(t, text, func(t *testing.T, f *testfabric.Fabric) {
			whole := discover(t, f.Port(1), directly)
			var sent atomic.Int64
			f.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
				const hopCount, secondHop = 7, 130
				return sent.Add(1) > moment && e.Data[hopCount] >= 2 && e.Data[secondHop] == 5
			}})
			g, err := topology.Discover(t.Context(), f.Port(1), directly)
			changes := topology.Compare(whole, g)
			for _, c := range changes {
				require.Equal(t, topology.Missing, c.Kind, c)
			}
			if len(changes) > 0 {
				gaps++
				require.ErrorIs(t, err, topology.ErrProblems)
			}
		})
	}
	assert.NotZero(t, gaps)
}

func TestCablePulledMidwayCostsAFewTimeOutsHoweverMuchLiesBeyond(t *testing.T) {
	for _, hops := range []byte{1, 2} {
		simulate(t, fatTree(100, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
			const hopCount = 7
			var pulled atomic.Bool
			f.SetFaults(testfabric.Faults{Delay: time.Millisecond, Drop: func(e testfabric.Entry) bool {
				return pulled.Load() && e.Data[hopCount] >= hops
			}})
			start := time.Now()
			g := partial(t, f.Port(1), topology.Config{Direct: true, Progress: func(nodes int) { pulled.Store(nodes > 120) }})
			assert.Less(t, time.Since(start), 9*time.Second)
			listed := map[*topology.Port]bool{}
			for _, problem := range g.Problems {
				require.ErrorIs(t, problem, mad.ErrTimeout)
				listed[problem.Port] = true
			}
			for p := range g.Ports() {
				if p.Number != 0 && p.State == mad.PortActive && p.Cable == nil {
					assert.True(t, listed[p], p)
				}
			}
		})
	}
}

func TestSilentHostsCostTheirNeighboursNothing(t *testing.T) {
	simulate(t, fatTree(8, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		for node := 0; node < f.Nodes(); node += 3 {
			f.SetNodeFaults(node, testfabric.Faults{Loss: 1})
		}
		g := partial(t, f.Port(1), topology.Config{Direct: true, Window: 1})
		assert.Equal(t, []int{8, 34 - 8}, []int{len(g.Problems), len(g.Nodes)})
	})
}

func TestHundredsOfSilentHostsCostAFewTimeOuts(t *testing.T) {
	layout, err := testfabric.ParseTopology(strings.NewReader(fatTree(200, "4xHDR")))
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{Topology: layout, FlowControl: true})
		defer func() { require.NoError(t, f.Close()) }()
		for node := 0; node < f.Nodes(); node += 3 {
			f.SetNodeFaults(node, testfabric.Faults{Loss: 1})
		}
		start := time.Now()
		g := partial(t, f.Port(1), directly)
		assert.Equal(t, []int{200, 802 - 200}, []int{len(g.Problems), len(g.Nodes)})
		assert.Less(t, time.Since(start), 7*time.Second, "eight at a time, they would take 50 s")
	})
}

func TestField21PortThatIsDownIsJudgedByItsPhysicalState(t *testing.T) {
	const portNumber, state, physState = 23, 64 + 32, 64 + 33
	simulate(t, fatTree(1, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		heldDown := func(number byte, phys mad.PhysState) mad.Port {
			return testfabric.Edited(f.Port(1), func(reply []byte) {
				if mad.AttrID(reply[17]) == mad.AttrPortInfo && reply[portNumber] == number {
					reply[state], reply[physState] = reply[state]&0xf0|byte(mad.PortDown), byte(phys)<<4
				}
			})
		}
		assert.Len(t, discover(t, heldDown(3, mad.PhysLinkUp), directly).Cables, 5, "as ibnetdiscover does, it tries a cable that is up")
		assert.ErrorContains(t, partial(t, heldDown(1, mad.PhysDisabled), directly).Problems[0], "it is disabled")
	})
}

func TestNodesThatWillNotTellFDR10NeverCostTheGraphOrMuchTime(t *testing.T) {
	simulate(t, fatTree(100, "4xQDR"), func(t *testing.T, f *testfabric.Fabric) {
		f.SetFaults(testfabric.Faults{Class: mad.ClassSMP, Loss: 1})
		assert.Equal(t, "4xQDR", discover(t, f.Port(1), fromSA).Cables[0].Link.String(), "directed routes do too")

		f.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Class.IsSMP() }}) // as with an M_Key
		start := time.Now()
		g := partial(t, f.Port(1), fromSA)
		assert.LessOrEqual(t, time.Since(start), 10*time.Second)
		assert.Equal(t, []int{402, 500}, []int{len(g.Problems), len(g.Cables)})

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		g, err := topology.Discover(ctx, f.Port(1), fromSA)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotNil(t, g)
		assert.Equal(t, []int{1, 500}, []int{len(g.Problems), len(g.Cables)})
	})
}

func TestLossIsMadeUpFor(t *testing.T) {
	simulate(t, fatTree(4, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		whole := discover(t, f.Port(1), directly)
		f.SetFaults(testfabric.Faults{Loss: 0.01, Duplicate: 0.1, Reorder: 0.3})
		assert.Equal(t, whole, discover(t, f.Port(1), directly))
	})
}

// impersonate makes the node with one GUID give another.
func impersonate(port mad.Port, impostor, victim mad.GUID) mad.Port {
	return testfabric.Edited(port, func(reply []byte) {
		for at := 0; at+8 <= len(reply); at += 4 {
			if mad.GUID(binary.BigEndian.Uint64(reply[at:])) == impostor {
				binary.BigEndian.PutUint64(reply[at:], uint64(victim))
			}
		}
	})
}

func TestAnyTwoNodesWithOneGUIDAreAProblem(t *testing.T) {
	simulate(t, fatTree(3, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		nodes := discover(t, f.Port(1), directly).Nodes
		for _, impostor := range nodes {
			for _, victim := range nodes {
				for _, cfg := range []topology.Config{fromSA, directly} {
					if impostor == victim {
						continue
					}
					g, _ := topology.Discover(t.Context(), impersonate(f.Port(1), impostor.GUID, victim.GUID), cfg)
					found := slices.ContainsFunc(g.Problems, func(p topology.Problem) bool { return errors.Is(p, topology.ErrDuplicate) })
					require.True(t, found, "%v as %v, direct %v: %v", impostor, victim, cfg.Direct, g.Problems)
				}
			}
		}
	})
}

func TestTablesThatDisagreeAreAProblem(t *testing.T) {
	for _, before := range []mad.AttrID{sa.AttrNodeRecord, sa.AttrLinkRecord} {
		for _, up := range []bool{false, true} {
			simulate(t, fatTree(2, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
				f.SetLink(4, !up)
				time.Sleep(time.Second)
				port := testfabric.Edited(f.Port(1), func(reply []byte) {
					if mad.AttrID(reply[17]) == before {
						f.SetLink(4, up)
						time.Sleep(100 * time.Millisecond)
					}
				})
				problems := partial(t, port, fromSA).Problems
				assert.Regexp(t, `h4|leaf1\[2\]`, texts(problems))
				for _, p := range problems {
					assert.NotErrorIs(t, p, topology.ErrHidden)
				}
			})
		}
	}
}

func TestNonsenseFromNodesNeverHangsOrBreaksTheGraph(t *testing.T) {
	simulate(t, fatTree(3, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		for seed := range uint64(200) {
			dice := rand.New(rand.NewPCG(seed, 0))
			port := testfabric.Edited(f.Port(1), func(reply []byte) {
				for range 1 + len(reply)/256 {
					if dice.IntN(4) == 0 {
						reply[64+dice.IntN(max(len(reply)-256, 40))] = byte(dice.IntN(8))
					}
				}
			})
			g, _ := topology.Discover(t.Context(), port, topology.Config{Direct: seed%2 == 0, Window: 1})
			if g != nil {
				saved, err := topology.Read(strings.NewReader(written(t, g)))
				require.NotNil(t, saved, "seed %d: %v", seed, err)
				require.Empty(t, topology.Compare(g, saved), "seed %d", seed)
			}
		}
	})
}

func TestChainLongerThanARouteEndsWithAProblem(t *testing.T) {
	text := "Hca 1 \"h\"\n[1] \"s0\"[1]\nSwitch 2 \"s0\"\n[1] \"h\"[1]\n"
	for i := range 70 {
		text += fmt.Sprintf("[2] \"s%d\"[1]\nSwitch 2 \"s%[1]d\"\n[1] \"s%d\"[2]\n", i+1, i)
	}
	simulate(t, text, func(t *testing.T, f *testfabric.Fabric) {
		g := partial(t, f.Port(0), directly)
		assert.Len(t, g.Nodes, 1+mad.MaxHops)
		assert.ErrorContains(t, g.Problems[0], "64 hops")
	})
}

func TestWindowBoundsTheSMPsInFlight(t *testing.T) {
	for window, want := range map[int]int{0: 8, 1: 1, 2: 2} {
		simulate(t, fatTree(8, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
			f.SetFaults(testfabric.Faults{Delay: time.Millisecond})
			found := 0
			discover(t, f.Port(1), topology.Config{Direct: true, Window: window, Progress: func(nodes int) { found = nodes }})
			together, most := map[int64]int{}, 0 // every round trip takes as long, so those in flight start together
			for _, e := range f.Log() {
				if e.Method == mad.MethodGet {
					together[e.Time.UnixNano()]++
					most = max(most, together[e.Time.UnixNano()])
				}
			}
			assert.Equal(t, []int{want, 34}, []int{most, found})
		})
	}
}

func TestEndOfContextOrDeviceGivesWhatWasFound(t *testing.T) {
	simulate(t, fatTree(8, "4xHDR"), func(t *testing.T, f *testfabric.Fabric) {
		f.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		ctx, cancel := context.WithTimeout(t.Context(), 41*time.Millisecond)
		defer cancel()
		g, err := topology.Discover(ctx, f.Port(1), directly)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, topology.ErrProblems)
		assert.NotNil(t, named(g, "leaf0"))
		assert.Len(t, g.Problems, 1)

		time.AfterFunc(41*time.Millisecond, func() { f.Unplug(1) })
		g, err = topology.Discover(t.Context(), f.Port(1), directly)
		require.ErrorIs(t, err, mad.ErrPortGone)
		assert.Len(t, g.Problems, 1)
	})
}
