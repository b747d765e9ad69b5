package ib_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func provider(w *sim.World, node int, s ib.Service) []ib.WatchedProvider {
	return []ib.WatchedProvider{{Provider: ib.Provider{GID: w.GID(node), Service: s}}}
}

func TestWatchGivesTheWholeSetAndThenWhatDiffers(t *testing.T) {
	for _, q := range []ib.ServiceQuery{{ID: sim.Store.ID}, {Name: sim.Store.Name}, {ID: sim.Store.ID, Name: sim.Store.Name}, {All: true}} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			q.Interval = time.Second
			first := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
			seen := sim.Watch(t, w.Start(3).Client, q)
			require.Equal(t, ib.ServiceSet{Providers: provider(w, 1, sim.Store), Added: provider(w, 1, sim.Store)}, seen.After(0).ServiceSet)

			second := sim.Must(w.Start(2).RegisterService(t.Context(), sim.Store))(t)
			require.Equal(t, provider(w, 2, sim.Store), seen.After(2*time.Second).Added)
			require.Zero(t, seen.After(20*time.Minute).Sets, "a renewal is no change")

			busy := sim.Loaded(7)
			require.NoError(t, first.Replace(t.Context(), busy))
			require.NoError(t, second.Close())
			changed := provider(w, 1, busy)
			require.Equal(t, ib.ServiceSet{Providers: changed, Changed: changed, Removed: provider(w, 2, sim.Store)}, seen.After(2*time.Second).ServiceSet)

			require.NoError(t, first.Close())
			require.Equal(t, ib.ServiceSet{Removed: changed}, seen.After(2*time.Second).ServiceSet, "an empty table is no sign of a restart")
			seen.Stop()
			require.Zero(t, w.Totals())
		})
	}
}

func TestWatchOfNothingSaysSoAndTakesIDZeroForAnID(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		require.Equal(t, sim.WatchNews{Sets: 1}, sim.Watch(t, w.Start(2).Client, ib.ServiceQuery{}).After(time.Minute))
	})
}

func TestWatchRemovesNobodyWhenTheSAForgets(t *testing.T) {
	for name, upset := range map[string]func(w *sim.World){
		"restart":         func(w *sim.World) { w.RestartSM() },
		"silent restart":  func(w *sim.World) { w.RestartSM(testfabric.Silent) },
		"failover":        func(w *sim.World) { w.StartSM(2) },
		"silent failover": func(w *sim.World) { w.StartSM(2, testfabric.Silent) },
		"long outage":     func(w *sim.World) { w.StopSM(); sim.Pass(10 * time.Minute); w.RestartSM(testfabric.Silent) },
		"long pause":      func(w *sim.World) { w.PauseSM(); sim.Pass(10 * time.Minute); w.ResumeSM() },
		"short pause":     func(w *sim.World) { w.PauseSM(); sim.Pass(3 * time.Second); w.ResumeSM() },
		"silent restarts in a row": func(w *sim.World) {
			for range 20 {
				w.RestartSM(testfabric.Silent)
				sim.Pass(10 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *sim.World) {
				// The short lease is back within seconds, so a provider that is listed says nothing of the others.
				for i, lease := range []time.Duration{3 * time.Second, 0, ib.LeaseForever} {
					sim.Must(w.Start(1+i).RegisterService(t.Context(), ib.Service{ID: sim.Store.ID, Lease: lease}))(t)
				}
				seen := sim.Watch(t, w.Start(4).Client, sim.EverySecond)
				all := seen.After(0).Providers
				require.Len(t, all, 3)
				upset(w)
				news := seen.After(3 * time.Minute)
				require.Empty(t, news.Removed)
				require.Empty(t, news.Added)
				require.Equal(t, all, news.Providers)
			})
		})
	}
}

