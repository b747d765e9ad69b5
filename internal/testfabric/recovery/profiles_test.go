package recovery

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// roomy is for stories that hold more groups than a hardened SA allows by default.
var roomy = testfabric.Config{Caps: testfabric.Caps{Groups: 1000}}

func ignoresSomeProbe(w *sim.World) bool { return w.Config.HardenedSA || w.Config.MLX4 }

// letAgentsLearn passes the time in which an agent finds out which probes are ignored.
func letAgentsLearn(w *sim.World) {
	if ignoresSomeProbe(w) {
		sim.Pass(15 * time.Minute)
	}
}

// unanswered counts node 1's requests that the log has no reply to.
func unanswered(w *sim.World) (n int) {
	for _, e := range w.Log() {
		switch {
		case e.From == 1 && !e.Method.IsResponse():
			n++
		case e.From != 1 && e.Method.IsResponse():
			n--
		}
	}
	return n
}

func TestEveryRegistrationIsRestoredAfterAnOutageAndASilentRestart(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		held := sim.HoldTrio(t, w.Start(1).Client)
		for range 2 { // before and after the agent has learnt what is ignored
			w.SetFaults(testfabric.Faults{Loss: 1})
			sim.Pass(3 * time.Minute)
			require.Equal(t, [3]ib.Status{ib.Lost, ib.Lost, ib.Lost}, held.Statuses())
			w.SetFaults(testfabric.Faults{})
			sim.Pass(time.Minute)
			requireWorking(w, held)

			w.RestartSM(testfabric.Silent)
			sim.Pass(2 * time.Minute)
			requireWorking(w, held)
			sim.Pass(20 * time.Minute)
		}
	})
}

func TestLoneRegistrationThatCannotBeProbedIsRegisteredAgain(t *testing.T) {
	for i := range sim.Item(3) {
		sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
			sim.Must(i.Take(t.Context(), w.Start(1).Client))(t)
			before := w.Totals()
			w.RestartSM(testfabric.Silent)
			sim.Pass(3 * time.Minute)
			require.Equal(t, before, w.Totals())
			w.RestartSM(testfabric.Silent)
			sim.Pass(41 * time.Second)
			require.Equal(t, before, w.Totals(), "the agent has learnt how")
		})
	}
}

func TestIdlePortSendsAtMostTenRequestsAnHourInVain(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		for i := range sim.Item(60) {
			sim.Must(i.Take(t.Context(), c.Client))(t)
		}
		for range 4 {
			w.ResetLog()
			sim.Pass(time.Hour)
			require.LessOrEqual(t, unanswered(w), 10)
			require.LessOrEqual(t, len(w.SentBy(1)), 120+15+10, "a probe in 30 s, and a check after each silence")
		}
		require.Zero(t, c.Stats().Agent.Recoveries)
	})
}

func TestRecordDroppedAloneIsFoundWithinFiveMinutes(t *testing.T) {
	for _, cfg := range []testfabric.Config{{}, {MLX4: true, FlowControl: true}} {
		sim.Run(t, cfg, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			for i := range sim.Item(300) {
				sim.Must(i.Take(t.Context(), c.Client))(t)
			}
			all := w.Totals()
			sim.Pass(10 * time.Minute)
			for n := range 10 {
				member := sa.MCMemberRecord{MGID: sim.MGID(30 * n), PortGID: w.GID(1), JoinState: ib.FullMember}
				service := sa.ServiceRecord{ID: uint64(30*n + 1), GID: w.GID(1), PKey: mad.DefaultPKey}
				require.NoError(t, c.SA().Delete(t.Context(), []sa.Record{&member, &service}[n%2]))
				w.ResetLog()
				sim.Pass(5 * time.Minute)
				require.Equal(t, all, w.Totals())
				require.LessOrEqual(t, w.JoinsSent()+w.Count(mad.MethodSet, sa.AttrServiceRecord), 100, "at most its own kind is set again")
			}
		})
	}
}

func TestOnlyGroupIsFoundWithinFiveMinutesBeforeItsGetIsKnownToBeDropped(t *testing.T) {
	for range 20 { // the probes come at random times
		sim.Run(t, testfabric.Config{MLX4: true}, func(t *testing.T, w *sim.World) {
			held := sim.HoldTrio(t, w.Start(1).Client)
			w.Forget(1, testfabric.MembershipRecords)
			sim.Pass(5 * time.Minute)
			require.Equal(t, sim.OneOfEach, w.Totals())
			require.Equal(t, ib.Restored, held.Group.State().Status)
		})
	}
}

func TestRegistrationBeyondAHardenedSAsCapNamesTheSetting(t *testing.T) {
	for i, setting := range []string{"sa_etm_max_num_mcgs", "sa_etm_max_num_srvcs", "sa_etm_max_num_event_subs"} {
		for _, flowControl := range []bool{false, true} {
			cfg := testfabric.Config{HardenedSA: true, FlowControl: flowControl, Caps: testfabric.Caps{Groups: 1, Services: 1, Subscriptions: 1}}
			sim.Run(t, cfg, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				held := sim.HoldTrio(t, c.Client)
				began := time.Now()
				_, err := sim.Item(3+i).Take(context.Background(), c.Client)
				require.Equal(t, 30*time.Second, time.Since(began))
				require.ErrorIs(t, err, sa.ErrIgnored)
				require.ErrorContains(t, err, setting)
				require.Equal(t, [3]ib.Status{ib.Held, ib.Held, ib.Held}, held.Statuses())
			})
		}
	}
}

func TestJoinOfAMissingGroupSaysSoWhereItsGetIsDropped(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		_, err := w.Start(1).Join(t.Context(), ib.Group{MGID: sim.MGID(7), State: ib.SendOnlyNonMember})
		require.ErrorIs(t, err, ib.ErrNoGroup)
	})
}
