package topo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// ParseFormat reads --format.
func ParseFormat(text string) (string, error) {
	return tool.Choose("format", text, []string{"table", "json", "ibnetdiscover", "dot", "slurm"}, func(name string) string { return name })
}

// ParseWindow reads --window.
func ParseWindow(text string) (uint8, error) {
	n, err := tool.Unsigned[uint8](8)(text)
	if err != nil || n == 0 {
		return 0, errors.New("give a number from 1 to 255")
	}
	return n, nil
}

// Run is ibsa topo.
func Run(ctx context.Context, t *tool.Tool) error {
	if err := cmp.Or(checkWatch(t), checkTopo(t)); err != nil {
		return &cli.UsageError{Err: err}
	}
	t.Out.JSON = t.JSON || t.Format == "json"
	if t.Follow {
		return watch(ctx, t)
	}
	var before *topology.Graph
	if t.Diff != "" { // first, since a slip in its name should not wait for the subnet
		var err error
		before, err = t.ReadTopology(t.Diff)
		if before == nil {
			return err
		} else if err != nil {
			t.Note("%v", err)
		}
		before.Rename(t.Names)
	}
	g, err := graph(ctx, t)
	if g == nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	g.Rename(t.Names)

	var failures []string
	if t.Format == "slurm" {
		if err := printSlurm(t, g); err != nil {
			failures = append(failures, err.Error())
		}
	} else if before == nil {
		printGraph(t, g)
	} else if changes := printChanges(t, topology.Compare(before, g)); changes > 0 {
		failures = append(failures, cli.Plural(changes, "difference")+" from "+t.Diff)
	}
	printProblems(t, g.Problems)
	if len(g.Problems) > 0 {
		failures = append(failures, cli.Plural(len(g.Problems), "problem")+", so the graph may be incomplete")
	}
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return errors.New(failures[0])
	}
	return fmt.Errorf("%s, and %s", failures[0], failures[1])
}

func checkTopo(t *tool.Tool) error {
	isText := t.Format == "ibnetdiscover" || t.Format == "dot" || t.Format == "slurm"
	switch {
	case len(t.Args) > 1:
		return errors.New("give at most one file; to compare two, write topo NEW --diff OLD")
	case len(t.Args) == 1 && slices.ContainsFunc([]string{"direct", "window", "sm-key", "m-key"}, t.Has):
		return errors.New("a file is read instead of the subnet, so leave out --direct, --window and the keys")
	case t.JSON && t.Format != "" && t.Format != "json":
		return errors.New("give either --json or --format")
	case isText && (t.Diff != "" || t.Degraded):
		return errors.New("--diff and --degraded print a table or JSON; leave out --format")
	case t.Degraded && (t.Diff != "" || len(t.Args) == 1):
		return errors.New("--degraded needs the live subnet, and no --diff, which lists slower cables itself")
	case t.Direct && t.Has("sm-key"):
		return errors.New("--sm-key is for the SA; --direct takes --m-key")
	}
	return nil
}

// graph returns nil, or a graph and an error only about its problems.
func graph(ctx context.Context, t *tool.Tool) (*topology.Graph, error) {
	if len(t.Args) == 1 {
		return t.ReadTopology(t.Args[0])
	}
	ctx, cancel := t.Limited(ctx, 0)
	defer cancel()
	port, err := t.OpenPort(t.Port)
	if err != nil {
		return nil, err
	}
	defer port.Close()
	var found atomic.Int64
	defer t.Progress(func() string {
		if nodes := found.Load(); nodes > 0 {
			return "found " + cli.Plural(int(nodes), "node")
		}
		return "waiting for the first node"
	})()
	cfg := discoveryConfig(t)
	cfg.Progress = func(nodes int) { found.Store(int64(nodes)) }
	return topology.Discover(ctx, port, cfg)
}

func printGraph(t *tool.Tool, g *topology.Graph) {
	switch {
	case t.Format == "ibnetdiscover":
		t.Out.Write(g.Write)
	case t.Format == "dot":
		t.Out.Write(func(w io.Writer) error { return writeDot(w, g) })
	case t.Degraded:
		if t.Out.List(cableLayout, t.Verbose, output.Mapped(g.Degraded(), cableRow)) == 0 && !t.Out.JSON {
			t.Note("no degraded cable among %d", len(g.Cables))
		}
	default:
		if t.Out.JSON {
			t.Out.List(output.Layout{Kind: "topo_node"}, false, output.Mapped(g.Nodes, topoNodeRow))
		}
		if t.Out.List(cableLayout, t.Verbose, output.Mapped(g.Cables, cableRow)) == 0 && !t.Out.JSON {
			t.Note("no cables found")
		}
	}
}

