package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// checkPatience is the default --timeout of each check. It outlasts the takeover from a stopped agent.
const checkPatience = 8 * time.Second

// The results of a check. A warning is about something that programs can do without.
const (
	Passed  = string(health.OK)
	Warned  = string(health.Warn)
	Failed  = string(health.Fail)
	Skipped = string(health.Skip)
)

type verdict struct{ result, finding, fix string }

func (v verdict) row() output.Row {
	return output.Row{{"result", v.result}, {"finding", v.finding}, {"fix", output.OrNil(v.fix)}}
}

func (v verdict) lines(name string, nameWidth int) []string {
	start := fmt.Sprintf("%-4s  %-*s  ", v.result, nameWidth, name)
	lines := []string{start + output.Text(v.finding)}
	if v.fix != "" {
		lines = append(lines, fmt.Sprintf("%*sTo mend: %s", len(start), "", output.Text(v.fix)))
	}
	return lines
}

func pass(format string, args ...any) verdict {
	return verdict{result: Passed, finding: fmt.Sprintf(format, args...)}
}

func skip(why string) verdict { return verdict{result: Skipped, finding: why} }

// explain uses the remedy that the library's errors give after a semicolon, or else the one given.
func explain(result string, err error, otherwise string) verdict {
	finding, fix, _ := strings.Cut(strings.Replace(mad.Cause(err).Error(), ": run ", "; run ", 1), "; ")
	return verdict{result, finding, cmp.Or(fix, otherwise)}
}

// An exam is what the checks have learnt so far. Each skips itself if what it needs is missing.
type exam struct {
	*tool.Tool
	info     *umad.PortInfo // nil with no adapter
	opened   mad.Port       // nil if the port cannot be opened
	agent    *agent.View    // nil unless the agent answered
	agentErr error
	cutOff   bool // the port lacks the P_Key that reaches the SA
	ignored  []question
}

var checks = []struct {
	name string
	run  func(*exam, context.Context) verdict
}{
	{"modules", (*exam).modules}, {"device", (*exam).device}, {"link-layer", (*exam).linkLayer}, {"port-state", (*exam).portState},
	{"pkey", (*exam).partition}, {"sm", (*exam).sm}, {"sa", (*exam).sa}, {"run-dir", (*exam).runDirectory},
	{"agent", (*exam).agentAnswers}, {"events", (*exam).events}, {"ebpf", (*exam).ebpf},
}

// Doctor is ibsa doctor.
func Doctor(ctx context.Context, t *tool.Tool) error {
	asExpected := t.ExpectedPorts == 0 && t.Params.Rate == 0 || countPorts(ctx, t)
	err := t.OnPortsAtOnce(ctx, tool.AnyPort, examine)
	if err == nil && !asExpected {
		return errors.New("the host's ports are not as expected")
	}
	return err
}

// countPorts prints the checks of the whole host that --ports and --rate ask for, and reports whether they pass.
func countPorts(ctx context.Context, t *tool.Tool) (passed bool) {
	cfg := expectations(t)
	cfg.SkipSA = true
	results := health.Check(ctx, cfg).Results
	for _, r := range results {
		if r.Check == "ports" || r.Check == "rate" && r.Status == health.Fail {
			v := verdictOf(r)
			v.finding = strings.TrimSpace(r.Port + " " + v.finding)
			t.Out.Either("check", resultRow(r), v.lines(r.Check, len("link-layer"))...)
		}
	}
	return results[0].Status == health.OK
}

func (e *exam) portName() any {
	if e.info == nil {
		return nil
	}
	return e.info.Name()
}

func examine(ctx context.Context, t *tool.Tool) error {
	e := &exam{Tool: t}
	if err := e.choosePort(); err != nil {
		return err
	}
	if e.info != nil {
		defer t.NoteOtherPorts(e.info.Name())
	}
	if t.AllPorts && e.info != nil && !t.JSON {
		t.Out.Either("", nil, output.Text(e.info.Name()))
	}
	if e.opened != nil {
		defer e.opened.Close()
	}
	failures := 0
	for _, check := range checks {
		limited, cancel := t.Limited(ctx, checkPatience)
		done := t.WaitingFor("the " + check.name + " check")
		v := skip("there is no adapter")
		if e.info != nil || check.name == "modules" {
			v = check.run(e, limited)
		}
		done()
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r := append(output.Row{{"port", e.portName()}, {"check", check.name}}, v.row()...)
		if check.name == "sa" && len(e.ignored) > 0 {
			r = append(r, output.Field{"ignored", questionNames(e.ignored)})
		}
		t.Out.Either("check", r, v.lines(check.name, len("link-layer"))...)
		if v.result == Failed {
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("%s failed; start with the first", cli.Plural(failures, "check"))
	}
	return nil
}

// choosePort takes the port that a program would get or, if none can be opened, the one most worth mending.
func (e *exam) choosePort() error {
	ports, err := e.NamedPorts()
	if errors.Is(err, tool.ErrNoAdapter) {
		return nil
	} else if err != nil {
		return err
	}
	port, err := e.OpenPort(e.Port)
	if err == nil {
		e.opened = port
	}
	worth := func(p umad.PortInfo) int {
		switch {
		case e.opened != nil && p.Name() == port.Name():
			return math.MaxInt
		case p.LinkLayer != tool.InfiniBand:
			return -2
		case p.PartOf != "", p.ManagesNVLink:
			return -1
		}
		return int(p.State)
	}
	best := slices.MaxFunc(ports, func(a, b umad.PortInfo) int { return cmp.Compare(worth(a), worth(b)) })
	e.info = &best
	e.info.Problem = cmp.Or(e.info.Problem, err)
	e.Port = e.info.Name()
	return nil
}
