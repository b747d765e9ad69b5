package topo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// counted is what the ports on a way counted in --interval.
type counted = map[*topology.Port]mad.Reading[mad.Counts]

// Trace is ibsa trace.
func Trace(ctx context.Context, t *tool.Tool) error {
	switch {
	case len(t.Args) == 0 || len(t.Args) > 2:
		return tool.UsageError("give the destination, or the source and the destination; put a name with spaces in quotes")
	case t.Direct && t.Has("sm-key"):
		return tool.UsageError("--sm-key is for the SA; --direct takes --m-key")
	}
	for _, node := range t.Args {
		if err := tool.CheckNode(node); err != nil {
			return err
		}
	}
	from, to := "", t.Args[len(t.Args)-1]
	if len(t.Args) == 2 {
		from = t.Args[0]
	}
	port, err := t.OpenPort(t.Port)
	if err != nil {
		return err
	}
	defer port.Close()

	limited, cancel := t.Limited(ctx, 0)
	defer cancel()
	done := t.WaitingFor("the forwarding tables")
	hops, traceErr := topology.Trace(limited, port, from, to, discoveryConfig(t))
	done()
	if errors.Is(traceErr, sa.ErrIgnored) {
		traceErr = fmt.Errorf("%w (see --sm-key and --direct)", traceErr)
	}
	var counts counted
	if t.Interval > 0 && len(hops) > 0 { // also of a broken way, whose last hop counts the discards
		done := t.WaitingFor("the counters")
		counts, err = hops.Count(ctx, port, t.Interval)
		done()
	}
	printHops(t, hops, counts)
	var unread []error
	for _, h := range hops {
		if err := cmp.Or(counts[h.In].Err, counts[h.Out].Err); err != nil {
			unread = append(unread, fmt.Errorf("the counters of %v are unknown: %w", h.Node, mad.Cause(err)))
		}
	}
	return t.Summarize(cmp.Or(traceErr, err), unread, "reading")
}

func discoveryConfig(t *tool.Tool) topology.Config {
	return topology.Config{Direct: t.Direct, SMKey: t.SMKey, MKey: t.MKey, Window: int(t.Window), Names: t.Names}
}

func printHops(t *tool.Tool, hops topology.Hops, counts counted) {
	layout := output.Layout{Kind: "hop", Columns: "hop lid in_port out_port link name"}
	if counts != nil {
		layout.Columns = "hop lid in_port out_port link errors discards transmit_wait name"
	}
	var rows []output.Row
	var adaptive []string
	for i, h := range hops {
		r := hopRow(i, h)
		if counts != nil {
			r = append(r, countsRow(counts[h.In].Counters, counts[h.Out].Counters)...)
		}
		rows = append(rows, r)
		if h.MayAdapt() {
			adaptive = append(adaptive, h.Node.String())
		}
	}
	t.Out.List(layout, false, slices.Values(rows))
	if t.JSON {
		return
	}
	for _, h := range hops {
		noteErrors(t, h.In, counts[h.In].Counters)
		if h.Out != h.In {
			noteErrors(t, h.Out, counts[h.Out].Counters)
		}
		if h.Out != nil && h.Out.Cable != nil && h.Out.Cable.Degraded() {
			t.Note("the cable at %v runs at %v, and could at %v", h.Out, h.Out.Cable.Link, h.Out.Cable.Best)
		}
	}
	if len(adaptive) > 0 {
		t.Note("if the SM has turned adaptive routing on, packets may leave %s by other ports", tool.SomeOf(adaptive))
	}
}

func hopRow(index int, h topology.Hop) output.Row {
	number := func(p *topology.Port) any {
		if p == nil {
			return nil
		}
		return p.Number
	}
	var cable topology.Cable
	if h.Out != nil && h.Out.Cable != nil {
		cable = *h.Out.Cable
	}
	own := cmp.Or(h.In, h.Out, h.Node.Ports[0])
	return output.Row{
		{"hop", index}, {"node_guid", h.Node.GUID}, {"node_type", h.Node.Type}, {"name", h.Node.String()},
		{"port_guid", output.Known(own.GUID)}, {"lid", output.Known(own.LID)}, {"in_port", number(h.In)}, {"out_port", number(h.Out)},
		{"link", output.Known(cable.Link)}, {"rate", output.Known(cable.Link.Gbps())}, {"best_link", output.Known(cable.Best)},
		{"may_adapt", h.MayAdapt()},
	}
}

// countsRow gives the errors of both of a hop's ports, and the discards and waits of the port by which packets leave.
func countsRow(in, out mad.Counts) output.Row {
	var faults []mad.Count
	for _, counts := range []mad.Counts{in, out} {
		for counter, count := range counts.All() {
			if counter.IsError() && counter != mad.PortXmitDiscards {
				faults = append(faults, count)
			}
		}
	}
	return output.Row{
		{"errors", sum(faults...)}, {"discards", sum(out.Get(mad.PortXmitDiscards))}, {"transmit_wait", sum(out.Get(mad.PortXmitWait))},
		{"in_counters", eachCounter(in)}, {"out_counters", eachCounter(out)},
	}
}

// sum is nil if there is no count, or if a counter is full and so has missed some.
func sum(counts ...mad.Count) any {
	var total uint64
	known := false
	for _, count := range counts {
		if count.Saturated() {
			return nil
		}
		n, present := count.Value()
		total, known = total+n, known || present
	}
	return output.OnlyIf(known, total)
}

func eachCounter(counts mad.Counts) any {
	var r output.Row
	for counter, count := range counts.All() {
		if count.Bits() != 0 {
			r = append(r, output.Field{output.FieldName(counter.String()), sum(count)})
		}
	}
	return output.OnlyIf(r != nil, r)
}

// noteErrors says which errors a port counted, for which the table has no room.
func noteErrors(t *tool.Tool, p *topology.Port, counts mad.Counts) {
	var found []string
	for counter, count := range counts.All() {
		name := output.FieldName(counter.String())
		if n, _ := count.Value(); count.Saturated() && counter >= mad.SymbolErrorCounter {
			found = append(found, name+" is full")
		} else if n > 0 && counter.IsError() {
			found = append(found, fmt.Sprint(name, "=", n))
		}
	}
	if len(found) > 0 {
		t.Note("%v: %s", p, strings.Join(found, ", "))
	}
}
