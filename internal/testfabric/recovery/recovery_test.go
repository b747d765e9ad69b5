package recovery

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// requireWorking checks that node 1's trio is at the SA, that its handles say so, and that Reports flow after a Gap.
func requireWorking(w *sim.World, h sim.Trio) {
	t := w.T
	t.Helper()
	require.Equal(t, [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}, h.Statuses())
	group, _ := w.Group(sim.MGID(1))
	require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1)))
	require.Equal(t, group.MLID, h.Group.State().MLID)
	_, listed := w.Service(0x1000, w.GID(1), mad.DefaultPKey)
	require.True(t, listed)
	require.Contains(t, sim.WaitingEvents(t, h.Subscription), ib.Event{Gap: true})
	require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, sim.MGID(7))))
	require.Equal(t, []int{7}, sim.GroupsHeardOf(t, h.Subscription))
}

func TestAllKindsComeBackAfter(t *testing.T) {
	for name, disrupt := range map[string]func(w *sim.World){
		"a restart":        func(w *sim.World) { w.RestartSM(testfabric.ShuffleMLIDs) },
		"a failover":       func(w *sim.World) { w.StartSM(3, testfabric.NoSMChange) },
		"a link flap":      func(w *sim.World) { w.SetLink(1, false); w.SetLink(1, true) },
		"a new LID":        func(w *sim.World) { require.NoError(w.T, w.SetLID(1, 77)) },
		"a new prefix":     func(w *sim.World) { w.SetPrefix(0xfec0 << 48); w.RestartSM() },
		"a moved P_Key":    func(w *sim.World) { w.SetPKeys(1, 0x8123, mad.DefaultPKey) },
		"a replug":         func(w *sim.World) { w.Unplug(1); sim.Pass(time.Minute); w.Plug(1) },
		"a quick replug":   func(w *sim.World) { w.Unplug(1); w.Plug(1) },
		"a long SM outage": func(w *sim.World) { w.StopSM(); sim.Pass(time.Minute); w.RestartSM() },
		"a restart in the middle of recovery": func(w *sim.World) {
			w.SetFaults(testfabric.Faults{Delay: 50 * time.Millisecond})
			for w.RestartSM(); w.Totals() == (testfabric.Totals{}); {
				sim.Pass(time.Millisecond)
			}
			w.RestartSM(testfabric.ShuffleMLIDs)
			w.SetFaults(testfabric.Faults{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
				held := sim.HoldTrio(t, w.Start(1).Client)
				disrupt(w)
				sim.Pass(3 * time.Second)
				requireWorking(w, held)
				require.Zero(t, w.LeavesSent()+w.Count(mad.MethodDelete, sa.AttrServiceRecord))
			})
		})
	}
}

func TestField07SMThatTellsNoOneIsFound(t *testing.T) {
	for homes, within := range map[[2]int]time.Duration{{0, 0}: 41 * time.Second, {2, 3}: 8 * time.Second} {
		sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
			held := sim.HoldTrio(t, w.Start(1).Client)
			for round := range 20 {
				w.StartSM(homes[round%2], testfabric.Silent, testfabric.NoSMChange, testfabric.ShuffleMLIDs)
				sim.Pass(within)
				if ignoresSomeProbe(w) && homes[0] == homes[1] {
					sim.Pass(40 * time.Second) // one turn can go to a probe that tells nothing
				}
				requireWorking(w, held)
			}
		})
	}
}

func TestField08ReregisterBeforeThePortIsActiveWaitsForIt(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		held := sim.HoldTrio(t, w.Start(1).Client)
		w.StopSM()
		w.SetLink(1, false)
		w.SetLink(1, true)
		w.ResetLog()
		w.Event(1, mad.EventClientReregister)
		sim.Pass(10 * time.Second)
		require.Zero(t, w.Attr(1).SMLID)
		require.Empty(t, w.SentBy(1))
		require.ErrorIs(t, held.Group.State().Err, ib.ErrNoSA)

		w.RestartSM(testfabric.Silent)
		sim.Pass(sim.AfterSpread)
		requireWorking(w, held)
	})
}

