package counters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A reading is one port whose counters are wanted.
type reading struct {
	mad.PerfTarget
	node       *sa.NodeRecord // nil if the SA was not asked
	counts     mad.Counts
	incomplete bool // some counters went unanswered
}

// A census is one run of counters.
type census struct {
	*tool.Tool
	port     mad.Port
	client   *sa.Client
	nodes    nodeIndex // empty until loadNodes
	readings []reading
	failures []error
}

// Run is ibsa counters.
func Run(ctx context.Context, t *tool.Tool) error {
	targets, err := parseSelections(t.Args)
	if err != nil {
		return err
	}
	if t.All && len(targets) > 0 {
		return tool.UsageError("give either --all or nodes")
	}
	c := &census{Tool: t}
	err = t.Ask(ctx, func(ctx context.Context, port mad.Port, client *sa.Client) error {
		c.port, c.client = port, client
		local, err := port.Attr()
		if err != nil {
			return err
		}
		if why := mad.WhyCutOff(port, 0); why != nil && !t.All && len(targets) == 0 {
			return c.fromSysfs(local, why)
		}
		if err := c.find(ctx, local, targets); err != nil {
			return err
		}
		if err := c.fromFabric(ctx); err != nil || !t.All {
			return err
		}
		return tool.WhyPartial(port) // a script must not take a part of the subnet for all of it
	})
	return t.Summarize(err, c.failures, "reading")
}

// fromSysfs serves a port that cannot ask itself. If it is down, that is when its error counters matter most.
func (c *census) fromSysfs(local mad.PortAttr, why error) error {
	if c.Reset || c.Details {
		return fmt.Errorf("--reset and --details work through the fabric, and %s cannot ask itself: %w", c.port.Name(), why)
	}
	counts, err := c.Sysfs(c.port.Name())
	if err != nil {
		return err
	}
	own, state := ownReading(c.port, local), "no full member of the default partition"
	own.counts = counts
	if errors.Is(why, mad.ErrPortDown) {
		own.LID, state = 0, local.State.String() // what LID it had may be another port's by now
	}
	c.Note("%s is %s, so these are the counters in sysfs", c.port.Name(), state)
	c.print([]reading{own})
	return nil
}

func (c *census) fromFabric(ctx context.Context) error {
	perf, err := mad.DialPerf(c.port, mad.ClientConfig{Attempts: tool.NodeAttempts, Window: nodesAtOnce})
	if err != nil {
		return err
	}
	defer perf.Close()
	printed := c.print(c.sweep(ctx, perf))
	if !c.Reset || c.Out.Failure() != nil { // counts that nobody saw must not be lost
		return ctx.Err()
	}
	defer c.WaitingFor("the nodes to reset their counters")()
	for _, r := range printed {
		if r.incomplete {
			c.Note("LID %v port %d was not reset, since not all of its counters could be read", r.LID, r.Port)
		} else if err := perf.Reset(ctx, r.PerfTarget); err != nil && ctx.Err() == nil {
			c.failures = append(c.failures, err)
		}
	}
	return ctx.Err()
}

// nodesAtOnce is how many nodes are read together, each one request at a time. Silent nodes do not count.
const nodesAtOnce = 32

// sweep returns the readings that worked. A silent node is one failure, however many ports it has.
func (c *census) sweep(ctx context.Context, perf *mad.PerfClient) (read []reading) {
	targets, unread := make([]mad.PerfTarget, len(c.readings)), map[mad.LID]int{}
	for i, r := range c.readings {
		targets[i] = r.PerfTarget
		targets[i].SharedLID = c.nodes.sharedLIDs[r.LID]
		unread[r.LID]++
	}
	var finished atomic.Int64
	nodes := len(unread)
	defer c.Progress(func() string { return fmt.Sprintf("read %d of %d nodes", finished.Load(), nodes) })()
	next, silent := 0, map[mad.LID]bool{}
	for result := range perf.Sweep(ctx, targets, mad.SweepOptions{Details: c.Details}) {
		r := c.readings[next]
		next++
		if result.Err == nil {
			r.counts, r.incomplete = result.Counters, result.Incomplete != nil
			read = append(read, r)
		}
		if err := cmp.Or(result.Err, result.Incomplete); err != nil && ctx.Err() == nil && !silent[r.LID] {
			c.failures, silent[r.LID] = append(c.failures, err), errors.Is(err, mad.ErrTimeout) || errors.Is(err, mad.ErrSharedLID)
		}
		unread[r.LID]--
		if unread[r.LID] == 0 {
			finished.Add(1)
		}
	}
	return read
}

// print returns the readings that it showed.
func (c *census) print(read []reading) []reading {
	total := len(read)
	if c.Errors {
		read = slices.DeleteFunc(read, func(r reading) bool { return !hasErrors(r.counts) })
	}
	c.Out.List(countersLayout, c.Verbose, output.Mapped(read, func(r reading) output.Row { return countersRow(c.Tool, r) }))
	if len(read) == 0 && total > 0 && !c.JSON {
		c.Note("no errors counted on any port read (%d)", total)
	}
	return read
}

// find asks the SA only for what the arguments leave open, so LID/PORT works while the SA does not.
func (c *census) find(ctx context.Context, local mad.PortAttr, targets []selection) error {
	defer c.WaitingFor("the SA's table of nodes")()
	switch {
	case c.All:
		err := c.loadNodes(ctx)
		c.add(c.nodes.all, target{})
		return err
	case len(targets) == 0:
		c.readings = []reading{ownReading(c.port, local)}
	}
	for _, t := range targets {
		if t.LID != 0 && t.hasPort && !local.GRHRequired { // a GRH needs the GUID
			c.readings = append(c.readings, reading{PerfTarget: mad.PerfTarget{LID: t.LID, Port: t.port}})
			continue
		}
		if err := c.lookUp(ctx, t); err != nil && (local.GRHRequired || errors.Is(err, mad.ErrPortDown)) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w; give LID/PORT to do without the SA", err)
		}
	}
	return nil
}

func (c *census) add(nodes []*sa.NodeRecord, t target) {
	for _, node := range nodes {
		numbers := tool.PortNumbers(&node.NodeInfo, 1)
		if t.hasPort {
			// Each port of an adapter has its own record, and answers for itself.
			isOwn := func(n *sa.NodeRecord) bool {
				return n.NodeInfo.NodeGUID == node.NodeInfo.NodeGUID && n.NodeInfo.LocalPortNum == t.port
			}
			if !isOwn(node) && slices.ContainsFunc(nodes, isOwn) {
				continue
			}
			numbers = []uint8{t.port}
		}
		for _, number := range numbers {
			c.readings = append(c.readings, reading{PerfTarget: mad.PerfTarget{LID: node.LID, Port: number, GUID: node.NodeInfo.PortGUID}, node: node})
		}
	}
}
