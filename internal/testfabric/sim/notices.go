package sim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// WaitingEvents returns what a subscription has buffered. It is for bubbles only.
func WaitingEvents(t *testing.T, s *ib.Subscription) (events []ib.Event) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Nanosecond)
	defer cancel()
	for e, err := range s.Events(ctx) {
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
		events = append(events, e)
	}
	return events
}

// Gap stands for a Gap among the numbers that GroupsHeardOf returns.
const Gap = -1

// GroupsHeardOf returns the number of the group that each buffered event is about.
func GroupsHeardOf(t *testing.T, s *ib.Subscription) (heard []int) {
	t.Helper()
	for _, e := range WaitingEvents(t, s) {
		if subject, _ := e.Notice.SubjectGID(); e.Gap {
			heard = append(heard, Gap)
		} else {
			heard = append(heard, int(subject[15]))
		}
	}
	return heard
}

// RaiseDistinct raises a trap many times, each time about another GID.
func RaiseDistinct(t *testing.T, f *testfabric.Fabric, trap uint16, notices int) {
	t.Helper()
	for n := range notices {
		require.NoError(t, f.RaiseTrap(testfabric.SubjectNotice(trap, mad.MakeGID(0xfec1<<48, mad.GUID(n)))))
	}
}

// Heard counts the events of a subscription.
type Heard struct{ Notices, Distinct, Gaps int }

// Tally reads and counts the events that a subscription has buffered.
func Tally(t *testing.T, s *ib.Subscription) (h Heard) {
	t.Helper()
	seen := map[ib.Notice]bool{}
	for _, e := range WaitingEvents(t, s) {
		if e.Gap {
			h.Gaps++
		} else {
			h.Notices++
			seen[e.Notice] = true
		}
	}
	h.Distinct = len(seen)
	return h
}
