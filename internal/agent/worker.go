package agent

import (
	"context"
	"errors"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/refs"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// A worker is a goroutine that runs one job after another. Growing a new goroutine's stack, and making its context and
// buffers, would take a third of a job's time.
type worker struct {
	agent *Agent
	// next passes the rest of the fields from the agent to the worker, which owns them until it enters the agent again.
	next     chan struct{}
	job      *table.Job
	cancel   context.CancelFunc
	exchange kind.Exchange
	result   table.Result
}

// start hands a job to a worker. The caller has the lock.
func (a *Agent) start(j *table.Job) {
	w := a.idle
	a.idle = nil
	if w == nil {
		w = &worker{agent: a, next: make(chan struct{}, 1)}
		w.exchange.SA, w.exchange.Pacer = a.sa, w.turn
		a.running.Go(w.serve)
	}
	x := &w.exchange
	if x.Ctx == nil || x.Ctx.Err() != nil {
		x.Ctx, w.cancel = context.WithCancel(a.ctx)
	}
	x.Task, x.GID, x.Traffic = j.Task, a.port.view.Load().Attr.GID(), kind.Traffic{}
	w.job, w.result, j.Cancel = j, table.Result{}, w.cancel
	switch {
	case j.Op == table.Check:
		a.port.watch.Refresh() // the SA may be silent because the SM has moved
	case j.Key.Kind == kind.Inform && j.Op != table.Delete:
		w.result.Err = a.listen(j.Generation) // first, so that no Report goes unanswered
	}
	w.next <- struct{}{}
}

func (a *Agent) dismissIdleWorker() {
	if a.idle != nil {
		close(a.idle.next)
		a.idle = nil
	}
}

func (w *worker) serve() {
	defer func() { w.cancel() }()
	a, r := w.agent, &w.result
	for range w.next {
		if r.Err == nil {
			r.Err = w.run()
		}
		r.Traffic, r.Verdict = w.exchange.Traffic, classify(r.Err)
		r.Unanswered = r.Unanswered || errors.Is(r.Err, mad.ErrMalformed) && w.job.Op.Writes() // it may have been carried out
		if !a.enter() {
			return
		}
		if w.job.Op == table.Check && r.Heard && (w.job.AfterOutage || r.JustStarted) {
			a.sa.Reset() // what was sent so far will not be answered, and should not keep its place in the kernel
		}
		a.table.Done(w.job, r)
		a.dismissIdleWorker()
		a.idle = w
		a.leave()
	}
}

// run sends the job's requests, and puts the answers in w.result.
func (w *worker) run() (err error) {
	j, x, r := w.job, &w.exchange, &w.result
	kernel := refs.Work{Kernel: w.agent.kernel, Exchange: x, Task: j.Kernel, Result: &r.Kernel, Job: w}
	switch {
	case j.Op == table.Check:
		r.JustStarted, err = x.Ping()
	case j.Op == table.Audit:
		r.Listing, err = x.List(j.ByTable)
	case j.Op == table.Refer:
		kernel.Refer(j.Record)
	case j.Op == table.Delete && j.Kernel.Applies:
		r.Had, err = kernel.Leave()
	case j.Op == table.Delete:
		r.Had, err = x.Remove()
	default:
		if j.Verify {
			listing, _ := x.List(j.AvoidGet) // an SA that will not say counts as one that lacks it
			r.Missing = !listing.Has(j.Key, j.Record)
		}
		r.Record, r.Have, err = x.Set()
		if err == nil && j.Kernel.Take {
			kernel.Refer(r.Record)
		}
	}
	return err
}

func classify(err error) table.Verdict {
	switch {
	case err == nil:
		return table.Done
	case errors.Is(err, table.ErrWithdrawn), errors.Is(err, context.Canceled):
		return table.Withdrawn
	case errors.Is(err, kind.ErrNoGroup), errors.Is(err, sa.StatusNoResources), errors.Is(err, mad.ErrMethodInUse), errors.Is(err, errNoReports):
		return table.NotYet
	case kind.RefusedBySA(err), errors.Is(err, kind.ErrConflict), errors.Is(err, sa.ErrTruncated), errors.Is(err, refs.ErrUndroppable):
		return table.Denied
	}
	return table.Silent
}

// turn is the mad.Pacer of the worker's writes.
func (w *worker) turn(sent int) (mad.Turn, error) {
	if !w.agent.enter() {
		return mad.Turn{}, table.ErrWithdrawn
	}
	defer w.agent.leave()
	return w.agent.table.Turn(w.job, sent)
}

// StillWanted implements refs.Job.
func (w *worker) StillWanted() bool {
	w.agent.mu.Lock()
	defer w.agent.mu.Unlock()
	return !w.agent.closed && w.agent.table.StillWanted(w.job)
}

// Taking implements refs.Job. It works after Close too, since the last Checkpoint must know.
func (w *worker) Taking() {
	w.agent.mu.Lock()
	defer w.agent.mu.Unlock()
	w.agent.table.Taking(w.job)
}
