package topology

import (
	"fmt"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A ChangeKind says how two graphs differ in one place.
type ChangeKind uint8

// The kinds of change.
const (
	Missing   ChangeKind = iota + 1 // a node or a cable
	New                             // a node or a cable
	Moved                           // a cable that has kept one end
	Slower                          // a cable
	Inactive                        // a cable that has a link and carries no data
	Recovered                       // a cable that is faster than it was, or active again; only Watch reports it
)

// String returns "missing", "new", "moved", "slower", "inactive" or "recovered".
func (k ChangeKind) String() string {
	if k < Missing || k > Recovered {
		return "ChangeKind(" + strconv.Itoa(int(k)) + ")"
	}
	return [...]string{Missing: "missing", New: "new", Moved: "moved", Slower: "slower", Inactive: "inactive", Recovered: "recovered"}[k]
}

// A Change is one difference between two graphs. It is about a node, or else about a cable.
type Change struct {
	Kind ChangeKind
	// Node is set if the change is about a node. Only one of the two graphs has that node.
	Node *Node
	// Before is the cable in the first graph, or nil if the cable is New. After is the cable in the second graph, or
	// nil if the cable is Missing.
	Before, After *Cable
}

// String describes the change in one line that is safe for a terminal.
func (c Change) String() string {
	switch {
	case c.Node != nil:
		return fmt.Sprintf("%v node %v (%v %v)", c.Kind, c.Node, c.Node.Type, c.Node.GUID)
	case c.After == nil:
		return fmt.Sprintf("%v cable %v", c.Kind, c.Before)
	case c.Before == nil:
		return fmt.Sprintf("%v cable %v", c.Kind, c.After)
	case c.Kind == Recovered && c.Before.Inactive() && !c.After.Inactive():
		return fmt.Sprintf("%v cable %v: it is active, at %v", c.Kind, c.After, c.After.Link)
	case c.Kind == Slower, c.Kind == Recovered:
		return fmt.Sprintf("%v cable %v: was %v, is %v", c.Kind, c.After, c.Before.Link, c.After.Link)
	case c.Kind == Inactive:
		return fmt.Sprintf("%v cable %v: it is in %v, and carries no data", c.Kind, c.After, c.After.State())
	}
	return fmt.Sprintf("%v cable: was %v, is %v", c.Kind, c.Before, c.After)
}

// Compare lists the nodes and cables that are missing from after, or new in it. It also lists the cables that have
// moved, are slower or have become inactive. The cables of a missing or new node are listed too.
//
// Nodes are matched by GUID. A new name or LID is not a change. Nor is a cable that is faster, or whose speed is
// unknown. If after has Problems, whatever it lacks because of them counts as missing.
//
// A cable has moved if an adapter's port now leads elsewhere. A cable between switches has moved if one end is on the
// same port as before, and the other end is not.
func Compare(before, after *Graph) []Change {
	changes := append(onlyIn(before, after, Missing), onlyIn(after, before, New)...)
	successors := matchCables(before, after)
	kept := map[*Cable]bool{}
	for _, was := range before.Cables {
		is := successors[was]
		if is == nil {
			changes = append(changes, Change{Kind: Missing, Before: was})
			continue
		}
		kept[is] = true
		if !sameEnds(was, is) {
			changes = append(changes, Change{Kind: Moved, Before: was, After: is})
		}
		if is.Link.SlowerThan(was.Link) {
			changes = append(changes, Change{Kind: Slower, Before: was, After: is})
		}
		if is.Inactive() && !was.Inactive() {
			changes = append(changes, Change{Kind: Inactive, Before: was, After: is})
		}
	}
	for _, is := range after.Cables {
		if !kept[is] {
			changes = append(changes, Change{Kind: New, After: is})
		}
	}
	return changes
}

func onlyIn(g, other *Graph, kind ChangeKind) (changes []Change) {
	inOther := make(map[mad.GUID]bool, len(other.Nodes))
	for _, n := range other.Nodes {
		inOther[n.GUID] = true
	}
	for _, n := range g.Nodes {
		if !inOther[n.GUID] {
			changes = append(changes, Change{Kind: kind, Node: n})
		}
	}
	return changes
}

// A portID names a port in any graph.
type portID struct {
	node   mad.GUID
	number uint8
}

func idOf(p *Port) portID { return portID{p.Node.GUID, p.Number} }

func sameEnds(c, d *Cable) bool {
	return idOf(c.A) == idOf(d.A) && idOf(c.B) == idOf(d.B) || idOf(c.A) == idOf(d.B) && idOf(c.B) == idOf(d.A)
}

func joinsSwitches(c *Cable) bool { return c.A.Node.isSwitch() && c.B.Node.isSwitch() }

// matchCables returns what has become of each cable. Those that are as they were come first, so that none of them is
// taken for another that has moved.
func matchCables(before, after *Graph) map[*Cable]*Cable {
	unmatched := make(map[portID]*Cable, 2*len(after.Cables))
	for _, c := range after.Cables {
		unmatched[idOf(c.A)], unmatched[idOf(c.B)] = c, c
	}
	successors := make(map[*Cable]*Cable, len(before.Cables))
	for _, matches := range []func(end *Port, was, is *Cable) bool{
		func(_ *Port, was, is *Cable) bool { return sameEnds(was, is) },
		func(end *Port, was, is *Cable) bool {
			return !end.Node.isSwitch() || joinsSwitches(was) && joinsSwitches(is)
		},
	} {
		for _, was := range before.Cables {
			for _, end := range []*Port{was.A, was.B} {
				if is := unmatched[idOf(end)]; is != nil && successors[was] == nil && matches(end, was, is) {
					successors[was] = is
					delete(unmatched, idOf(is.A))
					delete(unmatched, idOf(is.B))
				}
			}
		}
	}
	return successors
}
