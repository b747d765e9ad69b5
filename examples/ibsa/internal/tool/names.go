package tool

import (
	"cmp"
	"context"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// ReadNames reads the file of --node-name-map.
func (t *Tool) ReadNames() (err error) {
	if t.NameMap == "" {
		return nil
	}
	t.Names, err = cli.ReadFile(t.NameMap, topology.ReadNames)
	if err == nil && len(t.Names) == 0 {
		t.Note("%s has no names in it", t.NameMap)
	}
	return err
}

// NameOf applies --node-name-map.
func (t *Tool) NameOf(node *sa.NodeRecord) string {
	return cmp.Or(t.Names[node.NodeInfo.NodeGUID], node.NodeDescription)
}

// NodeTable returns all of the SA's NodeRecords.
func NodeTable(ctx context.Context, client *sa.Client) (nodes []sa.NodeRecord, _ error) {
	for node, err := range sa.GetTable(ctx, client, &sa.NodeRecord{}) {
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// NodeFields names a node with keys that start with prefix. They are nil if it is unknown.
func (t *Tool) NodeFields(prefix string, node *sa.NodeRecord) output.Row {
	r := output.Row{{Name: prefix + "port_guid"}, {Name: prefix + "node_guid"}, {Name: prefix + "name"}}
	if node != nil {
		r[0].Value, r[1].Value, r[2].Value = node.NodeInfo.PortGUID, node.NodeInfo.NodeGUID, t.NameOf(node)
	}
	return r
}
