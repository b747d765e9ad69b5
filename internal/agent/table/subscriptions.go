package table

import (
	"maps"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
)

// reportsLinger is how long after an unsubscribe its Reports can still arrive. OpenSM resends for 0.6 s.
const reportsLinger = time.Second

var (
	wildcardKey      = kind.InformWish(kind.AllTraps).Key
	errNoticeInDoubt = kind.Reword("a notice could not be told from a copy of another", kind.ErrForgotten)
)

// subscriptions is what the port's subscriptions have in common.
//
// The SA sends a Report for each subscription that matches, so a port has either the wildcard or one subscription for
// each trap. A change between the two makes the new subscription before it deletes the old. Meanwhile they overlap.
type subscriptions struct {
	// overlapUntil has the traps whose overlap has just ended.
	overlapUntil map[uint16]Time
	// gapAt is when the subscribers get a Gap for Reports that were dropped in doubt, or Never.
	gapAt Time
}

func (t *Table) informs() []*entry { return t.families[kind.Inform].entries }

// source returns the entry whose record at the SA serves e's holders.
func (t *Table) source(e *entry) *entry {
	if e.key.Kind != kind.Inform {
		return e
	}
	all := t.entries[wildcardKey]
	if all == nil || all.failed() || all.holds.empty() {
		return e
	}
	if all.confirmed != 0 || all.holds.granted > 0 && e.confirmed == 0 && e.job == nil {
		return all
	}
	return e
}

// isSpare reports whether no holder would miss a Report without the record of the subscription e.
func (t *Table) isSpare(e *entry) bool {
	if e.key != wildcardKey {
		source := t.source(e)
		return e.holds.empty() || source != e && source.trusted() != 0
	}
	return e.holds.empty() && !slices.ContainsFunc(t.informs(), func(single *entry) bool {
		return single.holds.granted > 0 && single.trusted() == 0 && !single.failed()
	})
}

// reviewSubscription also reviews the subscriptions that stand in for e, or that e stands in for.
func (t *Table) reviewSubscription(e *entry) {
	if e.key != wildcardKey {
		t.reviewOne(e)
		if all := t.entries[wildcardKey]; all != nil {
			t.reviewOne(all)
		}
		return
	}
	// Those that the wildcard served keep its state when they have to stand alone.
	for _, single := range t.informs() {
		switch {
		case single == e || single.holds.empty():
		case e.confirmed != 0:
			single.loss = nil
		case single.confirmed == 0 && single.loss == nil:
			single.loss = e.loss
		}
	}
	t.reviewOne(e)
	t.reviewFamily(e.family)
}

// unsubscribed comes before the entry of a finished Delete is changed.
func (t *Table) unsubscribed(j *Job, r *Result) {
	until := t.subscriptions.overlapUntil
	maps.DeleteFunc(until, func(_ uint16, at Time) bool { return at < t.now })
	wasReplaced := false
	for _, e := range t.informs() {
		if trap := e.key.Trap(); (j.Key == wildcardKey || j.Key == e.key) && t.Overlaps(trap) {
			until[trap], wasReplaced = t.now+reportsLinger, true
		}
	}
	if wasReplaced && j.wasConfirmed && !r.Had && !r.Unanswered {
		t.foundMissing(j.entry) // it served those that replace it, and no audit will see that it was gone
	}
}

// Overlaps reports whether the SA may send two Reports for each notice of a trap.
func (t *Table) Overlaps(trap uint16) bool {
	all, single := t.entries[wildcardKey], t.entries[kind.InformWish(trap).Key]
	return t.now <= t.subscriptions.overlapUntil[trap] ||
		all != nil && single != nil && all != single && all.tomb.residue() != 0 && single.tomb.residue() != 0
}

// Subscribes reports whether the SA may send the port Reports, or is about to be asked to.
func (t *Table) Subscribes() bool {
	return slices.ContainsFunc(t.informs(), func(e *entry) bool { return !e.dormant })
}

// LoseSubscriptions is for when Reports can no longer be received.
func (t *Table) LoseSubscriptions(why *kind.Fault) {
	t.noteRecovery(why)
	t.loseFamily(&t.families[kind.Inform], why)
}

// Deliver passes a Report to the holders that want its notice.
func (t *Table) Deliver(r reports.Report, n *sa.Notice) {
	for _, trap := range slices.Compact([]uint16{n.Trap, kind.AllTraps}) {
		if e := t.entries[kind.InformWish(trap).Key]; e != nil {
			for _, h := range e.holds.all {
				if l := h.listener(); l != nil {
					l.Reported(h.serial, r)
				}
			}
		}
	}
	if mgid, ok := n.SubjectGID(); ok && n.Trap == sa.TrapGroupCreated {
		if e := t.entries[kind.Key{Kind: kind.Multicast, ID: mgid}]; e != nil && e.setback.obstacle == refusedForNow {
			e.setback.retryAt = min(e.setback.retryAt, t.now+t.between(0, time.Second)) // every waiting node hears this at once
			t.review(e)
		}
	}
}

// DroppedInDoubt notes that a Report was taken for a copy, and may have been none. One Gap, a moment later, stands for
// all the Reports that are dropped until then.
func (t *Table) DroppedInDoubt() {
	t.subscriptions.gapAt = min(t.subscriptions.gapAt, t.now+reportsLinger)
}

// giveGap gives every subscriber a Gap. The protocol has one way to say that: a loss, and its end.
func (t *Table) giveGap() {
	t.subscriptions.gapAt = Never
	for _, e := range t.informs() {
		for _, h := range e.holds.all {
			if h.phase == granted && e.shown.fault == nil {
				h.tell(State{Status: Lost, Fault: errNoticeInDoubt})
				h.tell(t.stateOf(h, e.shown))
			}
		}
	}
}
