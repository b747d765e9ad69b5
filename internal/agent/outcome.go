package agent

import (
	"errors"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// An outcome is what a job learnt.
type outcome struct {
	record  string
	have    Parts
	present bool
	err     error
}

var errLeaseExpired = reword("the lease ran out before it could be renewed", ErrForgotten)

// sides is what the SA was known, and feared, to have before a job.
type sides struct{ confirmed, maybe Parts }

// conclude records an outcome.
func (w *worker) conclude(o outcome, before sides, began moment) {
	a, e, j := w.agent, w.entry, &w.job
	refused := o.err != nil && (refusedBySA(o.err) || errors.Is(o.err, ErrConflict) || errors.Is(o.err, ErrNoGroup) ||
		errors.Is(o.err, mad.ErrMalformed) || isBlocked(o.err) || errors.Is(o.err, errDeaf))
	answered := o.err == nil || refused
	if w.noteStragglers(answered); answered {
		e.unheard, a.knocks = false, 0
		if j.op == opDelete || len(e.holds) == 0 {
			a.drainedAt = time.Now()
		}
	}
	if j.op == opSet && !w.unanswered && (errors.Is(o.err, errObsolete) || refused && !errors.Is(o.err, mad.ErrMalformed)) {
		e.maybe = before.maybe // never delete what we never set: it may be the kernel's
	}
	switch {
	case e.overtaken || errors.Is(o.err, errObsolete) || w.ctx.Err() != nil:
	case !answered:
		e.unheard = true
		a.missedSA(o.err)
	case j.op == opProbe:
		a.probed(e, o.present || refused)
	case j.op == opDelete:
		if refused {
			a.log.Warn("the SA refused to delete a record", "key", e.key, "err", o.err)
		}
		e.maybe &^= j.parts
		// This subscription served those that replace it, and no probe will see that it had been lost.
		if j.key.Kind == Inform && before.confirmed != 0 && !o.present && !w.unanswered && len(a.informs) > 1 {
			a.loseAll(Inform, errProbeMissed)
			a.askForWitnesses()
		}
	case refused:
		a.setRefused(e, j, o.err)
	default:
		a.setConfirmed(e, j, o, began)
	}
}

func (w *worker) noteStragglers(answered bool) {
	late := &w.entry.late
	if w.unanswered {
		if w.job.op == opSet {
			late.sets |= w.job.parts
		}
		// A Set of an earlier holder's service undoes the present one's, as a Delete would.
		if w.job.op == opDelete || len(w.entry.holds) > 0 && !w.entry.wants(w.job.wish) {
			late.deletes |= w.job.parts
		}
		late.until, late.inherited = 0, false
	}
	if answered && late.until == 0 && late.sets|late.deletes != 0 {
		late.until = w.agent.now() + settleTime
	}
}

func (a *Agent) setConfirmed(e *entry, j *job, o outcome, began moment) {
	if e.key.Kind == Multicast && e.confirmed != 0 && (!o.have.has(e.confirmed) || o.record != e.record) {
		a.foundMissing(e) // the SA answered as if it had never heard of our earlier join
	}
	e.confirmed |= j.parts
	e.record, e.tries, e.retryAt, e.failed, e.verify = o.record, 0, 0, false, false
	if _, granted := e.wanted(); e.confirmed.has(granted) {
		e.loss = nil
	}
	if lease := e.kind().lease(e.record); lease > 0 {
		// The SA counts whole seconds, and may end a lease one early.
		usable := lease - time.Second
		e.renewAt = began + between(usable*2/5, usable/2)
	} else {
		e.renewAt = 0
	}
	a.verified(e, began)
}

// expireLease admits that a lease may have run out while its renewal could not be sent.
func (a *Agent) expireLease(e *entry, now moment) bool {
	expired := e.renewAt != 0 && e.confirmed != 0 && !e.busy && now > e.renewAt &&
		now > e.renewAt+(e.kind().lease(e.record)-time.Second)/2
	if expired {
		a.lose(e, errLeaseExpired)
	}
	return expired
}

// isBlocked reports whether err is the Report method being taken.
func isBlocked(err error) bool { return errors.Is(err, mad.ErrMethodInUse) }

func (a *Agent) setRefused(e *entry, j *job, err error) {
	why := AsFault(err)
	missing := errors.Is(why, ErrNoGroup)
	if missing && e.confirmed != 0 {
		a.foundMissing(e)
		return
	}
	wait := func() {
		e.loss, e.retryAt = why, a.now()+backoff(firstKeyBackoff, e.tries)
		e.tries = min(e.tries+1, 100)
		if isBlocked(why) {
			e.retryAt = a.now() + blockedRetry
		}
	}
	passing := missing || isBlocked(why) || errors.Is(why, sa.StatusNoResources) || errors.Is(err, errDeaf)
	switch {
	case errors.Is(why, ErrHeldByFrozen), j.restoring && passing:
		wait()
	case j.restoring:
		a.log.Warn("cannot restore a registration", "key", e.key, "err", why)
		e.confirmed &^= j.parts
		e.loss, e.failed = why, true
	default:
		waits := missing && j.wish.Flags&Wait != 0
		if waits {
			wait()
		}
		for i := len(e.holds) - 1; i >= 0; i-- {
			switch h := e.holds[i]; {
			case h.granted || h.wish != j.wish:
			case waits:
				h.waiting = true
			default:
				a.refuse(h, why)
			}
		}
	}
}
