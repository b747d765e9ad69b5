package topo

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

const (
	// namesInABox is the most adapters that one box lists.
	namesInABox = 6
	// With more than boxesInARow, rows become columns, since names are wider than they are tall.
	boxesInARow = 16
)

// A drawing is a graph with less in it, so that a fat tree stays readable. Switches stand in rows by their distance from
// the hosts. Adapters with sound cables to the same switches share a box, and parallel cables share a line.
type drawing struct {
	boxes []*box
	boxOf map[*topology.Node]*box
}

type box struct {
	id, row  int
	nodes    []*topology.Node
	troubled bool // one of the graph's problems is here
}

type line struct {
	upper, lower *box
	link         mad.Link
	degraded     bool
}

func writeDot(w io.Writer, g *topology.Graph) error {
	d := draw(g)
	rows := map[int][]*box{}
	for _, b := range d.boxes {
		rows[b.row] = append(rows[b.row], b)
	}
	var out strings.Builder
	lines, counts, usual := d.lines(g)
	widest := 0
	for _, boxes := range rows {
		widest = max(widest, len(boxes))
	}
	direction, ends := "TB", "tailport=s, headport=n"
	if widest > boxesInARow {
		direction, ends = "LR", "tailport=e, headport=w"
	}
	title := cli.Plural(len(g.Nodes), "node") + " and " + cli.Plural(len(g.Cables), "cable")
	if usual != (mad.Link{}) {
		title += ", " + usual.String() + " unless marked"
	}
	out.WriteString("graph subnet {\n\tgraph [fontname=Helvetica, splines=line, outputorder=edgesfirst, nodesep=0.15]\n")
	fmt.Fprintf(&out, "\tgraph [rankdir=%s, ranksep=%.1f, label=%s]\n", direction, max(0.8, float64(widest)/8), dotString(title))
	out.WriteString("\tnode [fontname=Helvetica, fontsize=10, shape=box, style=filled, fillcolor=white]\n")
	fmt.Fprintf(&out, "\tedge [fontname=Helvetica, fontsize=9, color=gray55, %s]\n", ends)
	for _, row := range slices.Backward(slices.Sorted(maps.Keys(rows))) {
		out.WriteString("\t{\n\t\trank=same\n")
		for _, b := range rows[row] {
			fmt.Fprintf(&out, "\t\tn%d [%s]\n", b.id, b.attributes())
		}
		out.WriteString("\t}\n")
	}
	for _, l := range lines {
		fmt.Fprintf(&out, "\tn%d -- n%d [%s]\n", l.upper.id, l.lower.id, l.attributes(counts[l], usual))
	}
	_, err := io.WriteString(w, out.String()+"}\n")
	return err
}

func draw(g *topology.Graph) *drawing {
	d := &drawing{boxOf: map[*topology.Node]*box{}}
	troubled, shared, rows := map[*topology.Node]bool{}, map[string]*box{}, rowsOf(g)
	for _, p := range g.Problems {
		if p.Port != nil {
			troubled[p.Port.Node] = true
		}
	}
	for _, n := range g.Nodes {
		key := attachment(n)
		if key == "" || troubled[n] {
			key = n.GUID.String()
		}
		b := shared[key]
		if b == nil {
			b = &box{id: len(d.boxes), row: rows[n], troubled: troubled[n]}
			shared[key], d.boxes = b, append(d.boxes, b)
		}
		b.nodes, d.boxOf[n] = append(b.nodes, n), b
	}
	return d
}

// attachment is the same for adapters that can share a box, and empty for a node that needs its own.
func attachment(n *topology.Node) string {
	var cables []string
	for _, p := range n.Ports {
		if p.Cable == nil {
			continue
		}
		if n.Type != mad.NodeCA || n.IsAggregationNode() || p.Peer().Node.Type != mad.NodeSwitch || p.Cable.Degraded() {
			return ""
		}
		cables = append(cables, fmt.Sprint(p.Peer().Node.GUID, " ", p.Cable.Link))
	}
	slices.Sort(cables)
	return strings.Join(cables, " ")
}

// rowsOf puts the leaves in row 1, and each higher tier in the next.
func rowsOf(g *topology.Graph) map[*topology.Node]int {
	rows := map[*topology.Node]int{}
	for level, tier := range g.Tiers() {
		for _, n := range tier {
			rows[n] = level + 1
		}
	}
	// An adapter stands one row below its lowest switch.
	for _, n := range g.Nodes {
		var above []int
		for _, p := range n.Ports {
			if far := p.Peer(); far != nil && n.Type != mad.NodeSwitch && far.Node.Type == mad.NodeSwitch {
				above = append(above, rows[far.Node])
			}
		}
		if len(above) > 0 {
			rows[n] = slices.Min(above) - 1
		}
	}
	return rows
}

// lines returns each line once, the number of its cables, and the width and speed that most cables have.
func (d *drawing) lines(g *topology.Graph) (lines []line, counts map[line]int, usual mad.Link) {
	counts, links := map[line]int{}, map[mad.Link]int{}
	for _, c := range g.Cables {
		l := line{d.boxOf[c.A.Node], d.boxOf[c.B.Node], c.Link, c.Degraded()}
		if cmp.Or(cmp.Compare(l.upper.row, l.lower.row), cmp.Compare(l.lower.id, l.upper.id)) < 0 {
			l.upper, l.lower = l.lower, l.upper
		}
		if counts[l] == 0 {
			lines = append(lines, l)
		}
		counts[l]++
		links[c.Link]++
		if links[c.Link] > links[usual] {
			usual = c.Link
		}
	}
	return lines, counts, usual
}

func (b *box) attributes() string {
	var names []string
	for _, n := range b.nodes {
		names = append(names, n.String())
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	if n := len(names); n > namesInABox {
		names = []string{names[0], names[1], fmt.Sprintf("... %d more ...", n-3), names[n-1]}
	}
	attributes := "label=" + dotString(names...)
	switch {
	case b.troubled:
		attributes += ", fillcolor=orange"
	case b.nodes[0].Type == mad.NodeSwitch:
		attributes += ", fillcolor=lightsteelblue1"
	}
	return attributes
}

func (l line) attributes(cables int, usual mad.Link) string {
	tooltip := dotString(cli.Plural(cables, l.link.String()+" cable"))
	attributes := fmt.Sprintf("penwidth=%.1f, tooltip=%s", min(0.4+0.4*float64(cables), 3), tooltip)
	if l.link != usual || l.degraded {
		// Only a table has a background, without which the line would strike through the words.
		attributes += `, xlabel=<<table border="0" cellpadding="0" bgcolor="white"><tr><td>` + l.link.String() + "</td></tr></table>>"
	}
	if l.degraded {
		attributes += ", color=red, fontcolor=red, penwidth=2"
	}
	return attributes
}

// dotEscapes keeps printable text as text. In a label a backslash starts one of Graphviz's escapes, and an ampersand an
// entity.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

func dotString(lines ...string) string {
	escaped := make([]string, len(lines))
	for i, line := range lines {
		escaped[i] = dotEscapes.Replace(line)
	}
	return `"` + strings.Join(escaped, `\n`) + `"`
}
