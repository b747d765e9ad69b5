package ib_test

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var (
	store       = ib.Service{ID: 0x1000, Name: "store", PKey: mad.DefaultPKey, Lease: ib.DefaultLease}
	everySecond = ib.ServiceQuery{ID: store.ID, Interval: time.Second}
)

// A watcher keeps what a loop over WatchServices gets.
type watcher struct {
	stop func()

	mu   sync.Mutex
	news watchNews
}

// watchNews has the latest Providers, and the differences and errors since the last look.
type watchNews struct {
	ib.ServiceSet
	sets int
	errs []error
}

func watch(t *testing.T, c *ib.Client, q ib.ServiceQuery) *watcher {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	w := &watcher{stop: func() { cancel(); <-done }}
	t.Cleanup(w.stop)
	go func() {
		defer close(done)
		for set, err := range c.WatchServices(ctx, q) {
			w.mu.Lock()
			n := &w.news
			n.Providers = set.Providers
			n.Added, n.Changed, n.Removed = append(n.Added, set.Added...), append(n.Changed, set.Changed...), append(n.Removed, set.Removed...)
			if err != nil {
				n.errs = append(n.errs, err)
			} else {
				n.sets++
			}
			w.mu.Unlock()
		}
	}()
	return w
}

func (w *watcher) look() watchNews {
	w.mu.Lock()
	defer w.mu.Unlock()
	news := w.news
	w.news = watchNews{ServiceSet: ib.ServiceSet{Providers: news.Providers}}
	return news
}

func (w *watcher) after(d time.Duration) watchNews {
	pass(d)
	return w.look()
}

func (w *world) provider(node int, s ib.Service) []ib.WatchedProvider {
	return []ib.WatchedProvider{{Provider: ib.Provider{GID: w.GID(node), Service: s}}}
}

func TestWatchGivesTheWholeSetAndThenWhatDiffers(t *testing.T) {
	for _, q := range []ib.ServiceQuery{{ID: store.ID}, {Name: store.Name}, {ID: store.ID, Name: store.Name}, {All: true}} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			q.Interval = time.Second
			first := must(w.start(1).RegisterService(t.Context(), store))(t)
			seen := watch(t, w.start(3).Client, q)
			require.Equal(t, ib.ServiceSet{Providers: w.provider(1, store), Added: w.provider(1, store)}, seen.after(0).ServiceSet)

			second := must(w.start(2).RegisterService(t.Context(), store))(t)
			require.Equal(t, w.provider(2, store), seen.after(2*time.Second).Added)
			require.Zero(t, seen.after(20*time.Minute).sets, "a renewal is no change")

			busy := loaded(7)
			require.NoError(t, first.Replace(t.Context(), busy))
			require.NoError(t, second.Close())
			changed := w.provider(1, busy)
			require.Equal(t, ib.ServiceSet{Providers: changed, Changed: changed, Removed: w.provider(2, store)}, seen.after(2*time.Second).ServiceSet)

			require.NoError(t, first.Close())
			require.Equal(t, ib.ServiceSet{Removed: changed}, seen.after(2*time.Second).ServiceSet, "an empty table is no sign of a restart")
			seen.stop()
			require.Zero(t, w.Totals())
		})
	}
}

func TestWatchOfNothingSaysSoAndTakesIDZeroForAnID(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		must(w.start(1).RegisterService(t.Context(), store))(t)
		require.Equal(t, watchNews{sets: 1}, watch(t, w.start(2).Client, ib.ServiceQuery{}).after(time.Minute))
	})
}

