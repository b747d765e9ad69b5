package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Status is the outcome of a check.
type Status string

// Only Fail makes a host unhealthy. Warn marks a fault that programs can run with. Skip marks a check that was not
// made.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
	Skip Status = "skip"
)

// A Result is the outcome of one check.
type Result struct {
	// Port is a name such as "mlx5_0:1", and empty for a check of the whole host.
	Port string
	// Check is "ports", "port-state", "rate", "pkey", "counters", "sa" or "peer".
	Check  string
	Status Status
	// Finding says what was seen. Fix says what to do about a failure or a warning.
	Finding, Fix string
}

// String returns one line that is safe for a terminal, as in "mlx5_3:1 rate: 200 Gb/s (2xNDR), and not 400; ...".
func (r Result) String() string {
	line := strings.TrimSpace(r.Port+" "+r.Check) + ": " + r.Finding
	if r.Fix != "" {
		line += "; " + r.Fix
	}
	return mad.Printable(line)
}

// A check makes the results of one kind for one port.
type check struct{ port, name string }

func (c check) result(s Status, finding, fix string) Result {
	return Result{Port: c.port, Check: c.name, Status: s, Finding: finding, Fix: fix}
}

func (c check) pass(format string, args ...any) Result {
	return c.result(OK, fmt.Sprintf(format, args...), "")
}

func (c check) skip(why string) Result { return c.result(Skip, why, "") }

// failWith takes the remedy that the library's errors give after a semicolon, or else the one given.
func (c check) failWith(err error, otherwise string) Result {
	finding, fix, _ := strings.Cut(mad.Cause(err).Error(), "; ")
	return c.result(Fail, finding, cmp.Or(fix, otherwise))
}

// A Report is the outcome of all the checks.
type Report struct {
	// Results has the checks of the whole host, and then each port's.
	Results []Result
	// Reading has the counters that the checks saw, for a later [Config.Since]. It is nil unless Config.TakeReading or
	// Config.Since was set.
	Reading *Reading
}

// Failures returns the results whose status is Fail.
func (r Report) Failures() []Result {
	return slices.DeleteFunc(slices.Clone(r.Results), func(r Result) bool { return r.Status != Fail })
}

// Err returns nil if no check failed. Otherwise the error has a line for each failure.
func (r Report) Err() error {
	var failures []error
	for _, f := range r.Failures() {
		failures = append(failures, errors.New(f.String()))
	}
	return errors.Join(failures...)
}

// someOf keeps a list readable on a host with hundreds of ports.
func someOf(items []string) string {
	const most = 4
	if len(items) > most {
		return fmt.Sprintf("%s (and %d more)", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
