package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

var (
	// ErrLoop means that the route comes back to a switch that it has passed.
	ErrLoop = errors.New("routing loop")
	// ErrDeadEnd means that the route stops short. A switch has no route, or the route leads to an inactive link or to
	// the wrong adapter.
	ErrDeadEnd = errors.New("dead end")
)

// A Hop is a node on a route.
type Hop struct {
	Node *Node
	// In is the port at which the packet arrives, and nil at the first hop. Out is the port by which it leaves, and nil
	// at the last hop. Out.Cable is nil where the trace could not go on.
	In, Out *Port
}

// Hops are the nodes of a route, from its source on. Each Node has only the ports that the trace has seen.
type Hops []Hop

// String gives the ports and the link onward, as in "leaf1 in 3 out 17 at 4xNDR". It is safe for a terminal.
func (h Hop) String() string {
	line := h.Node.String()
	if h.In != nil {
		line += fmt.Sprint(" in ", h.In.Number)
	}
	if h.Out != nil {
		line += fmt.Sprint(" out ", h.Out.Number)
	}
	if h.Out != nil && h.Out.Cable != nil {
		line += fmt.Sprint(" at ", h.Out.Cable.Link)
	}
	return line
}

// MayAdapt reports whether adaptive routing may send packets from this hop by another port than Out. It is true where
// an NVIDIA switch, SwitchX or later, forwards to another switch. No standard attribute says whether adaptive routing
// is really on.
func (h Hop) MayAdapt() bool {
	const mellanox, bull, switchX = 0x0002c9, 0x00119f, 0xc738
	isAble := h.Node.isSwitch() && (h.Node.VendorID == mellanox || h.Node.VendorID == bull) && h.Node.DeviceID >= switchX
	return isAble && h.Out != nil && h.Out.Peer() != nil && h.Out.Peer().Node.isSwitch()
}

// Trace follows the switches' forwarding tables from one node to another. Name both nodes as for [Graph.Find]. Each
// name must match exactly one port. An empty from stands for the local port. The route back may differ.
//
// By default Trace asks the SA, which has the tables that the SM intends. With cfg.Direct it asks the switches
// themselves, and so can find a switch that is silent or has a different table.
//
// Trace reads only the nodes on the route. Looking up a name also reads the SA's table of all nodes. With cfg.Direct,
// looking up a name or a GUID discovers the whole subnet.
//
// If packets would not arrive, Trace returns the hops so far. The error then matches [ErrLoop], [ErrDeadEnd], or
// mad.ErrTimeout for a silent node.
func Trace(ctx context.Context, port mad.Port, from, to string, cfg Config) (Hops, error) {
	hops, err := trace(ctx, port, from, to, cfg)
	if err != nil {
		return hops, &mad.OpError{Op: fmt.Sprintf("trace the way to %.64q", to), Port: port.Name(), Err: mad.Cause(err)}
	}
	return hops, nil
}

// A wayReader reads the nodes on a way into a survey, from the SA or from the nodes themselves.
type wayReader interface {
	find(ctx context.Context, node string) ([]*Port, error)
	// start returns the port that has a LID, or the local port for LID 0.
	start(ctx context.Context, lid mad.LID) (*Port, error)
	// route returns the entry of a switch's forwarding table.
	route(ctx context.Context, at *Node, to mad.LID) (uint8, error)
	// readPort fills in the state of a port whose node is known.
	readPort(ctx context.Context, p *Port) error
	// cross returns the port at the far end of an active link.
	cross(ctx context.Context, out *Port) (*Port, error)
	// close may still ask for what the cables' speeds need.
	close(ctx context.Context)
}

type tracer struct {
	*survey
	reader wayReader
}

func trace(ctx context.Context, port mad.Port, from, to string, cfg Config) (_ Hops, err error) {
	s, err := newSurvey(cfg)
	if err != nil {
		return nil, err
	}
	t := &tracer{survey: s}
	if cfg.Direct {
		t.reader, err = newSwitchReader(t, port)
	} else {
		t.reader, err = newSAReader(s, port)
	}
	if err != nil {
		return nil, err
	}
	defer t.complete(ctx)

	var source mad.LID
	destination, err := t.lidOf(ctx, to)
	if err == nil && from != "" {
		source, err = t.lidOf(ctx, from)
	}
	if err != nil {
		return nil, err
	}
	first, err := t.reader.start(ctx, source)
	if err != nil {
		return nil, err
	}
	return t.follow(ctx, first, destination)
}