func TestField09OneKindThatTheSADropsIsFound(t *testing.T) {
	for i, kind := range []testfabric.Records{testfabric.MembershipRecords, testfabric.ServiceRecords, testfabric.SubscriptionRecords} {
		sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
			held := sim.HoldTrio(t, w.Start(1).Client)
			// A renewal that came before the probe would bring the service back unseen.
			require.NoError(t, held.Service.Replace(t.Context(), ib.Service{ID: 0x1000, Name: "metadata", Lease: time.Hour}))
			letAgentsLearn(w)
			w.Forget(1, kind)
			sim.Pass(3*40*time.Second + time.Second)
			require.Equal(t, sim.OneOfEach, w.Totals())
			want := [3]ib.Status{ib.Held, ib.Held, ib.Held}
			want[i] = ib.Restored
			if w.Config.HardenedSA { // a subscription cannot be probed: it is doubted with any other loss, and its own goes unseen
				want[2] = [...]ib.Status{ib.Restored, ib.Restored, ib.Held}[i]
			}
			require.Equal(t, want, held.Statuses())
		})
	}
}

func TestField12RecoveryIsParallelOnANodeAndSpreadOverNodes(t *testing.T) {
	sim.UnderEachProfileWith(t, roomy, func(t *testing.T, w *sim.World) {
		const groups, roundTrip = 500, 20 * time.Millisecond
		c := w.Start(1)
		for n := range groups {
			sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
		}
		w.SetFaults(testfabric.Faults{Delay: roundTrip / 2})
		w.ResetLog()
		w.RestartSM()
		sim.Pass(sim.AfterSpread + groups*roundTrip/5)
		require.Equal(t, groups, w.Totals().Memberships)
		require.Equal(t, groups, w.JoinsSent())
	})
	sim.Run(t, testfabric.Config{Nodes: 101}, func(t *testing.T, w *sim.World) {
		for node := 1; node < w.Nodes(); node++ {
			sim.Must(w.Start(node).Join(t.Context(), sim.Creatable(1)))(t)
		}
		w.SetSACapacity(500, 96*time.Millisecond) // joins come at 333 a second
		w.ResetLog()
		w.RestartSM()
		sim.Pass(2 * time.Second)
		require.Equal(t, 100, w.Totals().Memberships)
		require.Equal(t, 100, w.JoinsSent())
		for _, load := range w.SALoad() {
			require.Zero(t, load.Dropped)
			require.LessOrEqual(t, load.Writes, 35, "in a tenth of a second")
		}
	})
}

func TestProbeSendsOneMADPerIntervalAndNoneForNothing(t *testing.T) {
	for interval, want := range map[time.Duration]int{30 * time.Second: 120, time.Minute: 60, 0: 0} {
		sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
			c := w.Start(1, ib.WithProbeInterval(interval))
			held := sim.HoldTrio(t, c.Client)
			w.ResetLog()
			sim.Pass(time.Hour)
			renewals := w.Count(mad.MethodSet, sa.AttrServiceRecord)
			require.InDelta(t, 27, renewals, 4)
			require.LessOrEqual(t, len(w.SentBy(1)), want+want/8+2*renewals, "a probe may come before each renewal")

			require.NoError(t, held.Service.Close())
			w.ResetLog()
			sim.Pass(time.Hour)
			require.InDelta(t, want, len(w.SentBy(1)), float64(want/8))

			require.NoError(t, held.Group.Close())
			require.NoError(t, held.Subscription.Close())
			w.ResetLog()
			sim.Pass(time.Hour)
			require.Empty(t, w.SentBy(1))
		})
	}
}

