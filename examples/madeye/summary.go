package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// A summary counts what was shown, in all and for each attribute.
type summary struct {
	total, lost uint64
	kinds       [snoop.Withdrawn + 1]uint64
	rows        map[string]*row
}

type row struct {
	mads, refused, failed, answers uint64
	latency, slowest               time.Duration
}

// maxRows keeps the table short, whatever a capture holds.
const maxRows = 64

func (s *summary) add(e *entry) {
	if e.Kind == snoop.Gap {
		s.lost += e.Lost
		return
	}
	s.total++
	s.kinds[e.Kind]++
	r := s.row(e.Class + " " + e.Attr)
	r.mads++
	switch {
	case e.Unanswered():
		r.failed++
		return
	case e.Kind.IsFailure():
		return
	case e.Status != "" && !e.RMPPControl && !e.Continued:
		r.refused++
	}
	if e.request != 0 {
		r = s.row(e.Class + " " + snoop.AttrName(e.Header().Class, e.asked))
		r.answers++
		r.latency += e.latency
		r.slowest = max(r.slowest, e.latency)
	}
}

func (s *summary) row(name string) *row {
	if s.rows == nil {
		s.rows = map[string]*row{}
	}
	if s.rows[name] == nil && len(s.rows) >= maxRows {
		name = "others"
	}
	if s.rows[name] == nil {
		s.rows[name] = new(row)
	}
	return s.rows[name]
}

func (s *summary) print(w io.Writer, src source) {
	line := cli.Plural(s.total, "MAD")
	for kind, n := range s.kinds {
		if n > 0 && snoop.Kind(kind) != snoop.Observed {
			line += fmt.Sprintf(", %d %s", n, snoop.Kind(kind))
		}
	}
	if src.countsLosses() {
		line += fmt.Sprintf("; %d lost", s.lost)
	} else {
		line += "; the file does not count losses"
	}
	if skipped := src.skipped(); skipped > 0 {
		line += "; " + cli.Plural(skipped, "other packet") + " skipped"
	}
	fmt.Fprintln(w, line)
	if s.total == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "attribute\tMADs\tbad status\tfailed\tanswers\tmean\tslowest")
	busiestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(s.rows[b].mads, s.rows[a].mads), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(s.rows), busiestFirst) {
		r, times := s.rows[name], "-\t-"
		if r.answers > 0 {
			times = fmt.Sprintf("%v\t%v", (r.latency / time.Duration(r.answers)).Round(time.Microsecond), r.slowest.Round(time.Microsecond))
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", name, r.mads, r.refused, r.failed, r.answers, times)
	}
	_ = table.Flush() // there is nowhere left to report to
}