func TestWatchRemovesNobodyWhenTheSAForgets(t *testing.T) {
	for name, upset := range map[string]func(w *world){
		"restart":         func(w *world) { w.RestartSM() },
		"silent restart":  func(w *world) { w.RestartSM(testfabric.Silent) },
		"failover":        func(w *world) { w.StartSM(2) },
		"silent failover": func(w *world) { w.StartSM(2, testfabric.Silent) },
		"long outage":     func(w *world) { w.StopSM(); pass(10 * time.Minute); w.RestartSM(testfabric.Silent) },
		"long pause":      func(w *world) { w.PauseSM(); pass(10 * time.Minute); w.ResumeSM() },
		"short pause":     func(w *world) { w.PauseSM(); pass(3 * time.Second); w.ResumeSM() },
		"silent restarts in a row": func(w *world) {
			for range 20 {
				w.RestartSM(testfabric.Silent)
				pass(10 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *world) {
				// The short lease is back within seconds, so a provider that is listed says nothing of the others.
				for i, lease := range []time.Duration{3 * time.Second, 0, ib.LeaseForever} {
					must(w.start(1+i).RegisterService(t.Context(), ib.Service{ID: store.ID, Lease: lease}))(t)
				}
				seen := watch(t, w.start(4).Client, everySecond)
				all := seen.after(0).Providers
				require.Len(t, all, 3)
				upset(w)
				news := seen.after(3 * time.Minute)
				require.Empty(t, news.Removed)
				require.Empty(t, news.Added)
				require.Equal(t, all, news.Providers)
			})
		})
	}
}

func TestProviderThatDoesNotComeBackIsDoubtfulForItsGrace(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		dead := w.start(1)
		must(dead.RegisterService(t.Context(), store))(t)
		seen := watch(t, w.start(3).Client, everySecond)
		seen.after(0)
		dead.Kill()
		w.RestartSM()
		doubtful := w.provider(1, store)
		doubtful[0].Doubtful = true
		require.Equal(t, ib.ServiceSet{Providers: doubtful, Changed: doubtful}, seen.after(2*time.Second).ServiceSet)

		visitor := must(w.start(2).RegisterService(t.Context(), store))(t)
		seen.after(3 * time.Second)
		require.NoError(t, visitor.Close())
		require.Equal(t, w.provider(2, store), seen.after(2*time.Second).Removed, "this SA has forgotten nothing of that one")

		require.Empty(t, seen.after(172*time.Second).Removed)
		require.Equal(t, ib.ServiceSet{Removed: doubtful}, seen.after(6*time.Second).ServiceSet)
	})
}

func TestOutageIsAnErrorBesideTheLastProvidersAndTheWatchGoesOn(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		must(w.start(1).RegisterService(t.Context(), store))(t)
		c := w.start(2)
		seen := watch(t, c.Client, everySecond)
		seen.after(0)
		for cause, set := range map[error]func(up bool){
			ib.ErrPortDown: func(up bool) { w.SetLink(2, up) },
			ib.ErrNoSA:     func(up bool) { w.SetNodeFaults(2, map[bool]testfabric.Faults{false: {Loss: 1}}[up]) },
		} {
			set(false)
			require.NotEmpty(t, seen.after(17*time.Second).errs, "a pause, 3 s if a marker is due, and 12 s for the table")
			news := seen.after(10 * time.Minute)
			require.ErrorIs(t, news.errs[0], cause)
			require.Less(t, len(news.errs), 90, "polls back off")
			require.Equal(t, ib.ServiceSet{Providers: w.provider(1, store)}, news.ServiceSet)
			set(true)
			require.Equal(t, 1, seen.after(time.Minute).sets, "the end of the outage is news")
		}
		require.NoError(t, c.Close())
		require.ErrorIs(t, seen.after(0).errs[0], ib.ErrClosed)
		pass(10 * time.Minute)
		require.Equal(t, 1, w.Totals().Services)
	})
}

func TestProviderWithNoPathIsMarkedAndHasNoneInTheCache(t *testing.T) {
	const providers = 10
	simulate(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *world) {
		for node := range providers {
			must(w.start(node).RegisterService(t.Context(), store))(t)
		}
		c := w.start(providers)
		seen, unplugged := watch(t, c.Client, everySecond), w.provider(7, store)
		seen.after(0)
		require.Equal(t, w.LID(7), must(c.PathTo(t.Context(), unplugged[0].Provider))(t).DLID)

		w.SetLink(7, false)
		unplugged[0].NoPath = true
		require.Equal(t, unplugged, seen.after(4*time.Second).Changed, "three polls cover ten ports")
		_, err := c.PathTo(t.Context(), unplugged[0].Provider)
		require.ErrorIs(t, err, sa.StatusNoRecords)

		w.SetLink(7, true)
		require.Equal(t, w.provider(7, store), seen.after(5*time.Second).Changed)
		require.Equal(t, w.LID(7), must(c.PathTo(t.Context(), unplugged[0].Provider))(t).DLID)
	})
}