func printChanges(t *tool.Tool, changes []topology.Change) int {
	for _, c := range changes {
		t.Out.Either("change", changeRow(c), c.String())
	}
	return len(changes)
}

func changeRow(c topology.Change) output.Row {
	var node, before, after any
	if c.Node != nil {
		node = topoNodeRow(c.Node)
	}
	if c.Before != nil {
		before = cableRow(c.Before)
	}
	if c.After != nil {
		after = cableRow(c.After)
	}
	return output.Row{{"change", c.Kind}, {"node", node}, {"before", before}, {"after", after}}
}

func printProblems(t *tool.Tool, problems []topology.Problem) {
	if !t.Out.JSON {
		noteProblems(t, problems)
		return
	}
	for _, p := range problems {
		r := output.Row{{Name: "node_guid"}, {Name: "port_num"}, {"error", p.Err}}
		if p.Port != nil {
			r[0].Value, r[1].Value = p.Port.Node.GUID, p.Port.Number
		}
		t.Out.Either("problem", r)
	}
}

// noteProblems cuts the list of hidden ports short, since a tenant of a large fabric has thousands, all for one reason.
func noteProblems(t *tool.Tool, problems []topology.Problem) {
	const mostHidden = 5
	hidden := 0
	for _, p := range problems {
		if errors.Is(p, topology.ErrHidden) {
			hidden++
			if hidden > mostHidden && !t.Verbose {
				continue
			}
		}
		t.Note("%v", p)
	}
	if hidden > mostHidden && !t.Verbose {
		t.Note("a partition hides %d more, which -v lists", hidden-mostHidden)
	}
}

// planeOf counts from 1, and is 0 for an ordinary port.
func planeOf(p *topology.Port) int { return slices.Index(p.Planes(), p) + 1 }

func topoNodeRow(n *topology.Node) output.Row {
	ports := []any{}
	for _, p := range n.Ports {
		ports = append(ports, output.Row{
			{"port_num", p.Number}, {"port_guid", output.Known(p.GUID)}, {"lid", output.Known(p.LID)}, {"lmc", output.OnlyIf(p.LID != 0, p.LMC)},
			{"state", output.Known(p.State)}, {"phys_state", output.Known(p.PhysState)}, {"plane", output.Known(planeOf(p))},
		})
	}
	return output.Row{
		{"node_guid", n.GUID}, {"node_type", n.Type}, {"name", n.Name}, {"node_description", n.Description},
		{"system_image_guid", output.Known(n.SystemImageGUID)}, {"vendor_id", output.OnlyIf(n.VendorID != 0, output.Hex(uint64(n.VendorID), 24))},
		{"device_id", output.OnlyIf(n.DeviceID != 0, output.Hex(uint64(n.DeviceID), 16))}, {"num_ports", n.NumPorts}, {"ports", ports},
		{"aggregation_node", n.IsAggregationNode()}, {"host", output.Known(n.Host())},
	}
}

func cableRow(c *topology.Cable) output.Row {
	end := func(prefix string, p *topology.Port) output.Row {
		return output.Row{{prefix + "node_guid", p.Node.GUID}, {prefix + "port", p.Number}, {prefix + "lid", output.Known(p.LID)}, {prefix + "name", p.Node.String()}}
	}
	var best, degraded any
	if c.Best.Gbps() != 0 && c.Link.Gbps() != 0 {
		best, degraded = c.Best, c.Degraded()
	} else if c.Inactive() {
		degraded = true
	}
	return slices.Concat(end("from_", c.A), end("to_", c.B), output.Row{
		{"state", output.Known(c.State())}, {"link", output.Known(c.Link)}, {"lanes", output.Known(c.Link.Lanes)},
		{"speed", output.Known(c.Link.Speed)}, {"rate", output.Known(c.Link.Gbps())}, {"best_link", best}, {"degraded", degraded},
	})
}

var cableLayout = output.Layout{
	Kind: "cable", Columns: "from_lid from_port to_lid to_port state link could_be from_name to_name",
	Brief: func(r output.Row) output.Row {
		if r.Get("degraded") == true && r.Get("best_link") != r.Get("link") {
			return output.Row{{"could_be", r.Get("best_link")}}
		}
		return nil
	},
}
