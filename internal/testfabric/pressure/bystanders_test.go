package pressure

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestJoinsBeyondTheCapHoldUpNoOtherCallOfTheirClient(t *testing.T) {
	const limit = 4
	for _, beyond := range []int{1, 8} {
		sim.Run(t, testfabric.Config{HardenedSA: true, Caps: testfabric.Caps{Groups: limit}}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			var held *ib.Membership
			for n := range limit {
				held = sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
			}
			for n := range beyond {
				go c.Join(sim.ContextOf(t, time.Hour), sim.Creatable(100+n)) //nolint:errcheck // the SA ignores it
			}
			sim.Pass(35 * time.Second)
			sim.Must(c.RegisterService(sim.ContextOf(t, 2*time.Second), sim.Lasting("ours")))(t)
			sim.Pass(35 * time.Second)
			require.NoError(t, held.Close())
			sim.Pass(2 * time.Second)
			require.Zero(t, w.JoinState(1, sim.MGID(limit-1)), "the release that the error asks for")
		})
	}
}

func TestAnSAThatWasSlowOnceDoesNotPutCallersBehindIgnoredJoins(t *testing.T) {
	sim.Run(t, testfabric.Config{HardenedSA: true, Caps: testfabric.Caps{Groups: 1}}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 100 * time.Millisecond})
		sim.Must(c.Join(t.Context(), sim.Creatable(0)))(t)
		w.SetFaults(testfabric.Faults{})
		for n := range 8 {
			go c.Join(sim.ContextOf(t, time.Hour), sim.Creatable(100+n)) //nolint:errcheck // the SA ignores it
		}
		sim.Pass(35 * time.Second)
		sim.Must(c.RegisterService(sim.ContextOf(t, 2*time.Second), sim.Lasting("ours")))(t)
	})
}

func TestRenewalsAtASlightlySlowSAKeepTheirLeasesAndLetCallersIn(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		provider, bystander := w.Start(1), w.Start(1)
		var last *ib.Registration
		for n := range uint64(300) {
			last = sim.Must(provider.RegisterService(t.Context(), ib.Service{ID: n, Lease: 10 * time.Second}))(t)
		}
		w.SetFaults(testfabric.Faults{Delay: 30 * time.Millisecond})
		defer w.SetFaults(testfabric.Faults{})
		sim.Pass(30 * time.Second)
		sim.Must(bystander.Join(sim.ContextOf(t, 20*time.Second), sim.Creatable(1)))(t)
		require.Equal(t, ib.Held, last.State().Status)
	})
}

func TestRepeatedDeleteSparesAnotherProgramsService(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		var lost atomic.Bool
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
			return e.Is(mad.MethodSet, sa.AttrServiceRecord) && lost.CompareAndSwap(false, true)
		}})
		require.NoError(t, sim.Must(w.Start(1).RegisterService(t.Context(), sim.Lasting("ours")))(t).Close())
		sim.Must(w.Start(1, ib.WithoutSharing(), ib.WithProbeInterval(0)).RegisterService(t.Context(), sim.Lasting("theirs")))(t)
		sim.Pass(time.Minute)
		require.Len(t, w.Services(), 1)
	})
}
