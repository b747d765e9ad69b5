package recovery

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

func TestBurstComesOnceWhileTheWildcardIsAdded(t *testing.T) {
	sim.Run(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *sim.World) {
		s := sim.Must(w.Start(1).RegisterInform(t.Context(), ib.Inform{Trap: 65}))(t)
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		sim.Must(w.Start(1).RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		sim.RaiseDistinct(t, w.Fabric, 65, 1000)
		sim.Pass(3 * time.Second)
		require.Equal(t, 2000, w.Count(mad.MethodReport, mad.AttrNotice))
		require.Equal(t, sim.Heard{Notices: 1000, Distinct: 1000, Gaps: 1}, sim.Tally(t, s))
	})
}

func TestEqualNoticesBothComeAfterAHandOver(t *testing.T) {
	for _, depart := range sim.Departures {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			owner, c := w.Start(1), w.Start(1)
			s := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
			sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
			sim.Pass(time.Minute)
			depart(owner)
			sim.Pass(0)
			require.Equal(t, sim.Heard{Gaps: 1}, sim.Tally(t, s))
			for range 6 {
				w.SetLink(3, false)
				w.SetLink(3, true)
				sim.Pass(2 * time.Second)
				require.Equal(t, sim.Heard{Notices: 2, Distinct: 1}, sim.Tally(t, s))
			}
		})
	}
}

func TestGapOfAHandOverComesThoughTheSAIgnoresTheProbe(t *testing.T) {
	for traps, within := range map[int]time.Duration{4: 400 * time.Millisecond, 5: 8 * time.Second} {
		sim.Run(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *sim.World) {
			owner, member := w.Start(1), w.Start(1)
			var s *ib.Subscription
			for n := range traps {
				s = sim.Must(member.RegisterInform(t.Context(), ib.Inform{Trap: uint16(64 + n)}))(t)
			}
			sim.Pass(3 * time.Second)
			owner.Kill()
			sim.Pass(within)
			require.Equal(t, sim.Heard{Gaps: 1}, sim.Tally(t, s), "%d traps", traps)
		})
	}
}

// Whenever equal notices come while the wildcard does, each is delivered or a Gap stands for it.
func TestEqualNoticesAreNeverMergedWithoutAGap(t *testing.T) {
	for _, faults := range []testfabric.Faults{
		{Delay: 20 * time.Millisecond},
		{Delay: 20 * time.Millisecond, Attr: mad.AttrInformInfo}, // Reports overtake the answers
		{Delay: 20 * time.Millisecond, Attr: mad.AttrInformInfo, Loss: 0.4},
	} {
		for start := range 60 {
			sim.Run(t, testfabric.Config{Seed: uint64(start)}, func(t *testing.T, w *sim.World) {
				c := w.Start(1, ib.WithProbeInterval(0))
				s := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
				w.SetFaults(faults)
				go c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}) //nolint:errcheck // only its subscription matters
				sim.Pass(time.Duration(start*start) * time.Millisecond / 2)
				for range 2 {
					require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
					sim.Pass(15 * time.Millisecond)
				}
				sim.Pass(time.Minute)
				h := sim.Tally(t, s)
				require.True(t, h.Notices == 2 || h.Notices < 2 && h.Gaps > 0, "from step %d with %+v: %+v", start, faults, h)
				w.SetFaults(testfabric.Faults{})
			})
		}
	}
}

func TestWildcardThatTheSAIgnoresCostsOtherSubscribersNoNotice(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		s := sim.Must(w.Start(1).RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodSet, mad.AttrInformInfo) }})
		go w.Start(1).RegisterInform(sim.ContextOf(t, time.Hour), ib.Inform{Trap: ib.AllTraps}) //nolint:errcheck // it never succeeds
		for range 10 {
			sim.Pass(11 * time.Second)
			require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
		}
		sim.Pass(time.Second)
		require.Equal(t, sim.Heard{Notices: 10, Distinct: 1}, sim.Tally(t, s))
		w.SetFaults(testfabric.Faults{})
	})
}
