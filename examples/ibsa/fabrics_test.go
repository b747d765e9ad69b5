package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestField22SkippedLinesAreNotedAndCostNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		file := saved(t, "[root@a ~]# ibnetdiscover\n"+w.succeed("topo --format ibnetdiscover"))
		note := "ibsa: " + file + `: skipped line 1: "[root@a ~]# ibnetdiscover" is no part of a topology` + "\n"
		assert.Equal(t, result{err: note}, w.ibsa("topo --diff "+file))

		r := w.ibsa("topo " + file + " --node-name-map " + saved(t, fmt.Sprintf("%v first\n%[1]v second\nnonsense", leafGUID)))
		assert.Equal(t, []int{cli.ExitOK, 4, 3}, []int{r.status, strings.Count(r.out, "first"), strings.Count(r.err, ": skipped line ")})
	})
}

func TestCableThatStaysInInitFailsTheDiffAndIsDegraded(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		good := saved(t, w.succeed("topo --format ibnetdiscover"))
		w.StopSM()
		w.SetLink(2, false)
		w.SetLink(2, true)
		r := w.ibsa("topo --direct --json --diff " + good)
		assert.Equal(t, []any{cli.ExitFailed, []any{"inactive"}}, []any{r.status, column(t, r.out, "change")})
		assert.Regexp(t, `^FROM.*\n5 +3 +3 +1 +Init +4xEDR +(- +)?leaf0 +node2 sim2\n$`, w.succeed("topo --direct --degraded"))
	})
}

func TestTopoNamesThePartitionAndKeepsTheListShort(t *testing.T) {
	simulate(t, testfabric.Config{Nodes: 12}, func(w *world) {
		for node := 1; node < w.Nodes(); node++ {
			w.SetPKeys(node, 0x7fff, 0x8000|mad.PKey(node))
		}
		r := w.ibsa("topo")
		assert.Equal(t, []int{cli.ExitFailed, 5}, []int{r.status, strings.Count(r.err, "hidden by a partition")})
		assert.Contains(t, r.err, "a partition hides 5 more")
		assert.Equal(t, 10, strings.Count(w.ibsa("topo -v").err, "hidden by a partition"))
	})
}

func TestAggregationNodesAreMarkedAndLeaveSpinesAboveLeaves(t *testing.T) {
	ports := map[string]string{}
	cable := func(a string, p int, b string, q int) {
		ports[a] += fmt.Sprintf("[%d] %q[%d]\n", p, b, q)
		ports[b] += fmt.Sprintf("[%d] %q[%d]\n", q, a, p)
	}
	var text strings.Builder
	for i, name := range []string{"leaf0", "leaf1", "spine"} {
		cable(name, 9, "in "+name, 1)
		fmt.Fprintf(&text, "Hca 1 %q # \"Mellanox Technologies Aggregation Node\"\n%s", "in "+name, ports["in "+name])
		if name != "spine" {
			cable(name, 1, "on "+name, 1)
			cable(name, 8, "spine", i+1)
			fmt.Fprintf(&text, "Hca 1 %q\n%s", "on "+name, ports["on "+name])
		}
		fmt.Fprintf(&text, "Switch 9 %q\n%s", name, ports[name])
	}
	file := saved(t, text.String())
	assert.Regexp(t, `rank=same\n.*label="spine".*\n\t}`, offline(t, "topo --format dot "+file).out)
	assert.Equal(t, 3, strings.Count(offline(t, "topo --json "+file).out, `"aggregation_node":true`))
}

const twoPlanes = `Hca 2 "h"
[1](a1) "s"[1] # lid 4
[2](a1) "s"[2] # lid 4
Switch 3 "s"
[1] "h"[1]
[2] "h"[2]
[3] "here"
Hca 1 "here"
[1] "s"[3]`

func TestPlanesAreNumberedAndAreNoProblem(t *testing.T) {
	r := offline(t, "topo --json "+saved(t, twoPlanes))
	assert.Equal(t, cli.ExitOK, r.status, r.out)
	assert.Regexp(t, `^.*"plane":1.*"plane":2.*\n.*"plane":null`, r.out)
}

