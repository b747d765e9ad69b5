package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/config"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	simhost "github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// threePorts gives the host nodes 1 to 3, and more ports that only sysfs shows. It returns each node's run directory.
func (w *world) threePorts(more ...umad.PortInfo) *[4]rundir.Memory {
	var folders [4]rundir.Memory
	node := func(name string) int { return max(slices.Index([]string{"", "sim1:1", "sim2:1", "sim3:1"}, name), 1) }
	w.host.Ports = func() ([]umad.PortInfo, error) {
		return append([]umad.PortInfo{w.portInfoOf(1), w.portInfoOf(2), w.portInfoOf(3)}, more...), nil
	}
	w.host.OpenPort = func(name string) (mad.Port, error) { return w.Port(node(name)), nil }
	w.host.OpenClient = func(ctx context.Context, opts ...ib.Option) (*ib.Client, error) {
		var cfg config.Config
		for _, opt := range opts {
			opt(&cfg)
		}
		if i := slices.IndexFunc(more, func(p umad.PortInfo) bool { return p.Name() == cfg.PortName }); i >= 0 {
			return nil, more[i].Problem
		}
		p, err := simhost.Start(ctx, w.Port(node(cfg.PortName)), folders[node(cfg.PortName)].Process(), opts...)
		require.NoError(w.t, err)
		return p.Client, nil
	}
	return &folders
}

func TestField19PortsThatManageNVLinkAreListedAndLeftOut(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts(umad.PortInfo{Device: "mezz0", Number: 1, LinkLayer: tool.InfiniBand, State: mad.PortInit, ManagesNVLink: true})
		assert.Contains(t, w.ibsa("ports").err, "mezz0:1 manages NVLink switches")
		for _, command := range []string{"doctor", "status", "gc"} {
			assert.Empty(t, w.ibsa(command).err, "it is not another port that is down")
			r := w.ibsa(command + " --json --all-ports")
			assert.Equal(t, []any{"sim1:1", "sim2:1", "sim3:1"}, slices.Compact(column(t, r.out, "port")))
		}
	})
}

func TestField19OnePortDoesNotStandForTheHost(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts(
			umad.PortInfo{Device: "roce0", Number: 1, LinkLayer: "Ethernet", State: mad.PortDown},
			umad.PortInfo{Device: "smi0", Number: 1, LinkLayer: tool.InfiniBand, State: mad.PortActive, PartOf: "sim3:1"})
		commands := []string{"doctor", "status", "gc"}
		for _, command := range commands {
			assert.Empty(t, w.ibsa(command).err)
			assert.Contains(t, w.ibsa(command+" --all-ports --port sim1").err, "not both")
		}
		w.SetLink(2, false)
		w.host.Leftovers = func(_ string, port mad.GUID) int { return map[mad.GUID]int{w.Attr(1).GUID: 1, w.Attr(3).GUID: 2}[port] }
		settle(time.Second)
		for _, command := range commands {
			r := w.ibsa(command + " --json")
			assert.Equal(t, cli.ExitOK, r.status)
			assert.Equal(t, "ibsa: another port is down: sim2:1 is Down; see ibsa doctor --all-ports\n"+
				"ibsa: dead clients left records on another port: sim3:1 has 2 registrations; run ibsa gc --all-ports\n", r.err)

			r = w.ibsa(command + " --json --all-ports")
			assert.Equal(t, []any{"sim1:1", "sim2:1", "sim3:1"}, slices.Compact(column(t, r.out, "port")))
			assert.NotContains(t, r.err, "another port")
		}
		r := w.ibsa("doctor --all-ports")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Contains(t, r.out, "\n\nsim2:1\nok    modules")
		assert.Contains(t, r.err, "doctor failed on 1 of 3 ports: sim2:1")
	})
}

func TestGCOfAllPortsGoesOnAfterOneThatFails(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		folders := w.threePorts(
			umad.PortInfo{Device: "absent", Number: 1, LinkLayer: tool.InfiniBand, Problem: fs.ErrNotExist},
			umad.PortInfo{Device: "closed", Number: 1, LinkLayer: tool.InfiniBand, Problem: fs.ErrPermission})
		for node := 1; node <= 3; node++ {
			p, err := simhost.Start(w.t.Context(), w.Port(node), folders[node].Process())
			require.NoError(t, err)
			_, err = p.RegisterService(w.t.Context(), ib.Service{ID: 1, Name: fmt.Sprint(node)})
			require.NoError(t, err)
			p.Kill()
		}
		w.SetNodeFaults(1, testfabric.Faults{Loss: 1})
		r := w.ibsa("gc --all-ports")
		assert.Equal(t, 1, w.held())
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Contains(t, r.err, "absent:1 is left out")
		assert.Contains(t, r.err, "gc failed on 2 of 4 ports: sim1:1, closed:1")
	})
}

