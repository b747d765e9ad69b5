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
)

// announceGroup raises trap 66 about mgid(n).
func (w *world) announceGroup(n int) {
	assert.NoError(w.t, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapGroupCreated, mgid(n))))
}

const aGap = -1

// groupsHeardOf turns the events of announceGroup back into numbers.
func groupsHeardOf(t *testing.T, s *ib.Subscription) (heard []int) {
	t.Helper()
	for _, e := range waitingEvents(t, s) {
		if subject, _ := e.Notice.SubjectGID(); e.Gap {
			heard = append(heard, aGap)
		} else {
			heard = append(heard, int(subject[15]))
		}
	}
	return heard
}

func TestEachSubscriberGetsWhatItsFiltersMatchOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		want := map[*ib.Subscription][]int{}
		for f, heard := range map[ib.Inform][]int{
			{Trap: 66}: {1, 2}, {Trap: ib.AllTraps}: {1, 2, 3}, {Trap: 67}: {3}, {Trap: 66, Subject: mgid(2)}: {2},
			{Trap: 66, Issuer: w.GID(0)}: {1, 2}, {Trap: 66, Issuer: w.GID(2)}: nil,
			{Trap: 66, IssuerLID: w.LID(0)}: {1, 2}, {Trap: 66, IssuerLID: w.LID(2)}: nil, {Trap: ib.AllTraps, SubjectLID: 9}: nil,
		} {
			want[must(c.RegisterInform(t.Context(), f))(t)] = heard
		}
		pass(0) // for the wildcard to replace the others
		w.announceGroup(1)
		w.announceGroup(2)
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapGroupDeleted, mgid(3))))
		pass(time.Second)
		for s, heard := range want {
			require.Equal(t, heard, groupsHeardOf(t, s))
		}
		require.Len(t, w.Subscriptions(), 1)
		require.Equal(t, 3, w.Count(mad.MethodReportResp, mad.AttrNotice))
		require.Zero(t, w.ReportResends())
	})
}

func TestRepeatedReportIsAnsweredAgainAndDeliveredOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		s := must(w.start(1).RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Method == mad.MethodReportResp }})
		w.announceGroup(1)
		pass(time.Second)
		require.Equal(t, testfabric.ReportAttempts, w.Count(mad.MethodReportResp, mad.AttrNotice))
		require.Equal(t, []int{1}, groupsHeardOf(t, s))
	})
}

func TestSlowSubscriberGetsAGapAndDelaysNobody(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		slow := must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66, Buffer: 2}))(t)
		other := must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		for n := range 5 {
			w.announceGroup(n)
		}
		require.Equal(t, []int{0, 1, 2, 3, 4}, groupsHeardOf(t, other))
		require.Equal(t, []int{0, 1, aGap}, groupsHeardOf(t, slow))
		w.announceGroup(5)
		require.Equal(t, []int{5}, groupsHeardOf(t, slow))
		require.Zero(t, w.ReportResends())
	})
}

func TestNoticesComeOnceWhileTheWildcardComesAndGoes(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		s := must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Millisecond})
		var want []int
		for n := range 250 {
			want = append(want, n)
			time.AfterFunc(time.Duration(n)*time.Millisecond, func() { w.announceGroup(n) })
		}
		for range 4 {
			all := must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
			pass(25 * time.Millisecond)
			require.NoError(t, all.Close())
		}
		pass(time.Second)
		require.Greater(t, w.Count(mad.MethodReport, mad.AttrNotice), len(want), "the subscriptions overlapped")
		require.Equal(t, append(want, aGap), groupsHeardOf(t, s), "one Gap stands for all the Reports that were taken for copies")
	})
}

func TestEqualNoticesOfAnotherTrapAreNotMergedAfterAnOverlap(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		must(c.RegisterInform(t.Context(), ib.Inform{Trap: 64}))(t)
		all := must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		pass(0)
		for range 2 {
			require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
		}
		require.Len(t, waitingEvents(t, all), 2)
	})
}

func TestLossFoundWhileReplacingASubscriptionShowsAsAGap(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1, ib.WithProbeInterval(0))
		s := must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
		w.Forget(1, testfabric.SubscriptionRecords)
		w.announceGroup(1)
		must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		pass(time.Second)
		w.announceGroup(2)
		require.Equal(t, []int{aGap, 2}, groupsHeardOf(t, s))
	})
}

func TestField10EveryTrapIsReportedAndThenUnsubscribed(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		for _, n := range []sa.Notice{
			testfabric.SubjectNotice(sa.TrapGroupCreated, mgid(1)),
			{IsGeneric: true, Trap: sa.TrapLinkChanged, Type: 1, ProducerType: 2},
			{IsGeneric: true, Trap: sa.TrapPortChanged, Type: 4, ProducerType: 1},
		} {
			for _, trap := range []uint16{n.Trap, ib.AllTraps} {
				s := must(c.RegisterInform(t.Context(), ib.Inform{Trap: trap}))(t)
				require.NoError(t, w.RaiseTrap(n))
				require.Len(t, waitingEvents(t, s), 1)
				require.NoError(t, s.Close())
				require.Empty(t, w.Subscriptions())
			}
		}
	})
}

func TestReportsAreSharedWithNoStranger(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c, reports := w.start(1), mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}}
		require.NoError(t, must(c.RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t).Close())
		pass(0)
		must(w.Port(1).Register(reports))(t)
		_, err := c.RegisterInform(t.Context(), ib.Inform{Trap: 66})
		require.ErrorIs(t, err, ib.ErrReportsTaken)
		require.Zero(t, w.Totals())
	})
}

func TestEventsHaveOneConsumerAndEndWithTheRelease(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		s := must(w.start(1).RegisterInform(t.Context(), ib.Inform{Trap: 66}))(t)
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
