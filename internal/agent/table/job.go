package table

import (
	"errors"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
)

// ErrWithdrawn ends a request that the table no longer wants sent.
var ErrWithdrawn = errors.New("no longer wanted")

// reordering is how much later than another a write must have been sent for its answer to show that the other was lost.
const reordering = 50 * time.Millisecond

// A Job is some requests that the caller is to send. Its exported fields can be read without the table.
type Job struct {
	Op Op
	kind.Task
	// ByTable makes an Audit read all the port's records of its kind.
	ByTable bool
	// Verify has a Restore look for the record first, since a late request may have removed it.
	Verify bool
	// Generation is that of the job's family. An answer counts only in the generation of its request.
	Generation uint64
	// AfterOutage says that the SA was out of reach when a Check began.
	AfterOutage bool
	Kernel      KernelTask
	// Cancel is for the caller to set. The table calls it when it has no more use for the job. Done must still follow.
	Cancel func()

	// entry is nil for an Audit or a Check, and family for a Check.
	entry  *entry
	family *family
	ticket queue.Ticket[*entry]
	// sentAt is when the latest copy of a write left. late says that the wait for an answer to that write has run out.
	began, sentAt Time
	late, stopped bool
	// added are the parts that the SA could not have had before this Set.
	added kind.Parts
	// wasConfirmed says that the SA was known to have the record of this Delete.
	wasConfirmed bool
	// deleted are the parts that another program has deleted since this Set began.
	deleted  kind.Parts
	revision Revision
}

// A Result is what came of a Job.
type Result struct {
	Verdict Verdict
	// Err is nil only if the Verdict is Done.
	Err error
	kind.Traffic
	// Record and Have are the answer to a Set. Missing says that Verify did not find the record before it.
	Record  string
	Have    kind.Parts
	Missing bool
	// Had says that a Delete found its record.
	Had bool
	// Listing is the answer to an Audit.
	Listing kind.Listing
	// JustStarted is what a Check's Ping returned.
	JustStarted bool
	Kernel      KernelResult
}

// A Verdict is the meaning of a job's error.
type Verdict uint8

const (
	// Done is success.
	Done Verdict = iota
	// Denied is a definite no, from the SA or from this host.
	Denied
	// NotYet is a no that waiting may mend.
	NotYet
	// Withdrawn is a job that the table has ended.
	Withdrawn
	// Silent is a job that got no answer, or none that could be read.
	Silent
)

func (v Verdict) answered() bool { return v < Withdrawn }

// Next starts a job, or returns nil if none can start now.
func (t *Table) Next() *Job {
	j := t.nextJob()
	if j != nil {
		j.began = t.now
		t.running = append(t.running, j)
	}
	return j
}

func (t *Table) nextJob() *Job {
	if t.now >= t.nextCheck() {
		return t.startCheck()
	}
	if t.sa.outage != nil {
		return nil
	}
	for i := range t.families {
		if j := t.audit(&t.families[i]); j != nil {
			return j
		}
	}
	if e, ticket, ok := t.queue.Next(t.now); ok {
		return t.start(e, ticket)
	}
	return nil
}

// start makes the job that e is queued for.
func (t *Table) start(e *entry, ticket queue.Ticket[*entry]) *Job {
	s := t.situationOf(e)
	op, _ := plan(e, s)
	j := &Job{Op: op, Generation: e.family.generation, entry: e, family: e.family, ticket: ticket}
	j.Task = kind.Task{Key: e.key, Record: e.record, AvoidGet: e.family.get.isIgnored(t.now)}
	switch op {
	case Register:
		j.Wish = e.holds.lead().wish
		j.Parts, j.Create = j.Wish.Parts, j.Wish.Flags&kind.Create != 0
	case Restore:
		j.Wish, j.Parts, j.Restoring = e.holds.recordWish(), e.granted(), true
		j.Create = e.flags()&kind.Create != 0 && (j.Record != "" || j.Wish.Record != "")
		j.Verify = e.tomb.setAgain && e.confirmed != 0
	case Replace:
		j.Wish = kind.Wish{Key: e.key, Parts: kind.Whole, Record: e.proposal.Record}
		j.Parts, j.revision = kind.Whole, e.proposal.Revision
	case Delete:
		j.Parts, j.ReadFirst, j.wasConfirmed = s.unwanted, e.tomb.unasked, e.confirmed != 0
		e.confirmed &^= j.Parts
	default:
	}
	if op.IsSet() {
		j.added = j.Parts &^ e.tomb.maybe
		e.tomb.maybe |= j.Parts
		e.tomb.outlive(j.Wish.Record, t.now)
	}
	j.Kernel = t.kernelTask(e, op)
	e.job = j
	t.review(e)
	return j
}

