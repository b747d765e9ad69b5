package table

import (
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
	"github.com/madrigal-ib/madrigal/internal/timerq"
)

// ReferenceBackoff paces the retries of references. Nothing announces that IPoIB is ready.
var ReferenceBackoff = backoff.Policy{First: 100 * time.Millisecond, Max: 4 * portwatch.Tick}

// A reference is what the kernel has of a group on our account.
type reference struct {
	// held are the parts that have a reference. They are in tomb.maybe too, and so are dropped as any part is deleted.
	held kind.Parts
	// taking says that the running job has asked the kernel for more.
	taking bool
	// failure is why the last try failed, or nil. While blocked, the next try waits for a Set or for the port's retry.
	failure error
	blocked bool
	// waiting is in referenceRetry.waiting if the failure may pass.
	waiting timerq.Timer[*entry]
}

// referenceRetry is the port's one retry. What keeps one group from its reference usually keeps all, so each round tries
// the group that has waited longest. If that fares better, the others follow.
type referenceRetry struct {
	waiting timerq.Queue[*entry]
	trying  *entry
	// at is the time of the next round, or Never.
	at     Time
	rounds int
}

// A KernelTask is a job's part in the kernel's count of a group's holders.
type KernelTask struct {
	// Applies is false for other kinds, and on a port without a kernel.
	Applies bool
	// Maybe are all the parts that the SA may have of ours, and Confirmed those that it is known to have.
	Maybe, Confirmed kind.Parts
	// Take asks for references. Borrow lets a last release take a reference in order to drop it.
	Take, Borrow bool
	// Spare forbids a Delete of our own for the parts that the kernel may hold.
	Spare bool
	// Patient says that a silent SA is no reason yet to delete without asking the kernel.
	Patient bool
}

// A KernelResult is what came of a KernelTask.
type KernelResult struct {
	// Tried says that references were sought, and Failure is why one is missing. Unfit says that waiting will not mend it.
	Tried, Unfit bool
	Failure      error
	// Disturbed are the parts for which the kernel may have sent a Delete.
	Disturbed kind.Parts
}

func (t *Table) takesReferences() bool { return t.cfg.Referenced != nil && t.cfg.WhyNoReferences == "" }

// mayRefer is false while an outsider relies on the record, which the kernel would delete when the reference died with us.
// A reference from before is kept, since dropping it would delete the record now.
func (t *Table) mayRefer(e *entry) bool { return t.takesReferences() && !e.servesOutsider() }

func (t *Table) wantsReference(e *entry) bool {
	return e.key.Kind == kind.Multicast && t.mayRefer(e) && !e.reference.blocked && e.holds.granted > 0 && e.trusted() != 0 &&
		kind.Referable(e.tomb.maybe)&^e.reference.held != 0
}

func (t *Table) kernelTask(e *entry, op Op) KernelTask {
	if e.key.Kind != kind.Multicast || t.cfg.Referenced == nil {
		return KernelTask{}
	}
	const patience = 4
	return KernelTask{
		Applies: true, Maybe: e.tomb.maybe, Confirmed: e.confirmed,
		Take: t.mayRefer(e) && (op == Refer || op == Register), Borrow: t.takesReferences() && !e.sparesKernel(),
		Spare: e.sparesKernel(), Patient: !e.setback.obstacle.isSilence() || e.setback.tries < patience,
	}
}

// Taking must come before a job asks the kernel for a reference. If this process dies from then on, the kernel may send
// a Delete, so the Ledger has to know.
func (t *Table) Taking(j *Job) {
	j.entry.reference.taking = true
	t.recordChange(j.entry, t.situationOf(j.entry))
}

func (t *Table) readReferences(e *entry) {
	if e.key.Kind == kind.Multicast && t.cfg.Referenced != nil {
		e.reference.held = t.cfg.Referenced(e.key)
		e.tomb.maybe |= e.reference.held
	}
}