func TestProbeIsNotFooledByAGroupThatTheKernelRejoined(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID}))(t)
		m := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		letAgentsLearn(w)
		w.RestartSM(testfabric.Silent, testfabric.ShuffleMLIDs)
		for _, mgid := range []ib.GID{testfabric.BroadcastMGID, sim.MGID(1)} {
			r := sa.MCMemberRecord{MGID: mgid, PortGID: w.GID(1), JoinState: ib.FullMember}
			if mgid == testfabric.BroadcastMGID {
				require.NoError(t, c.SA().Set(t.Context(), &r))
			} else {
				r.QKey, r.PKey = 0x1234, mad.DefaultPKey
				require.NoError(t, c.SA().Set(t.Context(), &r, &r.SL, &r.TClass, &r.FlowLabel))
			}
		}
		sim.Pass(41 * time.Second)
		require.True(t, m.State().MustReattach())

		require.NoError(t, m.Close())
		w.Forget(1, testfabric.MembershipRecords)
		sim.Pass(41 * time.Second)
		require.Equal(t, ib.FullMember, w.JoinState(1, testfabric.BroadcastMGID))
	})
}

func TestReregisterFromAnSAThatForgotNothingChangesNothing(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		held := sim.HoldTrio(t, w.Start(1).Client)
		w.ResetLog()
		w.Event(1, mad.EventClientReregister)
		sim.Pass(sim.AfterSpread)
		require.Len(t, w.SentBy(1), 3, "one Set each")
		require.Equal(t, sim.OneOfEach, w.Totals())
		require.False(t, held.Group.State().Changed())
	})
}

func TestUpdatesTellEachLossAndWhatChanged(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		m := sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1)))(t)
		steps := []func(){
			func() { w.RestartSM(testfabric.ShuffleMLIDs) }, func() {},
			func() { sim.Pass(time.Second); w.SetLink(1, false) }, // at rest, so that no request fails with words of its own
			func() { w.StopSM(); w.SetLink(1, true) },
			func() { require.NoError(t, m.Close()) },
		}
		var told []ib.GroupUpdate
		for u, err := range m.Updates(t.Context()) {
			if len(told) == len(steps) {
				require.ErrorIs(t, err, ib.ErrClosed)
				continue
			}
			require.NoError(t, err)
			steps[len(told)]()
			told = append(told, u)
		}
		require.Equal(t, ib.Held, told[0].Status)
		require.False(t, told[0].Changed())
		require.ErrorIs(t, told[1].Err, ib.ErrForgotten)
		require.Equal(t, ib.Restored, told[2].Status)
		require.True(t, told[2].MustReattach())
		require.Equal(t, told[0].GroupInfo, told[2].Old)
		require.ErrorIs(t, told[3].Err, ib.ErrPortDown)
		require.NotErrorIs(t, told[3].Err, ib.ErrNoSA)
		require.ErrorIs(t, told[4].Err, ib.ErrNoSA)
		require.NotErrorIs(t, told[4].Err, ib.ErrPortDown)
	})
}

func TestCreatorsGoFirstWithTheParametersThatTheGroupHad(t *testing.T) {
	sim.UnderEachProfileWith(t, roomy, func(t *testing.T, w *sim.World) {
		founder, c := w.Start(2), w.Start(1)
		for n := range 200 {
			sim.Must(founder.Join(t.Context(), ib.Group{MGID: sim.MGID(n), Create: &ib.GroupParams{QKey: 9, SL: 3, MTU: sa.MTU512}}))(t)
			sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(n), State: ib.NonMember}))(t)
		}
		m := sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(0), Create: &ib.GroupParams{}}))(t)
		founder.Kill()
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		w.ResetLog()
		w.RestartSM()
		sim.Pass(2 * time.Second)

		first := slices.IndexFunc(w.SentBy(1), func(e testfabric.Entry) bool {
			var r sa.MCMemberRecord
			return e.Is(mad.MethodSet, sa.AttrMCMemberRecord) && r.Decode(e.Record()) == nil && r.MGID == sim.MGID(0)
		})
		require.NotEqual(t, -1, first)
		require.Less(t, first, 32, "in the first window of 16, whose requests may overtake each other")
		u := m.State()
		require.Equal(t, ib.Restored, u.Status)
		require.Equal(t, "9 3 512", fmt.Sprint(u.QKey, u.SL, u.MTU.Bytes()))
	})
}

