package pressure

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestOneClientsBulkDelaysNeitherAnothersCallsNorItsLease(t *testing.T) {
	const perSecond, bulk = 200, 2000
	const oneWindow = (16 + 2) * time.Second / perSecond // its own request included
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		w.SetSACapacity(perSecond, 10*time.Second)
		bystander, busy := w.Start(1), w.Start(1)
		r := sim.Must(bystander.RegisterService(t.Context(), ib.Service{ID: 7, Lease: 3 * time.Second}))(t)
		var working sync.WaitGroup
		for name, work := range []func(){
			func() {
				for n := range bulk {
					working.Go(func() {
						_, err := busy.Join(t.Context(), sim.Creatable(100+n))
						assert.NoError(t, err)
					})
				}
			},
			func() { w.Event(1, mad.EventPKeyChange); sim.Pass(sim.AfterSpread) },
			func() { working.Go(func() { assert.NoError(t, busy.Close()) }) },
		} {
			work()
			sim.Pass(100 * time.Millisecond)
			var m *ib.Membership
			require.LessOrEqual(t, sim.Timed(func() { m = sim.Must(bystander.Join(t.Context(), sim.Creatable(1)))(t) }), oneWindow+time.Second/perSecond, name)
			require.LessOrEqual(t, sim.Timed(func() { require.NoError(t, m.Close()) }), oneWindow+time.Second/perSecond, name)
			for range 120 {
				sim.Pass(100 * time.Millisecond)
				require.Len(t, w.Services(), 1, name)
				require.True(t, r.State().Status.Active(), name)
			}
			working.Wait()
		}
	})
}

func TestCallForARecordThatIsDeepInAnothersBulkGoesAhead(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		w.SetSACapacity(100, 0)
		bystander, busy := w.Start(1), w.Start(1)
		for n := range 500 {
			go busy.Join(t.Context(), sim.Creatable(n)) //nolint:errcheck // the test ends first
			sim.Pass(0)
		}
		require.Less(t, sim.Timed(func() { sim.Must(bystander.Join(t.Context(), sim.Creatable(499)))(t) }), 200*time.Millisecond)
	})
}

func TestLeasesLastThroughAHandOver(t *testing.T) {
	for _, depart := range sim.Departures {
		sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
			owner, member := w.HoldMany(300)
			r := sim.Must(member.RegisterService(t.Context(), ib.Service{ID: 1 << 40, Lease: 3 * time.Second}))(t)
			w.SetSACapacity(50, 0)
			depart(owner)
			for range 100 {
				sim.Pass(100 * time.Millisecond)
				require.Equal(t, 301, w.Totals().Services)
				require.Equal(t, ib.Held, r.State().Status)
			}
		})
	}
}

func TestRequestThatTheSAIgnoresDelaysNoOtherClient(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		bystander, unlucky := w.Start(1), w.Start(1)
		w.SetNodeFaults(1, testfabric.Faults{Loss: 1, Attr: mad.AttrInformInfo})
		go unlucky.RegisterInform(sim.ContextOf(t, time.Hour), ib.Inform{Trap: 64}) //nolint:errcheck // it never succeeds
		for n := range 100 {
			sim.Pass(1700 * time.Millisecond)
			require.Zero(t, sim.Timed(func() { require.NoError(t, sim.Must(bystander.Join(t.Context(), sim.Creatable(n)))(t).Close()) }))
		}
		w.SetNodeFaults(1, testfabric.Faults{})
	})
}

// requireLeaseKept watches a service of node 1 for a time.
func requireLeaseKept(w *sim.World, r *ib.Registration, id uint64, d time.Duration) {
	w.T.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); sim.Pass(100 * time.Millisecond) {
		_, listed := w.Service(id, w.GID(1), mad.DefaultPKey)
		require.True(w.T, listed, "the lease lapsed")
		require.NoError(w.T, r.State().Err)
	}
}

