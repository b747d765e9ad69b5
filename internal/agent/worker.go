package agent

import (
	"errors"
	"sync"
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

// work runs jobs until there are none, or the SA is out of reach. One worker then stays to be roused, since growing a
// new goroutine's stack would cost a lone request more than all the agent's other work.
func (a *Agent) work() {
	w, _ := idleWorkers.Get().(*worker)
	w.agent, w.sa = a, a.sa
	a.mu.Lock()
	for {
		for a.starting--; !a.closed && !a.unsure && a.view.Usable(); a.starting-- {
			if w.entry = a.next(); w.entry == nil {
				break
			}
			w.step()
		}
		a.workers--
		w.ctx, w.entry, w.job = nil, nil, job{}
		if !a.standBy() {
			break
		}
	}
	a.mu.Unlock()
	w.agent, w.sa = nil, nil
	idleWorkers.Put(w)
}

// standBy waits to be roused, and reports whether there is work. It is called, and returns, with the lock held.
func (a *Agent) standBy() bool {
	if a.closed || a.standing {
		return false
	}
	a.standing = true
	a.mu.Unlock()
	defer a.mu.Lock()
	_, roused := <-a.rouse
	return roused
}

// startWorker rouses the worker that stands by, or else makes one.
func (a *Agent) startWorker() {
	a.workers++
	a.starting++
	if a.standing {
		a.standing = false
		a.rouse <- struct{}{}
	} else {
		a.running.Go(a.work)
	}
}

// step is called, and returns, with the lock held. It counts its worker as starting again before it reviews the
// entry, since that worker will take the next job.
func (w *worker) step() {
	a, e, j := w.agent, w.entry, &w.job
	now := a.now()
	if a.expireLease(e, now) {
		a.announce(e)
	}
	if *j, _ = a.plan(e, now); j.op == opNone {
		a.starting++
		a.review(e)
		return
	}
	before := sides{e.confirmed, e.maybe}
	e.busy, e.overtaken = true, false
	w.ctx, w.gid, w.unanswered = a.era, a.view.Attr.GID(), false
	switch j.op {
	case opSet:
		e.maybe |= j.parts
		e.noteWish(j.wish)
	case opDelete:
		e.confirmed &^= j.parts
	}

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
	a.noteUnsubscribed(j)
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
		o.present, o.err = k.remove(&w.exchange, &w.job)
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
	if w.job.op == opDelete && !a.unwanted(e).has(w.job.parts) || w.job.op == opSet && !e.wants(w.job.wish) {
		return errObsolete
	}
	return nil
}
