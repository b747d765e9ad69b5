package ib_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func creatableAs(n int, state ib.JoinState) ib.Group {
	g := sim.Creatable(n)
	g.State = state
	return g
}

func TestHundredHoldersCostOneRequestEachWay(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		held := make([]sim.Trio, 100)
		var holding sync.WaitGroup
		for i := range held {
			holding.Go(func() { held[i] = sim.HoldTrio(t, c.Client) })
		}
		holding.Wait()
		release := func(h sim.Trio) {
			require.NoError(t, c.Leave(t.Context(), h.Group))
			require.NoError(t, c.UnregisterService(t.Context(), h.Service))
			require.NoError(t, c.UnregisterInform(t.Context(), h.Subscription))
		}
		for _, h := range held[1:] {
			release(h)
			release(h)
		}
		require.Len(t, w.SentBy(1), 3)
		require.Equal(t, sim.OneOfEach, w.Totals())
		require.Equal(t, [3]ib.Status{ib.Released, ib.Released, ib.Released}, held[1].Statuses())

		release(held[0])
		require.Len(t, w.SentBy(1), 6)
		require.Zero(t, w.Totals())
	})
}

func TestJoinStatesAreCountedApart(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		full := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		others := []ib.JoinState{ib.NonMember, ib.SendOnlyNonMember, ib.SendOnlyFullMember}
		var held []*ib.Membership
		for _, state := range others {
			held = append(held, sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), State: state}))(t))
		}
		want := ib.JoinState(0xf)
		for i, m := range held {
			require.Equal(t, want, w.JoinState(1, sim.MGID(1)))
			require.NoError(t, m.Close())
			want &^= others[i]
		}
		require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1)))
		require.NoError(t, full.Close())
		require.Zero(t, w.Totals())
	})
}

func TestField11ReleasingBothFullStatesInEitherOrderLeaksNoMLID(t *testing.T) {
	sim.Run(t, testfabric.Config{MLIDs: 4}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		states := [2]ib.JoinState{ib.FullMember, ib.SendOnlyFullMember}
		for round := range 20 {
			held := [2]*ib.Membership{}
			for i, state := range states {
				held[i] = sim.Must(c.Join(t.Context(), creatableAs(round, state)))(t)
			}
			first, last := round%2, 1-round%2
			require.NoError(t, held[first].Close())
			require.NotZero(t, w.JoinState(1, sim.MGID(round))&states[last])
			require.NoError(t, held[last].Close())
			require.Zero(t, w.Totals())
		}
	})
}

func TestConflictingJoinNamesTheField(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		a := w.Start(1)
		params := ib.GroupParams{QKey: 1, SL: 1, TClass: 1, FlowLabel: 1, HopLimit: 1, MTU: sa.MTU1024}
		sim.Must(a.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &params}))(t)
		for _, c := range []*ib.Client{a.Client, w.Start(1).Client, w.Start(2).Client} {
			for field, params := range map[string]ib.GroupParams{
				"QKey": {Exact: true}, "PKey": {PKey: 0x8123}, "SL": {SL: 2}, "TClass": {TClass: 2}, "FlowLabel": {FlowLabel: 2},
				"HopLimit": {HopLimit: 2}, "MTU": {MTU: sa.MTU512}, "Rate": {Rate: sa.Rate10},
			} {
				_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &params})
				var conflict *ib.ConflictError
				require.ErrorAs(t, err, &conflict, field)
				require.ErrorIs(t, err, ib.ErrConflict)
				require.Equal(t, field, conflict.Field)
			}
		}
		require.Len(t, w.SentBy(1), 1, "the port's own joiners are checked without the SA")
		require.Len(t, w.Members(sim.MGID(1)), 1)

		lenient := sim.Must(w.Start(2).Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &ib.GroupParams{}}))(t)
		require.EqualValues(t, 1, lenient.State().QKey)
	})
}

func TestJoinThatCannotSucceedSaysWhy(t *testing.T) {
	sim.Run(t, testfabric.Config{MLIDs: 2}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		for _, state := range []ib.JoinState{ib.FullMember, ib.NonMember} {
			_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), State: state})
			require.ErrorIs(t, err, ib.ErrNoGroup)
			require.ErrorContains(t, err, "Create would make it")
			require.ErrorContains(t, err, "join group "+sim.MGID(1).String()+" on "+c.Port().Name())
		}
		_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &ib.GroupParams{PKey: 0x8123}})
		require.ErrorContains(t, err, "partition")

		sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		_, err = c.Join(t.Context(), sim.Creatable(2))
		require.ErrorIs(t, err, sa.StatusNoResources)
		require.ErrorContains(t, err, "no multicast LID left")
		require.Zero(t, w.LeavesSent(), "what was never joined is never left")
	})
}

