package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	simhost "github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// startChild runs ibsa as another simulated process.
func (w *world) startChild(args []string) (io.Reader, func(), error) {
	ctx, cancel := context.WithCancel(w.t.Context())
	process, err := simhost.Start(ctx, w.Port(here), w.folder.Process())
	require.NoError(w.t, err)
	child := w.host
	child.OpenClient = func(context.Context, ...ib.Option) (*ib.Client, error) { return process.Client, nil }
	output, input := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		run(ctx, args, cli.Stdio{Out: input, Err: input}, &child)
		_ = input.Close()
	})
	return output, sync.OnceFunc(func() {
		process.Kill()
		cancel()
		_ = output.Close()
		running.Wait()
	}), nil
}

// notOK maps each test that did not pass to its result.
func notOK(t *testing.T, out string) map[string]string {
	others := map[string]string{}
	for _, o := range objects(t, out) {
		if o["kind"] == "test" && o["result"] != diagnose.Passed {
			others[output.Text(o["test"])] = output.Text(o["result"])
		}
	}
	return others
}

var (
	ignoredByMLX4     = []any{"Get MCMemberRecord"}
	ignoredByHardened = []any{
		"GetTable MCMemberRecord", "GetTable ServiceRecord", "Get InformInfoRecord", "GetTable InformInfoRecord",
		"Get NodeRecord", "GetTable NodeRecord", "Get PortInfoRecord", "GetTable PortInfoRecord",
	}
)

func TestSelftestPassesUnderEachProfileAndLeavesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		cfg     testfabric.Config
		others  map[string]string
		ignored []any
	}{
		"plain":        {testfabric.Config{}, map[string]string{}, []any{}},
		"GRH":          {testfabric.Config{GRHRequired: true}, map[string]string{}, []any{}},
		"flow control": {testfabric.Config{FlowControl: true}, map[string]string{}, []any{}},
		"mlx4":         {testfabric.Config{MLX4: true, FlowControl: true}, map[string]string{"requests": diagnose.Warned}, ignoredByMLX4},
		"hardened": {
			testfabric.Config{HardenedSA: true, FlowControl: true},
			map[string]string{"requests": diagnose.Warned, "probe-subscription": diagnose.Warned}, ignoredByHardened,
		},
		"both": {
			testfabric.Config{HardenedSA: true, MLX4: true},
			map[string]string{"requests": diagnose.Warned, "probe-group": diagnose.Warned, "probe-subscription": diagnose.Warned},
			append(ignoredByMLX4, ignoredByHardened...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.cfg, func(w *world) {
				groups := len(w.Groups())
				out := w.succeed("selftest --json")
				assert.Equal(t, c.others, notOK(t, out), out)
				assert.Equal(t, []any{c.ignored}, column(t, out, "ignored"))
				assert.Len(t, column(t, out, "test"), len(diagnose.Tests)+len(diagnose.LastSteps))
				assert.Zero(t, w.held())
				assert.Len(t, w.Groups(), groups)
			})
		})
	}
}

func TestSelftestAtAHardenedSAsCapSaysSoAndLeavesNothing(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true, FlowControl: true, Caps: testfabric.Caps{Groups: 1}}, func(w *world) {
		w.program()
		before := w.Totals()
		r := w.ibsa("selftest --json")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Regexp(t, `"test":"group","result":"fail".*sa_etm_max_num_mcgs`, r.out)
		assert.Equal(t, before, w.Totals())
	})
}

func TestSelftestPrintsNoKey(t *testing.T) {
	const key = 0x5ec2e75ec2e7
	simulate(t, testfabric.Config{HardenedSA: true}, func(w *world) {
		for _, format := range []string{"", "--json"} {
			r := w.ibsa(fmt.Sprintf("selftest --sm-key %#x %s", key, format))
			assert.Contains(t, r.out, "with the SM_Key it serves 0")
			assert.NotRegexp(t, fmt.Sprintf("(?i)%x|%[1]d", key), r.out+r.err)
		}
	})
}