func TestProviderThatDoesNotComeBackIsDoubtfulForItsGrace(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		dead := w.Start(1)
		sim.Must(dead.RegisterService(t.Context(), sim.Store))(t)
		seen := sim.Watch(t, w.Start(3).Client, sim.EverySecond)
		seen.After(0)
		dead.Kill()
		w.RestartSM()
		doubtful := provider(w, 1, sim.Store)
		doubtful[0].Doubtful = true
		require.Equal(t, ib.ServiceSet{Providers: doubtful, Changed: doubtful}, seen.After(2*time.Second).ServiceSet)

		visitor := sim.Must(w.Start(2).RegisterService(t.Context(), sim.Store))(t)
		seen.After(3 * time.Second)
		require.NoError(t, visitor.Close())
		require.Equal(t, provider(w, 2, sim.Store), seen.After(2*time.Second).Removed, "this SA has forgotten nothing of that one")

		require.Empty(t, seen.After(172*time.Second).Removed)
		require.Equal(t, ib.ServiceSet{Removed: doubtful}, seen.After(6*time.Second).ServiceSet)
	})
}

func TestOutageIsAnErrorBesideTheLastProvidersAndTheWatchGoesOn(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		c := w.Start(2)
		seen := sim.Watch(t, c.Client, sim.EverySecond)
		seen.After(0)
		for cause, set := range map[error]func(up bool){
			ib.ErrPortDown: func(up bool) { w.SetLink(2, up) },
			ib.ErrNoSA:     func(up bool) { w.SetNodeFaults(2, map[bool]testfabric.Faults{false: {Loss: 1}}[up]) },
		} {
			set(false)
			require.NotEmpty(t, seen.After(17*time.Second).Errs, "a pause, 3 s if a marker is due, and 12 s for the table")
			news := seen.After(10 * time.Minute)
			require.ErrorIs(t, news.Errs[0], cause)
			require.Less(t, len(news.Errs), 90, "polls back off")
			require.Equal(t, ib.ServiceSet{Providers: provider(w, 1, sim.Store)}, news.ServiceSet)
			set(true)
			require.Equal(t, 1, seen.After(time.Minute).Sets, "the end of the outage is news")
		}
		require.NoError(t, c.Close())
		require.ErrorIs(t, seen.After(0).Errs[0], ib.ErrClosed)
		sim.Pass(10 * time.Minute)
		require.Equal(t, 1, w.Totals().Services)
	})
}

func TestProviderWithNoPathIsMarkedAndHasNoneInTheCache(t *testing.T) {
	const providers = 10
	sim.Run(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *sim.World) {
		for node := range providers {
			sim.Must(w.Start(node).RegisterService(t.Context(), sim.Store))(t)
		}
		c := w.Start(providers)
		seen, unplugged := sim.Watch(t, c.Client, sim.EverySecond), provider(w, 7, sim.Store)
		seen.After(0)
		require.Equal(t, w.LID(7), sim.Must(c.PathTo(t.Context(), unplugged[0].Provider))(t).DLID)

		w.SetLink(7, false)
		unplugged[0].NoPath = true
		require.Equal(t, unplugged, seen.After(4*time.Second).Changed, "three polls cover ten ports")
		_, err := c.PathTo(t.Context(), unplugged[0].Provider)
		require.ErrorIs(t, err, sa.StatusNoRecords)

		w.SetLink(7, true)
		require.Equal(t, provider(w, 7, sim.Store), seen.After(5*time.Second).Changed)
		require.Equal(t, w.LID(7), sim.Must(c.PathTo(t.Context(), unplugged[0].Provider))(t).DLID)
	})
}

func TestLostLinkIsFoundWithinSixPollsAmongManyProviders(t *testing.T) {
	const providers = 100
	sim.Run(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *sim.World) {
		for node := range providers {
			sim.Must(w.Start(node).RegisterService(t.Context(), sim.Store))(t)
		}
		seen := sim.Watch(t, w.Start(providers).Client, sim.EverySecond)
		seen.After(2 * time.Second)
		for node := 1; node < providers; node++ {
			w.SetLink(node, false)
		}
		require.Len(t, seen.After(7500*time.Millisecond).Changed, providers-1)
	})
}