// referenceWorkEnded records what a job did in the kernel.
func (t *Table) referenceWorkEnded(j *Job, r *KernelResult) {
	e, ref, retry := j.entry, &j.entry.reference, &t.references
	if !j.Kernel.Applies {
		return
	}
	t.readReferences(e)
	ref.taking = false
	if r.Disturbed != 0 { // nothing shows when the kernel's Delete has arrived
		e.confirmed &^= r.Disturbed
		e.tomb.lateUndo |= r.Disturbed
		e.tomb.settleAt = t.now + settleTime
	}
	if j.Op.IsSet() || r.Tried {
		ref.blocked = r.Failure != nil
		retry.waiting.Stop(&ref.waiting)
	}
	if !r.Tried {
		return
	}
	isRetry := j.Op == Refer && ref.failure != nil
	ref.failure = r.Failure
	switch {
	case r.Failure != nil && !r.Unfit:
		retry.waiting.Set(&ref.waiting, 0)
		if !isRetry {
			retry.rounds = 0
		}
		t.scheduleReferenceRetry()
	case e == retry.trying:
		retry.trying = nil
		for retry.waiting.Len() > 0 {
			t.unblockReference()
		}
	}
}

func (t *Table) scheduleReferenceRetry() {
	pause := ReferenceBackoff.Limit(t.references.rounds)
	at := t.now + pause
	if period := pause.Truncate(portwatch.Tick); period > 0 {
		at = t.now.Truncate(period) + period // an idle owner wakes then anyway
	}
	t.references.at = min(t.references.at, at)
}

func (t *Table) retryReference() {
	retry := &t.references
	retry.at, retry.trying = Never, nil
	if retry.waiting.Len() > 0 {
		retry.rounds++
		retry.trying = t.unblockReference()
		t.scheduleReferenceRetry() // it may be released before its turn
	}
}

// unblockReference lets the entry that has waited longest try again.
func (t *Table) unblockReference() *entry {
	e, _ := t.references.waiting.PopDue(0)
	e.reference.blocked = false
	t.review(e)
	return e
}

// ReferenceAdopted takes in references that another process has passed on. Those that nobody holds are dropped.
func (t *Table) ReferenceAdopted(key kind.Key) {
	e := t.entry(key)
	t.readReferences(e)
	t.review(e)
}

// ReferenceEnded has the record set again, so that it is not the kernel that makes the group anew. The port event that
// usually comes with this is given time to arrive.
func (t *Table) ReferenceEnded(key kind.Key) {
	e := t.entries[key]
	if e == nil || e.reference.taking {
		return
	}
	before := e.reference.held
	t.readReferences(e)
	if !e.reference.held.Has(before) && e.confirmed != 0 {
		e.lose(nil)
		e.setback.retryAt = t.now + t.between(time.Second/4, time.Second)
	}
	t.review(e)
}

// Protection says whether the kernel counts a group's holders among its own.
type Protection struct {
	Referenced bool
	// WhyNot is empty for a record that is Referenced, for other kinds, and on a simulated port.
	WhyNot string
}

func (t *Table) protectionOf(e *entry) Protection {
	switch parts, ref := kind.Referable(e.tomb.maybe), &e.reference; {
	case e.key.Kind != kind.Multicast:
		return Protection{}
	case parts != 0 && ref.held.Has(parts) && !ref.taking:
		return Protection{Referenced: true}
	case !t.takesReferences():
		return Protection{WhyNot: t.cfg.WhyNoReferences}
	case e.trusted() == 0 || e.holds.empty():
		return Protection{WhyNot: "the port is not known to be a member"}
	case e.servesOutsider():
		return Protection{WhyNot: "it is held for a program that joined by itself"}
	case parts == 0:
		return Protection{WhyNot: "the kernel counts only FullMember and SendOnlyFullMember"}
	case ref.failure != nil:
		return Protection{WhyNot: ref.failure.Error()}
	}
	return Protection{WhyNot: "a reference is being taken"}
}
