package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/hold"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// AgentPatience is the default --timeout of status and gc. It outlasts a takeover and an SM's failover.
const AgentPatience = 45 * time.Second

// A View is what the agent keeps.
type View struct {
	ib.AgentStatus
	port string
	// Ours says that this command runs the agent, because no other process did.
	Ours bool
}

// Look asks the port's agent what it holds.
func Look(ctx context.Context, client *ib.Client) (View, error) {
	status, err := client.AgentStatus(ctx)
	return View{status, client.Port().Name(), client.Stats().Owner}, err
}

func (v *View) owner() any {
	if v.Ours {
		return nil
	}
	return processRow(v.Owner)
}

func processRow(p ib.Process) output.Row {
	return output.Row{{"pid", p.PID}, {"command", p.Command}, {"connected", p.Connected}, {"lock_missing", p.LockMissing}}
}

// DescribeProcess names a process for people.
func DescribeProcess(p ib.Process) string {
	switch {
	case p.LockMissing:
		return "unknown (its lock file was deleted)"
	case !p.Connected:
		return fmt.Sprintf("%d %s (not connected)", p.PID, output.Text(p.Command))
	}
	return fmt.Sprintf("%d %s", p.PID, output.Text(p.Command))
}

// Status is ibsa status.
func Status(ctx context.Context, t *tool.Tool) error {
	return t.OnPorts(ctx, t.MayHaveAgent, portStatus)
}

func portStatus(ctx context.Context, t *tool.Tool) error {
	client, err := t.Client(ctx)
	if err != nil {
		return err
	}
	defer t.NoteOtherPorts(client.Port().Name())
	ctx, cancel := t.Limited(ctx, AgentPatience)
	defer cancel()
	done := t.WaitingFor("the agent")
	v, err := Look(ctx, client)
	adopted, adoptedErr := t.Adoptions(ctx, t.RunDir, client)
	done()
	// Closed before printing, so that a pager never keeps this process as the port's agent.
	closeErr := t.Release(client)
	if err != nil {
		return err
	}
	printAgent(t, &v)
	printEntries(t, v.port, v.Entries)
	if adoptedErr != nil {
		t.Note("the adoptions are unknown, since the agent with --adopt does not answer: %v", adoptedErr)
	} else if adopted != nil {
		printAdoptions(t, v.port, adopted)
	}
	printPathService(ctx, t, v.port)
	if closeErr != nil {
		t.Note("%v", closeErr)
	}
	return nil
}

func printAgent(t *tool.Tool, v *View) {
	s := v.Stats
	lines := []string{"port     " + output.Text(v.port)}
	if v.Ours {
		lines = append(lines, "owner    none: no other process runs the agent")
	} else {
		events := "live"
		if !s.PortEvents {
			events = "none: " + output.Text(s.NoPortEvents)
		}
		lines = append(lines, "owner    "+DescribeProcess(v.Owner), "events   "+events,
			fmt.Sprintf("counts   requests %d, timeouts %d, recoveries %d, reports %d, dead clients %d",
				s.Requests, s.Timeouts, s.Recoveries, s.Reports, s.DeadClients))
	}
	if s.Warning != "" {
		lines = append(lines, "warning  "+output.Text(s.Warning))
	}
	lines = append(lines, "")
	if len(v.Entries) == 0 {
		lines = append(lines, "Nothing is registered.")
	}
	t.Out.Either("agent", output.Row{
		{"port", v.port}, {"owner", v.owner()}, {"epoch", s.Epoch}, {"registrations", len(v.Entries)}, {"port_events", s.PortEvents},
		{"requests", s.Requests}, {"timeouts", s.Timeouts}, {"recoveries", s.Recoveries}, {"reports", s.Reports},
		{"dead_clients", s.DeadClients}, {"warning", output.OrNil(s.Warning)},
	}, lines...)
}

func printEntries(t *tool.Tool, port string, entries []ib.Entry) {
	var table []output.Row
	for _, e := range entries {
		s, details := hold.SubjectOf(e)
		protected, fields := protection(e)
		details = append(details, fields...)
		holders, names := []output.Row{}, []string{}
		for _, p := range e.Holders {
			holders, names = append(holders, processRow(p)), append(names, DescribeProcess(p))
		}
		if t.JSON {
			t.Out.Either(s.Kind, append(append(s.Row(port, e.Update), details...), output.Field{"holders", holders}))
			continue
		}
		table = append(table, output.Row{
			{"kind", s.Kind}, {"registration", s.Label()}, {"status", e.Status}, {"holders", strings.Join(names, ", ")}, {"why", mad.Cause(e.Err)},
			{"protected", protected},
		})
	}
	columns := "kind registration status holders"
	if FirstError(entries) != nil {
		columns += " why"
	}
	if slices.ContainsFunc(entries, showsProtection) {
		columns += " protected"
	}
	t.Out.List(output.Layout{Columns: columns}, false, slices.Values(table))
}

// FirstError returns the error of the first entry that has one.
func FirstError(entries []ib.Entry) error {
	for _, e := range entries {
		if e.Err != nil {
			return mad.Cause(e.Err)
		}
	}
	return nil
}
