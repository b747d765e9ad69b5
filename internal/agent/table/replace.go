package table

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

// A Revision orders the records that one service has had. The client that asks for a replacement chooses it from the
// clock, so that a request which is repeated to a later agent keeps its place among the others.
type Revision uint64

// FirstRevision is that of a record which has never been replaced.
const FirstRevision Revision = 1

// A Proposal is a record that waits for the SA to take it. The zero Proposal is none.
type Proposal struct {
	Revision Revision
	Record   string
}

var errNotHeld = fmt.Errorf("%w: the port's agent does not hold this registration; close it, and register again", kind.ErrConflict)

// Replace asks for another record in place of a granted hold's, for all the holders of its key. It may be repeated, to
// this agent or a later one. The outcome goes to the Listener, for this revision or a later one.
//
// The holds keep the record that the SA last accepted, so a proposal that is refused leaves nothing to undo.
func (s *Session) Replace(serial uint64, p Proposal) {
	waits, refusal := s.table.propose(s.client.holds[serial], p)
	if !waits && !errors.Is(refusal, ErrSuperseded) {
		s.listener.Replaced(serial, p.Revision, kind.AsFault(refusal))
	}
}

// propose reports whether the caller must wait for the SA. If not, and with no refusal, the record has been replaced by
// this proposal or a later one.
func (t *Table) propose(h *hold, p Proposal) (waits bool, refusal error) {
	if h == nil || h.phase != granted || !h.wish.Key.Replaceable() {
		return false, errNotHeld
	}
	e := h.entry
	if err := e.checkRecord(p.Record); err != nil || p.Revision <= e.revision {
		return false, err
	}
	if before := e.proposal; p.Revision > before.Revision {
		e.proposal = p
		if err := t.record(e, residueLine(e)); err != nil {
			e.proposal = before
			return false, err
		}
	}
	h.proposed = p.Revision
	e.queueFor(h.client, false)
	t.review(e)
	return true, nil
}

// checkRecord refuses a record that cannot be that of the service e.
func (e *entry) checkRecord(record string) error {
	return kind.Wish{Key: e.key, Parts: kind.Whole, Record: record}.Check()
}

// replaced acts on the SA's answer to a proposal.
func (t *Table) replaced(j *Job, r *Result) {
	e, err := j.entry, r.Err
	if e.proposal == (Proposal{}) {
		return // its holders have all gone
	}
	if e.proposal.Revision <= j.revision {
		e.proposal = Proposal{}
	}
	if r.Verdict == Done && j.revision >= e.revision {
		e.revision = j.revision
		e.setRecord(j.Wish.Record)
		t.confirm(j, r)
	}
	switch failure := t.record(e, residueLine(e)); {
	case errors.Is(failure, ErrSuperseded):
		return
	case failure != nil && err == nil:
		err = fmt.Errorf("the SA has the new values, but the port's next agent may not learn of them: %w", failure)
	}
	t.announce(e) // a caller that returns must find the new record
	for _, h := range e.holds.all {
		if l := h.listener(); l != nil && h.proposed != 0 {
			l.Replaced(h.serial, j.revision, kind.AsFault(err))
		}
		if h.proposed <= j.revision {
			h.proposed = 0
		}
	}
}

// reconcile returns the wish that a claimed hold is to have. The higher revision wins: a client that was stopped may have
// missed a replacement, and so may an agent whose Ledger failed. known is the hold, if the table has it.
func (t *Table) reconcile(known *hold, w kind.Wish, last State) kind.Wish {
	e := t.entries[w.Key]
	if !w.Key.Replaceable() || !last.Established() || e == nil || e.holds.empty() || w.Check() != nil {
		return w
	}
	switch {
	case last.Revision > e.revision:
		e.revision = last.Revision
		e.setRecord(w.Record)
		if e.proposal != (Proposal{}) && e.proposal.Revision < e.revision {
			e.proposal = Proposal{e.revision, e.record} // its callers still need an answer
		}
		_ = t.record(e, residueLine(e)) // else the client claims it again
		t.review(e)
	case known != nil || last.Revision < e.revision:
		w.Record = e.record
	}
	return w
}
