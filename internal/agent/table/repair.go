package table

import (
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

var errDeletedByOther = kind.Reword("another program on this host deleted the record", kind.ErrForgotten)

// An allowance lets a burst through at once, and then one in each period.
type allowance struct {
	burst  int
	period time.Duration
}

// A program that deletes whatever we restore gets one Set in 2 s for a record, and 20 a second for the port.
var (
	keyAllowance  = allowance{burst: 16, period: 2 * time.Second}
	portAllowance = allowance{burst: 256, period: 50 * time.Millisecond}
)

// spend returns when one more may go. paidAt is when all the earlier ones are paid for.
func (al allowance) spend(paidAt *Time, now Time) (goAt Time) {
	*paidAt = max(*paidAt, now) + al.period
	return max(now, *paidAt-time.Duration(al.burst)*al.period)
}

// Deleted restores what a Delete has taken from the port's holders. Somebody saw it on the port, and it may be our own.
// at is when the SA answered it.
func (t *Table) Deleted(key kind.Key, parts kind.Parts, at Time) {
	switch e := t.entries[key]; {
	case e == nil:
	case e.job != nil && e.job.Op.IsSet() && at >= e.job.began:
		e.job.deleted |= parts // the Set may have come first, so the repair follows its answer
	case at >= e.setAt:
		t.repair(e, parts)
		t.review(e)
	}
}

// repair has e set again if deleting some parts has harmed it. The SA evicts a group's other members with its last full one.
func (t *Table) repair(e *entry, parts kind.Parts) {
	t.announce(e) // a first registration that was just answered is granted, and so restored
	evicts := parts&kind.FullParts != 0 && !e.confirmed.Has(kind.FullMember)
	if !e.isAudited() || parts&e.confirmed == 0 && !evicts {
		return
	}
	isRepeated := t.now < e.repairsPaidAt+time.Minute
	e.lose(errDeletedByOther)
	e.kept &^= kind.OnBehalf // the program that the record was left to has gone, or would be cut off without us too
	e.setback.retryAt = keyAllowance.spend(&e.repairsPaidAt, t.now)
	if isRepeated {
		e.setback.retryAt = max(e.setback.retryAt, portAllowance.spend(&t.repairsPaidAt, t.now))
	}
	t.cfg.Log.Info("restoring what another program deleted", "key", e.key, "after", e.setback.retryAt-t.now)
}
