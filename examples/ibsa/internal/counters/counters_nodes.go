package counters

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// A nodeIndex is the SA's table of nodes, made for as many look-ups as it has nodes, where a topology.Finder would go
// through the table for each. Every list is in order of LID, and names are in lower case.
type nodeIndex struct {
	all                 []*sa.NodeRecord
	byNodeGUID          map[mad.GUID][]*sa.NodeRecord
	byName, byShortName map[string][]*sa.NodeRecord
	// sharedLIDs has the LIDs of more than one port. The planes of a port have one GUID, and do not count.
	sharedLIDs map[mad.LID]bool
}

// loadNodes fetches the table the first time.
func (c *census) loadNodes(ctx context.Context) error {
	if c.nodes.byName != nil {
		return nil
	}
	table, err := tool.NodeTable(ctx, c.client)
	if err != nil {
		return err
	}
	slices.SortFunc(table, func(a, b sa.NodeRecord) int { return cmp.Compare(a.LID, b.LID) })
	c.nodes = nodeIndex{byNodeGUID: map[mad.GUID][]*sa.NodeRecord{}, byName: map[string][]*sa.NodeRecord{}, byShortName: map[string][]*sa.NodeRecord{}}
	c.nodes.sharedLIDs = map[mad.LID]bool{}
	for i := range table {
		if i > 0 && table[i].LID == table[i-1].LID && table[i].NodeInfo.PortGUID != table[i-1].NodeInfo.PortGUID {
			c.nodes.sharedLIDs[table[i].LID] = true
		}
		c.nodes.add(&table[i], c.NameOf(&table[i]))
	}
	return nil
}

func (x *nodeIndex) add(n *sa.NodeRecord, mappedName string) {
	x.all = append(x.all, n)
	x.byNodeGUID[n.NodeInfo.NodeGUID] = append(x.byNodeGUID[n.NodeInfo.NodeGUID], n)
	for _, name := range []string{tool.Trim(n.NodeDescription), mad.Printable(n.NodeDescription), mappedName} {
		addOnce(x.byName, name, n)
	}
	for _, name := range []string{n.NodeDescription, mappedName} {
		node := topology.Node{Type: n.NodeInfo.NodeType, Description: n.NodeDescription, Name: name}
		addOnce(x.byShortName, cmp.Or(node.Host(), node.ShortName()), n)
	}
}

func addOnce(index map[string][]*sa.NodeRecord, name string, n *sa.NodeRecord) {
	key := strings.ToLower(name)
	if known := index[key]; len(known) == 0 || known[len(known)-1] != n {
		index[key] = append(known, n)
	}
}

// named prefers whole names. Otherwise it takes a host's name or a switch's short name, as topology.Graph.Find does.
func (x *nodeIndex) named(name string) []*sa.NodeRecord {
	key := strings.ToLower(name)
	if nodes := x.byName[key]; len(nodes) > 0 {
		return nodes
	}
	return x.byShortName[key]
}
