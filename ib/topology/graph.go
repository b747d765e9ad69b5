package topology

import (
	"cmp"
	"iter"
	"slices"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// maxNodes is the number of unicast LIDs, of which every node needs one.
const maxNodes = 0xbfff

// A Graph is a subnet at one moment. It belongs to the caller, and any number of goroutines may read it.
type Graph struct {
	// Nodes from Discover have the switches first, and each type of node in order of GUID. Nodes from Read are in the
	// order of the file.
	Nodes []*Node
	// Cables has each cable once, in the order of their A ends.
	Cables []*Cable
	// Problems says where the graph may lack something, or where the subnet is misconfigured.
	Problems []Problem
	// Skipped lists the lines of a file that are not part of a topology, such as a shell's prompt. They do not make the
	// graph incomplete.
	Skipped SkippedLines
}

// A Node is an adapter, a switch or a router.
type Node struct {
	GUID mad.GUID
	Type mad.NodeType
	// Description is what the node calls itself. Name is the same, unless Rename has replaced it. Both come from other
	// machines, so show String instead, or pass them through mad.Printable.
	Description, Name string

	SystemImageGUID mad.GUID
	VendorID        uint32
	DeviceID        uint16
	EnhancedPort0   bool
	// NumPorts does not count a switch's port 0.
	NumPorts uint8
	// Ports lists the known ports, by number. A switch always has port 0, its management port. Discover finds every
	// port of a switch, and the ports of an adapter that are cabled to this subnet. A file lists only cabled ports.
	Ports []*Port
}

// A Port is one port of a node. A field is zero if its value is unknown.
type Port struct {
	Node   *Node
	Number uint8
	// All ports of a switch have the GUID, LID and LMC of its port 0. The LID is 0 until an SM has set one.
	GUID mad.GUID
	LID  mad.LID
	LMC  uint8
	// State and PhysState are zero in a graph from a file, and for a port that a partition hides.
	State     mad.PortState
	PhysState mad.PhysState
	// Cable is nil if the port has no cable. It is also nil if the cable's far end could not be found, and the graph
	// then has a Problem for this port.
	Cable *Cable

	sharedLID bool  // another port has one of its LIDs too
	heard     heard // zero once the graph is made
}

// A Cable joins two ports.
type Cable struct {
	// A comes before B in the graph's order. So in a graph from Discover, a cable to an adapter has the switch as A.
	A, B *Port
	// Link is the width and speed at which the cable runs.
	Link mad.Link
	// Best is the greatest width and speed that both ends have enabled. It is zero in a graph from a file.
	Best mad.Link
}

// Node returns the node that has a GUID as its node GUID or as a port GUID, or nil. It searches every node, so build a
// map if you need many look-ups.
func (g *Graph) Node(guid mad.GUID) *Node {
	for _, n := range g.Nodes {
		if n.GUID == guid || slices.ContainsFunc(n.Ports, func(p *Port) bool { return p.GUID == guid }) {
			return n
		}
	}
	return nil
}

// Ports yields the ports of every node, in order.
func (g *Graph) Ports() iter.Seq[*Port] {
	return func(yield func(*Port) bool) {
		for _, n := range g.Nodes {
			for _, p := range n.Ports {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// Degraded returns the cables for which [Cable.Degraded] is true. g may be nil, so you can call it before you check
// Discover's error.
func (g *Graph) Degraded() []*Cable {
	if g == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(g.Cables), func(c *Cable) bool { return !c.Degraded() })
}

// String returns the name, safe for a terminal, or the GUID of a node that has none.
func (n *Node) String() string {
	if n.Name == "" {
		return n.GUID.String()
	}
	return mad.Printable(n.Name)
}

// Port returns the port that has this number, or nil if the port is unknown.
func (n *Node) Port(number uint8) *Port {
	if i, found := n.searchPort(number); found {
		return n.Ports[i]
	}
	return nil
}

func (n *Node) searchPort(number uint8) (int, bool) {
	return slices.BinarySearchFunc(n.Ports, number, func(p *Port, number uint8) int { return cmp.Compare(p.Number, number) })
}

// addPort returns the port with a number, which it makes if need be.
func (n *Node) addPort(number uint8) *Port {
	i, found := n.searchPort(number)
	if !found {
		n.Ports = slices.Insert(n.Ports, i, &Port{Node: n, Number: number})
	}
	return n.Ports[i]
}

func (n *Node) isSwitch() bool { return n.Type == mad.NodeSwitch }

// String returns the node's name and the number, as in "leaf1[17]".
func (p *Port) String() string { return p.Node.String() + "[" + strconv.Itoa(int(p.Number)) + "]" }

// Peer returns the port at the far end of the cable, or nil.
func (p *Port) Peer() *Port {
	switch {
	case p.Cable == nil:
		return nil
	case p.Cable.A == p:
		return p.Cable.B
	}
	return p.Cable.A
}

// PerfTarget returns the address of the port's counters. Where another port has the same LID, reading them fails with
// mad.ErrSharedLID.
func (p *Port) PerfTarget() mad.PerfTarget {
	owner := p
	if p.Node.isSwitch() {
		owner = cmp.Or(p.Node.Port(0), p)
	}
	return mad.PerfTarget{LID: p.LID, Port: p.Number, GUID: p.GUID, SharedLID: owner.sharedLID}
}

// hasOwnAddress reports whether the GUID and LID are p's, and not borrowed from port 0.
func (p *Port) hasOwnAddress() bool { return !p.Node.isSwitch() || p.Number == 0 }

// String names both ends, as in "leaf1[17] - node5 mlx5_0[1]".
func (c *Cable) String() string { return c.A.String() + " - " + c.B.String() }

// Degraded reports whether the cable runs narrower or slower than both its ends allow, or is Inactive. It is always
// false in a graph from a file. Use [Compare] to check such a graph against an earlier graph.
func (c *Cable) Degraded() bool { return c.Link.SlowerThan(c.Best) || c.Inactive() }

// State returns the lower of the two ends' states, or zero if neither is known.
func (c *Cable) State() mad.PortState { return cmp.Or(min(c.A.State, c.B.State), c.A.State, c.B.State) }

// Inactive reports whether the cable has a link but carries no data. Its state is Init or Armed, because no SM has made
// it Active. Inactive is false if the state is unknown.
func (c *Cable) Inactive() bool { return c.State() != 0 && c.State() < mad.PortActive }

func connect(a, b *Port) *Cable {
	c := &Cable{A: a, B: b}
	a.Cable, b.Cable = c, c
	return c
}

// sortNodes gives a graph an order that does not depend on which answer came first.
func (g *Graph) sortNodes() {
	rank := func(n *Node) mad.NodeType {
		if n.isSwitch() {
			return 0
		}
		return n.Type
	}
	slices.SortFunc(g.Nodes, func(a, b *Node) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GUID, b.GUID)) })
}

// complete derives what follows from the nodes: the addresses of switches' ports, and the list of cables.
func (g *Graph) complete() {
	listed := map[*Cable]bool{}
	for p := range g.Ports() {
		if !p.hasOwnAddress() {
			own := p.Node.Ports[0]
			p.GUID, p.LID, p.LMC = own.GUID, own.LID, own.LMC
		}
		if c := p.Cable; c != nil && !listed[c] {
			c.A, c.B = p, p.Peer()
			listed[c], g.Cables = true, append(g.Cables, c)
		}
	}
}

// lesser combines what the two ends of a cable say of it, where one may know more than the other.
func lesser(a, b mad.Link) mad.Link {
	return mad.Link{
		Lanes: cmp.Or(min(a.Lanes, b.Lanes), a.Lanes, b.Lanes),
		Speed: cmp.Or(min(a.Speed, b.Speed), a.Speed, b.Speed),
	}
}

// assigned returns 0 for the LID that some adapters have until an SM sets one.
func assigned(lid mad.LID) mad.LID {
	if lid == mad.PermissiveLID {
		return 0
	}
	return lid
}