// complete gives the hops' ports and cables what a graph's have.
func (t *tracer) complete(ctx context.Context) {
	t.Graph.complete()
	t.reader.close(ctx)
	t.finish()
	t.Rename(t.cfg.Names)
}

// lidOf takes a LID as it is, so that the way to a node that nobody can find is still traced as far as it goes.
func (t *tracer) lidOf(ctx context.Context, node string) (mad.LID, error) {
	ref, err := parseNodeRef(node)
	if err != nil || ref.lid != 0 {
		return ref.lid, err
	}
	ports, err := t.reader.find(ctx, node)
	switch {
	case err != nil:
		return 0, err
	case len(ports) > 1:
		const most = 8
		var choices []string
		for _, p := range ports[:min(len(ports), most)] {
			choices = append(choices, fmt.Sprintf("%v has LID %v", p, p.LID))
		}
		return 0, fmt.Errorf("%.64q stands for %d ports, so give one's whole name or LID: %s", node, len(ports), strings.Join(choices, ", "))
	case ports[0].LID == 0:
		return 0, fmt.Errorf("%v has no LID; check that an SM is running", ports[0])
	}
	return ports[0].LID, nil
}

func (t *tracer) follow(ctx context.Context, first *Port, to mad.LID) (Hops, error) {
	hops := Hops{{Node: first.Node}}
	for at := first; ; {
		t.nameNode(at.Node)
		last := &hops[len(hops)-1]
		switch {
		case at.Node.isSwitch() && at.Node.Ports[0].hasLID(to), !at.Node.isSwitch() && at.hasLID(to):
			return hops, nil
		case slices.ContainsFunc(hops[:len(hops)-1], func(h Hop) bool { return h.Node == at.Node && at.Node.isSwitch() }):
			return hops, fmt.Errorf("%w: packets for LID %v come back to %v; have the SM route the subnet again", ErrLoop, to, at.Node)
		case at.Node.isSwitch():
			var err error
			last.Out, err = t.exit(ctx, at.Node, to)
			if err != nil {
				return hops, err
			}
		case at == first && len(hops) == 1:
			last.Out = first
		default:
			return hops, fmt.Errorf("%w: packets for LID %v arrive at %v, which has LID %v", ErrDeadEnd, to, at, at.LID)
		}
		next, err := t.leave(ctx, last.Out)
		if err != nil {
			return hops, err
		}
		at, hops = next, append(hops, Hop{Node: next.Node, In: next})
	}
}

// nameNode applies the names early, so that errors have them too.
func (t *tracer) nameNode(n *Node) { (&Graph{Nodes: []*Node{n}}).Rename(t.cfg.Names) }

// exit returns the port by which a switch passes on the packets for a LID.
func (t *tracer) exit(ctx context.Context, at *Node, to mad.LID) (*Port, error) {
	number, err := t.reader.route(ctx, at, to)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the forwarding table of %v is unknown: %w", at, mad.Cause(err))
	case number == mad.NoRoute:
		return nil, fmt.Errorf("%w: %v has no route to LID %v; check that a port has that LID", ErrDeadEnd, at, to)
	case number == 0 || number > at.NumPorts:
		return nil, fmt.Errorf("%w: %v sends packets for LID %v to port %d, which has no cable", ErrDeadEnd, at, to, number)
	}
	out := at.addPort(number)
	if err := t.reader.readPort(ctx, out); err != nil {
		return out, fmt.Errorf("the state of %v is unknown: %w", out, mad.Cause(err))
	}
	return out, nil
}

// leave returns the port at which a packet arrives next.
func (t *tracer) leave(ctx context.Context, out *Port) (*Port, error) {
	if out.State != mad.PortActive {
		return nil, fmt.Errorf("%w: the way leads out of %v, which is %v (%v)", ErrDeadEnd, out, out.State, out.PhysState)
	}
	if out.Cable != nil {
		return out.Peer(), nil
	}
	far, err := t.reader.cross(ctx, out)
	if err != nil {
		return nil, fmt.Errorf("the node beyond %v is unknown: %w", out, mad.Cause(err))
	}
	connect(out, far)
	return far, nil
}

// readArrival fills in a port, after the port 0 of a switch, from which its other ports borrow.
func readArrival(ctx context.Context, r wayReader, p *Port) error {
	if !p.hasOwnAddress() && p.Node.Ports[0].State == 0 {
		if err := r.readPort(ctx, p.Node.Ports[0]); err != nil {
			return err
		}
	}
	return r.readPort(ctx, p)
}
