// Package cli holds the conventions that the command-line tools share: signals, exit status, errors and spelling.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// The exit statuses.
const (
	ExitOK = iota
	ExitFailed
	ExitUsage
)

// Stdio is a program's standard streams.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
}

// signalBurst is how long further signals count as the same request to stop. GNU timeout signals its child and then its
// process group, and a closing terminal and a service manager also send more than one.
const signalBurst = time.Second

// Main runs a program and exits. The context ends at the first signal. A signal after signalBurst ends the program at once.
func Main(run func(ctx context.Context, args []string, std Stdio) int) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // asking for it would undo nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, restore := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(signalBurst, restore) })
	os.Exit(run(ctx, os.Args[1:], Stdio{os.Stdin, os.Stdout, os.Stderr}))
}

// A UsageError is a command line that could never work.
type UsageError struct {
	Err error
	// Command, unless empty, is the one whose help applies.
	Command string
}

func (e *UsageError) Error() string { return e.Err.Error() }
func (e *UsageError) Unwrap() error { return e.Err }

// Report prints err, if there is one, and returns the exit status.
func Report(w io.Writer, program string, err error) int {
	if err == nil {
		return ExitOK
	}
	fmt.Fprintf(w, "%s: %s\n", program, mad.Printable(err.Error()))
	var usage *UsageError
	if !errors.As(err, &usage) {
		return ExitFailed
	}
	if usage.Command != "" {
		program += " " + usage.Command
	}
	fmt.Fprintf(w, "Try %s --help.\n", program)
	return ExitUsage
}