// StillWanted reports whether a job may send its Set or Delete. It is what keeps a resent Delete from a new holder.
func (t *Table) StillWanted(j *Job) bool {
	switch e := j.entry; {
	case j.stopped:
		return false
	case j.Op == Delete:
		return t.unwanted(e).Has(j.Parts)
	case j.Op == Replace:
		return e.proposal != Proposal{}
	default:
		return e.wants(j.Wish)
	}
}

// wants reports whether a Set for w serves a holder. A service may have passed to one with another record.
func (e *entry) wants(w kind.Wish) bool {
	return !e.holds.empty() && (!e.key.Replaceable() || w.Record == e.record)
}

// Turn is the job's [mad.Pacer]. It decides about the next copy of a Set or Delete, of which so many have been sent.
func (t *Table) Turn(j *Job, sent int) (mad.Turn, error) {
	if !t.StillWanted(j) {
		return mad.Turn{}, ErrWithdrawn
	}
	j.late = sent > 0
	if j.late {
		t.noteSilence(j, sent)
		if t.isOvertaken(j) || t.now-j.began > queue.ListenFor {
			return mad.Turn{}, ErrWithdrawn
		}
	}
	send, wait := t.queue.Turn(t.now, j.ticket, sent)
	if send {
		j.sentAt = t.now
	}
	return mad.Turn{Send: send, Wait: wait, Listen: queue.ListenFor}, nil
}

// noteSilence tells the holders that a job's write has no answer yet, and asks whether the SA is there at all.
func (t *Table) noteSilence(j *Job, sent int) {
	s := &j.entry.setback
	if t.sa.answeredAt <= j.sentAt {
		t.wantCheck()
	}
	if t.sa.answeredAt > j.began && (sent > 1 || s.obstacle.isSilence() && s.tries > 0) {
		s.meet(ignored)
	} else if s.obstacle != ignored {
		s.meet(unanswered)
	}
	t.review(j.entry)
}

// isOvertaken reports whether the SA has answered a later write. It keeps them in order, so the job's is lost or ignored.
func (t *Table) isOvertaken(j *Job) bool {
	return j.late && j.sentAt+reordering < t.sa.answeredWriteSentAt
}

// stop takes a job out of the running ones. Its entry gets no other before Done.
func (t *Table) stop(j *Job, o queue.Outcome) {
	if t.end(j, o) {
		j.Cancel()
	}
}

// stopAll stops the running jobs that are chosen.
func (t *Table) stopAll(chosen func(*Job) bool) {
	for i := len(t.running) - 1; i >= 0; i-- {
		if j := t.running[i]; chosen(j) {
			t.stop(j, queue.Outcome{})
		}
	}
}

func anyJob(*Job) bool { return true }

// end reports whether the job was still running.
func (t *Table) end(j *Job, o queue.Outcome) bool {
	if j.stopped {
		return false
	}
	j.stopped = true
	i := slices.Index(t.running, j)
	t.running = slices.Delete(t.running, i, i+1)
	if j.entry != nil {
		t.queue.Done(t.now, j.ticket, o)
	}
	return true
}

// Done records what came of a job.
func (t *Table) Done(j *Job, r *Result) {
	wasRunning := t.end(j, queue.Outcome{
		Answered: r.Wrote, Trip: r.WriteTrip, Unanswered: (r.Unanswered || r.Verdict == Silent) && !t.isOvertaken(j),
	})
	if wasRunning && r.Heard {
		t.sa.answeredAt = t.now
	}
	if wasRunning && r.Wrote {
		t.sa.answeredWriteSentAt = max(t.sa.answeredWriteSentAt, min(j.sentAt, t.now-r.WriteTrip))
		t.stopAll(t.isOvertaken)
	}
	if wasRunning && r.Verdict == Silent && j.Op != Check {
		t.cfg.Log.Debug("the SA did not answer", "key", j.Key, "err", r.Err)
		t.wantCheck()
	}
	switch j.Op {
	case Check:
		t.checked(j, r, wasRunning)
	case Audit:
		t.audited(j, r)
	default:
		t.conclude(j, r)
	}
}
