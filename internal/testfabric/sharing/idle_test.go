package sharing

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestClientThatHoldsNothingKeepsNoOtherRunDirectoryOut(t *testing.T) {
	for name, before := range map[string]func(*testing.T, *rig, *actor){
		"has just opened":          func(*testing.T, *rig, *actor) {},
		"has asked for the status": func(t *testing.T, _ *rig, a *actor) { sim.Must(a.AgentStatus(t.Context()))(t) },
		"has just released":        func(_ *testing.T, _ *rig, a *actor) { a.take(3, 4, 5); a.release(3, 4, 5) },
		"is stopped":               func(_ *testing.T, _ *rig, a *actor) { a.freezeWhenIdle() },
		"watches services":         func(t *testing.T, _ *rig, a *actor) { sim.Watch(t, a.Client, sim.EverySecond).After(time.Minute) },
		"was unplugged": func(_ *testing.T, r *rig, _ *actor) {
			r.Unplug(sharedNode)
			sim.Pass(time.Second)
			r.Plug(sharedNode)
			sim.Pass(time.Minute)
		},
		"released what a standby SM keeps": func(_ *testing.T, r *rig, a *actor) {
			a.take(4)
			r.HandOver(sharedNode)
			sim.Pass(time.Minute)
			a.release(4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				before(t, r, r.stranger())
				holder := r.start(0, 1, 2)
				sim.Pass(time.Minute)
				require.Subset(t, r.registered(), []sim.Item{0, 1, 2})
				require.Equal(t, ib.Held, holder.subscription(2).State().Status)
				require.Empty(t, holder.Stats().Agent.Warning)
			})
		})
	}
}

func TestIdleRunDirectoryIsRefusedWhileAnotherHoldsSomething(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		owner, member, stranger := r.start(), r.start(), r.stranger()
		stranger.take(0)
		for _, a := range []*actor{owner, member} {
			asked := time.Now()
			_, err := a.Join(t.Context(), sim.Creatable(0))
			require.ErrorIs(t, err, ib.ErrForeignAgent)
			require.InDelta(t, 3, time.Since(asked).Seconds(), 0.3)
		}
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := member.Join(hurried, sim.Creatable(0))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, ib.ErrForeignAgent)
		require.Empty(t, owner.Stats().Agent.Warning)
		require.Zero(t, r.deletes())

		stranger.release(0)
		member.take(0)
		_, err = stranger.Join(t.Context(), sim.Creatable(3))
		require.ErrorIs(t, err, ib.ErrForeignAgent)
		stranger.exit()
		r.awaitExactSA(0)
	})
}

func TestIdleOwnerThatWaitedOutAnUnpluggingGuardsWhatItThenHolds(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a := r.start()
		r.Unplug(sharedNode)
		time.AfterFunc(5*time.Second, func() { r.Plug(sharedNode) })
		a.take(0)
		sim.Pass(2 * time.Second)
		_, err := r.stranger().Join(t.Context(), sim.Creatable(3))
		require.ErrorIs(t, err, ib.ErrForeignAgent)
		require.Equal(t, testfabric.Totals{Groups: 1, Memberships: 1}, r.Totals())
	})
}
