package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func raiseDistinct(t *testing.T, f *testfabric.Fabric, trap uint16, notices int) {
	t.Helper()
	for n := range notices {
		require.NoError(t, f.RaiseTrap(testfabric.SubjectNotice(trap, mad.MakeGID(0xfec1<<48, mad.GUID(n)))))
	}
}

type heard struct{ notices, distinct, gaps int }

func tally(t *testing.T, s *ib.Subscription) (h heard) {
	t.Helper()
	seen := map[ib.Notice]bool{}
	for _, e := range waitingEvents(t, s) {
		if e.Gap {
			h.gaps++
		} else {
			h.notices++
			seen[e.Notice] = true
		}
	}
	h.distinct = len(seen)
	return h
}

func TestBurstComesOnceWhileTheWildcardIsAdded(t *testing.T) {
	simulate(t, testfabric.Config{LogLimit: -1}, func(t *testing.T, w *world) {
		s := must(w.start(1).RegisterInform(t.Context(), ib.Inform{Trap: 65}))(t)
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		must(w.start(1).RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
		raiseDistinct(t, w.Fabric, 65, 1000)
		pass(3 * time.Second)
		require.Equal(t, 2000, w.Count(mad.MethodReport, mad.AttrNotice))
		require.Equal(t, heard{notices: 1000, distinct: 1000, gaps: 1}, tally(t, s))
	})
}

func TestStormComesOnceAfterTheOwnerHasStalled(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		owner := r.start()
		s := must(owner.RegisterInform(t.Context(), ib.Inform{Trap: 65, Buffer: 1 << 20}))(t)
		owner.freezeWhenIdle()
		raiseDistinct(t, r.Fabric, 65, 9000)
		pass(time.Second)
		owner.thaw()
		pass(time.Second)
		require.EqualValues(t, 36000, owner.Stats().Agent.Reports)
		require.Equal(t, heard{notices: 9000, distinct: 9000}, tally(t, s))
	})
}

func TestEqualNoticesBothComeAfterAHandOver(t *testing.T) {
	for _, depart := range departures {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			owner, c := w.start(1), w.start(1)
			s := must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
			must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
			pass(time.Minute)
			depart(owner)
			pass(0)
			require.Equal(t, heard{gaps: 1}, tally(t, s))
			for range 6 {
				w.SetLink(3, false)
				w.SetLink(3, true)
				pass(2 * time.Second)
				require.Equal(t, heard{notices: 2, distinct: 1}, tally(t, s))
			}
		})
	}
}

func TestGapOfAHandOverComesThoughTheSAIgnoresTheProbe(t *testing.T) {
	for traps, within := range map[int]time.Duration{4: 400 * time.Millisecond, 5: 8 * time.Second} {
		simulate(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, w *world) {
			owner, member := w.start(1), w.start(1)
			var s *ib.Subscription
			for n := range traps {
				s = must(member.RegisterInform(t.Context(), ib.Inform{Trap: uint16(64 + n)}))(t)
			}
			pass(3 * time.Second)
			owner.Kill()
			pass(within)
			require.Equal(t, heard{gaps: 1}, tally(t, s), "%d traps", traps)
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
			simulate(t, testfabric.Config{Seed: uint64(start)}, func(t *testing.T, w *world) {
				c := w.start(1, ib.WithProbeInterval(0))
				s := must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
				w.SetFaults(faults)
				go c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}) //nolint:errcheck // only its subscription matters
				pass(time.Duration(start*start) * time.Millisecond / 2)
				for range 2 {
					require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
					pass(15 * time.Millisecond)
				}
				pass(time.Minute)
				h := tally(t, s)
				require.True(t, h.notices == 2 || h.notices < 2 && h.gaps > 0, "from step %d with %+v: %+v", start, faults, h)
				w.SetFaults(testfabric.Faults{})
			})
		}
	}
}

func TestWildcardThatTheSAIgnoresCostsOtherSubscribersNoNotice(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		s := must(w.start(1).RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapLinkChanged}))(t)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodSet, mad.AttrInformInfo) }})
		go w.start(1).RegisterInform(contextOf(t, time.Hour), ib.Inform{Trap: ib.AllTraps}) //nolint:errcheck // it never succeeds
		for range 10 {
			pass(11 * time.Second)
			require.NoError(t, w.RaiseTrap(sa.Notice{IsGeneric: true, Trap: sa.TrapLinkChanged}))
		}
		pass(time.Second)
		require.Equal(t, heard{notices: 10, distinct: 1}, tally(t, s))
		w.SetFaults(testfabric.Faults{})
	})
}
