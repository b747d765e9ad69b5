package ib_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labResendTime is longer than OpenSM goes on repeating an unanswered Report.
const labResendTime = time.Second

func labCreated(n int) labNews { return labNews{Trap: sa.TrapGroupCreated, Subject: sim.MGID(n)} }
func labDeleted(n int) labNews { return labNews{Trap: sa.TrapGroupDeleted, Subject: sim.MGID(n)} }

func labRequireSilence(t *testing.T, s *ib.Subscription, wait time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), wait)
	defer cancel()
	for e, err := range s.Events(ctx) {
		require.ErrorIs(t, err, context.DeadlineExceeded, "an event too many: %v", labNewsOf(e))
	}
}

func labAwaitTraps(t *testing.T, traps ...uint16) {
	t.Helper()
	labAwaitSlowly(t, "the SA's subscriptions to settle", func() bool { return slices.Equal(traps, lab.Subscriptions(t, labNode)) })
}

func TestLabEachSubscriberGetsEachNoticeOnceAndOpenSMNeverResends(t *testing.T) {
	wire, c, peer := labTap(t), labOpen(t, labNode), labOpen(t, labPeer)
	oneTrap := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapGroupCreated}))(t)
	allTraps := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
	oneSubject := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps, Subject: sim.MGID(3)}))(t)
	labAwaitTraps(t, ib.AllTraps)

	var created, all []labNews
	for n := range 10 {
		labBlink(t, peer, n)
		created, all = append(created, labCreated(n)), append(all, labCreated(n), labDeleted(n))
	}
	assert.Equal(t, created, labReadUntil(t, oneTrap, labCreated(9)))
	assert.Equal(t, all, labReadUntil(t, allTraps, labDeleted(9)))
	assert.Equal(t, []labNews{labCreated(3), labDeleted(3)}, labReadUntil(t, oneSubject, labDeleted(3)))
	labRequireSilence(t, allTraps, labResendTime)
	labRequireSilence(t, oneTrap, 100*time.Millisecond)
	labRequireSilence(t, oneSubject, 100*time.Millisecond)

	tids := map[mad.Method][]uint64{}
	for _, p := range wire.take() {
		if p.Kind == snoop.Received && p.Attr == mad.AttrNotice {
			tids[p.Method] = append(tids[p.Method], p.TID)
		}
	}
	assert.Len(t, tids[mad.MethodReport], len(all), "Reports on the wire")
	assert.ElementsMatch(t, tids[mad.MethodReport], tids[mad.MethodReportResp])
}

func TestLabChangingToAndFromTheWildcardLosesAndRepeatsNothing(t *testing.T) {
	c, peer := labOpen(t, labNode), labOpen(t, labPeer)
	specific := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: sa.TrapGroupCreated}))(t)
	// Late replies stretch the time for which the SA has both subscriptions.
	lab.SetFaults(t, labNode, lab.Faults{Class: mad.ClassSA, Attr: mad.AttrInformInfo, DelayRxMillis: 150})

	var want []labNews
	createWhile := func(change func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			change()
		}()
		for changing := true; changing; {
			select {
			case <-done:
				changing = false
			case <-time.After(30 * time.Millisecond):
			}
			sim.Must(peer.Join(t.Context(), sim.Creatable(len(want))))(t)
			want = append(want, labCreated(len(want)))
		}
	}
	var wildcard *ib.Subscription
	var err error
	createWhile(func() { wildcard, err = c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}) })
	require.NoError(t, err)
	labAwaitTraps(t, ib.AllTraps)
	createWhile(func() { err = wildcard.Close() })
	require.NoError(t, err)
	labAwaitTraps(t, sa.TrapGroupCreated)

	// The copies that an overlap brings are dropped, and a Gap follows a second later.
	got := labReadUntil(t, specific, want[len(want)-1])
	ctx, cancel := context.WithTimeout(t.Context(), 3*labResendTime)
	defer cancel()
	for e, err := range specific.Events(ctx) {
		if err == nil {
			got = append(got, labNewsOf(e))
		}
	}
	assert.Equal(t, want, slices.DeleteFunc(got, func(n labNews) bool { return n.Gap }))
	assert.True(t, specific.State().Status.Active())
	assert.Greater(t, c.Stats().Agent.Reports, uint64(len(want)), "no notice fell into an overlap")
}

func TestLabField10EverySortOfTrapIsUnsubscribed(t *testing.T) {
	c, traps := labOpen(t, labNode), []uint16{64, 65, 66, 67, 128, 144}
	var held []*ib.Subscription
	for _, trap := range traps {
		held = append(held, sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: trap}))(t))
	}
	require.Equal(t, traps, lab.Subscriptions(t, labNode))
	for _, s := range held {
		require.NoError(t, s.Close())
	}
	labAwaitEntries(t, c, 0)
	require.Empty(t, lab.Subscriptions(t, labNode))
}
