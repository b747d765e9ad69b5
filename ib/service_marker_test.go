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
)

var (
	byDefault = ib.ServiceQuery{ID: store.ID}
	trusted   = ib.WithSMKey(testfabric.SMKey)
)

func TestWatchersOfAPortShareOneMarkerThatGoesWithTheLast(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		var processes []*host.Process
		for i := range 32 {
			processes = append(processes, w.start(1, trusted))
			watch(t, processes[i].Client, byDefault)
		}
		pass(time.Second)
		require.Equal(t, 2, w.Totals().Services)
		w.RestartSM(testfabric.Silent)
		pass(time.Minute)
		require.Equal(t, ib.Restored, r.State().Status)

		for i, p := range processes {
			require.Equal(t, 2, w.Totals().Services)
			if i%2 == 0 {
				require.NoError(t, p.Close())
			} else {
				p.Kill()
			}
			pass(time.Second)
		}
		require.Equal(t, 1, w.Totals().Services)
	})
}

func TestMarkerOfAPortsLastProcessGoesWithItsLeaseOrTheNextOpen(t *testing.T) {
	for _, interval := range []time.Duration{0, 24 * time.Hour} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			killAWatcher := func() {
				c := w.start(1)
				watch(t, c.Client, ib.ServiceQuery{ID: store.ID, Interval: interval}).after(time.Minute)
				w.RestartSM() // after which the agent has written the marker, with its long lease
				pass(2 * time.Second)
				c.Kill()
				require.Equal(t, 1, w.Totals().Services)
			}
			killAWatcher()
			pass(ib.DefaultLease)
			require.Zero(t, w.Totals())
			killAWatcher()
			require.NoError(t, w.start(1).Close())
			require.Zero(t, w.Totals())
		})
	}
}

func TestEveryWatcherOfAPortReportsARemovalAtOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		var all []*watcher
		for range 3 {
			all = append(all, watch(t, w.start(2).Client, byDefault))
		}
		for range 15 { // across several renewals of the stamp
			r := must(c.RegisterService(t.Context(), store))(t)
			pass(26 * time.Second)
			require.NoError(t, r.Close())
			pass(13 * time.Second)
			for _, seen := range all {
				require.Equal(t, w.provider(1, store), seen.look().Removed)
			}
		}
	})
}

func TestWatchWithNoRunDirectoryKeepsTheMarkerItself(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		w.folders[2].SetFull(true)
		c := w.start(2)
		_, err := c.RegisterService(t.Context(), store)
		require.ErrorIs(t, err, ib.ErrRunDir)
		seen := watch(t, c.Client, everySecond)
		require.Len(t, seen.after(10*time.Minute).Added, 1)
		require.NoError(t, r.Close())
		require.Equal(t, w.provider(1, store), seen.after(2*time.Second).Removed)
		seen.stop()
		require.Zero(t, w.Totals())
	})
}

func TestWatchLeavesAMissingMarkerForTheAgentsProbeToFind(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		watch(t, c.Client, everySecond).after(0)
		r := must(c.RegisterService(t.Context(), ib.Service{ID: store.ID, Lease: ib.LeaseForever}))(t)
		for range 10 {
			w.RestartSM(testfabric.Silent)
			pass(42 * time.Second)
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
				simulate(t, cfg, func(t *testing.T, w *world) {
					for node := range providers {
						c := w.start(2 + node)
						must(c.RegisterService(t.Context(), ib.Service{ID: store.ID, Lease: ib.LeaseForever}))(t) // no renewal helps
						must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapPortDown}))(t)
						must(c.Join(t.Context(), creatable(1)))(t)
					}
					seen := watch(t, w.start(1, trusted).Client, byDefault)
					all := seen.after(age).Providers
					require.Len(t, all, providers)
					w.RestartSM(testfabric.Silent)
					news := seen.after(4 * time.Minute)
					require.Empty(t, news.Removed)
					require.Equal(t, all, news.Providers)
				})
			})
		}
	}
}

// handBackLate has the first SM return while a node's agent cannot put right what that SM has kept.
func (w *world) handBackLate(node int) (mend func()) {
	w.SetNodeFaults(node, testfabric.Faults{Loss: 1})
	w.HandOver(0)
	return func() { w.SetNodeFaults(node, testfabric.Faults{}) }
}

func TestWhatAReturningSMHasKeptIsNotBelieved(t *testing.T) {
	simulate(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *world) {
		c, other := w.start(2), store
		other.ID++
		replaced, released := must(c.RegisterService(t.Context(), store))(t), must(c.RegisterService(t.Context(), other))(t)
		q := ib.ServiceQuery{Name: store.Name, Interval: time.Second}
		early := watch(t, w.start(3).Client, q)
		pass(time.Second)
		w.HandOver(1)
		pass(5 * time.Second)
		require.NoError(t, replaced.Replace(t.Context(), loaded(7)))
		require.NoError(t, released.Close())
		late, right := watch(t, w.start(4).Client, q), w.provider(2, loaded(7))
		require.Equal(t, right, early.after(15*time.Second).Providers)
		require.Equal(t, right, late.look().Providers)

		mend := w.handBackLate(2)
		require.Equal(t, ib.ServiceSet{Providers: doubted(right), Changed: doubted(right)}, early.after(20*time.Second).ServiceSet)
		require.Equal(t, doubted(slices.Concat(w.provider(2, store), w.provider(2, other))), late.look().Providers, "it never saw that SM's table")

		newcomer := must(w.start(1).RegisterService(t.Context(), store))(t)
		require.Equal(t, w.provider(1, store), early.after(2*time.Second).Added, "a later change is certain")
		require.NoError(t, newcomer.Close())
		mend()
		require.Equal(t, right, early.after(time.Minute).Providers)
		require.Equal(t, right, late.look().Providers)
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
	simulate(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *world) {
		must(w.start(2).RegisterService(t.Context(), store))(t)
		seen := watch(t, w.start(4).Client, byDefault)
		seen.after(0)
		w.HandOver(1)
		must(w.start(3).RegisterService(t.Context(), store))(t)
		require.Equal(t, slices.Concat(w.provider(2, store), doubted(w.provider(3, store))), seen.after(13*time.Second).Providers)
		require.Equal(t, w.provider(3, store), seen.after(193*time.Second).Changed)
	})
}

func TestFailoverDuringAPollLeavesNobodyDoubtful(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		must(w.start(2).RegisterService(t.Context(), store))(t)
		seen := watch(t, w.start(3).Client, everySecond)
		seen.after(0)
		w.PauseSM()
		pass(2 * time.Second)
		w.SetNodeFaults(2, testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodSet, sa.AttrServiceRecord) }})
		w.StartSM(1)
		require.Equal(t, doubted(w.provider(2, store)), seen.after(2*time.Second).Providers)
		w.SetNodeFaults(2, testfabric.Faults{})
		require.Equal(t, w.provider(2, store), seen.after(20*time.Second).Providers)
	})
}
