package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// twoRacks has ibsa on host a1. The name c1 also reads as a LID in hex.
const twoRacks = `
caguid=0x100
Hca 1 "sm mlx5_0"
[1] "rack1"[1]

caguid=0x200
Hca 1 "a1 mlx5_0"
[1] "rack1"[2]

caguid=0x300
Hca 1 "c1 mlx5_0"
[1] "rack2"[1]

caguid=0x400
Hca 1 "MT4129 ConnectX7   Mellanox Technologies"
[1] "rack2"[2]

vendid=0x2c9
devid=0xd2f2
switchguid=0x1000
Switch 3 "rack1"
[1] "sm mlx5_0"[1]
[2] "a1 mlx5_0"[1]
[3] "rack2"[3]

switchguid=0x2000
Switch 3 "rack2"
[1] "c1 mlx5_0"[1]
[2] "MT4129 ConnectX7   Mellanox Technologies"[1]
[3] "rack1"[3]
`

const rack1, rack2 = 0x1000, 0x2000

func simulateTwoRacks(t *testing.T, story func(w *world)) {
	layout, err := testfabric.ParseTopology(strings.NewReader(twoRacks))
	require.NoError(t, err)
	simulate(t, testfabric.Config{Topology: layout}, story)
}

func TestEveryCommandTakesANodeByNameGUIDOrLID(t *testing.T) {
	simulateTwoRacks(t, func(w *world) {
		c1 := w.Attr(2)
		for _, node := range []string{"c1", "C1", c1.LID.String(), c1.GUID.String(), "0x0000000000000300", c1.GID().String()} {
			assert.Equal(t, []any{float64(c1.LID)}, column(t, w.succeed("path --json "+node), "dlid"), node)
			assert.Equal(t, []any{float64(c1.LID)}, column(t, w.succeed("counters --json "+node), "lid"), node)
			assert.Equal(t, []any{"a1 mlx5_0", "rack1", "rack2", "c1 mlx5_0"}, column(t, w.succeed("trace --json "+node), "name"), node)
			assert.Equal(t, "c1 mlx5_0", column(t, w.succeed("trace --json --direct "+node+" sm"), "name")[0], node)
			for _, query := range []string{"query nodes", "query ports --direct"} {
				assert.Equal(t, []any{float64(c1.LID)}, column(t, w.succeed(query+" --json lid="+node), "lid"), node)
			}
			assert.Equal(t, []any{float64(c1.LID)}, column(t, w.succeed("query links --json to_lid="+node), "to_lid"), node)
			w.succeed("check --peer " + node)
			require.NoError(t, w.SetSilent(c1.GUID, true))
			assert.Contains(t, w.ibsa("check --peer "+node).out, "at LID "+c1.LID.String(), node)
			require.NoError(t, w.SetSilent(c1.GUID, false))
		}
		assert.Len(t, objects(t, w.succeed("path --json c1,sm,6")), 3)
		assert.Len(t, objects(t, w.succeed("query routes --json lid=rack2")), 1)
		assert.Contains(t, w.ibsa("query nodes lid=c2").err, `none is named "c2"`)
		assert.Contains(t, w.ibsa("counters MT4129").err, `no node named "MT4129"`, "a default description names no host")
		for _, command := range []string{"path", "counters", "trace", "check --peer"} {
			r := w.ibsa(command + " c2")
			assert.Equal(t, cli.ExitFailed, r.status, command)
			assert.Contains(t, r.out+r.err, `"c2"`, command)
			assert.Equal(t, cli.ExitUsage, offline(w.t, command+" 0012").status, command)
		}
	})
}

func TestTraceShowsWhatEachHopCounted(t *testing.T) {
	simulateTwoRacks(t, func(w *world) {
		require.NoError(t, w.SetCounter(rack1, 3, mad.PortXmitWait, 1000))
		require.NoError(t, w.SetCounter(rack1, 2, mad.LinkErrorRecoveryCounter, 255))
		asText, asJSON := w.start("trace c1 --interval 5"), w.start("trace c1 --interval 5 --json")
		require.NoError(t, w.SetCounter(rack1, 3, mad.PortXmitWait, 1040))
		require.NoError(t, w.SetCounter(rack1, 3, mad.PortXmitDiscards, 2))
		require.NoError(t, w.SetCounter(rack2, 3, mad.SymbolErrorCounter, 7))
		settle(time.Minute)

		out := asJSON().out
		assert.Equal(t, []any{nil, 2.0, 3.0, 1.0}, column(t, out, "in_port"))
		assert.Equal(t, []any{1.0, 3.0, 1.0, nil}, column(t, out, "out_port"))
		assert.Equal(t, []any{"0", nil, "7", "0"}, column(t, out, "errors"), "a full counter makes the sum unknown")
		assert.Equal(t, []any{"0", "2", "0", nil}, column(t, out, "discards"))
		assert.Equal(t, []any{"0", "40", "0", nil}, column(t, out, "transmit_wait"))
		assert.Equal(t, []any{false, true, false, false}, column(t, out, "may_adapt"))
		assert.Equal(t, "ibsa: rack1[2]: link_error_recovery_counter is full\nibsa: rack1[3]: port_xmit_discards=2\n"+
			"ibsa: rack2[3]: symbol_error_counter=7\n"+
			"ibsa: if the SM has turned adaptive routing on, packets may leave rack1 by other ports\n", asText().err)
	})
}

func TestTraceOfABrokenWayPrintsTheHopsAndFails(t *testing.T) {
	simulateTwoRacks(t, func(w *world) {
		require.NoError(t, w.SetSilent(rack2, true))
		for line, cause := range map[string]string{"trace 3 --direct": "the node beyond rack1[3] is unknown", "trace 3 --interval 1": "the counters of rack2 are unknown"} {
			r := w.ibsa(line)
			assert.Equal(t, cli.ExitFailed, r.status)
			assert.Contains(t, r.out, "rack1")
			assert.Contains(t, r.err, cause)
		}
	})
}

func TestTopoWatchPrintsChangesAndOutagesUntilInterrupted(t *testing.T) {
	simulateTwoRacks(t, func(w *world) {
		interrupt := w.start("topo --watch --json")
		w.SetLink(2, false)
		settle(2 * time.Second)
		w.RestartSM()
		settle(30 * time.Second)
		w.SetLink(2, true)
		settle(2 * time.Second)
		r := interrupt()
		assert.Equal(t, result{out: r.out, err: "ibsa: watching 6 nodes and 5 cables\n"}, r)
		assert.Equal(t, []any{"change", "change", "outage", "outage", "change", "change"}, column(t, r.out, "kind"))
		assert.Equal(t, []any{"missing", "missing", "new", "new"}, column(t, r.out, "change"))
		assert.Len(t, column(t, r.out, "time"), 6)
		assert.Zero(t, w.held())
	})
	for _, line := range []string{"topo --interval 5", "topo --watch x", "topo --watch --format dot", "topo --watch --timeout 1", "trace", "trace a b c"} {
		assert.Equal(t, cli.ExitUsage, offline(t, line).status, line)
	}
}

func TestTopoWritesSlurmsFileAndNotesUnnamedAdapters(t *testing.T) {
	simulateTwoRacks(t, func(w *world) {
		r := w.ibsa("topo --format slurm")
		assert.Equal(t, cli.ExitOK, r.status)
		assert.Contains(t, r.out, "\nSwitchName=rack1 Nodes=a1,sm\nSwitchName=rack2 Nodes=c1\nSwitchName=root--0 Switches=rack1,rack2\n")
		assert.Contains(t, r.err, "1 adapter whose description names no host: 0x0000000000000400")
	})
}
