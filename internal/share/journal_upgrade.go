package share

import (
	"cmp"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// upgrade turns the lines of any release into those that this one would have written. It is the only place that knows
// what earlier releases meant.
func upgrade(stored []storedLine) (lines []table.Line) {
	var leftovers []table.Line
	// last has the latest line of each entry, with the record of a service in its Wish.
	last := map[kind.Key]table.Line{}
	for _, l := range stored {
		key := l.Wish.Key
		switch {
		case l.marks&markLeftover != 0:
			leftovers = append(leftovers, l.Line)
			continue
		case l.Op == table.OpRelease && l.renews:
			continue // the hold goes on, even if the journal ends here
		case l.Op == table.OpClear:
			delete(last, key)
			lines = append(lines, table.Line{Op: l.Op, Client: l.Client, Serial: l.Serial, Wish: l.Wish})
			continue
		case l.marks&markKnown == 0:
			l.Standing, l.Granted = standingAfter(l.Line, last[key].Standing), l.Op == table.OpHold
		}
		lines = append(lines, l.Line)
		l.Wish.Record = cmp.Or(l.Wish.Record, last[key].Wish.Record)
		last[key] = l.Line
	}

	// ffced86 listed what each standby SM had kept. Such a record is now a tombstone, which is deleted at every change of SM.
	for _, kept := range leftovers {
		l := last[kept.Wish.Key]
		l.Standing.Maybe, l.Standing.Revivals = kind.Whole, table.MaxRevivals
		w := kind.Wish{Key: kept.Wish.Key, Parts: kind.Whole, Record: cmp.Or(l.Wish.Record, kept.Wish.Record)}
		lines = append(lines, table.Line{Op: table.OpResidue, Wish: w, Standing: l.Standing})
	}
	return lines
}

// standingAfter makes up the standing of a line of 349a02e, which wrote none. Whatever was held may have been sent, and
// whatever was released may have been deleted.
func standingAfter(l table.Line, before table.Standing) table.Standing {
	var s table.Standing
	s.Maybe = before.Maybe | l.Wish.Parts
	s.LateSets, s.LateUndo = s.Maybe, before.LateUndo
	s.Kept = before.Kept | l.Wish.Flags&kind.LeaveIPoIB
	if l.Op != table.OpHold {
		s.LateUndo = s.Maybe
	}
	return s
}
