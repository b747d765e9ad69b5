package topo

import (
	"bytes"
	"io"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// printSlurm is ibsa topo --format slurm.
func printSlurm(t *tool.Tool, g *topology.Graph) error {
	var text bytes.Buffer
	if err := g.WriteSlurm(&text); err != nil {
		return err
	}
	t.Out.Write(func(w io.Writer) error {
		_, err := text.WriteTo(w)
		return err
	})
	if _, unnamed := g.Hosts(); len(unnamed) > 0 {
		var guids []string
		for _, n := range unnamed {
			guids = append(guids, n.GUID.String())
		}
		t.Note("left out %s whose description names no host: %s; a comment in the output lists each, and --node-name-map can name them",
			cli.Plural(len(unnamed), "adapter"), tool.SomeOf(guids))
	}
	return nil
}