func TestMemberWaitsForItsCreatorCheaplyAndStarvesNobody(t *testing.T) {
	sim.UnderEachProfileWith(t, roomy, func(t *testing.T, w *sim.World) {
		creator, c, crowd := w.Start(2), w.Start(1), w.Start(3)
		for n := range 200 {
			sim.Must(creator.Join(t.Context(), sim.Creatable(n)))(t)
			sim.Must(crowd.Join(t.Context(), ib.Group{MGID: sim.MGID(n), State: ib.NonMember}))(t)
		}
		m := sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), State: ib.NonMember}))(t)
		w.SetLink(2, false)
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		w.ResetLog()
		w.RestartSM(testfabric.ShuffleMLIDs)
		sim.Pass(sim.AfterSpread)
		for n := range 20 {
			sim.Must(crowd.Join(sim.ContextOf(t, 20*time.Millisecond), sim.Creatable(1000+n)))(t)
			sim.Pass(time.Second)
		}
		require.Equal(t, ib.Lost, m.State().Status)
		require.ErrorIs(t, m.State().Err, ib.ErrNoGroup)

		w.SetLink(2, true)
		sim.Pass(17 * time.Second)
		require.Equal(t, ib.Restored, m.State().Status)
		require.True(t, m.State().MustReattach())
		sets := slices.DeleteFunc(w.SentBy(1), func(e testfabric.Entry) bool { return e.Method != mad.MethodSet })
		require.LessOrEqual(t, len(sets), 12)
	})
}

func TestReleaseInAnOutageReturnsPromptlyAndTakesEffectLater(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		m := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		r := sim.Must(c.RegisterService(t.Context(), ib.Service{Lease: ib.LeaseForever}))(t)
		w.SetNodeFaults(1, testfabric.Faults{Loss: 1})
		began := time.Now()
		require.NoError(t, m.Close())
		require.Equal(t, 500*time.Millisecond, time.Since(began), "the outage is not yet known")
		sim.Pass(time.Minute)
		began = time.Now()
		require.NoError(t, r.Close())
		require.Zero(t, time.Since(began))

		require.Equal(t, 1, w.Totals().Services)
		w.SetNodeFaults(1, testfabric.Faults{})
		sim.Pass(time.Minute)
		require.Zero(t, w.Totals())
	})
}

func TestFirstRegistrationWithNoDeadlineGivesUpAndSaysWhy(t *testing.T) {
	ignoreSets := testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Method == mad.MethodSet }}
	for _, c := range []struct {
		disrupt func(w *sim.World)
		want    error
	}{
		{func(w *sim.World) { w.SetLink(1, false) }, ib.ErrPortDown},
		{func(w *sim.World) { w.Unplug(1) }, ib.ErrPortGone},
		{func(w *sim.World) { w.StopSM() }, ib.ErrNoSA},
		{func(w *sim.World) { w.SetFaults(testfabric.Faults{Loss: 1}) }, ib.ErrNoSA},
		{func(w *sim.World) { w.SetFaults(testfabric.Faults{Busy: 1}) }, ib.ErrNoSA},
		{func(w *sim.World) { w.SetFaults(ignoreSets) }, ib.ErrNoSA},
	} {
		sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
			client := w.Start(1)
			c.disrupt(w)
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(2*time.Minute, cancel).Stop()
			_, err := client.Join(ctx, sim.Creatable(1))
			require.ErrorIs(t, err, c.want)
			require.NoError(t, ctx.Err())
		})
	}
}

func TestWithoutEventsThePortsStateServesUntilTheyWork(t *testing.T) {
	sim.UnderEachProfileWith(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *sim.World) {
		c := w.Start(1, ib.WithProbeInterval(0))
		held := sim.HoldTrio(t, c.Client)
		require.False(t, c.Stats().Agent.PortEvents)
		require.NotEmpty(t, c.Stats().Agent.NoPortEvents)
		w.StartSM(3)
		sim.Pass(1500*time.Millisecond + sim.AfterSpread)
		requireWorking(w, held)

		sim.Pass(time.Minute)
		w.SetEventSource(1, true)
		sim.Pass(31 * time.Second)
		require.True(t, c.Stats().Agent.PortEvents)
	})
}
