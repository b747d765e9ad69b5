package main

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func (w *world) addPlanes() {
	for number := 1; number <= 4; number++ {
		w.planes = append(w.planes, umad.PortInfo{
			Device: "smi1", Number: number, LinkLayer: "InfiniBand", Rate: "200 Gb/sec (1X XDR)", State: mad.PortActive,
			PartOf: "sim1:1", Problem: errors.New("it carries only subnet management packets"),
		})
	}
}

func TestPlanesAreNoPortsOfTheirOwnAndRepeatNoTraffic(t *testing.T) {
	simulate(t, "", func(t *testing.T, w *world) {
		w.addPlanes()
		w.planes[2].State = mad.PortDown
		w.expect(`ib_host_plane_state{plane="smi1:3",port="sim1:1"} 1`, `ib_host_plane_symbol_errors_total{plane="smi1:1",port="sim1:1"} 0`,
			`ib_host_plane_link_bytes_per_second{plane="smi1:1",port="sim1:1"} 2.5e+10`, "no ib_host_plane_receive_bytes")
		assert.NotContains(t, w.scrape(), `port="smi1`)
		assert.Empty(t, w.log.String())
	})
}

func TestField20FabricThatAPartitionHidesIsNotComplete(t *testing.T) {
	simulate(t, "--fabric --no-agents", func(t *testing.T, w *world) {
		w.SetPKeys(here, 0x7fff, 0x8001)
		w.SetPKeys(2, 0x7fff, 0x8002)
		w.expect("ib_fabric_complete 0", "ib_fabric_hidden 1", "ib_port_problem"+leaf3+" 1", "no ib_port_state"+leaf3)
		assert.Contains(t, w.log.String(), "hidden by a partition")
	})
}

func TestUnansweredDetailsLeaveTheUsualCountersAndAnIncompleteFabric(t *testing.T) {
	simulate(t, "--fabric --details --no-agents", func(_ *testing.T, w *world) {
		w.SetFaults(testfabric.Faults{Attr: mad.AttrPortXmitDiscardDetails, Loss: 1})
		w.expect("ib_fabric_complete 0", "ib_fabric_unread_ports 0", "ib_port_symbol_errors_total"+node2+" 0", "no ib_port_transmit_inactive")
	})
}

func TestAggregationNodesAreNotCountedAsAdapters(t *testing.T) {
	layout, err := testfabric.ParseTopology(strings.NewReader("Hca 1 \"Aggregation Node\"\n[1] \"h\"\nHca 1 \"h\"\n[1] \"Aggregation Node\""))
	require.NoError(t, err)
	simulateOn(t, testfabric.Config{Topology: layout}, "--fabric --no-agents", func(_ *testing.T, w *world) {
		w.expect(`ib_fabric_nodes{type="CA"} 1`, `ib_fabric_nodes{type="AggregationNode"} 1`)
	})
}

func TestEveryLivePortOfAThousandHostsIsServedWhileHundredsAreSilent(t *testing.T) {
	for _, c := range []struct {
		args   string
		silent int
	}{{"", 300}, {"--direct", 300}, {"--direct --timeout 20s", 900}} {
		simulateOn(t, testfabric.Config{Nodes: 1000, FlowControl: true, LogLimit: -1}, "--fabric --no-agents "+c.args, func(t *testing.T, w *world) {
			for node := range c.silent {
				w.SetNodeFaults(here+1+node, testfabric.Faults{Loss: 1})
			}
			const switchPorts = 4*251 + 4
			read := regexp.MustCompile(`\nib_port_counters_up{.*} 1`).FindAllStringIndex(w.scrape(), -1)
			assert.Len(t, read, switchPorts+1000-c.silent, "%+v", c)
		})
	}
}

func TestLineOfTheNameMapThatIsSkippedIsLogged(t *testing.T) {
	file := filepath.Join(t.TempDir(), "names")
	require.NoError(t, os.WriteFile(file, []byte("0x1 a\n0x1 b\n"), 0o600))
	o, err := parseOptions([]string{"--fabric", "--node-name-map", file})
	require.NoError(t, err)
	assert.Equal(t, map[mad.GUID]string{1: "a"}, o.names)
	var log strings.Builder
	_, agents := newHandler(t.Context(), o, host{}, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, agents.Close())
	assert.Contains(t, log.String(), "line 2")
}
