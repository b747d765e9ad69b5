package topology

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Host is a machine and its adapters in one subnet.
type Host struct {
	Name     string
	Adapters []*Node
}

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	// noHostName matches what an adapter is called until its host names it: the firmware's default, or the host's own
	// text from before it had a name.
	noHostName = regexp.MustCompile(`(?i)Mellanox Technologies|InfiniBand HCA|^(localhost|HCA-\d+|mlx\d_\d+)($|[\s.])`)
	// managedSwitch matches a description such as "MF0;leaf7:MQM9700/U1".
	managedSwitch = regexp.MustCompile(`^MF0;(.+):[^:]*$`)
)

// isAdapter reports whether the node is an adapter in a machine, whether or not it names that machine.
func (n *Node) isAdapter() bool { return n.Type == mad.NodeCA && !n.IsAggregationNode() }

// Host returns the name of the machine that an adapter is in. That is the first word of its Name, so "node5" for "node5
// mlx5_0". It is empty for a switch, a router, an aggregation node, and an adapter that its host has not named.
func (n *Node) Host() string {
	word := firstWord(n.Name)
	if !n.isAdapter() || noHostName.MatchString(strings.TrimSpace(n.Name)) || !hostName.MatchString(word) {
		return ""
	}
	return word
}

func firstWord(name string) string {
	word, _, _ := strings.Cut(strings.TrimSpace(name), " ")
	return word
}

// ShortName returns the name that a managed switch was given, such as "leaf7" for "MF0;leaf7:MQM9700/U1". For any other
// node it returns Name.
func (n *Node) ShortName() string {
	if !n.isSwitch() {
		return n.Name
	}
	if parts := managedSwitch.FindStringSubmatch(n.Name); parts != nil {
		return parts[1]
	}
	return n.Name
}

// Hosts groups the adapters by [Node.Host], in order of name. Adapters whose Name gives no host are returned in
// unnamed, and a node-name-map can supply their names. Aggregation nodes are in neither list.
func (g *Graph) Hosts() (hosts []Host, unnamed []*Node) {
	adapters := map[string][]*Node{}
	for _, n := range g.Nodes {
		if name := n.Host(); name != "" {
			adapters[name] = append(adapters[name], n)
		} else if n.isAdapter() {
			unnamed = append(unnamed, n)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(adapters)) {
		hosts = append(hosts, Host{name, adapters[name]})
	}
	return hosts, unnamed
}

// neighbours returns each node that a cable of n leads to and that keep accepts, once.
func (n *Node) neighbours(keep func(*Node) bool) (nodes []*Node) {
	for _, p := range n.Ports {
		if far := p.Peer(); far != nil && far.Node != n && keep(far.Node) && !slices.Contains(nodes, far.Node) {
			nodes = append(nodes, far.Node)
		}
	}
	return nodes
}

// Tiers groups the switches by level. Tier 0 has the leaves, tier 1 the switches next to the leaves, and so on. Each
// tier is in the graph's order. A switch that is not connected to any adapter, even indirectly, is left out.
//
// A leaf is a switch with adapters, with two exceptions. A spine with a few management hosts stays a spine. A switch
// with no adapter is a leaf if it has the same uplinks as a leaf, as when its rack is switched off.
func (g *Graph) Tiers() (tiers [][]*Node) {
	reached := g.leaves()
	levels := map[*Node]int{}
	for _, leaf := range reached {
		levels[leaf] = 0
	}
	for i := 0; i < len(reached); i++ {
		for _, far := range reached[i].neighbours((*Node).isSwitch) {
			if _, seen := levels[far]; !seen {
				levels[far], reached = levels[reached[i]]+1, append(reached, far)
			}
		}
	}
	for _, n := range g.Nodes {
		if level, ok := levels[n]; ok {
			for len(tiers) <= level {
				tiers = append(tiers, nil)
			}
			tiers[level] = append(tiers[level], n)
		}
	}
	return tiers
}

func (g *Graph) leaves() (leaves []*Node) {
	adapters, uplinks := map[*Node]int{}, map[*Node][]*Node{}
	var switches []*Node
	for _, n := range g.Nodes {
		if n.isSwitch() {
			switches = append(switches, n)
			adapters[n], uplinks[n] = len(n.neighbours((*Node).isAdapter)), n.neighbours((*Node).isSwitch)
		}
	}
	// The fullest come first, so that each switch can be compared with the leaves near it.
	slices.SortStableFunc(switches, func(a, b *Node) int { return cmp.Compare(adapters[b], adapters[a]) })
	isLeaf := map[*Node]bool{}
	for _, n := range switches {
		const fewer = 4 // a spine has at most a quarter of the adapters of a leaf below it
		isMuchFullerLeaf := func(other *Node) bool { return isLeaf[other] && adapters[other] >= fewer*adapters[n] }
		isLeafWithSameUplinks := func(other *Node) bool {
			return isLeaf[other] && !slices.ContainsFunc(uplinks[n], func(up *Node) bool { return !slices.Contains(uplinks[other], up) })
		}
		switch {
		case slices.ContainsFunc(uplinks[n], isMuchFullerLeaf):
		case adapters[n] > 0, len(uplinks[n]) > 0 && slices.ContainsFunc(uplinks[uplinks[n][0]], isLeafWithSameUplinks):
			isLeaf[n], leaves = true, append(leaves, n)
		}
	}
	return leaves
}
