package topology_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// A watched is a fat tree of three leaves, with a watch on h1.
type watched struct {
	*testfabric.Fabric
	t      *testing.T
	client *ib.Client
	whole  *topology.Graph

	mu      sync.Mutex // guards the rest
	lines   []string
	changes []topology.Change
	ended   error
}

func simulateWatch(t *testing.T, cfg topology.WatchConfig, story func(*testing.T, *watched)) {
	t.Helper()
	simulate(t, fatTree(3, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
		p, err := host.Start(t.Context(), f.Port(1), new(rundir.Memory).Process())
		require.NoError(t, err)
		defer p.Kill()
		w := &watched{Fabric: f, t: t, client: p.Client, whole: discover(t, f.Port(1), fromSA)}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()
		running.Go(func() { w.record(ctx, cfg) })
		require.Equal(t, []string{"update"}, w.within(time.Second))
		story(t, w)
	})
}

func (w *watched) record(ctx context.Context, cfg topology.WatchConfig) {
	var last error
	for u, err := range topology.Watch(ctx, w.client, cfg) {
		lines := texts(u.Changes)
		for _, p := range u.Problems {
			lines = append(lines, "problem "+p.Error())
		}
		if err != nil {
			lines = []string{"error"}
		} else if len(lines) == 0 {
			lines = []string{"update"}
		}
		w.mu.Lock()
		w.lines, w.changes, last = append(w.lines, lines...), append(w.changes, u.Changes...), err
		w.mu.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = last
}

// within returns what the watch yields in a time. Repeats, as of errors, count once, and nodes are without their GUIDs.
func (w *watched) within(d time.Duration) (lines []string) {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, line := range slices.Compact(w.lines) {
		line, _, _ = strings.Cut(line, " (")
		lines = append(lines, line)
	}
	w.lines = nil
	return lines
}

func (w *watched) setCable(node string, port uint8, up bool) {
	require.NoError(w.t, w.SetCable(named(w.whole, node).GUID, port, up))
}

func (w *watched) setLanes(node string, port, lanes uint8) {
	require.NoError(w.t, w.Degrade(named(w.whole, node).GUID, port, mad.Link{Lanes: lanes, Speed: mad.EDR}))
}

func (w *watched) sweeps() int { return w.Count(mad.MethodGetTable, sa.AttrNodeRecord) }

func TestWatchTellsEachChangeWithinASecond(t *testing.T) {
	for _, cfg := range bothSources {
		simulateWatch(t, topology.WatchConfig{Config: cfg}, func(t *testing.T, w *watched) {
			w.SetLink(4, false)
			assert.Equal(t, []string{"missing node h4", "missing cable leaf1[2] - h4[1]"}, w.within(time.Second))
			w.setLanes("h4", 1, 1)
			w.SetLink(4, true)
			assert.Equal(t, []string{"new node h4", "new cable leaf1[2] - h4[1]", "slower cable leaf1[2] - h4[1]: was 4xEDR, is 1xEDR"}, w.within(time.Second))

			w.setCable("leaf2", 5, false)
			assert.Equal(t, []string{"missing cable leaf2[5] - spine0[3]"}, w.within(time.Second))
			w.setCable("leaf2", 6, false)
			assert.Len(t, w.within(time.Second), 4+4, "the leaf and its hosts, and their cables")
			w.setCable("leaf2", 5, true)
			assert.Len(t, w.within(time.Second), 4+4)
			assert.Empty(t, w.within(time.Hour))
		})
	}
}

func TestWatchFindsByItsPollWhatNoTrapTells(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{Interval: 10 * time.Minute}, func(t *testing.T, w *watched) {
		w.setLanes("leaf0", 5, 2)
		assert.Empty(t, w.within(9*time.Minute))
		assert.Equal(t, []string{"slower cable leaf0[5] - spine0[1]: was 4xEDR, is 2xEDR"}, w.within(time.Minute))

		w.SetFaults(testfabric.Faults{Loss: 1, Attr: mad.AttrNotice})
		w.setLanes("leaf0", 5, 4)
		w.setCable("leaf1", 6, false)
		assert.Equal(t, []string{"missing cable leaf1[6] - spine1[2]", "recovered cable leaf0[5] - spine0[1]: was 2xEDR, is 4xEDR"}, w.within(10*time.Minute))
	})
}

