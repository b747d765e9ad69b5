package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// A Host is all that the commands know of the machine. Tests put a simulated one in its place.
type Host struct {
	Ports       func() ([]umad.PortInfo, error)
	OpenPort    func(name string) (mad.Port, error)
	OpenClient  func(context.Context, ...ib.Option) (*ib.Client, error)
	HasClass    func(name string) bool // whether the kernel has this class of device
	Sysfs       func(port string) (mad.Counts, error)
	Machine     umad.Host // for package health
	ProbeEBPF   func() error
	PathStats   func(ctx context.Context, runDir string) (acm.Stats, error)
	MissingEBPF func() string
	Overhear    func(ctx context.Context, port string, greet func() error) error
	Repair      func(context.Context, *ib.Client) (io.Closer, error)
	Adoptions   func(ctx context.Context, runDir string, _ *ib.Client) (*snoop.AdopterStatus, error)
	Leftovers   func(runDir string, port mad.GUID) int
	StartChild  func(args []string) (output io.Reader, kill func(), _ error)
	Files       fs.FS // "/"
	Terminal    bool  // whether standard error is one
}

// A Tool is one run of one command.
type Tool struct {
	*Options
	*Host
	Out    *output.Writer
	Stderr io.Writer
	Names  map[mad.GUID]string // from --node-name-map
}

// UsageError is for a command line that could never work.
func UsageError(format string, args ...any) error {
	return &cli.UsageError{Err: fmt.Errorf(format, args...)}
}

// Note tells the user something that is no part of the result.
func (t *Tool) Note(format string, args ...any) {
	fmt.Fprintf(t.Stderr, "ibsa: %s\n", mad.Printable(fmt.Sprintf(format, args...)))
}

// Limited applies --timeout, or else the default, where 0 leaves each request to give up by itself.
func (t *Tool) Limited(ctx context.Context, byDefault time.Duration) (context.Context, context.CancelFunc) {
	if limit := cmp.Or(t.Timeout, byDefault); limit > 0 {
		return context.WithTimeout(ctx, limit)
	}
	return context.WithCancel(ctx)
}

// Client joins the port's agent.
func (t *Tool) Client(ctx context.Context, more ...ib.Option) (*ib.Client, error) {
	return t.OpenClient(ctx, append(more, ib.WithPort(t.Port), ib.WithRunDir(t.RunDir))...)
}

// Ask runs a query, which leaves the agent and the run directory alone.
func (t *Tool) Ask(ctx context.Context, query func(context.Context, mad.Port, *sa.Client) error) error {
	ctx, cancel := t.Limited(ctx, 0)
	defer cancel()
	port, err := t.OpenPort(t.Port)
	if err != nil {
		return err
	}
	defer port.Close()
	client, err := sa.Dial(port, sa.Config{SMKey: t.SMKey})
	if err != nil {
		return err
	}
	defer client.Close()
	err = query(ctx, port, client)
	switch {
	case t.SMKey == 0 && errors.Is(err, sa.ErrIgnored):
		err = fmt.Errorf("%w (see --sm-key)", err)
	case errors.Is(err, mad.ErrPortDown), !errors.As(err, new(*mad.OpError)): // the port is down, or no request of the SA failed
	case t.SMKey != 0 && (errors.Is(err, sa.ErrIgnored) || errors.Is(err, context.DeadlineExceeded)):
		err = fmt.Errorf("%w; an SA is silent when --sm-key is wrong", err)
	}
	return err
}

// Summarize reports the failures that did not stop the work, and returns the error that did, or one for them all.
func (t *Tool) Summarize(fatal error, failures []error, noun string) error {
	if fatal == nil && len(failures) == 1 {
		return failures[0]
	}
	for _, err := range failures {
		t.Note("%v", err)
	}
	if fatal == nil && len(failures) > 0 {
		return fmt.Errorf("%s failed", cli.Plural(len(failures), noun))
	}
	return fatal
}

// Pause reports whether ctx is still live after d.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Release closes a client, and shows progress if the SA is slow.
func (t *Tool) Release(client *ib.Client) error {
	defer t.WaitingFor("the SA to delete what was released")()
	return client.Close()
}

// IsRefusal reports whether err is a status that a node or the SA answered with.
func IsRefusal(err error) bool { return errors.As(err, new(mad.Status)) }
