package table

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

func TestDeleteThatMeetsNoResourcesIsNotRepeatedAtOnce(t *testing.T) {
	table := holding(confirmedLine(1, 1, groupWish(t, 1, kind.FullMember)))
	table.Drop(1)
	sent := 0
	for j := table.Next(); j != nil && sent < 1000; j = table.Next() {
		sent++
		table.Done(j, &Result{Verdict: NotYet, Err: sa.StatusNoResources, Traffic: kind.Traffic{Heard: true, Wrote: true}})
		table.Advance(table.now)
	}
	require.LessOrEqual(t, sent, 2, "with no time passing")
}

func TestStepOfTheSystemClockDoesNotEndALeaseForASuccessor(t *testing.T) {
	const step = 24 * time.Hour
	w, err := kind.ServiceWish(sa.ServiceRecord{ID: 1, PKey: mad.DefaultPKey, Lease: 300})
	require.NoError(t, err)
	line := confirmedLine(1, 1, w)
	line.Standing.GoneAt = start + 10*time.Minute
	first := holding(line)
	first.cfg.ClockStep = func() time.Duration { return step }

	cfg := first.cfg
	cfg.ClockStep = noStep
	next := New(cfg, start+step, activePort, slices.Collect(first.Lines))
	require.Greater(t, next.entries[w.Key].expiresAt(), start+step)
	next.Drop(1)
	require.Equal(t, []kind.Key{w.Key}, next.Released(), "the service is still to be deleted")
}