func TestABurstOfTrapsCostsOneSweep(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
		w.ResetLog()
		for node := 2; node < 9; node++ {
			w.SetLink(node, false)
			time.Sleep(200 * time.Millisecond)
		}
		assert.Len(t, w.within(50*time.Second), 2*7)
		assert.Equal(t, 1, w.sweeps())
	})
}

func TestALinkThatFlapsForEverDoesNotHideOtherChanges(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
		w.ResetLog()
		w.setCable("leaf2", 5, false)
		for range 110 {
			require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapPortUp, w.GID(2))))
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, []string{"missing cable leaf2[5] - spine0[3]"}, w.within(0))
		assert.Equal(t, 2, w.sweeps())
	})
}

func TestWatchLooksAgainWhenTheTrapCameBeforeTheSAKnew(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
		lid := named(w.whole, "leaf2").Ports[0].LID
		require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged, Details: [54]byte{byte(lid >> 8), byte(lid)}}))
		assert.Empty(t, w.within(3*time.Second))
		w.SetFaults(testfabric.Faults{Loss: 1, Attr: mad.AttrNotice})
		w.setCable("leaf2", 5, false)
		assert.Equal(t, []string{"missing cable leaf2[5] - spine0[3]"}, w.within(2*time.Second))
	})
}

func TestAnOutageIsAnErrorAndNeverAFabricThatHasVanished(t *testing.T) {
	for name, c := range map[string]struct{ begin, end func(*watched) }{
		"the SM restarts":        {func(*watched) {}, func(w *watched) { w.RestartSM() }},
		"it restarts in silence": {func(*watched) {}, func(w *watched) { w.RestartSM(testfabric.Silent) }},
		"it moves":               {func(w *watched) { w.StopSM() }, func(w *watched) { w.StartSM(7) }},
		"it is paused":           {func(w *watched) { w.PauseSM() }, func(w *watched) { w.ResumeSM() }},
		"its link is down":       {func(w *watched) { w.SetLink(0, false) }, func(w *watched) { w.SetLink(0, true) }},
		"our link is down":       {func(w *watched) { w.SetLink(1, false) }, func(w *watched) { w.SetLink(1, true) }},
		"our adapter is gone":    {func(w *watched) { w.Unplug(1) }, func(w *watched) { w.Plug(1) }},
	} {
		t.Run(name, func(t *testing.T) {
			simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
				c.begin(w)
				time.Sleep(5 * time.Minute)
				c.end(w)
				assert.Equal(t, []string{"error", "update"}, w.within(5*time.Minute))
				w.setCable("leaf2", 5, false)
				assert.Len(t, w.within(time.Second), 1, "traps work again")
			})
		})
	}
	simulateWatch(t, topology.WatchConfig{Config: directly}, func(t *testing.T, w *watched) {
		w.SetLink(1, false)
		w.setCable("leaf2", 5, false)
		assert.Equal(t, []string{"error"}, w.within(5*time.Minute))
		w.SetLink(1, true)
		assert.Contains(t, w.within(5*time.Second), "missing cable leaf2[5] - spine0[3]", "what changed meanwhile")
	})
}

func TestWhatIsSilentOrHiddenIsAProblemAndNotMissing(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{Config: directly}, func(t *testing.T, w *watched) {
		require.NoError(t, w.SetSilent(named(w.whole, "leaf2").GUID, true))
		lines := w.within(10 * time.Minute)
		require.Len(t, lines, 2)
		assert.Contains(t, lines[0], "problem spine0[3]: it led to leaf2[5]; ")

		w.SetLink(8, false)
		require.NoError(t, w.SetSilent(named(w.whole, "leaf2").GUID, false))
		assert.Equal(t, []string{"missing node h8", "missing cable leaf2[3] - h8[1]"}, w.within(10*time.Minute))
	})
	simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
		w.SetPartition(mad.DefaultPKey, nil, nil)
		assert.NotEmpty(t, w.within(10*time.Minute))
		w.SetPartition(mad.DefaultPKey, []int{1, 2, 3, 4, 5, 6, 7, 8}, nil)
		w.within(10 * time.Minute)
		assert.Empty(t, w.changes)
	})
}

func TestALinkThatStaysInInitIsInactiveUntilItRecovers(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{Config: directly}, func(t *testing.T, w *watched) {
		w.StopSM()
		w.SetLink(4, false)
		w.SetLink(4, true)
		assert.Contains(t, w.within(2*time.Minute), "inactive cable leaf1[2] - h4[1]: it is in Init, and carries no data")
		w.RestartSM()
		assert.Contains(t, w.within(time.Minute), "recovered cable leaf1[2] - h4[1]: it is active, at 4xEDR")
	})
}

