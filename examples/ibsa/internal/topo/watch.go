package topo

import (
	"context"
	"errors"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

func checkWatch(t *tool.Tool) error {
	switch {
	case !t.Follow && t.Has("interval"):
		return errors.New("--interval goes with --watch")
	case !t.Follow:
	case len(t.Args) > 0 || t.Diff != "" || t.Degraded || !slices.Contains([]string{"", "table", "json"}, t.Format):
		return errors.New("--watch prints the live subnet's changes as text or JSON; leave out the file, --diff, --degraded and --format")
	case t.Has("timeout"):
		return errors.New("--watch outlasts outages, and takes no --timeout")
	}
	return nil
}

// watch is ibsa topo --watch.
func watch(ctx context.Context, t *tool.Tool) error {
	client, err := t.Client(ctx)
	if err != nil {
		return err
	}
	p := &changePrinter{Tool: t}
	for update, streamErr := range topology.Watch(ctx, client, topology.WatchConfig{Config: discoveryConfig(t), Interval: t.Interval}) {
		err = streamErr
		if ctx.Err() != nil {
			err = nil // being interrupted is how a watch ends
			break
		}
		if errors.Is(err, errors.ErrUnsupported) {
			break // no outage, but a port that cannot do this
		}
		p.print(update, err)
	}
	return errors.Join(err, t.Release(client))
}

type changePrinter struct {
	*tool.Tool
	started, outage bool
}

func (p *changePrinter) print(u topology.Update, err error) {
	switch {
	case errors.Is(err, topology.ErrNoTraps):
		p.Note("%v", mad.Cause(err))
		return
	case err != nil && !p.outage:
		p.Out.Event("outage", "outage: "+output.Text(mad.Cause(err)), output.Row{{"error", mad.Cause(err)}}, nil)
	case err == nil && p.outage:
		p.Out.Event("outage", "the subnet can be read again", output.Row{{"error", nil}}, nil)
	}
	p.outage = err != nil
	if err == nil && !p.started {
		p.started = true
		p.Note("watching %s and %s", cli.Plural(len(u.Graph.Nodes), "node"), cli.Plural(len(u.Graph.Cables), "cable"))
	}
	for _, c := range u.Changes {
		p.Out.Event("change", c.String(), changeRow(c), nil)
	}
	printProblems(p.Tool, u.Problems)
}