func TestField23CountersThatWereReadAreShownAndThoseNotShownAreNotReset(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		require.NoError(t, w.SetCounter(leafGUID, 3, mad.SymbolErrorCounter, 7))
		w.SetFaults(testfabric.Faults{Attr: mad.AttrPortXmitDiscardDetails, Loss: 1})
		for range 2 {
			r := w.ibsa("counters 5 --details --reset --json")
			assert.Equal(t, []any{"0", "0", "7", "0"}, column(t, r.out, "symbol_error_counter"))
			assert.Equal(t, []any{nil, nil, nil, nil}, column(t, r.out, "port_inactive_discards"))
			assert.Equal(t, []int{cli.ExitFailed, 1}, []int{r.status, strings.Count(r.err, "get PortXmitDiscardDetails")})
		}
	})
}

func TestCountersOfAnAdapterWithPlanesAreReadForEachPlane(t *testing.T) {
	layout, err := testfabric.ParseTopology(strings.NewReader(twoPlanes))
	require.NoError(t, err)
	simulate(t, testfabric.Config{Topology: layout}, func(w *world) {
		for _, node := range []string{"4", "0x00000000000000a1", "h"} {
			assert.Equal(t, []any{1.0, 2.0}, column(t, w.succeed("counters --json "+node), "port_num"), node)
		}
	})
}

func TestCountersOfTwoPortsWithOneLIDAreUnknown(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		const recordsStart, recordSize = 56, 112
		w.host.OpenPort = func(string) (mad.Port, error) {
			return testfabric.Edited(w.Port(here), func(reply []byte) {
				if mad.Method(reply[3]) == mad.MethodGetTableResp {
					reply[recordsStart+3*recordSize+1] = byte(w.LID(2))
				}
			}), nil
		}
		r := w.ibsa("counters --all --json")
		assert.Equal(t, []any{1.0, 2.0, 5.0, 5.0, 5.0, 5.0}, column(t, r.out, "lid"))
		assert.Contains(t, r.err, "another port has the same LID")
	})
}

func TestField21ErrorsNameWhatThisPortKnowsOfItself(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		assert.Contains(t, w.ibsa("path 3 --pkey 0x8001").err, "sim1:1: the port is not in partition 0x8001")
		said := w.ibsa("counters 999/1 --sm-key 1 --timeout 1s").err
		assert.NotEmpty(t, said)
		assert.NotContains(t, said, "--sm-key", "the SA was not asked")
		w.SetPKeys(here, 0x7fff)
		w.SetPKeys(2, 0x7fff)
		for _, line := range []string{"path 3", "counters 3", "counters node2", "counters 3/1", "counters --all", "query nodes", "query links"} {
			assert.Contains(t, w.ibsa(line).err, "only a limited member", line)
		}
		assert.Contains(t, w.ibsa("path 999").err, "the SA knows no such port", "a slip in the LID is as likely as ever")
		w.host.Sysfs = func(string) (mad.Counts, error) { return mad.Counts{}, nil }
		assert.Equal(t, []any{2.0}, column(t, w.succeed("counters --json"), "lid"), "it cannot ask itself, but has sysfs")

		w.SetLink(here, false)
		for _, line := range []string{"counters 3", "counters 3/1", "query nodes --direct lid=3", "query nodes --sm-key 1"} {
			said := w.ibsa(line).err
			assert.Contains(t, said, "it has no link", line)
			assert.NotRegexp(t, "LID/PORT|M_Key|--sm-key|check the LID", said, line)
		}
	})
}

func TestField20CountersOfAllThatAPartitionShowsAreNotThoseOfAll(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.SetPKeys(here, 0x7fff)
		w.SetPKeys(2, 0x7fff)
		require.NoError(t, w.SetCounter(w.GID(2).GUID(), 1, mad.SymbolErrorCounter, 7))
		r := w.ibsa("counters --all --json")
		assert.NotContains(t, column(t, r.out, "symbol_error_counter"), "7")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Contains(t, r.err, "the list may lack ports")
	})
}