func TestTheChangesAlwaysAddUpToTheSubnet(t *testing.T) {
	for seed := range uint64(8) {
		simulateWatch(t, topology.WatchConfig{Config: bothSources[seed%2]}, func(t *testing.T, w *watched) {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 40 {
				c := w.whole.Cables[2+random.IntN(len(w.whole.Cables)-2)] // not the SM's or ours
				require.NoError(t, w.SetCable(c.A.Node.GUID, c.A.Number, random.IntN(2) == 0))
				if random.IntN(10) == 0 {
					w.RestartSM()
				}
				time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
			}
			w.within(2 * time.Minute)
			cables := map[string]int{}
			for _, c := range w.whole.Cables {
				cables[c.String()]++
			}
			for _, c := range w.changes {
				if c.Kind == topology.Missing && c.Node == nil {
					cables[c.Before.String()]--
				} else if c.Kind == topology.New && c.Node == nil {
					cables[c.After.String()]++
				}
			}
			for _, c := range discover(t, w.Port(1), directly).Cables {
				cables[c.String()]--
			}
			for cable, n := range cables {
				assert.Zero(t, n, "seed %d: %s", seed, cable)
			}
		})
	}
}

func TestWatchEndsWithItsClientAndLeavesNothing(t *testing.T) {
	simulateWatch(t, topology.WatchConfig{}, func(t *testing.T, w *watched) {
		for range topology.Watch(t.Context(), w.client, topology.WatchConfig{}) {
			break
		}
		for _, cfg := range []topology.WatchConfig{{Interval: -1}, {Config: topology.Config{Window: -1}}} {
			for _, err := range topology.Watch(t.Context(), w.client, cfg) {
				assert.Error(t, err)
			}
		}
		require.NoError(t, w.client.Close())
		w.within(time.Second)
		assert.ErrorIs(t, w.ended, mad.ErrClosed)
		assert.Empty(t, w.Subscriptions())
	})
}

func TestWatchPollsWhereAnotherProgramTakesTheReports(t *testing.T) {
	simulate(t, fatTree(2, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
		_, err := f.Port(1).Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}})
		require.NoError(t, err)
		p, err := host.Start(t.Context(), f.Port(1), new(rundir.Memory).Process())
		require.NoError(t, err)
		defer p.Kill()
		var story []string
		for u, err := range topology.Watch(t.Context(), p.Client, topology.WatchConfig{}) {
			story = append(story, fmt.Sprint(errors.Is(err, topology.ErrNoTraps), len(u.Changes)))
			if len(u.Changes) > 0 {
				break
			} else if err == nil {
				f.SetLink(4, false)
			}
		}
		assert.Equal(t, []string{"true 0", "false 0", "false 2"}, story)
	})
}

func TestAPlaneThatGoesDownIsACableAndNoNode(t *testing.T) {
	simulate(t, planarFabric(), func(t *testing.T, f *testfabric.Fabric) {
		p, err := host.Start(t.Context(), f.Port(1), new(rundir.Memory).Process())
		require.NoError(t, err)
		defer p.Kill()
		for u, err := range topology.Watch(t.Context(), p.Client, topology.WatchConfig{}) {
			require.NoError(t, err)
			if len(u.Changes) > 0 {
				assert.Equal(t, []string{"missing cable chip3[3] - h2[3]"}, texts(u.Changes))
				break
			}
			require.NoError(t, f.SetCable(f.GID(2).GUID(), 3, false))
		}
	})
}

func TestLeavingAWatchDoesNotWaitForTheSA(t *testing.T) {
	simulate(t, fatTree(2, "4xEDR"), func(t *testing.T, f *testfabric.Fabric) {
		p, err := host.Start(t.Context(), f.Port(1), new(rundir.Memory).Process())
		require.NoError(t, err)
		defer p.Kill()
		var left time.Time
		for range topology.Watch(t.Context(), p.Client, topology.WatchConfig{}) {
			f.PauseSM()
			left = time.Now()
			break
		}
		assert.Zero(t, time.Since(left))
		f.ResumeSM()
		time.Sleep(time.Minute)
		assert.Empty(t, f.Subscriptions())
	})
}
