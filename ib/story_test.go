package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestRegistrationsOutliveARestartAndACrashButNotTheirLastHolder(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		a, b := w.start(1), w.start(1)
		holdTrio(t, a.Client)
		held := holdTrio(t, b.Client)
		must(a.Join(t.Context(), creatable(2)))(t)
		require.Equal(t, 2, w.Count(mad.MethodSet, sa.AttrMCMemberRecord))

		w.RestartSM(testfabric.ShuffleMLIDs)
		pass(1100 * time.Millisecond)
		require.Equal(t, [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}, held.statuses())
		require.True(t, held.group.State().MustReattach())
		require.Equal(t, []ib.Event{{Gap: true}}, waitingEvents(t, held.subscription))

		a.Kill()
		pass(100 * time.Millisecond)
		require.Equal(t, oneOfEach, w.Totals())
		require.True(t, b.Stats().Owner)
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(2))))
		events := waitingEvents(t, held.subscription)
		require.Len(t, events, 2)
		require.True(t, events[0].Gap)
		require.EqualValues(t, 64, events[1].Notice.Trap)

		require.NoError(t, b.Close())
		require.Zero(t, w.Totals())
	})
}
