package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestCountersTakeNamesAndGUIDs(t *testing.T) {
	topology, err := testfabric.ParseTopology(strings.NewReader(`
Switch 3 "MF0;sw:MQM9700/U1"
[1] "gpu1 mlx5_0"[1]
[2] "gpu1 mlx5_0"[2]
[3] "gpu1 mlx5_1"[1]
Hca 2 "gpu1 mlx5_0"
[1] "MF0;sw:MQM9700/U1"[1]
[2] "MF0;sw:MQM9700/U1"[2]
Hca 1 "gpu1 mlx5_1"
[1] "MF0;sw:MQM9700/U1"[3]`))
	require.NoError(t, err)
	simulate(t, testfabric.Config{Topology: topology}, func(w *world) {
		for arg, want := range map[string]string{
			"gpu1": "1 2 3", " GPU1 mlx5_1": "3", "gpu1 mlx5_0/2": "2", "0x0000000000100000": "1 2", "0x0000000000100002": "2",
			"MF0;sw:MQM9700/U1": "4 4 4", "MF0;sw:MQM9700/U1/2": "4", "gpu1 mlx5_1, 4/1": "3 4", "sw": "4 4 4", "sw/2": "4",
		} {
			var out buffer
			status := run(w.t.Context(), []string{"counters", "--json", arg}, cli.Stdio{Out: &out, Err: &out}, &w.host)
			require.Equal(t, cli.ExitOK, status, out.String())
			assert.Equal(t, want, output.Text(column(t, out.String(), "lid")), arg)
		}
		assert.Regexp(t, `\n3 +1 +0x0000000000100004 .* gpu1 mlx5_1\n`, w.succeed("counters 3"))
		assert.Contains(t, w.ibsa("query ports lid=gpu1").err, `"gpu1" stands for 3 ports`)
		r := w.ibsa("counters gpu 3 --json")
		assert.Equal(t, []any{cli.ExitFailed, 1}, []any{r.status, len(objects(t, r.out))})
		assert.Contains(t, r.err, `no node named "gpu"`)
		assert.Equal(t, cli.ExitUsage, w.ibsa("counters 0012").status)
	})
}

func TestField18CountersCarryAGRHWhereThePortNeedsOne(t *testing.T) {
	simulate(t, testfabric.Config{GRHRequired: true}, func(w *world) {
		for _, what := range []string{"", "3", "3/1", "5/2", "node2", w.GID(2).GUID().String(), "--all --details --reset"} {
			w.ResetLog()
			assert.NotEmpty(t, w.succeed("counters "+what))
			for _, e := range w.Log() {
				assert.False(t, e.Addr.GID.IsZero(), "%s: %v", what, e.Class)
			}
		}
	})
}

func TestField20AbsentSaturatedAndUnknownAreNoOrdinaryValues(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.host.OpenPort = func(string) (mad.Port, error) {
			return testfabric.Edited(w.Port(here), func(reply []byte) {
				if mad.Class(reply[1]) == mad.ClassPerf && mad.AttrID(reply[17]) == mad.AttrClassPortInfo {
					reply[66] = 0x04 // as the lab's adapter
				}
			}), nil
		}
		require.NoError(t, w.SetCounter(w.GID(2).GUID(), 1, mad.LinkDownedCounter, 300))
		o := objects(t, w.succeed("counters 3 --json"))[0]
		assert.Equal(t, []any{nil, nil, "0", "255", []any{"link_downed_counter"}},
			[]any{o["port_xmit_wait"], o["qp1_dropped"], o["vl15_dropped"], o["link_downed_counter"], o["saturated"]})
		assert.Regexp(t, ` - +link_downed_counter=>255 `, w.succeed("counters 3"))

		down := w.portInfo()
		down.State, down.PhysState = mad.PortDown, "Polling"
		w.host.Ports = func() ([]umad.PortInfo, error) { return []umad.PortInfo{down}, nil }
		assert.Equal(t, []any{nil}, column(t, w.succeed("ports --json"), "link_rate"))
	})
	assert.Equal(t, []any{1600.0, nil, nil}, output.JSONValue([]any{sa.Rate1600, sa.Rate1600 + 1, mad.MTU(6)}))
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space") }

func TestResetClearsOnlyWhatWasShown(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		require.NoError(t, w.SetCounter(leafGUID, 3, mad.PortLoopingErrors, 7))
		require.NoError(t, w.SetCounter(leafGUID, 4, mad.PortXmitWait, 9))
		const line = "counters --all --errors --details --reset"
		assert.Equal(t, cli.ExitFailed, runOn(w.t.Context(), &w.host, fullDisk{}, line).status)
		assert.Contains(t, w.succeed(line), "port_looping_errors=7")
		assert.Empty(t, w.succeed(line))
		assert.Equal(t, []any{"9"}, column(t, w.succeed("counters 5/4 --json"), "port_xmit_wait"))
	})
}

func TestCountersOfAPortThatIsDownComeFromSysfs(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.SetLink(here, false)
		w.host.Sysfs = func(port string) (c mad.Counts, _ error) {
			assert.Equal(t, "sim1:1", port)
			c.Set(mad.LinkDownedCounter, 1, 8)
			return c, nil
		}
		r := w.ibsa("counters")
		assert.Regexp(t, `\n- +1 +0x0200000000000301( +-){5} +link_downed_counter=1 `, r.out)
		assert.Equal(t, "ibsa: sim1:1 is Down, so these are the counters in sysfs\n", r.err)
		assert.Equal(t, cli.ExitFailed, w.ibsa("counters --reset").status)
	})
}
