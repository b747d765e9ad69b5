package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// announceGroup raises trap 66 about mgid(n).
func announceGroup(w *sim.World, n int) {
	assert.NoError(w.T, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapGroupCreated, sim.MGID(n))))
}

func TestEachSubscriberGetsWhatItsFiltersMatchOnce(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		want := map[*ib.Subscription][]int{}
		for f, heard := range map[ib.Inform][]int{
			{Trap: 66}: {1, 2}, {Trap: ib.AllTraps}: {1, 2, 3}, {Trap: 67}: {3}, {Trap: 66, Subject: sim.MGID(2)}: {2},
			{Trap: 66, Issuer: w.GID(0)}: {1, 2}, {Trap: 66, Issuer: w.GID(2)}: nil,
			{Trap: 66, IssuerLID: w.LID(0)}: {1, 2}, {Trap: 66, IssuerLID: w.LID(2)}: nil, {Trap: ib.AllTraps, SubjectLID: 9}: nil,
		} {
			want[sim.Must(c.RegisterInform(t.Context(), f))(t)] = heard
		}
		sim.Pass(0) // for the wildcard to replace the others
		announceGroup(w, 1)
		announceGroup(w, 2)
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapGroupDeleted, sim.MGID(3))))
		sim.Pass(time.Second)
		for s, heard := range want {
			require.Equal(t, heard, sim.GroupsHeardOf(t, s))
		}
		require.Len(t, w.Subscriptions(), 1)
		require.Equal(t, 3, w.Count(mad.MethodReportResp, mad.AttrNotice))
		require.Zero(t, w.ReportResends())
	})
}

func TestRepeatedReportIsAnsweredAgainAndDeliveredOnce(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		s := sim.Must(w.Start(1).RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Method == mad.MethodReportResp }})
		announceGroup(w, 1)
		sim.Pass(time.Second)
		require.Equal(t, testfabric.ReportAttempts, w.Count(mad.MethodReportResp, mad.AttrNotice))
		require.Equal(t, []int{1}, sim.GroupsHeardOf(t, s))
	})
}

func TestSlowSubscriberGetsAGapAndDelaysNobody(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		slow := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66, Buffer: 2}))(t)
		other := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		for n := range 5 {
			announceGroup(w, n)
		}
		require.Equal(t, []int{0, 1, 2, 3, 4}, sim.GroupsHeardOf(t, other))
		require.Equal(t, []int{0, 1, sim.Gap}, sim.GroupsHeardOf(t, slow))
		announceGroup(w, 5)
		require.Equal(t, []int{5}, sim.GroupsHeardOf(t, slow))
		require.Zero(t, w.ReportResends())
	})
}

func TestNoticesComeOnceWhileTheWildcardComesAndGoes(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		s := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Millisecond})
		var want []int
		for n := range 250 {
			want = append(want, n)
			time.AfterFunc(time.Duration(n)*time.Millisecond, func() { announceGroup(w, n) })
		}
		for range 4 {
			all := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
			sim.Pass(25 * time.Millisecond)
			require.NoError(t, all.Close())
		}
		sim.Pass(time.Second)
		require.Greater(t, w.Count(mad.MethodReport, mad.AttrNotice), len(want), "the subscriptions overlapped")
		require.Equal(t, append(want, sim.Gap), sim.GroupsHeardOf(t, s), "one Gap stands for all the Reports that were taken for copies")
	})
}

func TestEqualNoticesOfAnotherTrapAreNotMergedAfterAnOverlap(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 64}))(t)
		all := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		sim.Pass(0)
		for range 2 {
			require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
		}
		require.Len(t, sim.WaitingEvents(t, all), 2)
	})
}

func TestLossFoundWhileReplacingASubscriptionShowsAsAGap(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1, ib.WithProbeInterval(0))
		s := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.Forget(1, testfabric.SubscriptionRecords)
		announceGroup(w, 1)
		sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		sim.Pass(time.Second)
		announceGroup(w, 2)
		require.Equal(t, []int{sim.Gap, 2}, sim.GroupsHeardOf(t, s))
	})
}

func TestField10EveryTrapIsReportedAndThenUnsubscribed(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		for _, n := range []sa.Notice{
			testfabric.SubjectNotice(sa.TrapGroupCreated, sim.MGID(1)),
			{IsGeneric: true, Trap: sa.TrapLinkChanged, Type: 1, ProducerType: 2},
			{IsGeneric: true, Trap: sa.TrapPortChanged, Type: 4, ProducerType: 1},
		} {
			for _, trap := range []uint16{n.Trap, ib.AllTraps} {
				s := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: trap}))(t)
				require.NoError(t, w.RaiseTrap(n))
				require.Len(t, sim.WaitingEvents(t, s), 1)
				require.NoError(t, s.Close())
				require.Empty(t, w.Subscriptions())
			}
		}
	})
}

func TestReportsAreSharedWithNoStranger(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c, reports := w.Start(1), mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}}
		require.NoError(t, sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t).Close())
		sim.Pass(0)
		sim.Must(w.Port(1).Register(reports))(t)
		_, err := c.RegisterInform(t.Context(), ib.Inform{Trap: 66})
		require.ErrorIs(t, err, ib.ErrReportsTaken)
		require.Zero(t, w.Totals())
	})
}

func TestEventsHaveOneConsumerAndEndWithTheRelease(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		s := sim.Must(w.Start(1).RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		ended := make(chan error, 2)
		for range 2 {
			go func() {
				for _, err := range s.Events(t.Context()) {
					ended <- err
				}
			}()
		}
		require.ErrorIs(t, <-ended, ib.ErrInvalid)
		require.NoError(t, s.Close())
		require.ErrorIs(t, <-ended, ib.ErrClosed)
	})
}
