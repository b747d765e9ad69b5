package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestAgentFollowsPortsThatComeAndGo(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts(
			umad.PortInfo{Device: "roce0", Number: 1, LinkLayer: "Ethernet", Problem: errors.New("it is RoCE")},
			umad.PortInfo{Device: "locked0", Number: 1, LinkLayer: tool.InfiniBand, Problem: errors.New("it is locked")})
		var present atomic.Int32
		var broken atomic.Bool
		list, open := w.host.Ports, w.host.OpenClient
		w.host.Ports = func() ([]umad.PortInfo, error) {
			ports, err := list()
			return slices.Delete(ports, int(present.Load()), 3), err
		}
		w.host.OpenClient = func(ctx context.Context, opts ...ib.Option) (*ib.Client, error) {
			if broken.Load() {
				return nil, errors.New("not yet")
			}
			return open(ctx, opts...)
		}
		interrupt := w.start("agent --all-ports --json")
		for _, step := range []struct {
			ports  int32
			broken bool
		}{{1, false}, {2, true}, {2, false}, {1, false}, {2, false}} {
			present.Store(step.ports)
			broken.Store(step.broken)
			settle(4 * agent.PortPoll)
		}
		r := interrupt()
		assert.Equal(t, cli.ExitOK, r.status)
		assert.Equal(t, "sim1:1 sim2:1 sim2:1 sim2:1", output.Text(column(t, r.out, "port")))
		assert.Equal(t, "owner owner gone owner", output.Text(column(t, r.out, "role")))
		for complaint, times := range map[string]int{"it is locked": 1, "not yet": 1, "it is RoCE": 0} {
			assert.Equal(t, times, strings.Count(r.err, complaint), complaint)
		}
	})
}

func TestAgentRefusesFlagsThatWouldDoNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		for _, flags := range []string{"--all-ports --port sim1", "--hosts-file hosts", "--acm-dir /nowhere", "--follow-traps"} {
			assert.Equal(t, cli.ExitUsage, w.ibsa("agent "+flags).status, flags)
		}
	})
}

func TestStatusShowsAdoptionsAndWhatIsUnknown(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.adopted = &snoop.AdopterStatus{Gaps: 2, Skipped: 1, WhySkipped: "too many", Adoptions: []snoop.Adoption{
			{PID: 7, Command: "feed\x1b[2J", MGID: someMGID, JoinState: ib.FullMember},
		}}
		text := w.ibsa("status").out
		for _, want := range []string{"earlier joins are unknown", "gaps     2", "skipped  1; the last was too many", someGroup + ` +FullMember +held +7 +feed`} {
			assert.Regexp(t, want, text)
		}
		assert.NotContains(t, text, "\x1b")
		assert.Equal(t, "agent adopter adoption", output.Text(column(t, w.ibsa("status --json").out, "kind")))
	})
}

func TestStatusShowsThePathService(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		stats := acm.Stats{PID: 7, Kernel: true, Warnings: []string{"ibacm\x1b[2J"}, Ports: []acm.PortStats{{
			Port: w.portInfo().Name(), Kernel: acm.Lookups{Hits: 997, Misses: 3}, NoHealing: "no eBPF",
			Cache: sa.PathCacheStats{Entries: 3, Misses: 3, Renewals: 1},
		}}}
		var failure error
		w.host.PathStats = func(context.Context, string) (acm.Stats, error) { return stats, failure }
		out := w.succeed("status")
		for _, want := range []string{"served by 7 to the kernel\n", `ibacm\x1b[2J`, "hits 997, misses 3", "queries 4", "healing  none: no eBPF"} {
			assert.Contains(t, out, want)
		}
		out = w.succeed("status --json")
		assert.Equal(t, "agent path_service paths", output.Text(column(t, out, "kind")))
		assert.Equal(t, []any{"997"}, column(t, out, "kernel_hits"))

		stats.Ports = nil
		assert.Equal(t, []any{false}, column(t, w.succeed("status --json"), "served"))
		failure = errors.New("it does not answer")
		assert.Contains(t, w.ibsa("status").err, "it does not answer")
	})
}

func TestTheDaemonSetRunsAValidCommandInTheHostsNetwork(t *testing.T) {
	content, err := os.ReadFile("daemonset.yaml")
	require.NoError(t, err)
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					HostNetwork bool `yaml:"hostNetwork"`
					Containers  []struct{ Args []string }
				}
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(content, &set))
	pod := set.Spec.Template.Spec
	require.Len(t, pod.Containers, 1)
	o, err := parseOptions(pod.Containers[0].Args)
	require.NoError(t, err)
	assert.True(t, pod.HostNetwork && o.AllPorts)
	assert.Equal(t, acm.Config{Kernel: true}, o.PathService)
}
