package table

import (
	"cmp"
	"slices"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
)

// review brings the holders, the Ledger and the queue into line with e. Every change to an entry ends with it.
func (t *Table) review(e *entry) {
	if e.key.Kind == kind.Inform {
		t.reviewSubscription(e)
	} else {
		t.reviewOne(e)
	}
}

func (t *Table) reviewFamily(f *family) {
	for _, e := range slices.Clone(f.entries) {
		t.reviewOne(e)
	}
}

func (t *Table) reviewAll() {
	for i := range t.families {
		t.reviewFamily(&t.families[i])
	}
}

func (t *Table) reviewOne(e *entry) {
	if t.entries[e.key] != e {
		return
	}
	e.expire(t.now)
	if e.job == nil {
		e.settle(t.now)
	} else if e.job.late && e.job.Op.IsSet() && e.holds.empty() {
		t.stop(e.job, queue.Outcome{Unanswered: true}) // the Delete need not wait for the Set's next turn
	}
	t.announce(e)
	t.track(e)
	if len(e.releases) > 0 && (!t.awaitsDelete(e) || t.sa.outage != nil) {
		e.acknowledgeReleases()
	}
	t.setDormant(e, e.isIdle() && e.tomb.revivals > 0)
	if e.isIdle() && !e.dormant {
		t.remove(e)
		_ = t.write(Line{Op: OpClear, Wish: kind.Wish{Key: e.key}}) // else a successor sends one needless Delete
		return
	}
	s := t.situationOf(e)
	t.recordChange(e, s)

	op, again := plan(e, s)
	if op == noOp || e.job != nil {
		t.queue.Remove(&e.item)
	} else {
		t.enqueue(e, op)
	}
	if again == Never {
		t.timers.Stop(&e.timer)
	} else if !e.timer.Pending() || e.timer.At() != again {
		t.timers.Set(&e.timer, again)
	}
}

// expire admits that a lease may have run out.
func (e *entry) expire(now Time) {
	if at := e.expiresAt(); at != 0 && now >= at {
		cause := e.setback // which still stands in the way
		e.lose(kind.ErrLeaseExpired)
		e.setback = cause
	}
}

func (t *Table) setDormant(e *entry, dormant bool) {
	switch {
	case dormant && !e.dormant:
		t.dormant++
	case !dormant && e.dormant:
		t.dormant--
	}
	e.dormant = dormant
}

func (t *Table) situationOf(e *entry) situation {
	return situation{
		now: t.now, covered: t.source(e) != e, unwanted: t.unwanted(e), deletesAfter: t.cfg.DeletesAfter, wantsReference: t.wantsReference(e),
	}
}

// unwanted returns the parts that the SA may have, and that can be deleted now.
func (t *Table) unwanted(e *entry) kind.Parts {
	switch {
	case e.tomb.maybe == 0 || e.mustStay() || e.tomb.refusal != nil:
		return 0
	case e.key.Kind == kind.Inform && !t.isSpare(e):
		return 0
	case e.key.Kind == kind.Inform || e.holds.empty():
		return e.tomb.residue() // leaving as a FullMember without a late Set's parts would leak the group
	}
	return kind.Droppable(e.tomb.maybe&^e.wanted(), e.confirmed)
}

// The ranks order the background work.
const (
	// rankSubscription is first, since there are few and their holders miss news until they are back.
	rankSubscription = iota
	// rankGroup is for what traffic depends on, and what other nodes may be waiting for.
	rankGroup
	rankService
	// rankWaiting is for what may need another node or IPoIB to go first.
	rankWaiting
	rankIgnored
)

// enqueue puts an entry's next job in its class.
func (t *Table) enqueue(e *entry, op Op) {
	lease := kind.Lease(e.record)
	// Where a predecessor left no time, it is taken to have renewed when half of the lease had passed.
	leaseEnds := cmp.Or(e.setAt, t.began-lease/2) + lease
	leaseAtStake := lease > 0 && (lease <= queue.ShortLease || t.now >= e.renewAt && t.now < leaseEnds)
	switch {
	case leaseAtStake && (op == Restore || op == Replace):
		t.queue.Renewal(&e.item, e, leaseEnds)
	case e.setback.obstacle.isSilence() && e.setback.tries > 1:
		t.queue.Background(&e.item, e, rankIgnored)
	case op == Delete:
		t.queue.Call(&e.item, e, &e.caller.deletes)
	case op == Replace || e.holds.anyAsking():
		t.queue.Call(&e.item, e, &e.caller.sets[e.key.Kind])
	case op != Restore || e.setback.obstacle == refusedForNow || e.key.NeedsCreator(e.flags(), e.granted()):
		t.queue.Background(&e.item, e, rankWaiting)
	default:
		t.queue.Background(&e.item, e, [...]int{kind.Multicast: rankGroup, kind.Service: rankService, kind.Inform: rankSubscription}[e.key.Kind])
	}
}
