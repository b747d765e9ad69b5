// Multicast sends numbered datagrams to a group, and its subscribers print how many they lost.
// With no arguments it needs no hardware. A real port needs -tags verbs. See docs/multicast.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
)

const usage = `Usage: multicast                          run on a simulated fabric, through an SM restart
       multicast --port PORT              run a publisher and two subscribers on one real port
       multicast --port PORT --publish    publish until interrupted
       multicast --port PORT --subscribe  print the losses each second, until interrupted

  --group MGID  the group, made with Q_Key 0x1234 if need be (default ff12:1234:ffff::42)
  --rate N      datagrams a second, from 1 to 1000000 (default 1000)
  --count N     publish only so many (default 2000, or with --publish no limit)
`

const (
	maxRate      = 1_000_000
	defaultCount = 2000
)

type options struct {
	port               string
	publish, subscribe bool
	group              ib.GID
	rate, count        uint64
}

func main() { cli.Main(run) }

func run(ctx context.Context, args []string, std cli.Stdio) (status int) {
	opts, err := parseOptions(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(std.Out, usage)
		return cli.ExitOK
	case err != nil:
		err = &cli.UsageError{Err: err}
	case opts.port == "":
		err = simulated(ctx, opts, std.Out)
	default:
		err = onPort(ctx, opts, std.Out)
	}
	return cli.Report(std.Err, "multicast", err)
}

func parseOptions(args []string) (o options, err error) {
	flags := flag.NewFlagSet("multicast", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.port, "port", "", "")
	flags.BoolVar(&o.publish, "publish", false, "")
	flags.BoolVar(&o.subscribe, "subscribe", false, "")
	flags.TextVar(&o.group, "group", ib.MustParseGID("ff12:1234:ffff::42"), "")
	flags.Uint64Var(&o.rate, "rate", 1000, "")
	flags.Uint64Var(&o.count, "count", 0, "")
	err = flags.Parse(args)
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.port == "" && (given["port"] || o.publish || o.subscribe):
		err = errors.New("name a port with --port, such as mlx5_0:1")
	case o.publish && o.subscribe:
		err = errors.New("give --publish or --subscribe, or neither for both")
	case o.subscribe && (given["rate"] || given["count"]):
		err = errors.New("--rate and --count are the publisher's")
	case !o.group.IsMulticast():
		err = errors.New("--group is an MGID, which begins with ff")
	case o.rate < 1 || o.rate > maxRate:
		err = fmt.Errorf("--rate is from 1 to %d", maxRate)
	case given["count"] && o.count == 0:
		err = errors.New("--count is at least 1")
	case !given["count"] && !o.publish:
		o.count = defaultCount
	}
	return o, err
}
