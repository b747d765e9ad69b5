package ib_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestJoinsBeyondTheCapHoldUpNoOtherCallOfTheirClient(t *testing.T) {
	const limit = 4
	for _, beyond := range []int{1, 8} {
		simulate(t, testfabric.Config{HardenedSA: true, Caps: testfabric.Caps{Groups: limit}}, func(t *testing.T, w *world) {
			c := w.start(1)
			var held *ib.Membership
			for n := range limit {
				held = must(c.Join(t.Context(), creatable(n)))(t)
			}
			for n := range beyond {
				go c.Join(contextOf(t, time.Hour), creatable(100+n)) //nolint:errcheck // the SA ignores it
			}
			pass(35 * time.Second)
			must(c.RegisterService(contextOf(t, 2*time.Second), lasting("ours")))(t)
			pass(35 * time.Second)
			require.NoError(t, held.Close())
			pass(2 * time.Second)
			require.Zero(t, w.JoinState(1, mgid(limit-1)), "the release that the error asks for")
		})
	}
}

func TestRenewalsAtASlightlySlowSAKeepTheirLeasesAndLetCallersIn(t *testing.T) {
	simulate(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *world) {
		provider, bystander := w.start(1), w.start(1)
		var last *ib.Registration
		for n := range uint64(300) {
			last = must(provider.RegisterService(t.Context(), ib.Service{ID: n, Lease: 10 * time.Second}))(t)
		}
		w.SetFaults(testfabric.Faults{Delay: 30 * time.Millisecond})
		defer w.SetFaults(testfabric.Faults{})
		pass(30 * time.Second)
		must(bystander.Join(contextOf(t, 20*time.Second), creatable(1)))(t)
		require.Equal(t, ib.Held, last.State().Status)
	})
}

func TestRepeatedDeleteSparesAnotherProgramsService(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		var lost atomic.Bool
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
			return e.Is(mad.MethodSet, sa.AttrServiceRecord) && lost.CompareAndSwap(false, true)
		}})
		require.NoError(t, must(w.start(1).RegisterService(t.Context(), lasting("ours")))(t).Close())
		must(w.start(1, ib.WithoutSharing(), ib.WithProbeInterval(0)).RegisterService(t.Context(), lasting("theirs")))(t)
		pass(time.Minute)
		require.Len(t, w.Services(), 1)
	})
}
