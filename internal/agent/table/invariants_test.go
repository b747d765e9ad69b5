package table

import (
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
)

// checkInvariants returns the first statement beside the fields of a Table or an entry that is not true.
func checkInvariants(t *Table) error {
	holds, dormant, jobs := 0, 0, 0
	for _, e := range t.all() {
		if broken := brokenInvariant(t, e); broken != "" {
			return fmt.Errorf("%v: %s: %+v", e.key, broken, *e)
		}
		holds += len(e.holds.all)
		if e.dormant {
			dormant++
		}
		if e.job != nil && !e.job.stopped {
			jobs++
		}
	}
	running := len(slices.DeleteFunc(slices.Clone(t.running), func(j *Job) bool { return j.entry == nil }))
	switch {
	case len(t.all()) != len(t.entries) || holds != t.holds || dormant != t.dormant || jobs != running:
		return fmt.Errorf("the counts are wrong: %d entries, %d holds, %d dormant, %d jobs", len(t.all()), holds, dormant, jobs)
	case running > queue.Window+4:
		return fmt.Errorf("%d jobs run", running)
	case t.sa.outage != nil && running > 0:
		return fmt.Errorf("%d jobs run in an outage", running)
	}
	return nil
}

func brokenInvariant(t *Table, e *entry) string {
	var wanted, having kind.Parts
	for i, h := range e.holds.all {
		if int(h.index) != i || (i < int(e.holds.granted)) != (h.phase == granted) || h.client.holds[h.serial] != h {
			return "a hold is out of place"
		}
		if e.key.Replaceable() && h.wish.Record != e.record {
			return "a hold has another record"
		}
		wanted |= h.wish.Parts
		if h.phase == granted {
			having |= h.wish.Parts
		}
	}
	s := t.situationOf(e)
	op, again := plan(e, s)
	for _, c := range []struct {
		invariant string
		holds     bool
	}{
		{"it is in the table and its family", t.entries[e.key] == e && e.family.entries[e.index] == e},
		{"it has a hold, a job or a tombstone", !e.isIdle() || e.dormant && e.tomb.revivals > 0},
		{"the counts of parts are those of the holds", wanted == e.wanted() && having == e.granted()},
		{"the SA may have what is confirmed or referenced", e.tomb.maybe.Has(e.confirmed | e.reference.held)},
		{"what ends with the last hold has ended", !e.holds.empty() || e.loss == nil && e.proposal == Proposal{} && e.kept&kind.Create == 0},
		{"a proposal is no older than the record", e.proposal == Proposal{} || e.proposal.Revision >= e.revision},
		{"it is audited while it is confirmed and granted", e.seen.Pending() == e.isAudited()},
		{"only an audit can decide about what is not trusted", e.trusted() == e.confirmed || e.isAudited()},
		{"it is queued while it has a next job and none runs", e.item.Queued() == (op != noOp && e.job == nil)},
		{"its timer is set by the time that plan names", again == Never || e.timer.Pending() && e.timer.At() <= again},
		{"the holders have heard how it stands", t.outlookOf(e) == e.shown},
		{"the Ledger has heard how it stands", e.summary(s) == e.recorded},
		{"releases wait only for a Delete", len(e.releases) == 0 || t.awaitsDelete(e)},
	} {
		if !c.holds {
			return "it is not true that " + c.invariant
		}
	}
	return ""
}
