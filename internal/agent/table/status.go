package table

import (
	"cmp"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

// Stats counts since the table was made.
type Stats struct {
	// Entries leaves out those that only wait for a change of SM.
	Entries int
	// Probes are the audits that the SA has answered.
	Probes, Recoveries uint64
	// ReleaseAnsweredAt is when the SA last answered for a released record.
	ReleaseAnsweredAt Time
}

// Stats returns the counters.
func (t *Table) Stats() Stats {
	s := t.stats
	s.Entries = len(t.entries) - t.dormant
	return s
}

// A Row describes one key to people.
type Row struct {
	// Wish has the key, and the parts that are wanted.
	Wish kind.Wish
	// State is that of a granted hold, if there is one, and has no ServiceKey. With no Holders, the key awaits its Delete.
	State      State
	Holders    []ClientID
	Protection Protection
}

// Rows lists what is held or about to be deleted.
func (t *Table) Rows() []Row {
	rows := make([]Row, 0, len(t.entries))
	for _, e := range t.all() {
		if !e.holds.empty() || t.awaitsDelete(e) || e.tomb.refusal != nil {
			rows = append(rows, t.rowOf(e))
		}
	}
	return rows
}

func (t *Table) rowOf(e *entry) Row {
	row := Row{
		Wish: kind.Wish{Key: e.key, Parts: e.tomb.maybe}, Protection: t.protectionOf(e),
		State: State{Record: kind.Public(e.record), Fault: cmp.Or(t.sa.outage, e.tomb.refusal)},
	}
	if !e.holds.empty() {
		s := t.stateOf(e.holds.all[0], e.shown)
		row.Wish.Parts, row.State.Status, row.State.CanCreate, row.State.Fault = e.wanted(), s.Status, s.CanCreate, s.Fault
	}
	for _, h := range e.holds.all {
		row.Holders = append(row.Holders, h.client.id)
	}
	return row
}