func TestPathsThatGetNoAnswerHoldUpNoOtherNews(t *testing.T) {
	sim.Run(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *sim.World) {
		for _, node := range []int{1, 2} {
			sim.Must(w.Start(node).RegisterService(t.Context(), sim.Store))(t)
		}
		ignored := w.GID(1)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
			return e.Is(mad.MethodGet, sa.AttrPathRecord) && bytes.Contains(e.Data, ignored[:])
		}})
		c, seen := w.Start(3), sim.Watch(t, w.Start(4).Client, sim.EverySecond)
		seen.After(2 * time.Second)
		for range 10 {
			r := sim.Must(c.RegisterService(t.Context(), sim.Store))(t)
			require.Len(t, seen.After(2*time.Second).Added, 1)
			require.NoError(t, r.Close())
			require.Len(t, seen.After(2*time.Second).Removed, 1)
		}
		w.SetLink(2, false)
		require.Len(t, seen.After(4*time.Second).Changed, 1)
	})
}

func TestQueryThatKeepsFailingCostsTheClientsOtherWatchesNothing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return bytes.Contains(e.Data, []byte("ignored")) }})
		dead, c := w.Start(1), w.Start(3).Client
		sim.Must(dead.RegisterService(t.Context(), sim.Store))(t)
		failing, seen := sim.Watch(t, c, ib.ServiceQuery{Name: "ignored", Interval: time.Second}), sim.Watch(t, c, sim.EverySecond)
		require.NotEmpty(t, failing.After(time.Minute).Errs)
		dead.Kill()
		w.RestartSM(testfabric.Silent)
		require.Len(t, seen.After(4*time.Minute).Removed, 1, "its grace does not begin again and again")
	})
}

func TestGraceDoesNotRunDuringAnOutage(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		dead := w.Start(1)
		sim.Must(dead.RegisterService(t.Context(), sim.Store))(t)
		seen := sim.Watch(t, w.Start(3).Client, sim.EverySecond)
		seen.After(0)
		dead.Kill()
		w.RestartSM(testfabric.Silent)
		require.True(t, seen.After(5 * time.Second).Providers[0].Doubtful)
		w.PauseSM()
		sim.Pass(time.Minute)
		w.ResumeSM()
		require.Empty(t, seen.After(175*time.Second).Removed)
		require.Len(t, seen.After(70*time.Second).Removed, 1)
	})
}

func TestProviderThatIsSlowToRenewAfterAnOutageIsNotRemoved(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		s := sim.Store
		s.Lease = 50 * time.Second
		sim.Must(w.Start(1).RegisterService(t.Context(), s))(t)
		seen, silence := sim.Watch(t, w.Start(2).Client, sim.EverySecond), testfabric.Faults{Loss: 1}
		seen.After(0)
		w.SetNodeFaults(1, silence)
		w.SetNodeFaults(2, silence)
		sim.Pass(18 * time.Second)
		w.SetNodeFaults(2, testfabric.Faults{}) // the SA is back, and has the record, but the provider has yet to try again
		news := seen.After(37 * time.Second)
		require.Empty(t, news.Removed)
		require.True(t, news.Providers[0].Doubtful)
		w.SetNodeFaults(1, testfabric.Faults{})
		require.Equal(t, provider(w, 1, s), seen.After(time.Minute).Providers)
	})
}

func TestNewKeyIsNoChangeToAWatcherThatTheSATrusts(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		seen := sim.Watch(t, w.Start(2, ib.WithSMKey(testfabric.SMKey)).Client, sim.EverySecond)
		seen.After(0)
		keyed := sim.Store
		keyed.Key[0] = 7
		require.NoError(t, r.Replace(t.Context(), keyed))
		require.Zero(t, seen.After(time.Minute).Sets)
	})
}

