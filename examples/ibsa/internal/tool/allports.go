package tool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// WholePorts returns the host's InfiniBand ports, each once however many devices show it. It leaves out the ports
// that manage NVLink.
func (t *Tool) WholePorts() ([]umad.PortInfo, error) {
	ports, err := t.Ports()
	return slices.DeleteFunc(ports, func(p umad.PortInfo) bool {
		return p.LinkLayer != InfiniBand || p.PartOf != "" || p.ManagesNVLink
	}), err
}

// OnPorts runs a command for the chosen port or, with --all-ports, for each that it wants in turn. A failure on one port
// does not stop the others.
func (t *Tool) OnPorts(ctx context.Context, wanted func(umad.PortInfo) bool, run func(context.Context, *Tool) error) error {
	return t.onPorts(ctx, wanted, run, false)
}

// OnPortsAtOnce is OnPorts for work that mostly waits. It runs on several ports at the same time, and prints the same.
func (t *Tool) OnPortsAtOnce(ctx context.Context, wanted func(umad.PortInfo) bool, run func(context.Context, *Tool) error) error {
	return t.onPorts(ctx, wanted, run, true)
}

func (t *Tool) onPorts(ctx context.Context, wanted func(umad.PortInfo) bool, run func(context.Context, *Tool) error, atOnce bool) error {
	if t.AllPorts && t.Has("port") {
		return UsageError("give --port or --all-ports, not both")
	}
	var ports []umad.PortInfo
	if t.AllPorts {
		all, err := t.WholePorts()
		if err != nil {
			return err
		}
		ports = slices.DeleteFunc(all, func(p umad.PortInfo) bool { return !wanted(p) })
	}
	if len(ports) == 0 {
		return run(ctx, t) // which says why, if there is none
	}
	if atOnce {
		run = t.runAhead(ctx, ports, run)
	}
	var failedPorts []string
	for i, p := range ports {
		if i > 0 && !t.JSON {
			t.Out.Either("", nil, "")
		}
		err := run(ctx, t.forPort(p))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			t.Note("%s: %v", p.Name(), mad.Cause(err))
			failedPorts = append(failedPorts, p.Name())
		}
	}
	if len(failedPorts) > 0 {
		return fmt.Errorf("%s failed on %d of %s: %s", t.CommandName, len(failedPorts), cli.Plural(len(ports), "port"), SomeOf(failedPorts))
	}
	return nil
}

func (t *Tool) forPort(p umad.PortInfo) *Tool {
	one, options := *t, *t.Options
	one.Options, options.Port = &options, p.Name()
	return &one
}

// runAhead runs a command on all the ports with its output held back. It returns a stand-in for the command, which
// prints a port's output and returns its error.
func (t *Tool) runAhead(ctx context.Context, ports []umad.PortInfo, run func(context.Context, *Tool) error) func(context.Context, *Tool) error {
	const mostAtOnce = 32 // a host can have hundreds of virtual functions, which all ask the one SA
	type outcome struct {
		stdout, stderr bytes.Buffer
		err            error
	}
	defer t.WaitingFor(cli.Plural(len(ports), "port"))()
	outcomes, places := map[string]*outcome{}, make(chan struct{}, mostAtOnce)
	var running sync.WaitGroup
	for _, p := range ports {
		o, one, host := new(outcome), t.forPort(p), *t.Host
		outcomes[p.Name()], host.Terminal = o, false
		one.Host, one.Out, one.Stderr = &host, output.New(&o.stdout, t.JSON, func(error) {}), &o.stderr
		places <- struct{}{}
		running.Go(func() {
			o.err = run(ctx, one)
			<-places
		})
	}
	running.Wait()
	return func(_ context.Context, one *Tool) error {
		o := outcomes[one.Port]
		t.Out.Write(func(w io.Writer) error {
			_, err := o.stdout.WriteTo(w)
			return err
		})
		_, _ = o.stderr.WriteTo(t.Stderr) // as for any note
		return o.err
	}
}

// AnyPort makes OnPorts take every port.
func AnyPort(umad.PortInfo) bool { return true }

// MayHaveAgent leaves out, with a note, a port that no user here can open, such as one that a container was not given.
func (t *Tool) MayHaveAgent(p umad.PortInfo) bool {
	if p.Problem == nil || errors.Is(p.Problem, fs.ErrPermission) {
		return true
	}
	t.Note("%s is left out: %v", p.Name(), p.Problem)
	return false
}

// NoteOtherPorts keeps one port from standing for the host. It changes nothing on the others.
func (t *Tool) NoteOtherPorts(chosen string) {
	if t.AllPorts {
		return
	}
	ports, _ := t.WholePorts() // the chosen port was just found by the same listing
	var inactive, abandoned []string
	for _, p := range ports {
		if p.Name() == chosen {
			continue
		}
		if p.State != mad.PortActive && p.State != 0 {
			inactive = append(inactive, fmt.Sprintf("%s is %v", p.Name(), p.State))
		}
		if n := t.Leftovers(cmp.Or(t.RunDir, ib.DefaultRunDir), p.GUID); n > 0 {
			abandoned = append(abandoned, fmt.Sprintf("%s has %s", p.Name(), Registrations(n)))
		}
	}
	if len(inactive) > 0 {
		t.Note("another port is down: %s; see ibsa doctor --all-ports", SomeOf(inactive))
	}
	if len(abandoned) > 0 {
		t.Note("dead clients left records on another port: %s; run ibsa gc --all-ports", SomeOf(abandoned))
	}
}

// SomeOf keeps a list readable on a host with hundreds of ports.
func SomeOf(items []string) string {
	const most = 4
	if len(items) > most {
		return fmt.Sprintf("%s (and %d more)", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// Registrations counts registrations in words.
func Registrations[N int | uint64](n N) string { return cli.Plural(n, "registration") }
