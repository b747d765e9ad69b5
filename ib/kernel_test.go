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

func TestNotedDeleteIsRepairedUnlessTheRecordWasSetSince(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c, beforeJoin := w.Start(1), time.Now()
		sim.Pass(time.Second)
		m := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		leave := &sa.MCMemberRecord{MGID: sim.MGID(1), JoinState: sa.FullMember}
		require.NoError(t, c.NoteDelete(t.Context(), leave, beforeJoin))
		sim.Pass(time.Second)
		require.Equal(t, 1, w.JoinsSent())

		for _, at := range []time.Time{time.Now(), {}} {
			w.Forget(1, testfabric.MembershipRecords)
			require.NoError(t, c.NoteDelete(t.Context(), leave, at))
			sim.Pass(10 * time.Millisecond)
			require.Equal(t, sa.FullMember, w.JoinState(1, sim.MGID(1)))
			require.Equal(t, ib.Restored, m.State().Status)
		}
		require.NoError(t, c.Close())
		require.ErrorIs(t, c.NoteDelete(t.Context(), leave, time.Now()), mad.ErrClosed)
	})
}
