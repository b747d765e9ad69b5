package tool

import (
	"cmp"
	"context"
	"errors"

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
	var skipped topology.SkippedLines
	if errors.As(err, &skipped) {
		t.NoteSkipped(t.NameMap, skipped)
		return nil
	}
	if err == nil && len(t.Names) == 0 {
		t.Note("%s has no names in it", t.NameMap)
	}
	return err
}

// NoteSkipped names each line of a file that was not used.
func (t *Tool) NoteSkipped(file string, lines topology.SkippedLines) {
	for _, line := range lines {
		t.Note("%s: skipped %v", file, line)
	}
}

// ReadTopology reads a file as topology.Read does, and notes the lines that were skipped.
func (t *Tool) ReadTopology(file string) (*topology.Graph, error) {
	g, err := cli.ReadFile(file, topology.Read)
	if g != nil {
		t.NoteSkipped(file, g.Skipped)
	}
	return g, err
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
