package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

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

func TestPlanesAreNumberedAndAreNoProblem(t *testing.T) {
	r := offline(t, "topo --json "+saved(t, "Hca 2 \"h\"\n[1](a1) \"s\"[1] # lid 4\n[2](a1) \"s\"[2] # lid 4\nSwitch 2 \"s\"\n[1] \"h\"[1]\n[2] \"h\"[2]"))
	assert.Equal(t, cli.ExitOK, r.status, r.out)
	assert.Regexp(t, `^.*"plane":1.*"plane":2.*\n.*"plane":null`, r.out)
}