func TestSelftestSparesWhatOthersHold(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		_, err := w.program().RegisterInform(w.t.Context(), ib.Inform{Trap: sa.TrapGroupCreated})
		require.NoError(t, err)
		before := w.Totals()
		assert.Empty(t, notOK(t, w.succeed("selftest --json")))
		assert.Equal(t, before, w.Totals())
	})
}

func TestSelftestInterruptedAtAnyMADLeavesNothing(t *testing.T) {
	for at, interrupted := int32(1), true; interrupted; at++ {
		simulate(t, testfabric.Config{}, func(w *world) {
			w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
			ctx, interrupt := context.WithCancel(w.t.Context())
			defer interrupt()
			var seen atomic.Int32
			defer w.Tap(func(testfabric.Entry) {
				if seen.Add(1) == at {
					interrupt()
				}
			})()
			r := runOn(ctx, &w.host, nil, "selftest --json")
			interrupted = ctx.Err() != nil
			assert.Equal(t, interrupted, strings.Contains(r.err, "interrupted"), r.err)
			assert.NotContains(t, r.out, `"result":"fail"`, at)
			settle(time.Second)
			require.Zero(t, w.held(), "at MAD %d: %s", at, r.out)
		})
	}
}

func TestSelftestFindsEachFaultWithinAMinute(t *testing.T) {
	drop := func(method mad.Method, attr mad.AttrID) func(*world) {
		return func(w *world) {
			w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
				return e.Class == mad.ClassSA && e.Method == method && (attr == 0 || e.Attr == attr)
			}})
		}
	}
	for name, c := range map[string]struct {
		fault func(*world)
		test  string
	}{
		"no adapter":   {func(w *world) { w.host.Ports = func() ([]umad.PortInfo, error) { return nil, nil } }, "port"},
		"no privilege": {func(w *world) { w.cannotOpen("permission denied", func(*umad.PortInfo) {}) }, "port"},
		"no link":      {func(w *world) { w.SetLink(here, false) }, "port"},
		"frozen SM":    {func(w *world) { w.PauseSM() }, "sa"},
		"no Sets":      {drop(mad.MethodSet, 0), "group"},
		"no Reports":   {drop(mad.MethodReport, 0), "report"},
		"no services":  {drop(mad.MethodSet, sa.AttrServiceRecord), "service"},
		"no leaves":    {drop(mad.MethodDelete, sa.AttrMCMemberRecord), "clean-up"},
		"no Deletes":   {drop(mad.MethodDelete, sa.AttrServiceRecord), "nothing-left"},
		"no paths":     {drop(mad.MethodGet, sa.AttrPathRecord), "path"},
		"no counters":  {func(w *world) { w.SetFaults(testfabric.Faults{Class: mad.ClassPerf, Loss: 1}) }, "counters"},
		"deaf eBPF": {func(w *world) {
			w.host.Overhear = func(context.Context, string, func() error) error { return errors.ErrUnsupported }
		}, "snooping"},
		"a child whose hold counts for nothing": {func(w *world) {
			w.host.StartChild = func([]string) (io.Reader, func(), error) { return strings.NewReader(`"status":"held"`), func() {}, nil }
		}, "sharing"},
		"a slow SA": {func(w *world) { w.SetFaults(testfabric.Faults{Delay: 3 * time.Second}) }, "snooping"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testfabric.Config{}, func(w *world) {
				c.fault(w)
				start := time.Now()
				r := w.ibsa("selftest --json")
				assert.Less(t, time.Since(start), time.Minute)
				assert.Equal(t, cli.ExitFailed, r.status)
				assert.Equal(t, diagnose.Failed, notOK(t, r.out)[c.test], r.out)
				assert.Equal(t, []any{"6.1.0"}, column(t, r.out, "kernel"))
			})
		})
	}
}

func TestSelftestOnALimitedPortSkipsOnlyItsCounters(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.SetPKeys(here, 0x7fff)
		assert.Equal(t, map[string]string{"counters": diagnose.Skipped}, notOK(t, w.succeed("selftest --json")))
		assert.Contains(t, w.ibsa("counters 2/1").err, "limited member")
	})
}
