package table

import (
	"errors"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

// creatorBackoff paces a member that waits for its group.
var creatorBackoff = backoff.Policy{First: time.Second, Max: 15 * time.Second}

// blockedRetry is how often to try for the Report method, which costs no MAD.
const blockedRetry = 500 * time.Millisecond

// conclude records the result of an entry's job.
func (t *Table) conclude(j *Job, r *Result) {
	e := j.entry
	e.job = nil
	var undone kind.Parts
	if j.Op == Delete || e.key.Replaceable() && j.Wish.Record != e.record {
		undone = j.Parts
	}
	e.tomb.noteOutcome(j, r, undone, t.now)
	if r.Verdict.answered() && j.Op != Refer {
		if e.setback.obstacle.isSilence() {
			e.setback = setback{}
		}
		if j.Op == Delete || e.holds.empty() {
			t.stats.ReleaseAnsweredAt = t.now
		}
	}

	switch {
	case j.Generation != e.family.generation, j.Op == Refer:
	case !r.Verdict.answered():
		t.retryUnanswered(e, r)
	case j.Op == Delete:
		t.deleted(j, r)
	case j.Op == Replace:
		t.replaced(j, r)
	case r.Verdict == Done:
		if !e.key.Replaceable() || j.Wish.Record == e.record {
			t.confirm(j, r)
		}
	case errors.Is(r.Err, kind.ErrNoGroup) && e.confirmed != 0:
		t.foundMissing(e)
	case j.Op == Restore || errors.Is(r.Err, kind.ErrHeldByFrozen):
		t.restorationRefused(e, r)
	default:
		t.registrationRefused(j, kind.AsFault(r.Err))
	}
	t.referenceWorkEnded(j, &r.Kernel)
	if j.deleted != 0 {
		t.repair(e, j.deleted)
	}
	t.review(e)
}

// retryUnanswered tries again at once the first time, since the port's pace decides when that can be.
func (t *Table) retryUnanswered(e *entry, r *Result) {
	if r.Verdict == Withdrawn && !r.Unanswered {
		return
	}
	s := &e.setback
	s.meet(max(s.obstacle, unanswered))
	if s.tries > 0 {
		s.retryAt = t.now + t.pause(saBackoff, s.tries-1)
	}
	s.tries++
}

func (t *Table) confirm(j *Job, r *Result) {
	e := j.entry
	switch {
	case e.confirmed != 0 && r.Missing:
		e.lose(errMissing)
		t.announce(e)
	case e.confirmed != 0 && (!r.Have.Has(e.confirmed) || r.Record != e.record):
		t.foundMissing(e) // the SA answered as if it had never heard of our earlier Set
	}
	e.confirmed, e.generation = e.trusted()|j.Parts, e.family.generation
	e.record, e.setback = r.Record, setback{}
	e.tomb.setAgain = e.tomb.setAgain && j.Op == Register && e.holds.granted > 0
	if e.confirmed.Has(e.granted()) {
		e.loss = nil
	}
	t.startLease(e, j.began)
	t.saw(e, t.now)
}

// startLease has a record renewed shortly before half of its lease has passed.
func (t *Table) startLease(e *entry, setAt Time) {
	e.setAt, e.renewAt = setAt, 0
	if lease := kind.Lease(e.record); lease > 0 && setAt != 0 {
		e.renewAt = setAt + t.between(lease/5*2, lease/2)
	}
}

func (t *Table) deleted(j *Job, r *Result) {
	e := j.entry
	if r.Verdict != Done {
		t.cfg.Log.Warn("cannot delete a record", "key", e.key, "err", r.Err)
		e.tomb.refusal = kind.AsFault(r.Err)
		return
	}
	if e.key.Kind == kind.Inform {
		t.unsubscribed(j, r)
	}
	e.tomb.maybe &^= j.Parts
	e.tomb.unasked = true // the release is served, so any later Delete is the agent's own precaution
}

func (t *Table) restorationRefused(e *entry, r *Result) {
	why := kind.AsFault(r.Err)
	switch {
	case e.holds.empty():
	case r.Verdict == NotYet:
		t.waitFor(e, why)
		if e.setback.tries == 1 { // the group's creator may be only a few turns behind
			e.setback.retryAt = min(e.setback.retryAt, t.now+firstWait(t.sa.port.LID))
		}
	default:
		t.cfg.Log.Warn("cannot restore a registration", "key", e.key, "err", why)
		e.lose(why)
		e.setback.obstacle = refusedForGood
	}
}

// registrationRefused ends, or sets waiting, every hold that asked for the same.
func (t *Table) registrationRefused(j *Job, why *kind.Fault) {
	e := j.entry
	waits := errors.Is(why, kind.ErrNoGroup) && j.Wish.Flags&kind.Wait != 0
	if waits && !e.holds.empty() {
		t.waitFor(e, why)
	}
	for _, h := range slices.Clone(e.holds.ungranted()) {
		switch {
		case h.wish != j.Wish:
		case !waits:
			t.refuse(h, why)
		case h.phase == asking:
			e.holds.setPhase(h, waiting)
			h.tell(State{Fault: why})
		}
	}
}

func (t *Table) waitFor(e *entry, why *kind.Fault) {
	s := &e.setback
	s.meet(refusedForNow)
	e.loss, s.retryAt = why, t.now+t.pause(creatorBackoff, s.tries)
	s.tries++
	if isBlocked(why) {
		s.retryAt = t.now + blockedRetry
	}
}
