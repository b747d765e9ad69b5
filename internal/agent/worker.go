package agent

import (
	"errors"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// errObsolete stops the resending of a request that the holders no longer want.
var errObsolete = errors.New("no longer wanted")

// A worker takes one job at a time. It has the entry to itself, but reads it only under the lock.
type worker struct {
	exchange
	agent *Agent
	entry *entry
	job   job
}

var idleWorkers = sync.Pool{New: func() any {
	w := new(worker)
	w.guard = w.stillWanted
	return w
}}

// An outcome is what a job learnt.
type outcome struct {
	record  string
	have    Parts
	present bool
	err     error
}

// work runs jobs until there are none, or the SA is out of reach.
func (a *Agent) work() {
	w, _ := idleWorkers.Get().(*worker)
	w.agent, w.sa = a, a.sa
	a.mu.Lock()
	for a.starting--; !a.closed && !a.unsure && a.view.Usable(); a.starting-- {
		if w.entry = a.next(); w.entry == nil {
			break
		}
		w.step()
	}
	a.workers--
	a.mu.Unlock()
	w.agent, w.sa, w.ctx, w.entry, w.job = nil, nil, nil, nil, job{}
	idleWorkers.Put(w)
}

// step is called, and returns, with the lock held. It counts its worker as starting again before it reviews the
// entry, since that worker will take the next job.
func (w *worker) step() {
	a, e, j := w.agent, w.entry, &w.job
	now := a.now()
	a.expireLease(e, now)
	if *j, _ = a.plan(e, now); j.op == opNone {
		a.starting++
		a.review(e)
		return
	}
	before := e.maybe
	e.busy, e.overtaken = true, false
	w.ctx, w.gid, w.unanswered = a.era, a.view.Attr.GID(), false
	switch j.op {
	case opSet:
		e.maybe |= j.parts
		e.noteWish(j.wish)
	case opDelete:
		e.confirmed &^= j.parts
	}
	a.noteUnsubscribing(e, j)

	var result outcome
	if j.op == opSet && j.key.Kind == Inform {
		result.err = a.openReports()
	}
	if result.err == nil {
		a.mu.Unlock()
		result = w.run()
		a.mu.Lock()
	}

	e.busy = false
	a.starting++
	w.conclude(result, before, now)
	if !a.closed {
		a.review(e)
	}
	a.noteProgress()
}

func (w *worker) run() (o outcome) {
	switch k := kinds[w.job.key.Kind]; w.job.op {
	case opSet:
		o.record, o.have, o.err = k.set(&w.exchange, &w.job)
	case opDelete:
		o.err = k.remove(&w.exchange, &w.job)
	default:
		o.present, o.err = k.probe(&w.exchange, &w.job)
	}
	return o
}

// stillWanted runs before every copy of a Set or Delete. It is what keeps a resent Delete from a new holder.
func (w *worker) stillWanted() error {
	a, e := w.agent, w.entry
	a.mu.Lock()
	defer a.mu.Unlock()
	if w.job.op == opDelete && !a.unwanted(e).has(w.job.parts) || w.job.op == opSet && len(e.holds) == 0 {
		return errObsolete
	}
	return nil
}

// conclude records an outcome. before is what the SA might have had without this job.
func (w *worker) conclude(o outcome, before Parts, began moment) {
	a, e, j := w.agent, w.entry, &w.job
	refused := o.err != nil && (refusedBySA(o.err) || errors.Is(o.err, ErrConflict) || errors.Is(o.err, ErrNoGroup) ||
		errors.Is(o.err, mad.ErrMalformed) || isBlocked(o.err))
	w.noteStragglers(o.err == nil || refused)
	if j.op == opSet && !w.unanswered && (errors.Is(o.err, errObsolete) || refused && !errors.Is(o.err, mad.ErrMalformed)) {
		e.maybe = before // never delete what we never set: it may be the kernel's
	}
	switch {
	case e.overtaken || errors.Is(o.err, errObsolete) || w.ctx.Err() != nil:
	case o.err != nil && !refused:
		a.missedSA(o.err)
	case j.op == opProbe:
		a.probed(e, o.present || refused)
	case j.op == opDelete:
		if refused {
			a.log.Warn("the SA refused to delete a record", "key", e.key, "err", o.err)
		}
		e.maybe &^= j.parts
	case refused:
		a.setRefused(e, j, AsFault(o.err))
	default:
		a.setConfirmed(e, j, o, began)
	}
}

func (w *worker) noteStragglers(answered bool) {
	late := &w.entry.late
	if w.unanswered {
		if w.job.op == opSet {
			late.sets |= w.job.parts
		} else {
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

// expireLease admits that a lease ran out while its renewal could not be sent.
func (a *Agent) expireLease(e *entry, now moment) {
	if e.renewAt != 0 && e.confirmed != 0 && now > e.renewAt+e.kind().lease(e.record)*3/5 {
		a.lose(e, reword("the lease ran out before it could be renewed", ErrForgotten))
		a.announce(e)
	}
}

// isBlocked reports whether err is the Report method being taken.
func isBlocked(err error) bool { return errors.Is(err, mad.ErrMethodInUse) }

func (a *Agent) setRefused(e *entry, j *job, why *Fault) {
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
	switch {
	case errors.Is(why, ErrHeldByFrozen), j.restoring && (missing || isBlocked(why) || errors.Is(why, sa.StatusNoResources)):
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