func TestLostLinkIsFoundWithinSixPollsAmongManyProviders(t *testing.T) {
	const providers = 100
	simulate(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *world) {
		for node := range providers {
			must(w.start(node).RegisterService(t.Context(), store))(t)
		}
		seen := watch(t, w.start(providers).Client, everySecond)
		seen.after(2 * time.Second)
		for node := 1; node < providers; node++ {
			w.SetLink(node, false)
		}
		require.Len(t, seen.after(7500*time.Millisecond).Changed, providers-1)
	})
}

func TestPathsThatGetNoAnswerHoldUpNoOtherNews(t *testing.T) {
	simulate(t, testfabric.Config{Nodes: 5}, func(t *testing.T, w *world) {
		for _, node := range []int{1, 2} {
			must(w.start(node).RegisterService(t.Context(), store))(t)
		}
		ignored := w.GID(1)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
			return e.Is(mad.MethodGet, sa.AttrPathRecord) && bytes.Contains(e.Data, ignored[:])
		}})
		c, seen := w.start(3), watch(t, w.start(4).Client, everySecond)
		seen.after(2 * time.Second)
		for range 10 {
			r := must(c.RegisterService(t.Context(), store))(t)
			require.Len(t, seen.after(2*time.Second).Added, 1)
			require.NoError(t, r.Close())
			require.Len(t, seen.after(2*time.Second).Removed, 1)
		}
		w.SetLink(2, false)
		require.Len(t, seen.after(4*time.Second).Changed, 1)
	})
}

func TestQueryThatKeepsFailingCostsTheClientsOtherWatchesNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return bytes.Contains(e.Data, []byte("ignored")) }})
		dead, c := w.start(1), w.start(3).Client
		must(dead.RegisterService(t.Context(), store))(t)
		failing, seen := watch(t, c, ib.ServiceQuery{Name: "ignored", Interval: time.Second}), watch(t, c, everySecond)
		require.NotEmpty(t, failing.after(time.Minute).errs)
		dead.Kill()
		w.RestartSM(testfabric.Silent)
		require.Len(t, seen.after(4*time.Minute).Removed, 1, "its grace does not begin again and again")
	})
}

func TestGraceDoesNotRunDuringAnOutage(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		dead := w.start(1)
		must(dead.RegisterService(t.Context(), store))(t)
		seen := watch(t, w.start(3).Client, everySecond)
		seen.after(0)
		dead.Kill()
		w.RestartSM(testfabric.Silent)
		require.True(t, seen.after(5 * time.Second).Providers[0].Doubtful)
		w.PauseSM()
		pass(time.Minute)
		w.ResumeSM()
		require.Empty(t, seen.after(175*time.Second).Removed)
		require.Len(t, seen.after(70*time.Second).Removed, 1)
	})
}

func TestProviderThatIsSlowToRenewAfterAnOutageIsNotRemoved(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		s := store
		s.Lease = 50 * time.Second
		must(w.start(1).RegisterService(t.Context(), s))(t)
		seen, silence := watch(t, w.start(2).Client, everySecond), testfabric.Faults{Loss: 1}
		seen.after(0)
		w.SetNodeFaults(1, silence)
		w.SetNodeFaults(2, silence)
		pass(18 * time.Second)
		w.SetNodeFaults(2, testfabric.Faults{}) // the SA is back, and has the record, but the provider has yet to try again
		news := seen.after(37 * time.Second)
		require.Empty(t, news.Removed)
		require.True(t, news.Providers[0].Doubtful)
		w.SetNodeFaults(1, testfabric.Faults{})
		require.Equal(t, w.provider(1, s), seen.after(time.Minute).Providers)
	})
}

func TestNewKeyIsNoChangeToAWatcherThatTheSATrusts(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		seen := watch(t, w.start(2, ib.WithSMKey(testfabric.SMKey)).Client, everySecond)
		seen.after(0)
		keyed := store
		keyed.Key[0] = 7
		require.NoError(t, r.Replace(t.Context(), keyed))
		require.Zero(t, seen.after(time.Minute).sets)
	})
}

