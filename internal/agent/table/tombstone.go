package table

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
)

const (
	// settleTime is how long a request without an answer is feared to live after the SA has answered a later one. OpenSM
	// keeps writes in order, so this only has to cover the network and other SAs.
	settleTime = 10 * time.Second
	// MaxRevivals is for how many changes of SM a tombstone is kept.
	MaxRevivals = 3
)

// A tombstone is what the SA may have of a key, whether or not anybody wants it. It keeps the entry in the table and in the
// Ledger after the last release, until the record is deleted or cannot exist any more.
type tombstone struct {
	// maybe are the parts that the SA may have. A part is added before its Set is sent.
	maybe kind.Parts
	// A request that got no answer may take effect after later ones. lateSets are the parts that such a Set would add, and
	// lateUndo those that a Delete, or a Set of other values, would spoil. At settleAt the wanted state is applied once more.
	// settleAt is 0 until the SA has answered a later write.
	lateSets, lateUndo kind.Parts
	settleAt           Time
	// setAgain says that settleAt has passed, and the held record has not been set since.
	setAgain bool
	// goneAt is when the lease of every Set so far is surely over, or Never.
	goneAt Time
	// sm is the master that the rest is about. An SM keeps its services and subscriptions as a standby, so one of those is
	// deleted again at each of the next changes of SM. revivals counts them down.
	sm       mad.LID
	revivals uint8
	// unasked says that no live release has asked for the Delete, so another program may have the key by now.
	unasked bool
	// refusal is the answer to a Delete that is not sent again until the holds or the subnet change.
	refusal *kind.Fault
}

// residue is all that the SA has, might have, or might yet get.
func (ts *tombstone) residue() kind.Parts { return ts.maybe | ts.lateSets }

func (ts *tombstone) isUnsettled() bool { return ts.lateSets|ts.lateUndo != 0 }

// outlive keeps the tombstone for as long as a Set of record could last if it were sent now. goneAt moves in whole
// minutes, so that most Sets need no line in the Ledger for it.
func (ts *tombstone) outlive(record string, now Time) {
	goneAt := Never
	if lease := kind.Lease(record); lease > 0 {
		goneAt = (now + queue.ListenFor + lease).Truncate(time.Minute) + 2*time.Minute
	}
	ts.goneAt = max(ts.goneAt, goneAt)
}

// noteOutcome records what a job may have left on its way to the SA. undone are the held parts that it could spoil.
func (ts *tombstone) noteOutcome(j *Job, r *Result, undone kind.Parts, now Time) {
	if r.Unanswered {
		if j.Op.IsSet() {
			ts.lateSets |= j.Parts
		}
		ts.lateUndo |= undone
		ts.settleAt = 0
	} else if j.Op.IsSet() && r.Verdict != Done {
		ts.maybe &^= j.added // never delete what we never set: it may be the kernel's
	}
	if r.Verdict.answered() && ts.settleAt == 0 && ts.isUnsettled() {
		ts.settleAt = now + settleTime
	}
}

// settle acts on the times that have passed. The entry must have no job.
func (e *entry) settle(now Time) {
	ts := &e.tomb
	if ts.settleAt != 0 && now >= ts.settleAt {
		// A Set of other parts could have made the record anew, which would hide from audits that ours were lost.
		ts.setAgain = ts.setAgain || e.confirmed != 0 && (ts.lateUndo != 0 || !e.confirmed.Has(ts.lateSets))
		ts.maybe |= ts.lateSets
		ts.lateSets, ts.lateUndo, ts.settleAt = 0, 0, 0
	}
	if e.holds.empty() && e.key.Replaceable() && now >= ts.goneAt {
		e.confirmed, *ts = 0, tombstone{}
	}
}

// followSM takes in which SM is master, unless none is known.
func (e *entry) followSM(master mad.LID, now Time) {
	ts := &e.tomb
	former := ts.sm
	if master == 0 || master == former {
		return
	}
	ts.sm = master
	if former == 0 {
		return
	}
	e.confirmed = 0
	if e.key.Kind == kind.Multicast { // no SM keeps these for another
		ts.maybe = ts.lateSets | e.reference.held
		if ts.isUnsettled() {
			ts.settleAt = now + settleTime // there may be no write to start it
		}
		return
	}
	switch {
	case ts.residue() != 0:
		ts.revivals = MaxRevivals
	case ts.revivals == 0:
		return
	default:
		ts.revivals--
	}
	ts.maybe, ts.unasked = kind.Whole, true
	if e.job != nil {
		e.job.added = 0 // this SM may have had the record before
	}
}
