// Redirect shows a server sending its requesters to other places, and each requester remembering where.
// With no arguments it needs no hardware. See docs/classes.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

const usage = `Usage: redirect                                  run on a simulated fabric
       redirect --port PORT                      run a server and a requester on one real port
       redirect --port PORT --serve [--to LID]   until interrupted, answer requesters or send them to LID
       redirect --port PORT --ask LID            ask the server at LID
`

type options struct {
	port    string
	serve   bool
	to, ask mad.LID
}

func main() { cli.Main(run) }

func run(ctx context.Context, args []string, std cli.Stdio) int {
	opts, err := parseOptions(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(std.Out, usage)
		return cli.ExitOK
	case err != nil:
		err = &cli.UsageError{Err: err}
	case opts.port == "":
		err = simulated(ctx, std.Out)
	default:
		err = onPort(ctx, opts, std.Out)
	}
	return cli.Report(std.Err, "redirect", err)
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("redirect", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.port, "port", "", "")
	flags.BoolVar(&o.serve, "serve", false, "")
	flags.Func("to", "", portLID(&o.to))
	flags.Func("ask", "", portLID(&o.ask))
	err = flags.Parse(args)
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.port == "" && flags.NFlag() > 0:
		err = errors.New("name a port with --port, such as mlx5_0:1")
	case o.serve && o.ask != 0:
		err = errors.New("give --serve or --ask, not both")
	case o.to != 0 && !o.serve:
		err = errors.New("--to needs --serve")
	}
	return o, err
}

func portLID(lid *mad.LID) func(string) error {
	return func(s string) (err error) {
		*lid, err = mad.ParseLID(s)
		if err == nil && !lid.IsUnicast() {
			err = errors.New("a port's LID is from 1 to 49151")
		}
		return err
	}
}
