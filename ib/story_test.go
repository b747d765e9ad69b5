package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestRegistrationsOutliveARestartAndACrashButNotTheirLastHolder(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		a, b := w.Start(1), w.Start(1)
		sim.HoldTrio(t, a.Client)
		held := sim.HoldTrio(t, b.Client)
		sim.Must(a.Join(t.Context(), sim.Creatable(2)))(t)
		require.Equal(t, 2, w.Count(mad.MethodSet, sa.AttrMCMemberRecord))

		w.RestartSM(testfabric.ShuffleMLIDs)
		sim.Pass(1100 * time.Millisecond)
		require.Equal(t, [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}, held.Statuses())
		require.True(t, held.Group.State().MustReattach())
		require.Equal(t, []ib.Event{{Gap: true}}, sim.WaitingEvents(t, held.Subscription))

		a.Kill()
		sim.Pass(100 * time.Millisecond)
		require.Equal(t, sim.OneOfEach, w.Totals())
		require.True(t, b.Stats().Owner)
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(2))))
		events := sim.WaitingEvents(t, held.Subscription)
		require.Len(t, events, 2)
		require.True(t, events[0].Gap)
		require.EqualValues(t, 64, events[1].Notice.Trap)

		require.NoError(t, b.Close())
		require.Zero(t, w.Totals())
	})
}
