package recovery

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// atOnce is well within the shortest wait for an answer.
const atOnce = 45 * time.Millisecond

func TestAGroupThatIsMadeAgainKeepsItsMLID(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		lower := sim.Must(c.Join(t.Context(), sim.Creatable(0)))(t)
		m := sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		require.NoError(t, lower.Close()) // left to itself, a new SM would give m this one's MLID
		w.RestartSM()
		sim.Pass(2 * time.Second)
		require.Equal(t, ib.Restored, m.State().Status)
		assert.EqualValues(t, 0xc002, m.State().MLID)
	})
}

func TestAQuickSAGetsEveryGroupBackAtOnce(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		for n := range 10 {
			sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
		}
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		w.RestartSM()
		sim.Pass(atOnce)
		assert.Equal(t, 10, w.Totals().Memberships)
	})
}

func TestABusySAGetsOneGroupAtATimeFromEachPort(t *testing.T) {
	sim.Run(t, testfabric.Config{Nodes: 41}, func(t *testing.T, w *sim.World) {
		const groups, roundTrip = 3, 60 * time.Millisecond
		for node := 1; node < w.Nodes(); node++ {
			c := w.Start(node)
			for n := range groups {
				sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
			}
		}
		w.SetFaults(testfabric.Faults{Delay: roundTrip / 2})
		w.ResetLog()
		w.RestartSM()
		sim.Pass(400 * time.Millisecond)
		assert.Equal(t, 40*groups, w.Totals().Memberships)
		for node := 1; node < w.Nodes(); node++ {
			joins := w.SentBy(node)
			require.Len(t, joins, groups)
			for n := 1; n < groups; n++ {
				require.GreaterOrEqual(t, joins[n].Time.Sub(joins[n-1].Time), roundTrip, "node %d", node)
			}
		}
	})
}

// OpenSM ignores requests until its first sweep has ended.
func TestAFirstJoinThatComesTooEarlyIsSoonRepeatedOnASmallSubnet(t *testing.T) {
	for lid, isRepeated := range map[mad.LID]bool{10: true, 110: false} { // both have their turn after 33 ms
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			require.NoError(t, w.SetLID(1, lid))
			sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(0)))(t)
			sweepEnds := time.Now().Add(200 * time.Millisecond)
			w.SetFaults(testfabric.Faults{Drop: func(testfabric.Entry) bool { return time.Now().Before(sweepEnds) }})
			w.RestartSM()
			sim.Pass(290 * time.Millisecond)
			assert.Equal(t, isRepeated, w.JoinState(1, sim.MGID(0)) != 0, "LID %d", lid)
		})
	}
}

func TestAMemberThatIsBackBeforeItsCreatorSoonAsksAgain(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		sim.Must(w.Start(3).Join(t.Context(), sim.Creatable(0)))(t)
		sim.Must(w.Start(1).Join(t.Context(), ib.Group{MGID: sim.MGID(0)}))(t)
		w.RestartSM()
		sim.Pass(220 * time.Millisecond)
		assert.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(0)))
	})
}

func TestTheFirstGroupIsOneThatNeedsNoOtherNode(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		creator, c := w.Start(2), w.Start(1)
		for n := range 50 {
			sim.Must(creator.Join(t.Context(), sim.Creatable(n)))(t)
			sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(n)}))(t)
		}
		sim.Must(c.Join(t.Context(), sim.Creatable(100)))(t)
		creator.Kill()
		w.SetFaults(testfabric.Faults{Delay: 30 * time.Millisecond})
		w.RestartSM()
		sim.Pass(30*time.Millisecond + atOnce)
		assert.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(100)))
	})
}
