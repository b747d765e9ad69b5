package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// atOnce is well within the shortest wait for an answer.
const atOnce = 45 * time.Millisecond

func TestAGroupThatIsMadeAgainKeepsItsMLID(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		lower := must(c.Join(t.Context(), creatable(0)))(t)
		m := must(c.Join(t.Context(), creatable(1)))(t)
		require.NoError(t, lower.Close()) // left to itself, a new SM would give m this one's MLID
		w.RestartSM()
		pass(2 * time.Second)
		require.Equal(t, ib.Restored, m.State().Status)
		assert.EqualValues(t, 0xc002, m.State().MLID)
	})
}

func TestAQuickSAGetsEveryGroupBackAtOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		for n := range 10 {
			must(c.Join(t.Context(), creatable(n)))(t)
		}
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		w.RestartSM()
		pass(atOnce)
		assert.Equal(t, 10, w.Totals().Memberships)
	})
}

func TestABusySAGetsOneGroupAtATimeFromEachPort(t *testing.T) {
	simulate(t, testfabric.Config{Nodes: 41}, func(t *testing.T, w *world) {
		const groups, roundTrip = 3, 60 * time.Millisecond
		for node := 1; node < w.Nodes(); node++ {
			c := w.start(node)
			for n := range groups {
				must(c.Join(t.Context(), creatable(n)))(t)
			}
		}
		w.SetFaults(testfabric.Faults{Delay: roundTrip / 2})
		w.ResetLog()
		w.RestartSM()
		pass(400 * time.Millisecond)
		assert.Equal(t, 40*groups, w.Totals().Memberships)
		for node := 1; node < w.Nodes(); node++ {
			joins := w.sentBy(node)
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
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			require.NoError(t, w.SetLID(1, lid))
			must(w.start(1).Join(t.Context(), creatable(0)))(t)
			sweepEnds := time.Now().Add(200 * time.Millisecond)
			w.SetFaults(testfabric.Faults{Drop: func(testfabric.Entry) bool { return time.Now().Before(sweepEnds) }})
			w.RestartSM()
			pass(290 * time.Millisecond)
			assert.Equal(t, isRepeated, w.JoinState(1, mgid(0)) != 0, "LID %d", lid)
		})
	}
}

func TestAMemberThatIsBackBeforeItsCreatorSoonAsksAgain(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		must(w.start(3).Join(t.Context(), creatable(0)))(t)
		must(w.start(1).Join(t.Context(), ib.Group{MGID: mgid(0)}))(t)
		w.RestartSM()
		pass(220 * time.Millisecond)
		assert.Equal(t, ib.FullMember, w.JoinState(1, mgid(0)))
	})
}

func TestTheFirstGroupIsOneThatNeedsNoOtherNode(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		creator, c := w.start(2), w.start(1)
		for n := range 50 {
			must(creator.Join(t.Context(), creatable(n)))(t)
			must(c.Join(t.Context(), ib.Group{MGID: mgid(n)}))(t)
		}
		must(c.Join(t.Context(), creatable(100)))(t)
		creator.Kill()
		w.SetFaults(testfabric.Faults{Delay: 30 * time.Millisecond})
		w.RestartSM()
		pass(30*time.Millisecond + atOnce)
		assert.Equal(t, ib.FullMember, w.JoinState(1, mgid(100)))
	})
}
