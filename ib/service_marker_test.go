package ib_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

var (
	byDefault = ib.ServiceQuery{ID: sim.Store.ID}
	trusted   = ib.WithSMKey(testfabric.SMKey)
)

func TestWatchersOfAPortShareOneMarkerThatGoesWithTheLast(t *testing.T) {
	sim.Run(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		var processes []*host.Process
		for i := range 32 {
			processes = append(processes, w.Start(1, trusted))
			sim.Watch(t, processes[i].Client, byDefault)
		}
		sim.Pass(time.Second)
		require.Equal(t, 2, w.Totals().Services)
		w.RestartSM(testfabric.Silent)
		sim.Pass(time.Minute)
		require.Equal(t, ib.Restored, r.State().Status)

		for i, p := range processes {
			require.Equal(t, 2, w.Totals().Services)
			if i%2 == 0 {
				require.NoError(t, p.Close())
			} else {
				p.Kill()
			}
			sim.Pass(time.Second)
		}
		require.Equal(t, 1, w.Totals().Services)
	})
}

func TestMarkerOfAPortsLastProcessGoesWithItsLeaseOrTheNextOpen(t *testing.T) {
	for _, interval := range []time.Duration{0, 24 * time.Hour} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			killAWatcher := func() {
				c := w.Start(1)
				sim.Watch(t, c.Client, ib.ServiceQuery{ID: sim.Store.ID, Interval: interval}).After(time.Minute)
				w.RestartSM() // after which the agent has written the marker, with its long lease
				sim.Pass(2 * time.Second)
				c.Kill()
				require.Equal(t, 1, w.Totals().Services)
			}
			killAWatcher()
			sim.Pass(ib.DefaultLease)
			require.Zero(t, w.Totals())
			killAWatcher()
			require.NoError(t, w.Start(1).Close())
			require.Zero(t, w.Totals())
		})
	}
}

func TestEveryWatcherOfAPortReportsARemovalAtOnce(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		var all []*sim.Watcher
		for range 3 {
			all = append(all, sim.Watch(t, w.Start(2).Client, byDefault))
		}
		for range 15 { // across several renewals of the stamp
			r := sim.Must(c.RegisterService(t.Context(), sim.Store))(t)
			sim.Pass(26 * time.Second)
			require.NoError(t, r.Close())
			sim.Pass(13 * time.Second)
			for _, seen := range all {
				require.Equal(t, provider(w, 1, sim.Store), seen.Look().Removed)
			}
		}
	})
}

func TestWatchWithNoRunDirectoryKeepsTheMarkerItself(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		w.Folders[2].SetFull(true)
		c := w.Start(2)
		_, err := c.RegisterService(t.Context(), sim.Store)
		require.ErrorIs(t, err, ib.ErrRunDir)
		seen := sim.Watch(t, c.Client, sim.EverySecond)
		require.Len(t, seen.After(10*time.Minute).Added, 1)
		require.NoError(t, r.Close())
		require.Equal(t, provider(w, 1, sim.Store), seen.After(2*time.Second).Removed)
		seen.Stop()
		require.Zero(t, w.Totals())
	})
}

func TestWatchLeavesAMissingMarkerForTheAgentsProbeToFind(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Watch(t, c.Client, sim.EverySecond).After(0)
		r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: sim.Store.ID, Lease: ib.LeaseForever}))(t)
		for range 10 {
			w.RestartSM(testfabric.Silent)
			sim.Pass(42 * time.Second)
			require.Equal(t, 2, w.Totals().Services, "%v", r.State())
		}
	})
}

func TestSilentRestartRemovesNoLiveProviderUnderAnyProfile(t *testing.T) {
	const providers = 25
	for name, cfg := range map[string]testfabric.Config{
		"plain": {}, "hardened": {HardenedSA: true}, "mlx4": {MLX4: true},
		"all at once": {HardenedSA: true, MLX4: true, FlowControl: true, GRHRequired: true},
	} {
		for _, age := range []time.Duration{15 * time.Second, 10 * time.Minute} {
			t.Run(fmt.Sprint(name, " after ", age), func(t *testing.T) {
				cfg.Nodes = providers + 2
				sim.Run(t, cfg, func(t *testing.T, w *sim.World) {
					for node := range providers {
						c := w.Start(2 + node)
						sim.Must(c.RegisterService(t.Context(), ib.Service{ID: sim.Store.ID, Lease: ib.LeaseForever}))(t) // no renewal helps
						sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapPortDown}))(t)
						sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
					}
					seen := sim.Watch(t, w.Start(1, trusted).Client, byDefault)
					all := seen.After(age).Providers
					require.Len(t, all, providers)
					w.RestartSM(testfabric.Silent)
					news := seen.After(4 * time.Minute)
					require.Empty(t, news.Removed)
					require.Equal(t, all, news.Providers)
				})
			})
		}
	}
}

