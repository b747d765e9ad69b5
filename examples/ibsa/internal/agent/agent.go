package agent

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
)

// rolePoll is how soon a change of role is printed. Nothing else depends on it.
const rolePoll = time.Second

// A daemon is one run of ibsa agent.
type daemon struct {
	*tool.Tool
	log   *slog.Logger
	paths *acm.Server // nil unless it serves paths
}

// Run is ibsa agent.
func Run(ctx context.Context, t *tool.Tool) (err error) {
	if err := checkAgentFlags(t); err != nil {
		return err
	}
	d := &daemon{Tool: t, log: slog.New(slog.NewTextHandler(t.Stderr, nil))}
	if t.PathService.Kernel || t.PathService.Socket {
		if runtime.GOMAXPROCS(0) == 1 {
			runtime.GOMAXPROCS(2) // with none to spare, the runtime takes its one away at each wait for a lookup
		}
		cfg := t.PathService
		cfg.RunDir, cfg.Logger = t.RunDir, d.log
		d.paths, err = acm.Start(ctx, cfg)
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, d.paths.Close()) }()
	}
	if t.AllPorts {
		return d.followPorts(ctx)
	}
	return d.runPort(ctx, t.Port)
}

func checkAgentFlags(t *tool.Tool) error {
	service := &t.PathService
	switch {
	case t.AllPorts && t.Has("port"):
		return tool.UsageError("give --port or --all-ports, not both")
	case !service.Socket && (t.Has("acm-dir") || t.Has("hosts-file")):
		return tool.UsageError("--acm-dir and --hosts-file need --acm-socket")
	case t.FollowTraps && !service.Kernel && !service.Socket:
		return tool.UsageError("--follow-traps needs --serve-paths or --acm-socket")
	}
	return nil
}

// clientOptions are those of every client in this process, since any of them may come to run the port's agent.
func (d *daemon) clientOptions(port string) []ib.Option {
	opts := []ib.Option{ib.WithPort(port), ib.WithRunDir(d.RunDir), ib.WithLogger(d.log)}
	if d.Has("probe-interval") {
		opts = append(opts, ib.WithProbeInterval(d.ProbeInterval))
	}
	return opts
}

// runPort is the agent of one port until ctx ends.
func (d *daemon) runPort(ctx context.Context, port string) error {
	opts := append(d.clientOptions(port), ib.WithOwnership())
	if d.FollowTraps {
		opts = append(opts, ib.WithPathTraps())
	}
	client, err := d.OpenClient(ctx, opts...)
	if err != nil {
		return err
	}
	stopServing := d.servePaths(ctx, client)
	// Open succeeds with a run directory that it cannot use, but an agent without one would be of no use.
	_, err = client.AgentStatus(ctx)
	var stopSnooping func()
	if err == nil && d.Adopt {
		stopSnooping, err = d.adopt(ctx, client)
	} else if err == nil {
		stopSnooping = d.repairDeletes(ctx, client)
	}
	if err == nil {
		printRoles(ctx, d.Tool, client)
	} else if ctx.Err() != nil {
		err = nil
	}
	stopServing()
	if stopSnooping != nil {
		stopSnooping()
	}
	return cmp.Or(err, client.Close())
}

// printRoles goes on until ctx ends. After another process has taken over, this one stays as its successor.
func printRoles(ctx context.Context, t *tool.Tool, client *ib.Client) {
	for last, live := "", true; live; live = tool.Pause(ctx, rolePoll) {
		role, port := "standby", client.Port().Name()
		if client.Stats().Owner {
			role = "owner"
		}
		if role != last {
			t.Out.Event("role", "agent of "+output.Text(port)+": "+role, output.Row{{"port", port}, {"role", role}}, nil)
		}
		last = role
	}
}
