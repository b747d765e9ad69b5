package topology

import (
	"fmt"
	"maps"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A history is what a watch has told so far. It does not change once made.
type history struct {
	// graph is from the last sweep.
	graph *Graph
	// believed has that graph's nodes and cables, and also those of earlier sweeps that it could not see. Its ports do
	// not all lead to each other, so it is only fit for comparing.
	believed Graph
	// gone has, by its A end, each cable that went missing and whose port has had no cable since.
	gone map[portID]*Cable
}

// advance compares a sweep with h, which is nil for the first.
func (h *history) advance(g *Graph) (Update, *history) {
	next := &history{graph: g, believed: Graph{Nodes: slices.Clone(g.Nodes), Cables: slices.Clone(g.Cables)}, gone: map[portID]*Cable{}}
	if h == nil {
		return Update{Graph: g, Problems: g.Problems}, next
	}
	nodes, cables := h.unseenIn(g)
	next.believed.Nodes, next.believed.Cables = append(next.believed.Nodes, nodes...), append(next.believed.Cables, cables...)
	maps.Copy(next.gone, h.gone)

	u := Update{Graph: g, Problems: h.newProblems(g, cables)}
	for _, c := range Compare(&h.believed, &next.believed) {
		u.Changes = append(u.Changes, c)
		switch {
		case c.Node != nil:
		case c.Kind == Missing:
			next.gone[idOf(c.Before.A)] = detachCable(c.Before)
		case c.Kind == New:
			u.Changes = append(u.Changes, arrival(h.gone[idOf(c.After.A)], c.After)...)
			delete(next.gone, idOf(c.After.A))
		}
	}
	// What is worse when time runs backwards has got better.
	for _, c := range Compare(&next.believed, &h.believed) {
		if c.Kind == Slower || c.Kind == Inactive {
			u.Changes = append(u.Changes, Change{Kind: Recovered, Before: c.After, After: c.Before})
		}
	}
	u.Changes = slices.Compact(u.Changes) // a cable may be both faster and active again
	return u, next
}

// arrival says what else there is to tell of a cable that has come up. was is the cable that its port last had, or nil.
func arrival(was, is *Cable) (changes []Change) {
	switch {
	case was == nil || !sameEnds(was, is):
	case is.Link.SlowerThan(was.Link):
		changes = append(changes, Change{Kind: Slower, Before: was, After: is})
	case was.Link.SlowerThan(is.Link):
		changes = append(changes, Change{Kind: Recovered, Before: was, After: is})
	}
	if is.Inactive() {
		changes = append(changes, Change{Kind: Inactive, After: is})
	}
	return changes
}

// unseenIn returns the nodes and cables that g lacks without showing that they are gone: each cable that starts at a
// port of g that may still have a link, and all that lay beyond it.
func (h *history) unseenIn(g *Graph) (nodes []*Node, cables []*Cable) {
	present := make(map[mad.GUID]*Node, len(g.Nodes))
	for _, n := range g.Nodes {
		present[n.GUID] = n
	}
	// A switch may have been read in part. An adapter lists only the ports that were found.
	isSeen := func(end *Port) bool {
		n := present[end.Node.GUID]
		return n != nil && (n.isSwitch() || n.Port(end.Number) != nil)
	}
	isSettled := func(end *Port) bool {
		if n := present[end.Node.GUID]; n != nil {
			p := n.Port(end.Number)
			return p != nil && (p.Cable != nil || p.State == mad.PortDown)
		}
		return false
	}
	var reached []*Cable
	beyond := map[mad.GUID][]*Cable{} // the cables of which no end is seen, by the switches at their ends
	for _, c := range h.believed.Cables {
		switch {
		case isSettled(c.A) || isSettled(c.B):
		case isSeen(c.A) || isSeen(c.B):
			reached = append(reached, c)
		default:
			for _, end := range []*Port{c.A, c.B} {
				if end.Node.isSwitch() {
					beyond[end.Node.GUID] = append(beyond[end.Node.GUID], c)
				}
			}
		}
	}
	taken := map[*Cable]bool{}
	for i := 0; i < len(reached); i++ {
		if taken[reached[i]] {
			continue
		}
		c := detachCable(reached[i])
		taken[reached[i]], cables = true, append(cables, c)
		for _, n := range []*Node{c.A.Node, c.B.Node} {
			if present[n.GUID] == nil {
				present[n.GUID], nodes, reached = n, append(nodes, n), append(reached, beyond[n.GUID]...)
			}
		}
	}
	return nodes, cables
}

// detachCable copies a cable and its two ends, so that keeping it does not keep a whole graph of the past.
func detachCable(c *Cable) *Cable {
	kept := *c
	for _, end := range []**Port{&kept.A, &kept.B} {
		port, node := **end, *(*end).Node
		port.Node, port.Cable, node.Ports = &node, &kept, []*Port{&port}
		*end = &port
	}
	return &kept
}

// newProblems returns g's problems at the places where the last sweep had none. It adds what such a port led to.
func (h *history) newProblems(g *Graph, unseen []*Cable) (problems []Problem) {
	placeOf := func(p Problem) any {
		if p.Port == nil {
			return p.Error()
		}
		return idOf(p.Port)
	}
	told, ledTo := map[any]bool{}, map[any]*Port{}
	for _, p := range h.graph.Problems {
		told[placeOf(p)] = true
	}
	for _, c := range unseen {
		ledTo[idOf(c.A)], ledTo[idOf(c.B)] = c.B, c.A
	}
	for _, p := range g.Problems {
		if far := ledTo[placeOf(p)]; far != nil {
			p.Err = fmt.Errorf("it led to %v; %w", far, p.Err)
		}
		if !told[placeOf(p)] {
			problems = append(problems, p)
		}
	}
	return problems
}