func TestGroupWithoutAnMGIDGetsOneThatSurvivesARestart(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c, fresh := w.Start(1), ib.Group{Create: &ib.GroupParams{}}
		a, b := sim.Must(c.Join(t.Context(), fresh))(t), sim.Must(c.Join(t.Context(), fresh))(t)
		require.NotEqual(t, a.State().MGID, b.State().MGID)
		w.RestartSM()
		sim.Pass(sim.AfterSpread)
		require.Equal(t, ib.FullMember, w.JoinState(1, a.State().MGID))
	})
}

func TestIPoIBGroupIsLeftOnlyOnRequest(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		require.NoError(t, sim.Must(c.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID}))(t).Close())
		sim.Pass(time.Minute)
		require.Zero(t, w.LeavesSent())
		require.NoError(t, sim.Must(c.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID, LeaveIPoIB: true}))(t).Close())
		require.Zero(t, w.Totals())
	})
}

func TestCancelledJoinIsUndoneEvenIfItsSetArrivesLast(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 8 * time.Second})
		_, err := c.Join(sim.ContextOf(t, time.Millisecond), sim.Creatable(1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		w.SetFaults(testfabric.Faults{})
		sim.Pass(8 * time.Second)
		require.Equal(t, 1, w.LeavesSent())
		require.Equal(t, 1, w.Totals().Memberships, "the Delete overtook the Set")
		sim.Pass(4 * time.Second)
		require.Zero(t, w.Totals())
	})
}

func TestLateSetDoesNotMakeTheNextLeaveLeakTheGroup(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 3 * time.Second})
		_, err := c.Join(sim.ContextOf(t, time.Millisecond), creatableAs(1, ib.SendOnlyFullMember))
		require.Error(t, err)
		w.SetFaults(testfabric.Faults{})
		sim.Pass(4 * time.Second)
		require.NoError(t, sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t).Close())
		require.Zero(t, w.Totals())
	})
}

func TestDeleteThatOvertakesANewJoinIsRepairedAndTold(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1, ib.WithProbeInterval(0))
		first := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
		require.NoError(t, ib.Leave(sim.ContextOf(t, time.Millisecond), first))
		w.SetFaults(testfabric.Faults{})
		m := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		sim.Pass(6 * time.Second)
		require.Zero(t, w.Totals())
		sim.Pass(6 * time.Second)
		require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1)))
		require.Equal(t, ib.Restored, m.State().Status)
	})
}

func TestJoinWithWaitOutlastsAMissingGroup(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c, waiting := w.Start(1), ib.Group{MGID: sim.MGID(1), State: ib.NonMember, Wait: true}
		_, err := c.Join(sim.ContextOf(t, time.Second), waiting)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, ib.ErrNoGroup)

		creator, began := w.Start(2), time.Now()
		time.AfterFunc(time.Hour, func() {
			_, err := creator.Join(t.Context(), sim.Creatable(1))
			assert.NoError(t, err)
		})
		require.Equal(t, ib.Held, sim.Must(c.Join(t.Context(), waiting))(t).State().Status)
		require.WithinRange(t, time.Now(), began.Add(time.Hour), began.Add(time.Hour+15*time.Second))
	})
}

func TestLateSetOfADeadAgentIsUndoneAfterASecondHandOver(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		first, second := w.Start(1), w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
		go func() {
			_, err := first.Join(t.Context(), sim.Creatable(1))
			assert.Error(t, err)
		}()
		sim.Pass(time.Millisecond)
		first.Kill()
		w.SetFaults(testfabric.Faults{})
		sim.Pass(time.Second)
		w.Start(1)
		require.NoError(t, second.Close())
		sim.Pass(time.Minute)
		require.Zero(t, w.Totals())
	})
}

func TestJoinDoesNotQueueBehindADeadClientsDeletes(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.LeaveBehind(1000, func() { w.SetSACapacity(100, 0) })

		began := time.Now()
		sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		require.Less(t, time.Since(began), time.Second)
	})
}
