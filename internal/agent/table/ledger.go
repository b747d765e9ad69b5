package table

import (
	"errors"
	"iter"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

// ErrSuperseded is a Ledger's word that another agent has taken over. The client gets no answer, and asks that agent.
var ErrSuperseded = errors.New("another agent has taken over")

// A Ledger keeps what a successor needs.
type Ledger interface {
	// Write records a step that has not yet been acknowledged or sent. all yields lines that stand for the whole state,
	// for a Ledger that wants to start afresh; live is about how many those are.
	// After an error the table refuses a hold, but goes on with the other steps.
	Write(line Line, all iter.Seq[Line], live int) error
	// Note records a line whose loss costs a successor one Set, and so may wait to be written with the next.
	Note(line Line)
}

// A LineOp is what a Line records. The values are stored in journals.
type LineOp uint8

// Lines are replayed in order.
const (
	// OpHold is a client's new hold, or its grant.
	OpHold LineOp = 1 + iota
	// OpRelease ends a hold.
	OpRelease
	// OpClear ends an entry.
	OpClear
	// OpResidue is any other change to an entry.
	OpResidue
)

// A Line is one step in a Ledger. OpRelease and OpClear use only the Key of their Wish.
type Line struct {
	Op     LineOp
	Client ClientID
	Serial uint64
	Wish   kind.Wish
	// Granted is about the hold of an OpHold.
	Granted bool
	// Standing is how the entry stands after the step. An OpClear has none.
	Standing Standing
}

// A Standing is the part of an entry that a successor starts from. Its fields are the entry's and its tombstone's.
type Standing struct {
	Summary
	// LID is the port's.
	LID   mad.LID
	SetAt Time
	// Record is the SA's last answer for a group. A service has its record in the line's Wish.
	Record string
	// Revision and Proposal are a service's.
	Revision Revision
	Proposal Proposal
}

// A Summary is the part of a Standing whose change must be written down at once. It counts a request as sent and
// unanswered from the moment that it is planned, so that the usual job needs no line of its own.
type Summary struct {
	Kept                                 kind.Flags
	Confirmed, Maybe, LateSets, LateUndo kind.Parts
	// Referenced says that the kernel may delete the record when the last process with the references dies.
	Referenced bool
	Revivals   uint8
	SM         mad.LID
	// GoneAt is 0 for a record without a lease.
	SettleAt, GoneAt Time
}

// Understood reports whether this version can act on l.
func (l Line) Understood() bool {
	if l.Op == OpHold {
		return l.Wish.Check() == nil
	}
	return l.Op > OpHold && l.Op <= OpResidue && l.Wish.Key.Kind.Known()
}

// SetLedger starts the writing of lines. The caller has the Ledger write Lines first.
func (t *Table) SetLedger(l Ledger) { t.ledger, t.lines = l, t.Lines }

func (e *entry) summary(s situation) Summary {
	sets, deletes, ts := kind.Parts(0), s.unwanted, &e.tomb
	if !s.covered && !e.confirmed.Has(e.wanted()) {
		sets = e.wanted()
	}
	switch j := e.job; {
	case j == nil:
	case j.Op.IsSet():
		sets |= j.Parts
	case j.Op == Delete:
		deletes |= j.Parts
	}
	if ts.setAgain {
		deletes |= e.confirmed
	}
	sum := Summary{
		Kept: e.kept, Confirmed: e.confirmed &^ deletes, Maybe: ts.maybe | sets, LateSets: ts.lateSets | sets, LateUndo: ts.lateUndo | deletes,
		Referenced: e.reference.held != 0 || e.reference.taking, Revivals: ts.revivals, SM: ts.sm,
	}
	if sets == 0 {
		sum.SettleAt = ts.settleAt
	}
	if ts.goneAt != Never {
		sum.GoneAt = ts.goneAt
	}
	return sum
}

func (t *Table) withStanding(l Line, e *entry, s Summary) Line {
	l.Standing = Standing{Summary: s, LID: t.sa.port.LID, SetAt: t.bySystemClock(e.setAt)}
	l.Standing.SettleAt, l.Standing.GoneAt = t.bySystemClock(s.SettleAt), t.bySystemClock(s.GoneAt)
	if !e.key.Replaceable() {
		l.Standing.Record = e.record
	} else if l.Op != OpRelease {
		l.Standing.Revision, l.Standing.Proposal = e.revision, e.proposal
	}
	return l
}

// bySystemClock converts a time for a successor, which will start from the system's clock as that is then.
func (t *Table) bySystemClock(at Time) Time {
	if at == 0 {
		return 0
	}
	return at + t.cfg.ClockStep()
}

func holdLine(h *hold) Line {
	return Line{Op: OpHold, Client: h.client.id, Serial: h.serial, Wish: h.wish, Granted: h.phase == granted}
}

func residueLine(e *entry) Line {
	w := kind.Wish{Key: e.key, Parts: e.tomb.maybe}
	if e.key.Replaceable() {
		w.Record = e.record
	}
	return Line{Op: OpResidue, Wish: w}
}

func (t *Table) write(l Line) error {
	if t.ledger == nil {
		return nil
	}
	return t.ledger.Write(l, t.lines, t.holds+len(t.entries))
}

func (t *Table) record(e *entry, l Line) error {
	e.recorded = e.summary(t.situationOf(e))
	return t.write(t.withStanding(l, e, e.recorded))
}

// recordGrant lets its line wait, unless the hold has a flag that only the Ledger would pass on.
func (t *Table) recordGrant(h *hold) {
	e := h.entry
	if t.ledger == nil || h.wish.Flags&kind.LeaveIPoIB != 0 {
		_ = t.record(e, holdLine(h))
		return
	}
	e.recorded = e.summary(t.situationOf(e))
	t.ledger.Note(t.withStanding(holdLine(h), e, e.recorded))
}

// recordChange writes a line if the Ledger's picture of e is out of date.
func (t *Table) recordChange(e *entry, s situation) {
	if e.summary(s) != e.recorded {
		_ = t.record(e, residueLine(e)) // a Ledger that has failed starts afresh when it can
	}
}

// Lines yields lines that stand for the whole table.
func (t *Table) Lines(yield func(Line) bool) {
	for _, e := range t.all() {
		s := e.summary(t.situationOf(e))
		for _, h := range e.holds.all {
			if !yield(t.withStanding(holdLine(h), e, s)) {
				return
			}
		}
		if e.holds.empty() && !yield(t.withStanding(residueLine(e), e, s)) {
			return
		}
	}
}
