// Pathcache shows the path cache answering without the SA, and being corrected when a path goes stale.
// With no arguments it needs no hardware. See docs/queries.md and docs/snooping.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const usage = `Usage: pathcache                     run on a simulated fabric
       pathcache --port PORT GID...  until interrupted, print the cached path to each GID whenever it changes

On a real port, connections that fail correct the cache through eBPF, which needs root.

Example: sudo pathcache --port mlx5_0:1 fe80::2:c903:a1:b2c3
`

func main() { cli.Main(run) }

func run(ctx context.Context, args []string, std cli.Stdio) int {
	port, gids, err := parseArgs(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(std.Out, usage)
		return cli.ExitOK
	case err != nil:
		err = &cli.UsageError{Err: err}
	case port == "":
		err = simulated(ctx, std.Out)
	default:
		err = follow(ctx, port, gids, std.Out)
	}
	return cli.Report(std.Err, "pathcache", err)
}

func parseArgs(args []string) (port string, gids []mad.GID, err error) {
	flags := flag.NewFlagSet("pathcache", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&port, "port", "", "")
	for err = flags.Parse(args); err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		gid, err := mad.ParseGID(flags.Arg(0))
		if err != nil {
			return "", nil, err
		}
		gids = append(gids, gid)
	}
	if err == nil && len(args) > 0 && (port == "" || len(gids) == 0) {
		err = errors.New("a real fabric needs both --port and a destination GID")
	}
	return port, gids, err
}

func describe(p *sa.PathRecord) string {
	return fmt.Sprintf("%v is at LID %v, SL %d, MTU %v", p.DGID, p.DLID, p.SL, p.MTU)
}
