package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/hold"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
)

// GCPoll is the time between looks at an agent that is still deleting.
const GCPoll = 100 * time.Millisecond

// GC is ibsa gc.
func GC(ctx context.Context, t *tool.Tool) error { return t.OnPorts(ctx, t.MayHaveAgent, collect) }

// collect has only to open a client, since any agent deletes what the dead held. The rest is waiting and telling.
func collect(ctx context.Context, t *tool.Tool) error {
	client, err := t.Client(ctx)
	if err != nil {
		return err
	}
	defer t.NoteOtherPorts(client.Port().Name())
	ctx, cancel := t.Limited(ctx, AgentPatience)
	defer cancel()
	v, left, err := awaitDeletes(ctx, t, client)
	closeErr := client.Shutdown(ctx)
	if err != nil && len(left) == 0 {
		return err
	}
	printCollected(t, &v, len(left))
	printEntries(t, v.port, left)
	if v.Stats.Warning != "" {
		t.Note("warning: %s", v.Stats.Warning)
	}
	if len(left) == 0 {
		return closeErr
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = cmp.Or(FirstError(left), errors.New("the SA did not answer in time"))
	}
	return fmt.Errorf("%s could not be deleted: %w; run ibsa doctor, and then ibsa gc again", tool.Registrations(len(left)), err)
}

// awaitDeletes returns the last view, and which of the entries that had no holder at the start are still in it.
// Later releases are not waited for, since on a busy port there may always be some.
func awaitDeletes(ctx context.Context, t *tool.Tool, client *ib.Client) (last View, left []ib.Entry, _ error) {
	var remaining atomic.Int64
	defer t.Progress(func() string { return fmt.Sprintf("waiting for the SA: %d left to delete", remaining.Load()) })()
	awaited := map[string]bool{}
	for round := 0; ; round++ {
		v, err := Look(ctx, client)
		if err != nil {
			return last, left, err
		}
		last, left = v, nil
		for _, e := range v.Entries {
			if s, _ := hold.SubjectOf(e); e.Status == ib.Released && (round == 0 || awaited[s.Kind+s.ID]) {
				awaited[s.Kind+s.ID], left = true, append(left, e)
			}
		}
		remaining.Store(int64(len(left)))
		if len(left) == 0 {
			return last, nil, nil
		}
		if !tool.Pause(ctx, GCPoll) {
			return last, left, ctx.Err()
		}
	}
}

func printCollected(t *tool.Tool, v *View, left int) {
	s := v.Stats
	kept := 0
	for _, e := range v.Entries {
		if len(e.Holders) > 0 {
			kept++
		}
	}
	dead := fmt.Sprintf("%s of %s", tool.Registrations(s.DeadHolds), cli.Plural(s.DeadClients, "dead client"))
	var lines []string
	switch {
	case !v.Ours:
		lines = append(lines, fmt.Sprintf("Process %s runs the agent of %s, and cleans up as clients die.", DescribeProcess(v.Owner), output.Text(v.port)))
		if s.DeadClients > 0 {
			lines = append(lines, "Since it began, it has released "+dead+".")
		}
	case s.DeadClients > 0:
		lines = append(lines, fmt.Sprintf("Released %s on %s.", dead, output.Text(v.port)))
	case s.Requests > 0 && kept == 0:
		lines = append(lines, fmt.Sprintf("Took up the deletes that an earlier process left unfinished on %s.", output.Text(v.port)))
	default:
		lines = append(lines, fmt.Sprintf("Found no dead client on %s.", output.Text(v.port)))
	}
	if kept > 0 {
		lines = append(lines, fmt.Sprintf("Kept %s still held; ibsa status shows by whom.", tool.Registrations(kept)))
	}
	if left == 0 {
		lines = append(lines, "Nothing is left to delete.")
	} else {
		lines = append(lines, "Still to delete:", "")
	}
	t.Out.Either("gc", output.Row{
		{"port", v.port}, {"owner", v.owner()}, {"dead_clients", s.DeadClients}, {"dead_holds", s.DeadHolds}, {"kept", kept}, {"left", left},
	}, lines...)
}
