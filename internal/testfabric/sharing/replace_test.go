package sharing

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func (a *actor) offer() *ib.Registration {
	return sim.Must(a.RegisterService(a.alive, sim.Store))(a.rig.t)
}

func TestOwnerThatDiesAtAnyStepOfAReplaceNeitherLosesNorUndoesIt(t *testing.T) {
	steps := 0
	for struck := true; struck; steps++ {
		inBubble(t, func(t *testing.T, r *rig) {
			owner, caller, bystander := r.start(), r.start(), r.start()
			owner.offer()
			ofCaller, ofBystander := caller.offer(), bystander.offer()
			sim.Pass(0)
			owner.doom(steps+1, (*actor).die)
			require.NoError(t, ofCaller.Replace(t.Context(), sim.Loaded(1)))
			require.NoError(t, ofBystander.Replace(t.Context(), sim.Loaded(2)))
			struck = owner.reprieve() != ""
			sim.Pass(time.Minute)
			require.Equal(t, []uint32{0, 1, 2}, slices.Compact(loadsSent(t, r.Fabric)))
			require.Zero(t, r.Count(mad.MethodDelete, sa.AttrServiceRecord))
			require.Equal(t, sim.Loaded(2), ofCaller.Service())
		})
	}
	require.Greater(t, steps, 10)
}

func TestMemberThatWasStoppedDuringAReplaceDoesNotUndoIt(t *testing.T) {
	for _, role := range []string{"member", "successor"} {
		inBubble(t, func(t *testing.T, r *rig) {
			first, second, sleeper := r.start(), r.start(), r.start()
			ofSecond, ofSleeper := second.offer(), sleeper.offer()
			sleeper.freezeWhenIdle()
			first.die() // so that the sleeper has no connection on which the news could wait
			sim.Pass(time.Second)
			require.NoError(t, ofSecond.Replace(t.Context(), sim.Loaded(1)))
			if role == "successor" {
				second.die()
			} else {
				require.NoError(t, ofSecond.Close())
			}
			r.ResetLog()
			sleeper.thaw()
			sim.Pass(10 * time.Minute)
			require.Equal(t, sim.Loaded(1), ofSleeper.Service())
			require.True(t, ofSleeper.State().Status.Active())
			require.Equal(t, []uint32{1}, slices.Compact(loadsSent(t, r.Fabric)))
		})
	}
}

func loadsSent(t *testing.T, f *testfabric.Fabric) (loads []uint32) {
	for _, e := range f.Log() {
		var record sa.ServiceRecord
		if e.Is(mad.MethodSet, sa.AttrServiceRecord) {
			require.NoError(t, record.Decode(e.Record()))
			loads = append(loads, record.Data32[0])
		}
	}
	return loads
}
