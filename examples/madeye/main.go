// Madeye shows the management datagrams that this host sends and receives, or those in a capture file.
// Run madeye --help, or see docs/snooping.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, restore) // a second signal ends the program at once
	os.Exit(run(ctx, os.Args[1:], stdio{os.Stdin, os.Stdout, os.Stderr}))
}

type stdio struct {
	in       io.Reader
	out, err io.Writer
}

func run(ctx context.Context, args []string, std stdio) int {
	opts, err := parseOptions(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(std.out, usage)
		return exitOK
	case err != nil:
		fmt.Fprintf(std.err, "madeye: %s\nTry madeye --help.\n", mad.Printable(err.Error()))
		return exitUsage
	}
	if err := trace(ctx, opts, std); err != nil {
		fmt.Fprintf(std.err, "madeye: %s\n", mad.Printable(err.Error()))
		return exitFailed
	}
	return exitOK
}