func TestBulkThatTheSAIgnoresCostsABystanderNothing(t *testing.T) {
	for _, lease := range []time.Duration{3 * time.Second, 10 * time.Second, 2 * time.Minute} {
		sim.Run(t, testfabric.Config{LogLimit: -1, HardenedSA: true, FlowControl: lease != 10*time.Second}, func(t *testing.T, w *sim.World) {
			bystander, busy := w.Start(1), w.Start(1)
			m := sim.Must(bystander.Join(t.Context(), sim.Creatable(9999)))(t)
			r := sim.Must(bystander.RegisterService(t.Context(), ib.Service{ID: 7, Lease: lease}))(t)
			for n := range 600 {
				go busy.Join(sim.ContextOf(t, time.Hour), sim.Creatable(n)) //nolint:errcheck // most are beyond the cap
			}
			requireLeaseKept(w, r, 7, 4*time.Minute)
			require.Equal(t, ib.Held, m.State().Status, "it was taken for an outage")
		})
	}
}

func TestProbeThatTheSAIgnoresHoldsUpNoRenewal(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), ib.Service{ID: 7, Lease: 3 * time.Second}))(t)
		sim.Pass(time.Minute)
		inVain := 0
		w.SetFaults(testfabric.Faults{Delay: 100 * time.Millisecond, Drop: func(e testfabric.Entry) bool {
			isProbe := e.Is(mad.MethodGet, sa.AttrServiceRecord) || e.Is(mad.MethodGetTable, sa.AttrServiceRecord)
			if isProbe {
				inVain++
			}
			return isProbe || e.Is(mad.MethodSet, sa.AttrMCMemberRecord)
		}})
		requireLeaseKept(w, r, 7, 10*time.Minute)
		require.LessOrEqual(t, inVain, 9)

		// The agent now sets the record in place of a probe, and that must not queue either.
		busy := w.Start(1)
		for n := range 200 {
			go busy.Join(sim.ContextOf(t, time.Hour), sim.Creatable(n)) //nolint:errcheck // it never succeeds
		}
		requireLeaseKept(w, r, 7, 2*time.Minute)
		require.Equal(t, ib.Held, r.State().Status)
	})
}

func TestProbesThatTakeLongerThanTheirIntervalHoldUpNoRenewal(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		w.SetFaults(testfabric.Faults{Delay: 600 * time.Millisecond})
		c := w.Start(1, ib.WithProbeInterval(time.Second/2))
		requireLeaseKept(w, sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Lease: 20 * time.Second}))(t), 7, time.Minute)
	})
}

func TestReplacementThatWaitsBehindBulkHoldsUpNoRenewal(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		c, s := w.Start(1, ib.WithProbeInterval(0)), ib.Service{ID: 7, Lease: 70 * time.Second}
		r := sim.Must(c.RegisterService(t.Context(), s))(t)
		w.SetSACapacity(10, 0)
		for n := range 1000 {
			go c.Join(sim.ContextOf(t, time.Hour), sim.Creatable(n)) //nolint:errcheck // only the queue matters
		}
		sim.Pass(time.Second)
		s.Data8[0] = 1
		go r.Replace(sim.ContextOf(t, time.Hour), s) //nolint:errcheck // its effect is checked
		requireLeaseKept(w, r, 7, 2*time.Minute)
		require.Equal(t, s.Data8, w.Services()[0].Data8)
	})
}

func TestShortLeaseGoesAheadOfLongOnesOfUnknownAge(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		owner, member, bystander := w.Start(1), w.Start(1), w.Start(1)
		for n := range uint64(600) {
			sim.Must(member.RegisterService(t.Context(), ib.Service{ID: 100 + n, Lease: time.Hour}))(t)
		}
		r := sim.Must(bystander.RegisterService(t.Context(), ib.Service{ID: 7, Lease: 3 * time.Second}))(t)
		w.SetSACapacity(100, 0)
		folder := w.Folders[1].Process()
		journal := sim.Must(folder.Read("journal.1"))(t)
		journal[0] ^= 1
		sim.Must(folder.Replace("journal.1", journal))(t)
		owner.Kill()
		requireLeaseKept(w, r, 7, 10*time.Second)
	})
}

