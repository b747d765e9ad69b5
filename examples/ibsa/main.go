// Ibsa holds multicast memberships, services and subscriptions, queries the subnet, and diagnoses a host.
// Run ibsa --help, or see docs/ibsa.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/counters"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

func main() {
	cli.Main(func(ctx context.Context, args []string, std cli.Stdio) int {
		return run(untilPipeCloses(ctx), args, std, &tool.Host{
			Ports:       umad.Ports,
			OpenPort:    func(name string) (mad.Port, error) { return umad.Open(name) },
			OpenClient:  ib.Open,
			HasClass:    func(name string) bool { _, err := os.Stat("/sys/class/" + name); return err == nil },
			Sysfs:       counters.SysfsCounters,
			Machine:     umad.ThisHost(),
			ProbeEBPF:   snoop.Probe,
			PathStats:   acm.ReadStats,
			MissingEBPF: snoop.Missing,
			Repair:      agent.Repair,
			Adoptions:   agent.ReadAdoptions,
			Overhear:    diagnose.Overhear,
			Leftovers:   agent.CountLeftovers,
			StartChild:  diagnose.StartChild,
			Files:       os.DirFS("/"),
			Terminal:    tool.IsTerminal(os.Stderr),
		})
	})
}

func run(ctx context.Context, args []string, std cli.Stdio, h *tool.Host) int {
	o, err := parseOptions(args)
	switch {
	case err == nil && o.help:
		_, err = io.WriteString(std.Out, help(o.command))
	case err == nil && o.version:
		_, err = fmt.Fprintln(std.Out, "ibsa", cli.Version())
	case err == nil && o.command == nil:
		fmt.Fprint(std.Err, help(nil))
		return cli.ExitUsage
	case err == nil:
		o.CommandName = o.command.name
		err = execute(ctx, o.command, &tool.Tool{Options: &o.Options, Host: h, Stderr: std.Err}, std.Out)
	}
	if usage := (*cli.UsageError)(nil); errors.As(err, &usage) && o.command != nil {
		usage.Command = o.command.name
	}
	return cli.Report(std.Err, "ibsa", err)
}

func execute(ctx context.Context, c *command, t *tool.Tool, stdout io.Writer) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	t.Out = output.New(stdout, t.JSON, stop)
	if err := t.ReadNames(); err != nil {
		return err
	}
	err := c.run(ctx, t)
	if ctx.Err() == nil {
		t.NoteLimits(err)
	}
	switch {
	case errors.Is(err, ib.ErrInvalid):
		return &cli.UsageError{Err: err}
	case errors.Is(err, umad.ErrNoPort):
		return fmt.Errorf("%w (ibsa doctor says more)", err)
	case errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), output.ErrPipeClosed):
		return output.ErrPipeClosed
	case errors.Is(err, context.Canceled):
		return cmp.Or(t.Out.Failure(), errors.New("interrupted"))
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w (see --timeout, and ibsa doctor)", err)
	}
	return cmp.Or(err, t.Out.Failure())
}