// docs/internals/design-notes.md gives the load at 10,000 watchers from these counts.
func TestWatchersOfOneQueryShareOnePollOfBoundedCost(t *testing.T) {
	const providers = 20
	sim.Run(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *sim.World) {
		for node := range providers {
			sim.Must(w.Start(node).RegisterService(t.Context(), sim.Store))(t)
		}
		c := w.Start(providers)
		for range 50 {
			require.Len(t, sim.Watch(t, c.Client, ib.ServiceQuery{ID: sim.Store.ID}).After(0).Added, providers)
		}
		w.ResetLog()
		sim.Pass(time.Hour)
		polls := w.Count(mad.MethodGetTable, sa.AttrServiceRecord)
		require.InDelta(t, 360, polls, 20)
		require.Equal(t, 4*polls, w.Count(mad.MethodGet, sa.AttrPathRecord))
		const stamps, probes = 30, 120 // a Get and a Set every 2 minutes, and the agent's Get every 30 s
		require.InDelta(t, 6*polls+2*stamps+probes, len(w.SentBy(providers)), 25)
		require.Equal(t, providers+1, w.Totals().Services)
		require.NoError(t, c.Close())
		require.Equal(t, providers, w.Totals().Services)
	})
}

func TestLookupsSayThatAHardenedSAIgnoresThem(t *testing.T) {
	sim.Run(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.RegisterService(t.Context(), sim.Store))(t)
		_, err := c.ServicesByID(t.Context(), sim.Store.ID)
		for _, err := range []error{err, sim.Watch(t, c.Client, sim.EverySecond).After(time.Minute).Errs[0]} {
			require.ErrorIs(t, err, sa.ErrIgnored)
			require.NotErrorIs(t, err, ib.ErrNoSA)
			require.ErrorContains(t, err, "hardened")
		}
		withKey := w.Start(2, trusted)
		require.Equal(t, provider(w, 1, sim.Store), sim.Watch(t, withKey.Client, sim.EverySecond).After(0).Providers)
	})
}

func TestInvalidQueryEndsTheWatchAndSendsNothing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		for _, q := range []ib.ServiceQuery{
			{Name: strings.Repeat("x", 65)}, {Interval: 5}, {Interval: -time.Second}, {Interval: 1<<63 - 1}, {Grace: 60}, {All: true, ID: 1},
		} {
			errs := sim.Watch(t, c.Client, q).After(time.Minute).Errs
			require.Len(t, errs, 1)
			require.ErrorIs(t, errs[0], ib.ErrInvalid)
		}
		require.Empty(t, w.SentBy(1))
	})
}

func TestWatchWithNoMarkerRemovesOnlyAfterTheGrace(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.From == 2 && e.Is(mad.MethodSet, sa.AttrServiceRecord) }})
		seen := sim.Watch(t, w.Start(2).Client, ib.ServiceQuery{ID: sim.Store.ID, Interval: time.Second, Grace: 30 * time.Second})
		require.Len(t, seen.After(10*time.Minute).Added, 1)
		require.NoError(t, r.Close())
		require.True(t, seen.After(25 * time.Second).Providers[0].Doubtful)
		require.Len(t, seen.After(25*time.Second).Removed, 1)
	})
}

func TestSlowLoopGetsOnlyTheNetDifference(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		for set, err := range w.Start(3).WatchServices(t.Context(), sim.EverySecond) {
			require.NoError(t, err)
			if len(set.Added) == 0 {
				require.Equal(t, ib.ServiceSet{Providers: provider(w, 1, sim.Loaded(2)), Changed: provider(w, 1, sim.Loaded(2))}, set)
				break
			}
			set.Providers[0].Name = "the receiver's to keep"
			visitor := sim.Must(w.Start(2).RegisterService(t.Context(), sim.Store))(t)
			for load := range uint32(3) {
				require.NoError(t, r.Replace(t.Context(), sim.Loaded(load)))
				sim.Pass(2 * time.Second)
			}
			require.NoError(t, visitor.Close())
			sim.Pass(2 * time.Second)
		}
		require.Equal(t, 1, w.Totals().Services, "a break ends the poll, and takes the marker away")
	})
}
