package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestField14RegistrationsFollowARedirectedSAThroughARestart(t *testing.T) {
	for name, byGID := range map[string]bool{"by LID": false, "by GID": true} {
		t.Run(name, func(t *testing.T) {
			sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
				w.RedirectSA(&testfabric.Redirect{Node: 2, QPN: 23, ByGID: byGID})
				p := w.Start(1)
				held := sim.HoldTrio(t, p.Client)
				require.Equal(t, sim.OneOfEach, w.Totals())
				require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(3))))
				sim.Pass(time.Second)
				assert.Len(t, sim.WaitingEvents(t, held.Subscription), 1)

				// The new SM serves somewhere else.
				w.RedirectSA(&testfabric.Redirect{Node: 3, QPN: 34, ByGID: byGID})
				w.ResetLog()
				w.RestartSM()
				sim.Pass(3 * time.Second)
				require.Equal(t, [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}, held.Statuses())
				require.Equal(t, sim.OneOfEach, w.Totals())

				require.NoError(t, p.Close())
				assert.Zero(t, w.Totals())
				for _, e := range w.Log() {
					assert.NotEqualValues(t, 23, e.Addr.QPN, "the old SM's redirection was dropped")
				}
			})
		})
	}
}