// docs/services.md gives the load at 10,000 watchers from these counts.
func TestWatchersOfOneQueryShareOnePollOfBoundedCost(t *testing.T) {
	const providers = 20
	simulate(t, testfabric.Config{Nodes: providers + 1}, func(t *testing.T, w *world) {
		for node := range providers {
			must(w.start(node).RegisterService(t.Context(), store))(t)
		}
		c := w.start(providers)
		for range 50 {
			require.Len(t, watch(t, c.Client, ib.ServiceQuery{ID: store.ID}).after(0).Added, providers)
		}
		w.ResetLog()
		pass(time.Hour)
		polls := w.Count(mad.MethodGetTable, sa.AttrServiceRecord)
		require.InDelta(t, 360, polls, 20)
		require.Equal(t, 4*polls, w.Count(mad.MethodGet, sa.AttrPathRecord))
		const stamps, probes = 30, 120 // a Get and a Set every 2 minutes, and the agent's Get every 30 s
		require.InDelta(t, 6*polls+2*stamps+probes, len(w.sentBy(providers)), 25)
		require.Equal(t, providers+1, w.Totals().Services)
		require.NoError(t, c.Close())
		require.Equal(t, providers, w.Totals().Services)
	})
}

func TestLookupsSayThatAHardenedSAIgnoresThem(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *world) {
		c := w.start(1)
		must(c.RegisterService(t.Context(), store))(t)
		_, err := c.ServicesByID(t.Context(), store.ID)
		for _, err := range []error{err, watch(t, c.Client, everySecond).after(time.Minute).errs[0]} {
			require.ErrorIs(t, err, sa.ErrIgnored)
			require.NotErrorIs(t, err, ib.ErrNoSA)
			require.ErrorContains(t, err, "hardened")
		}
		withKey := w.start(2, trusted)
		require.Equal(t, w.provider(1, store), watch(t, withKey.Client, everySecond).after(0).Providers)
	})
}

func TestInvalidQueryEndsTheWatchAndSendsNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		for _, q := range []ib.ServiceQuery{
			{Name: strings.Repeat("x", 65)}, {Interval: 5}, {Interval: -time.Second}, {Interval: 1<<63 - 1}, {Grace: 60}, {All: true, ID: 1},
		} {
			errs := watch(t, c.Client, q).after(time.Minute).errs
			require.Len(t, errs, 1)
			require.ErrorIs(t, errs[0], ib.ErrInvalid)
		}
		require.Empty(t, w.sentBy(1))
	})
}

func TestWatchWithNoMarkerRemovesOnlyAfterTheGrace(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.From == 2 && e.Is(mad.MethodSet, sa.AttrServiceRecord) }})
		seen := watch(t, w.start(2).Client, ib.ServiceQuery{ID: store.ID, Interval: time.Second, Grace: 30 * time.Second})
		require.Len(t, seen.after(10*time.Minute).Added, 1)
		require.NoError(t, r.Close())
		require.True(t, seen.after(25 * time.Second).Providers[0].Doubtful)
		require.Len(t, seen.after(25*time.Second).Removed, 1)
	})
}

func TestSlowLoopGetsOnlyTheNetDifference(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		for set, err := range w.start(3).WatchServices(t.Context(), everySecond) {
			require.NoError(t, err)
			if len(set.Added) == 0 {
				require.Equal(t, ib.ServiceSet{Providers: w.provider(1, loaded(2)), Changed: w.provider(1, loaded(2))}, set)
				break
			}
			set.Providers[0].Name = "the receiver's to keep"
			visitor := must(w.start(2).RegisterService(t.Context(), store))(t)
			for load := range uint32(3) {
				require.NoError(t, r.Replace(t.Context(), loaded(load)))
				pass(2 * time.Second)
			}
			require.NoError(t, visitor.Close())
			pass(2 * time.Second)
		}
		require.Equal(t, 1, w.Totals().Services, "a break ends the poll, and takes the marker away")
	})
}