// handBackLate has the first SM return while a node's agent cannot put right what that SM has kept.
func handBackLate(w *sim.World, node int) (mend func()) {
	w.SetNodeFaults(node, testfabric.Faults{Loss: 1})
	w.HandOver(0)
	return func() { w.SetNodeFaults(node, testfabric.Faults{}) }
}

func TestWhatAReturningSMHasKeptIsNotBelieved(t *testing.T) {
	sim.Run(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *sim.World) {
		c, other := w.Start(2), sim.Store
		other.ID++
		replaced, released := sim.Must(c.RegisterService(t.Context(), sim.Store))(t), sim.Must(c.RegisterService(t.Context(), other))(t)
		q := ib.ServiceQuery{Name: sim.Store.Name, Interval: time.Second}
		early := sim.Watch(t, w.Start(3).Client, q)
		sim.Pass(time.Second)
		w.HandOver(1)
		sim.Pass(5 * time.Second)
		require.NoError(t, replaced.Replace(t.Context(), sim.Loaded(7)))
		require.NoError(t, released.Close())
		late, right := sim.Watch(t, w.Start(4).Client, q), provider(w, 2, sim.Loaded(7))
		require.Equal(t, right, early.After(15*time.Second).Providers)
		require.Equal(t, right, late.Look().Providers)

		mend := handBackLate(w, 2)
		require.Equal(t, ib.ServiceSet{Providers: doubted(right), Changed: doubted(right)}, early.After(20*time.Second).ServiceSet)
		require.Equal(t, doubted(slices.Concat(provider(w, 2, sim.Store), provider(w, 2, other))), late.Look().Providers, "it never saw that SM's table")

		newcomer := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		require.Equal(t, provider(w, 1, sim.Store), early.After(2*time.Second).Added, "a later change is certain")
		require.NoError(t, newcomer.Close())
		mend()
		require.Equal(t, right, early.After(time.Minute).Providers)
		require.Equal(t, right, late.Look().Providers)
	})
}

func doubted(providers []ib.WatchedProvider) []ib.WatchedProvider {
	providers = slices.Clone(providers)
	for i := range providers {
		providers[i].Doubtful = true
	}
	return providers
}

func TestProviderThatIsNewAtAFailoverIsDoubtfulOnlyForTheGrace(t *testing.T) {
	sim.Run(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *sim.World) {
		sim.Must(w.Start(2).RegisterService(t.Context(), sim.Store))(t)
		seen := sim.Watch(t, w.Start(4).Client, byDefault)
		seen.After(0)
		w.HandOver(1)
		sim.Must(w.Start(3).RegisterService(t.Context(), sim.Store))(t)
		require.Equal(t, slices.Concat(provider(w, 2, sim.Store), doubted(provider(w, 3, sim.Store))), seen.After(13*time.Second).Providers)
		require.Equal(t, provider(w, 3, sim.Store), seen.After(193*time.Second).Changed)
	})
}

func TestFailoverDuringAPollLeavesNobodyDoubtful(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		sim.Must(w.Start(2).RegisterService(t.Context(), sim.Store))(t)
		seen := sim.Watch(t, w.Start(3).Client, sim.EverySecond)
		seen.After(0)
		w.PauseSM()
		sim.Pass(2 * time.Second)
		w.SetNodeFaults(2, testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodSet, sa.AttrServiceRecord) }})
		w.StartSM(1)
		require.Equal(t, doubted(provider(w, 2, sim.Store)), seen.After(2*time.Second).Providers)
		w.SetNodeFaults(2, testfabric.Faults{})
		require.Equal(t, provider(w, 2, sim.Store), seen.After(20*time.Second).Providers)
	})
}
