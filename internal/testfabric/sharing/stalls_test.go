package sharing

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestHandleIsNotActivePastItsLeaseWhileTheOwnerIsStopped(t *testing.T) {
	const outlasts = 10 * time.Second // as docs/services.md says
	for _, lease := range []time.Duration{3 * time.Second, outlasts} {
		lapses := 0
		for phase := range 12 {
			inBubble(t, func(t *testing.T, r *rig) {
				owner, member := r.start(), r.start()
				h := sim.Must(member.RegisterService(t.Context(), ib.Service{ID: 9, Lease: lease}))(t)
				var told []ib.Status
				var following sync.WaitGroup
				following.Go(func() {
					for u := range h.Updates(t.Context()) {
						told = append(told, u.Status)
					}
				})
				sim.Pass(10*time.Second + time.Duration(phase)*373*time.Millisecond)
				owner.freezeWhenIdle()
				lapsed := false
				for range 160 {
					sim.Pass(50 * time.Millisecond)
					if len(r.Services()) == 0 {
						lapsed = true
						require.Equal(t, ib.Lost, told[len(told)-1], "an iterator hears of it by itself")
						require.ErrorIs(t, h.State().Err, ib.ErrForgotten)
					}
				}
				require.True(t, h.State().Status.Active())
				if lapsed {
					lapses++
				}
				if lease == outlasts {
					require.Equal(t, []ib.Status{ib.Held}, told, "a renewal is no update")
				}
				require.NoError(t, h.Close())
				following.Wait()
			})
		}
		require.Equal(t, lease < outlasts, lapses > 0, "a lease of %v", lease)
	}
}

func TestPromisedTimesOfSharingHoldExactly(t *testing.T) {
	for _, role := range []int{0, 1} {
		inBubble(t, func(t *testing.T, r *rig) {
			both := []*actor{r.start(0, 1, 2), r.start(3, 4, 5)}
			sim.Pass(time.Minute)
			both[role].die()
			sim.Pass(time.Second)
			r.awaitExactSA(0)
		})
	}
	for phase := range 15 {
		inBubble(t, func(t *testing.T, r *rig) {
			owner, member := r.start(0), r.start(3)
			sim.Pass(time.Minute + time.Duration(phase)*100*time.Millisecond)
			owner.freezeWhenIdle()
			require.LessOrEqual(t, sim.Timed(func() { member.take(6) }), 3500*time.Millisecond)
		})
	}
}

func TestStormComesOnceAfterTheOwnerHasStalled(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		owner := r.start()
		s := sim.Must(owner.RegisterInform(t.Context(), ib.Inform{Trap: 65, Buffer: 1 << 20}))(t)
		owner.freezeWhenIdle()
		sim.RaiseDistinct(t, r.Fabric, 65, 9000)
		sim.Pass(time.Second)
		owner.thaw()
		sim.Pass(time.Second)
		require.EqualValues(t, 36000, owner.Stats().Agent.Reports)
		require.Equal(t, sim.Heard{Notices: 9000, Distinct: 9000}, sim.Tally(t, s))
	})
}
