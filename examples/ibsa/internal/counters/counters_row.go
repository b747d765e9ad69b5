package counters

import (
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func countersRow(t *tool.Tool, r reading) output.Row {
	var description, name, nodeGUID any
	if r.node != nil {
		description, name, nodeGUID = r.node.NodeDescription, t.NameOf(r.node), r.node.NodeInfo.NodeGUID
	}
	return slices.Concat(
		output.Row{{"lid", output.Known(r.LID)}, {"port_num", r.Port}, {"node_description", description}},
		countsRow(r.counts, t.Details),
		output.Row{{"port_guid", output.Known(r.GUID)}, {"node_guid", nodeGUID}, {"node_name", name}})
}

// countsRow gives nil for a counter that the node lacks, and lists those that have stopped.
func countsRow(counts mad.Counts, details bool) output.Row {
	r, saturated := output.Row{{"extended", counts.Get(mad.PortXmitData).Bits() == 64}}, []any{}
	for counter, count := range counts.All() {
		if counter > mad.QP1Dropped && !details {
			break
		}
		f := output.Field{Name: output.FieldName(counter.String())}
		if n, present := count.Value(); present {
			f.Value = n
		}
		if count.Saturated() {
			saturated = append(saturated, output.Word(f.Name))
		}
		r = append(r, f)
	}
	return append(r, output.Field{"saturated", saturated})
}

func hasErrors(counts mad.Counts) bool {
	for counter, count := range counts.All() {
		if n, _ := count.Value(); n > 0 && counter.IsError() {
			return true
		}
	}
	return false
}

// shownCount puts ">" before a counter that has stopped.
func shownCount(r output.Row, name string, format func(uint64) string) string {
	n, present := r.Get(name).(uint64)
	switch {
	case !present:
		return ""
	case slices.Contains(r.Get("saturated").([]any), any(output.Word(name))):
		return ">" + format(n)
	}
	return format(n)
}

// countedErrors lists the error counters that are not zero.
func countedErrors(r output.Row) string {
	var counted []string
	for counter := range (mad.Counts{}).All() {
		name := output.FieldName(counter.String())
		if n, _ := r.Get(name).(uint64); n > 0 && counter.IsError() {
			counted = append(counted, name+"="+shownCount(r, name, output.Decimal))
		}
	}
	return strings.Join(counted, " ")
}

var countersLayout = output.Layout{
	Kind: "counters", Columns: "lid port_num port_guid sent received sent_pkts received_pkts xmit_wait errors node_name",
	Brief: func(r output.Row) output.Row {
		return output.Row{
			{"sent", shownCount(r, "port_xmit_data", wordsAsBytes)}, {"received", shownCount(r, "port_rcv_data", wordsAsBytes)},
			{"sent_pkts", shownCount(r, "port_xmit_pkts", output.Decimal)}, {"received_pkts", shownCount(r, "port_rcv_pkts", output.Decimal)},
			{"xmit_wait", shownCount(r, "port_xmit_wait", output.Decimal)}, {"errors", countedErrors(r)},
		}
	},
}

// wordsAsBytes shows a data counter, whose unit is 4 bytes.
func wordsAsBytes(words uint64) string {
	size, unit := 4*float64(words), -1
	for ; size >= 1024 && unit < len("KMGTPE")-1; unit++ {
		size /= 1024
	}
	if unit < 0 {
		return fmt.Sprintf("%.0f B", size)
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}
