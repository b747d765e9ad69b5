package table

import (
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
	"github.com/madrigal-ib/madrigal/internal/timerq"
)

// An entry is one key, with what its holders want and what the SA has. It stays in the table for as long as it has a hold,
// a job or a tombstone. The comments state what is true between calls of the Table, and checkInvariants in the tests
// holds the code to them.
type entry struct {
	key    kind.Key
	family *family
	// index is its position in family.entries.
	index int

	holds holders
	// kept are the lasting flags of granted holds that have been released. Create is not kept without a hold.
	// OnBehalf is kept only of a hold that has ended without a release, whose program may still be running.
	kept kind.Flags
	// record is in wire format. For a group it is the SA's last answer. For a service it is in the wish of every hold, and
	// after the last release it says which name is ours.
	record string
	// revision is that of a service's record. proposal, if there is one, waits to replace it. Both end with the last hold.
	revision Revision
	proposal Proposal

	// confirmed are the parts that the SA has answered a Set of, and is not known to have lost since. All of them are in
	// tomb.maybe. generation is the family's when that Set was sent.
	confirmed  kind.Parts
	generation uint64
	// setAt is when the job of the last confirmed Set began. renewAt is 0 unless that Set had a lease.
	setAt, renewAt Time
	// loss is why granted parts are not confirmed. It is nil without a hold, and while no holder needs to hear of it.
	loss *kind.Fault
	// seen is in family.audited exactly while the entry is confirmed and granted. Its time is when the SA last showed
	// that it has the record.
	seen timerq.Timer[*entry]
	tomb tombstone

	// job is the entry's one running job, or nil. item is queued exactly when there is none and plan names a next.
	job  *Job
	item queue.Item[*entry]
	// caller is the client in whose turns the entry's calls are served.
	caller  *client
	setback setback
	timer   timerq.Timer[*entry]
	// releases wait for the entry's Delete.
	releases []release

	reference reference
	// repairsPaidAt belongs to keyAllowance.
	repairsPaidAt Time

	// shown is what the holders were last told, and recorded what the Ledger was.
	shown    outlook
	recorded Summary
	// dormant says that the entry only waits for the next change of SM.
	dormant bool
}

// A setback is why the entry's last request came to nothing. The zero setback is none.
type setback struct {
	obstacle obstacle
	// tries counts the jobs in a row that have failed in this way. The next waits for retryAt.
	tries   int
	retryAt Time
}

type obstacle uint8

const (
	// refusedForNow may be mended by waiting, as when the group's creator has yet to come.
	refusedForNow obstacle = 1 + iota
	// refusedForGood stops the restoring of the entry until the subnet changes.
	refusedForGood
	// unanswered is a request that was lost, or that waits in the SA's queue.
	unanswered
	// ignored is a request that has gone unanswered more than once, while the SA answered others.
	ignored
)

func (o obstacle) isSilence() bool { return o >= unanswered }

// meet records an obstacle. One of another sort starts the count of tries again.
func (s *setback) meet(o obstacle) {
	if s.obstacle.isSilence() != o.isSilence() {
		s.tries = 0
	}
	s.obstacle = o
}

func (e *entry) wanted() kind.Parts  { return e.holds.wanting.parts() }
func (e *entry) granted() kind.Parts { return e.holds.having.parts() }
func (e *entry) failed() bool        { return e.setback.obstacle == refusedForGood }

// flags are those of every hold that has been granted since the port last had none.
func (e *entry) flags() kind.Flags { return e.kept | e.holds.flags() }

// isAudited reports whether audits ask for the record.
func (e *entry) isAudited() bool { return e.confirmed != 0 && e.holds.granted > 0 }

// trusted are the parts that a holder can be told the SA has.
func (e *entry) trusted() kind.Parts {
	if e.family.verified || e.generation == e.family.generation {
		return e.confirmed
	}
	return 0
}

// expiresAt is when the SA may end the lease of a confirmed record, or 0 if there is none.
func (e *entry) expiresAt() Time {
	if e.renewAt == 0 || e.confirmed == 0 {
		return 0
	}
	return e.setAt + kind.Lease(e.record)
}

// sparesKernel reports whether only the kernel may delete the record, when our reference is dropped.
func (e *entry) sparesKernel() bool { return e.key.IsIPoIB() && e.flags()&kind.LeaveIPoIB == 0 }

// servesOutsider reports whether a program that knows nothing of the agent may rely on the record.
func (e *entry) servesOutsider() bool { return e.holds.onBehalf > 0 || e.kept&kind.OnBehalf != 0 }

// mustStay reports whether the record is never to be deleted, as things stand. A reference is dropped in any case, since
// one that nobody looks after would mislead the kernel's next joiner.
func (e *entry) mustStay() bool {
	return (e.sparesKernel() || e.kept&kind.OnBehalf != 0) && e.reference.held == 0
}

// isIdle reports whether the entry has nothing left to do under the present SM.
func (e *entry) isIdle() bool {
	return e.holds.empty() && e.job == nil && (e.mustStay() || e.tomb.residue()|e.tomb.lateUndo == 0)
}

// setRecord makes a record that of a service and all its holds.
func (e *entry) setRecord(record string) {
	if record == e.record {
		return
	}
	e.record, e.confirmed = record, 0
	e.tomb.lateUndo |= e.tomb.lateSets // a late Set would bring the old values back
	for _, h := range e.holds.all {
		h.wish.Record = record
	}
}

func (e *entry) addHold(h *hold) {
	if e.holds.empty() {
		e.kept = 0 // it was only kept for the Delete, which the new hold calls off
	}
	if e.key.Replaceable() {
		if e.holds.empty() {
			e.setRecord(h.wish.Record)
			e.revision = FirstRevision
		}
		h.wish.Record = e.record
	}
	e.holds.add(h)
}

// removeHold keeps the lasting flags of a granted hold. A refused wish leaves no trace. One that is withdrawn before
// its answer keeps its LeaveIPoIB only if it was the last, so that its own Set can be undone.
func (e *entry) removeHold(h *hold, refused bool) {
	if !refused && (h.phase == granted || len(e.holds.all) == 1) {
		e.kept |= h.wish.Flags & kind.LastingFlags
	}
	e.holds.remove(h)
	e.tomb.refusal = nil
	if e.holds.granted == 0 {
		e.confirmed = e.trusted() // no audit would ask for it
	}
	if !e.holds.empty() {
		return
	}
	if e.proposal != (Proposal{}) {
		e.confirmed = 0 // the SA may have either record, so the next holder must set its own
	}
	e.kept &^= kind.Create
	e.loss, e.setback, e.revision, e.proposal = nil, setback{}, 0, Proposal{}
}

// lose stops relying on the SA's having the record, and has it set again at once. Holders hear of it unless why is nil.
func (e *entry) lose(why *kind.Fault) {
	e.confirmed, e.setback, e.tomb.refusal = 0, setback{}, nil
	if why != nil && !e.holds.empty() {
		e.loss = why
	}
}