func TestFirstRegistrationHasOneDeadlineOfThirtySeconds(t *testing.T) {
	for name, disrupt := range map[string]func(w *sim.World){
		"a silent SA": func(w *sim.World) { w.SetFaults(testfabric.Faults{Loss: 1}) },
		"a link that flaps": func(w *sim.World) {
			w.StopSM()
			for n := range 5 {
				time.AfterFunc(time.Duration(n)*7*time.Second, func() { w.SetLink(1, n%2 == 1) })
			}
		},
	} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			disrupt(w)
			require.Equal(t, 30*time.Second, sim.Timed(func() {
				_, err := c.Join(context.Background(), sim.Creatable(1))
				require.Error(t, err)
				require.NotErrorIs(t, err, sa.ErrIgnored)
			}), name)
		})
	}
}

func TestOwnerOutOfDescriptorsRefusesNewcomersAndKeepsServing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		var served, refused []*host.Process
		for n := range 34 {
			folder := w.Folders[1].Process()
			folder.MaxOpen = 50
			p := sim.Must(host.Start(t.Context(), w.Port(1), folder))(t)
			t.Cleanup(func() { _ = p.Close() })
			if _, err := p.Join(t.Context(), sim.Creatable(n)); err == nil {
				served = append(served, p)
			} else {
				require.ErrorIs(t, err, ib.ErrLimit)
				require.ErrorContains(t, err, "ulimit -n")
				refused = append(refused, p)
			}
		}
		require.NotEmpty(t, refused)
		sim.Pass(time.Minute)
		require.EqualValues(t, 1, served[0].Stats().Agent.Epoch)

		// The successor is as short of them, and those that hold something come first.
		served[0].Kill()
		for _, p := range refused[1:] {
			go p.Join(t.Context(), sim.Creatable(100)) //nolint:errcheck // one of them may get the place
		}
		sim.Pass(time.Minute)
		for _, p := range served[1:] {
			sim.Must(p.Join(t.Context(), sim.Creatable(101)))(t)
			require.EqualValues(t, 2, p.Stats().Agent.Epoch)
		}
		for _, p := range served[1:] {
			if !p.Stats().Owner {
				require.NoError(t, p.Close())
			}
		}
		sim.Pass(time.Second)
		sim.Must(refused[0].Join(t.Context(), sim.Creatable(102)))(t)
	})
}

func TestQueriesFollowTheSMWithoutAPathCache(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.ServicesByID(t.Context(), 1))(t)
		w.SetLink(0, false)
		w.StartSM(2)
		sim.Pass(time.Second)
		require.Zero(t, sim.Timed(func() { sim.Must(c.ServicesByID(t.Context(), 1))(t) }))
	})
}

func TestUpdateInJSONHasItsErrorAsText(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1)))(t)
		w.SetLink(1, false)
		sim.Pass(0)
		var got struct{ Status, Err, MGID string }
		require.NoError(t, json.Unmarshal(sim.Must(json.Marshal(m.State()))(t), &got))
		require.Equal(t, []string{"lost", m.State().Err.Error(), sim.MGID(1).String()}, []string{got.Status, got.Err, got.MGID})
	})
}

func TestRecoveryKeepsMLIDsAndWaitsForNoSpreadOnAnIdleSA(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		var held []*ib.Membership
		for n := range 40 {
			held = append(held, sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t))
		}
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		for range 5 {
			w.RestartSM()
			sim.Pass(40 * time.Millisecond)
			require.False(t, slices.ContainsFunc(held, func(m *ib.Membership) bool { return !m.State().Status.Active() || m.State().Changed() }))
		}
	})
}
