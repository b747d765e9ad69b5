package mad

import (
	"context"
	"iter"
	"sync"

	"github.com/madrigal-ib/madrigal/internal/inflight"
)

// SweepOptions says what Sweep reads besides the usual counters.
type SweepOptions struct {
	// Details also reads the causes of receive errors and of discards. That costs up to two more requests for each
	// port.
	Details bool
}

// Sweep reads the counters of many ports, each counter at the greatest width that its node keeps. It yields exactly one
// Reading for each target, in their order, even after ctx has ended. Leaving the loop stops the requests.
//
// Sweep has as many requests in flight as the client's window allows, but only one for each node. Up to 512 nodes that
// are slow to answer do not count against the window, so they delay no other node.
//
// Once a node has timed out, Sweep fails its remaining ports without asking. A dead switch therefore costs one
// time-out. If only a request for optional counters times out, the Reading is Incomplete.
func (c *PerfClient) Sweep(ctx context.Context, targets []PerfTarget, opts SweepOptions) iter.Seq[Reading[Counts]] {
	nodes := groupByNode(targets)
	return func(yield func(Reading[Counts]) bool) {
		local := sync.OnceValues(c.getter.port.Attr)
		readMany(ctx, c, targets, len(nodes), func(ctx context.Context, window *inflight.Window, job int, report func(int, Reading[Counts])) {
			node := perfNode{client: c, window: window}
			for _, i := range nodes[job] {
				report(i, node.read(ctx, targets[i].addressed(local), opts))
			}
		})(yield)
	}
}

// Reset sets all of a port's counters to zero. This affects every program that reads them, and each loses what was
// counted since its last reading. After an error, some counters may have been reset.
func (c *PerfClient) Reset(ctx context.Context, t PerfTarget) error {
	t = t.addressed(c.getter.port.Attr)
	node := perfNode{client: c}
	if err := node.learn(ctx, t); err != nil {
		return err
	}
	// Each bit of a selector stands for a counter, in the attribute's order.
	plain := PortCounters{PortSelect: t.Port, CounterSelect: 0xffff}
	wide := PortCountersExtended{PortSelect: t.Port, CounterSelect: 0x0f}
	for bit, counter := range []Counter{PortXmitWait, QP1Dropped} {
		if node.has(counter) {
			plain.CounterSelect2 |= 1 << bit
		}
	}
	if node.has(PortUnicastXmitPkts) {
		wide.CounterSelect = 0xff
	}
	if node.wideErrors() {
		wide.CounterSelect2 = 0xfff | uint32(plain.CounterSelect2)<<12
	}
	err := node.ask(ctx, MethodSet, "PortCounters", t, &plain)
	if err == nil && node.wideTraffic() {
		_, err = node.askOptional(ctx, MethodSet, "PortCountersExtended", t, &wide)
	}
	if err == nil {
		err = node.resetIfGiven(ctx, "PortRcvErrorDetails", t, &PortRcvErrorDetails{PortSelect: t.Port, CounterSelect: 0x3f})
	}
	if err == nil {
		err = node.resetIfGiven(ctx, "PortXmitDiscardDetails", t, &PortXmitDiscardDetails{PortSelect: t.Port, CounterSelect: 0x0f})
	}
	return err
}

// groupByNode returns the indexes of the targets that have each address.
func groupByNode(targets []PerfTarget) (nodes [][]int) {
	places := map[PerfTarget]int{}
	for i, t := range targets {
		t.Port = 0
		place, seen := places[t]
		if !seen {
			place = len(nodes)
			places[t], nodes = place, append(nodes, nil)
		}
		nodes[place] = append(nodes[place], i)
	}
	return nodes
}
