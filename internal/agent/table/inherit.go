package table

import (
	"cmp"
	"maps"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

// inherit rebuilds a predecessor's table. What that had confirmed is not trusted before an audit, and its last requests
// may still be on their way.
func (t *Table) inherit(lines []Line) {
	for _, l := range lines {
		t.replay(l)
	}
	maps.DeleteFunc(t.clients, func(_ ClientID, c *client) bool { return len(c.holds) == 0 })
	for _, e := range t.all() {
		t.takeOver(e)
	}
	for i := range t.families {
		t.doubt(&t.families[i], nil)
	}
}

func (t *Table) replay(l Line) {
	e := t.replayHolds(l)
	if e == nil {
		return
	}
	s := l.Standing
	if l.Op != OpRelease && e.key.Replaceable() {
		e.replayRecord(l.Wish.Record, s.Revision, s.Proposal)
	} else if e.key.Kind == kind.Multicast && kind.IsGroupRecord(s.Record) {
		e.record = s.Record
	}
	e.kept, e.confirmed, e.setAt = s.Kept&(kind.LastingFlags|kind.OnBehalf), s.Confirmed&s.Maybe, s.SetAt
	if s.LID != t.sa.port.LID {
		e.confirmed = 0
	}
	e.tomb = tombstone{
		maybe: s.Maybe, lateSets: s.LateSets, lateUndo: s.LateUndo, settleAt: s.SettleAt, goneAt: cmp.Or(s.GoneAt, Never),
		sm: s.SM, revivals: min(s.Revivals, MaxRevivals), unasked: true,
	}
	e.reference.taking = s.Referenced // until takeOver has read the references
}

// replayHolds returns the entry whose standing the line has, if there is one.
func (t *Table) replayHolds(l Line) *entry {
	switch l.Op {
	case OpClear:
		if e := t.entries[l.Wish.Key]; e != nil && e.holds.empty() {
			t.remove(e)
		}
		return nil
	case OpResidue:
		return t.entry(l.Wish.Key)
	default:
	}
	c := t.client(l.Client)
	h := c.holds[l.Serial]
	switch {
	case l.Op == OpRelease && h == nil:
		return nil
	case l.Op == OpRelease:
		t.removeHold(h, true) // the standing says which flags last
		return h.entry
	case h == nil:
		h = t.addHold(c, l.Serial, l.Wish)
		h.entry.caller = c
	}
	if l.Granted {
		h.entry.holds.setPhase(h, granted)
	} else {
		h.entry.holds.setPhase(h, asking)
	}
	return h.entry
}

func (e *entry) replayRecord(record string, revision Revision, next Proposal) {
	if (e.holds.empty() || revision > e.revision) && e.checkRecord(record) == nil {
		e.setRecord(record)
	}
	if e.holds.empty() {
		return
	}
	e.revision, e.proposal = max(e.revision, revision), Proposal{}
	if next.Revision > e.revision && e.checkRecord(next.Record) == nil {
		e.proposal = next
	}
}

// takeOver decides how far a replayed entry can be believed.
func (t *Table) takeOver(e *entry) {
	port, ts := t.sa.port, &e.tomb
	if e.setAt > t.now+time.Second {
		e.setAt = 0 // the system's clock was put back
	}
	t.startLease(e, min(e.setAt, t.now))

	wasReferenced := e.reference.taking
	e.reference.taking = false
	t.readReferences(e)
	if held := e.reference.held; wasReferenced && !e.holds.empty() && (held == 0 || !held.Has(kind.Referable(e.confirmed))) {
		e.confirmed = 0 // the reference has died with its process, and the kernel's Delete may still come
		ts.lateUndo |= ts.maybe
	}

	// A Set that may be under way could have made the record anew, so finding it would say nothing of the others.
	if ts.lateSets != 0 || port.Unusable != nil || e.setAt == 0 || e.setAt < port.DisruptedAt {
		e.confirmed = 0
	}
	// A join that went to a former master has no effect, so it needs no Delete. The exception is a port event within
	// settleTime, since that SM may then be master again by the time the join arrives.
	if e.key.Kind == kind.Multicast && ts.sm != 0 && port.SM != 0 && ts.sm != port.SM && t.now >= port.DisruptedAt+settleTime {
		ts.lateSets = 0
	}
	e.followSM(port.SM, t.now)
	switch {
	case !ts.isUnsettled():
		ts.settleAt = 0
	case e.holds.empty() && ts.settleAt != 0:
		// Were the time to start anew, programs that run briefly would hand the tombstone on for ever.
		ts.settleAt = min(ts.settleAt, t.now+settleTime)
	default:
		ts.settleAt = t.now + settleTime
	}
	ts.maybe |= ts.lateSets
	t.saw(e, e.setAt)
}