func TestField19DoctorExaminesTheBestOfPortsThatCannotBeOpened(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.cannotOpen("permission denied", func(*umad.PortInfo) {})
		plane, down, active := w.portInfoOf(1), w.portInfoOf(2), w.portInfoOf(3)
		plane.PartOf, down.State = active.Name(), mad.PortDown
		w.host.Ports = func() ([]umad.PortInfo, error) { return []umad.PortInfo{plane, down, active}, nil }
		assert.Equal(t, "sim3:1", column(t, w.ibsa("doctor --json").out, "port")[0])
	})
}

// finding returns doctor's result, finding and fix for a check.
func (w *world) finding(check, flags string) string {
	for _, o := range objects(w.t, w.ibsa("doctor --json "+flags).out) {
		if o["check"] == check {
			return output.Text([]any{o["result"], o["finding"], o["fix"]})
		}
	}
	return ""
}

func TestField21DoctorReadsAStateWithItsContext(t *testing.T) {
	for _, c := range []struct {
		change      func(*umad.PortInfo)
		check, want string
	}{
		{func(p *umad.PortInfo) { p.State = mad.PortDown }, "port-state", `^fail Down \(LinkUp\): its link is up.*virtual function.*subnet manager$`},
		{func(p *umad.PortInfo) { p.State, p.PhysState = mad.PortDown, "LinkErrorRecovery" }, "port-state", "^fail .*being trained"},
		{func(p *umad.PortInfo) { p.State, p.VirtualFunction = mad.PortInit, true }, "port-state", "^fail .*virt_enabled"},
		{func(p *umad.PortInfo) { p.State = 0 }, "port-state", "^skip its state cannot be read"},
		{func(p *umad.PortInfo) { p.Caveat = "it drops things" }, "device", "^warn .*but it drops things"},
		{func(p *umad.PortInfo) {
			p.LinkLayer, p.Problem = "Omni-Path", errors.New("it is Omni-Path; use its own tools")
		}, "link-layer", "^fail it is Omni-Path use its own tools"},
	} {
		simulate(t, testfabric.Config{}, func(w *world) {
			p := w.portInfo()
			c.change(&p)
			w.host.Ports = func() ([]umad.PortInfo, error) { return []umad.PortInfo{p}, nil }
			assert.Regexp(t, c.want, w.finding(c.check, ""))
		})
	}
}

func TestDoctorNamesADeadPlaneAndUnsafeTracepoints(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts(umad.PortInfo{Device: "smi0", Number: 2, LinkLayer: tool.InfiniBand, State: mad.PortDown, PartOf: "sim1:1"})
		w.host.MissingEBPF = func() string { return "sends have no DLID; update" }
		assert.Regexp(t, "^warn Active .*smi0:2 is Down", w.finding("port-state", ""))
		assert.Equal(t, "warn sends have no DLID update", w.finding("ebpf", ""))
	})
}

func TestDoctorSaysWhichRequestsTheSAIgnores(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true, PortFlowControl: true}, func(w *world) {
		assert.Equal(t, []any{ignoredByHardened}, column(t, w.succeed("doctor --json"), "ignored"))
		assert.Regexp(t, "^warn answered .* ignores GetTable MCMemberRecord, .*hardened SA.*--sm-key.*sa_etm_max_num", w.finding("sa", ""))
		assert.Contains(t, w.finding("sa", "--sm-key 1"), "with the SM_Key it serves 8 of them")
	})
	simulate(t, testfabric.Config{MLX4: true}, func(w *world) {
		finding := w.finding("sa", "")
		assert.Regexp(t, "^warn .* ignores Get MCMemberRecord a ConnectX-3", finding)
		assert.NotContains(t, finding, "hardened")
	})
}

func TestDoctorNamesTheCapThatAProgramHasReached(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true, FlowControl: true, Caps: testfabric.Caps{Groups: 1}}, func(w *world) {
		w.program()
		assert.Regexp(t, "^ok ", w.finding("agent", ""))
		w.start("join --create --wait ff12:1234:ffff::2")
		settle(30 * time.Second)
		assert.Regexp(t, "^warn .*sa_etm_max_num_mcgs", w.finding("agent", ""))
	})
}

func TestField21ASlowOrStoppedSAIsNotSaidToIgnoreRequests(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.SetSACapacity(2, time.Minute)
		assert.Regexp(t, "^ok", w.finding("sa", "--timeout 120"))
	})
	simulate(t, testfabric.Config{}, func(w *world) {
		var greeted atomic.Bool
		w.SetFaults(testfabric.Faults{Class: mad.ClassSA, Drop: func(e testfabric.Entry) bool {
			if e.Method.IsResponse() {
				return greeted.Swap(true)
			}
			return greeted.Load()
		}})
		finding := w.finding("sa", "")
		assert.True(t, strings.HasPrefix(finding, "warn") && strings.Contains(finding, "too slow to tell"), finding)
	})
}

func TestVersionNeedsNoAdapter(t *testing.T) {
	for _, line := range []string{"--version", "version", "query --version"} {
		r := runOn(t.Context(), nil, nil, line)
		assert.Regexp(t, `^ibsa \S+ \(go1\.\S+ \w+/\w+\)\n$`, r.out)
		assert.Zero(t, r.status)
	}
}
