package mad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/madrigal-ib/madrigal/internal/inflight"
)

// A perfNode is what one goroutine has learnt of one node's agent.
//
// Every node must answer for PortCounters, so only silence about those means that the node is gone. The other attributes
// are optional: where one is refused or goes unanswered, a reading does without it.
type perfNode struct {
	client *PerfClient
	window *inflight.Window // nil outside a sweep

	abilities *ClassPortInfo
	// lacks has the attributes that the node has said it does not support, and unanswered why others were given up.
	// Neither kind is asked for again.
	lacks      []AttrID
	unanswered map[AttrID]error
	silence    error
}

// The bits of the agent's ClassPortInfo.
const (
	perfAllTraffic   = 1 << 9
	perfTotalTraffic = 1 << 10
	perfXmitWait     = 1 << 12
	perfQP1Dropped   = 1 << 15
	perfWideErrors   = 1 << 1 // in CapabilityMask2
)

func (n *perfNode) wideTraffic() bool {
	return n.abilities.CapabilityMask&(perfAllTraffic|perfTotalTraffic) != 0
}

func (n *perfNode) wideErrors() bool {
	return n.wideTraffic() && n.abilities.CapabilityMask2&perfWideErrors != 0
}

// has reports whether a counter's place in an attribute means anything. Where it does not, it reads 0.
func (n *perfNode) has(c Counter) bool {
	switch mask := n.abilities.CapabilityMask; c {
	case PortUnicastXmitPkts, PortUnicastRcvPkts, PortMulticastXmitPkts, PortMulticastRcvPkts:
		return mask&perfAllTraffic != 0
	case PortXmitWait:
		return mask&perfXmitWait != 0
	case QP1Dropped:
		return mask&perfQP1Dropped != 0
	default:
		return true
	}
}

func (n *perfNode) ask(ctx context.Context, method Method, what string, t PerfTarget, attr attribute) error {
	return n.client.ask(ctx, n.window, method, what, t, attr)
}

// learn asks for the node's abilities. A node that will not tell has only the counters that all must have.
func (n *perfNode) learn(ctx context.Context, t PerfTarget) error {
	n.abilities = new(ClassPortInfo)
	_, err := n.getIfGiven(ctx, "ClassPortInfo", t, n.abilities)
	return err
}

// askOptional reports whether the node has an attribute.
func (n *perfNode) askOptional(ctx context.Context, method Method, what string, t PerfTarget, attr attribute) (bool, error) {
	if slices.Contains(n.lacks, attr.Attr()) {
		return false, nil
	}
	if err := n.unanswered[attr.Attr()]; err != nil {
		return false, err
	}
	err := n.ask(ctx, method, what, t, attr)
	switch {
	case errors.Is(err, StatusUnsupportedAttr) || errors.Is(err, StatusUnsupportedMethod):
		n.lacks = append(n.lacks, attr.Attr())
		return false, nil
	case errors.Is(err, ErrTimeout):
		n.giveUp(attr.Attr(), err)
	}
	return err == nil, err
}

func (n *perfNode) giveUp(attr AttrID, why error) {
	if n.unanswered == nil {
		n.unanswered = map[AttrID]error{}
	}
	n.unanswered[attr] = why
}

// getIfGiven is askOptional with any refusal counted as a lack, since nodes differ in the status that they give for one.
func (n *perfNode) getIfGiven(ctx context.Context, what string, t PerfTarget, attr attribute) (bool, error) {
	answered, err := n.askOptional(ctx, MethodGet, what, t, attr)
	if status := Status(0); errors.As(err, &status) && status&(StatusBusy|StatusRedirect) == 0 {
		return false, nil
	}
	return answered, err
}

// resetIfGiven takes a refusal for a failure only if a reading would have those counters.
func (n *perfNode) resetIfGiven(ctx context.Context, what string, t PerfTarget, attr attribute) error {
	_, err := n.askOptional(ctx, MethodSet, what, t, attr)
	if errors.As(err, new(Status)) {
		if given, getErr := n.getIfGiven(ctx, what, t, attr); !given && getErr == nil {
			return nil
		}
	}
	return err
}

func (n *perfNode) read(ctx context.Context, t PerfTarget, opts SweepOptions) (r Reading[Counts]) {
	if n.silence != nil {
		r.Err = n.client.opError("get the counters", t, n.silence)
		return r
	}
	r.Incomplete, r.Err = n.readUsual(ctx, t, &r.Counters)
	if errors.Is(r.Err, ErrTimeout) {
		n.silence = fmt.Errorf("%w about port %d, so the node was not asked again", ErrTimeout, t.Port)
	}
	if r.Err != nil {
		return Reading[Counts]{Err: r.Err}
	}
	if opts.Details {
		r.Incomplete = cmp.Or(r.Incomplete, n.readDetails(ctx, t, &r.Counters))
	}
	return r
}

// readUsual starts with PortCounters, unless the node is known to give all of those at a greater width.
func (n *perfNode) readUsual(ctx context.Context, t PerfTarget, counts *Counts) (incomplete, err error) {
	plain, wide := PortCounters{PortSelect: t.Port}, PortCountersExtended{PortSelect: t.Port}
	plainFirst := n.abilities == nil || !n.wideErrors()
	if plainFirst {
		if err := n.ask(ctx, MethodGet, "PortCounters", t, &plain); err != nil {
			return nil, err
		}
	}
	if n.abilities == nil {
		n.giveUp(AttrClassPortInfo, n.learn(ctx, t))
	}
	answered, incomplete := false, n.unanswered[AttrClassPortInfo]
	if n.wideTraffic() {
		answered, incomplete = n.askOptional(ctx, MethodGet, "PortCountersExtended", t, &wide)
	}
	switch {
	case answered && n.wideErrors():
		n.take(counts, wide.Fields(), QP1Dropped)
		return nil, nil
	case answered:
		n.take(counts, wide.Fields(), PortMulticastRcvPkts)
	case !plainFirst:
		if err := n.ask(ctx, MethodGet, "PortCounters", t, &plain); err != nil {
			return nil, err
		}
	}
	n.take(counts, plain.Fields(), QP1Dropped)
	if incomplete != nil {
		// A node that keeps its traffic in 64 bits may leave the narrow counters at 0, as mlx5 does.
		for counter := range PortRcvPkts + 1 {
			counts.Set(counter, 0, 0)
		}
	}
	return incomplete, nil
}

func (n *perfNode) readDetails(ctx context.Context, t PerfTarget, counts *Counts) (incomplete error) {
	received, discarded := PortRcvErrorDetails{PortSelect: t.Port}, PortXmitDiscardDetails{PortSelect: t.Port}
	answered, first := n.getIfGiven(ctx, "PortRcvErrorDetails", t, &received)
	if answered {
		n.take(counts, received.Fields(), PortLoopingErrors)
	}
	answered, second := n.getIfGiven(ctx, "PortXmitDiscardDetails", t, &discarded)
	if answered {
		n.take(counts, discarded.Fields(), PortSwHOQLifetimeLimitDiscards)
	}
	return cmp.Or(first, second)
}

// take copies the counters up to last from an attribute's fields, which have their names and know their widths. It
// keeps those that were read wider.
func (n *perfNode) take(counts *Counts, fields []Field, last Counter) {
	for _, f := range fields {
		i := slices.Index(counterNames[:last+1], f.Name)
		if i >= 0 && n.has(Counter(i)) && f.Bits > int(counts.bits[i]) {
			counts.Set(Counter(i), reflect.ValueOf(f.Value).Uint(), f.Bits)
		}
	}
}
