package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const leafGUID mad.GUID = 0x0200000000000600 // of a fabric with four nodes

var oneLane = mad.Link{Lanes: 1, Speed: mad.EDR}

func saved(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// fatTree has eight leaves with 12 hosts each, and three cables from each to each of four spines.
func fatTree(t *testing.T, link string) testfabric.Config {
	ports := map[string]string{}
	cable := func(a string, p int, b string, q int) {
		ports[a] += fmt.Sprintf("[%d] %q[%d] # \"\" lid 0 %s\n", p, b, q, link)
		ports[b] += fmt.Sprintf("[%d] %q[%d]\n", q, a, p)
	}
	var text strings.Builder
	for host := range 96 {
		name := fmt.Sprintf("node%02d mlx5_0", host)
		cable(name, 1, fmt.Sprint("leaf", host/12), host%12+1)
		fmt.Fprintf(&text, "Hca 1 %q\n%s", name, ports[name])
	}
	for up := range 96 {
		cable(fmt.Sprint("leaf", up/12), 13+up%12, fmt.Sprint("spine", up%12/3), 1+up/12*3+up%3)
	}
	for _, name := range strings.Fields("leaf0 leaf1 leaf2 leaf3 leaf4 leaf5 leaf6 leaf7 spine0 spine1 spine2 spine3") {
		fmt.Fprintf(&text, "Switch 24 %q\n%s", name, ports[name])
	}
	topology, err := testfabric.ParseTopology(strings.NewReader(text.String()))
	require.NoError(t, err)
	return testfabric.Config{Topology: topology}
}

func TestTopoDiffExitsWithOneOnlyOnADifference(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		good := saved(t, w.succeed("topo --format ibnetdiscover"))
		for _, source := range []string{"", "--direct", good} {
			assert.Equal(t, result{}, w.ibsa("topo --diff "+good+" "+source))
		}
		require.NoError(t, w.Degrade(leafGUID, 3, oneLane))
		w.SetLink(3, false)
		assert.Equal(t, result{
			status: cli.ExitFailed, err: "ibsa: 3 differences from " + good + "\n",
			out: "missing node node3 sim3 (CA 0x0200000000000500)\nslower cable leaf0[3] - node2 sim2[1]: was 4xEDR, is 1xEDR\n" +
				"missing cable leaf0[4] - node3 sim3[1]\n",
		}, w.ibsa("topo --diff "+good))
		assert.Equal(t, []any{"missing", "slower", "missing"}, column(t, w.ibsa("topo --format json --diff "+good).out, "change"))
		assert.Regexp(t, `^FROM.*\n5 +3 +3 +1 +Active +1xEDR +4xEDR +leaf0 +node2 sim2\n$`, w.succeed("topo --degraded"))
		assert.Contains(t, w.ibsa("topo --diff "+saved(t, "\n\nSwitch 8 nonsense")).err, "file: line 3: ")
	})
}

func TestTopoPrintsWhatItFoundAndFailsWhereANodeIsSilent(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.StopSM()
		w.SetNodeFaults(2, testfabric.Faults{Loss: 1})
		w.host.Terminal = true
		r := w.ibsa("topo --direct")
		assert.Equal(t, []int{cli.ExitFailed, 4}, []int{r.status, strings.Count(r.out, "\n")})
		assert.Regexp(t, `^\rfound 4 nodes \(0 s\).*\r +\ribsa: leaf0\[3\]: .*no reply.*\nibsa: 1 problem, `, r.err)
		all := objects(t, w.ibsa("topo --direct --json").out)
		assert.Equal(t, []any{"problem", leafGUID.String(), 3.0}, []any{all[7]["kind"], all[7]["node_guid"], all[7]["port_num"]})
	})
}

func TestTopoGivesNoLMCWithoutALID(t *testing.T) {
	out := offline(t, "topo --json "+saved(t, "Hca 1 \"a\"\n[1] \"b\" # lid 4 lmc 0\nHca 1 \"b\"\n[1] \"a\"")).out
	assert.Regexp(t, `"lid":4,"lmc":0,.*\n.*"lid":null,"lmc":null,`, out)
}

func TestTopoRefusesFlagsThatContradictEachOther(t *testing.T) {
	for _, flags := range []string{"a b", "a --direct", "--json --format dot", "--diff a --format dot", "a --degraded", "--window 0", "--format png"} {
		assert.Equal(t, cli.ExitUsage, offline(t, "topo "+flags).status, flags)
	}
}

func TestPictureOfAFatTreeIsSmallAndIsTheManuals(t *testing.T) {
	simulate(t, fatTree(t, "4xNDR"), func(w *world) {
		require.NoError(t, w.Degrade(w.GID(41).GUID(), 1, mad.Link{Lanes: 2, Speed: mad.NDR}))
		require.NoError(t, w.Degrade(0x200006, 23, mad.Link{Lanes: 4, Speed: mad.HDR}))
		dot := w.succeed("topo --format dot")
		assert.Equal(t, []int{3, 12 + 8 + 1, 8*4 + 1 + 8 + 1, 2},
			[]int{strings.Count(dot, "rank=same"), strings.Count(dot, "[label="), strings.Count(dot, " -- "), strings.Count(dot, " color=red")})
		assertGolden(t, "fat-tree.dot", dot)
	})
}

func TestNamesStayTextInEveryFormat(t *testing.T) {
	const name = `a"]; x -> {\N} &lt; <b>` + "\x1b[2J\\"
	file := saved(t, "Switch 1 \"s\" # \""+name+"\"\n[1] \"h\"\nHca 1 \"h\"\n[1] \"s\"\n")
	for _, format := range []string{"table", "json", "ibnetdiscover", "dot"} {
		assert.NotContains(t, offline(t, "topo "+file+" --format "+format).out, "\x1b", format)
	}
	if _, err := exec.LookPath("dot"); err != nil {
		t.Skip("the rest needs Graphviz")
	}
	cmd := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	cmd.Stdin = strings.NewReader(offline(t, "topo --format dot "+file).out)
	svg, err := cmd.Output()
	require.NoError(t, err)
	var picture struct {
		Texts []string `xml:"g>g>text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &picture))
	assert.Equal(t, []string{mad.Printable(name), "h"}, picture.Texts)
}

func TestNameMapReachesEveryCommandThatNamesNodes(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		names := " --node-name-map " + saved(t, leafGUID.String()+` "core"`+"\n0x0200000000000400 gpu7")
		for _, line := range []string{"topo", "topo --format ibnetdiscover", "query links", "query links to_name=core", "counters core/2"} {
			assert.Contains(t, w.succeed(line+names), "core", line)
		}
		watch := w.start("watch --trap port-down --json" + names)
		w.SetLink(2, false)
		settle(time.Second)
		out := watch().out
		assert.Equal(t, []any{"gpu7"}, column(t, out, "subject_name"), "though the SA has forgotten it")
		assert.Equal(t, []any{w.GID(2).GUID().String()}, column(t, out, "subject_port_guid"))
		assert.Contains(t, w.ibsa("topo --node-name-map "+saved(t, "core")).err, "file: it names no node")
		assert.Contains(t, w.ibsa("topo --node-name-map "+saved(t, "")).err, "file has no names in it")
	})
}

func TestNoticesDoNotWaitForAnSAThatWillNotNameNodes(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.SetFaults(testfabric.Faults{Class: mad.ClassSA, Attr: mad.AttrNodeInfo, Loss: 1}) // NodeRecord's number too
		watch := w.start("watch --trap port-up --json")
		for node := range 4 {
			require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(node))))
		}
		settle(2 * time.Second)
		out := watch().out
		assert.Len(t, column(t, out, "subject_gid"), 4)
		assert.Empty(t, column(t, out, "subject_name"))
	})
}

func TestSlowSACannotHoldBackABurstOfNotices(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		watch := w.start("watch --trap port-up --json")
		w.SetFaults(testfabric.Faults{Class: mad.ClassSA, Attr: mad.AttrNodeInfo, Delay: 200 * time.Millisecond})
		for i := range 40 {
			require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(i%4))))
		}
		settle(2 * time.Second)
		out := watch().out
		assert.Len(t, column(t, out, "subject_gid"), 40)
		assert.NotEmpty(t, column(t, out, "subject_name"))
	})
}

func TestWatchFetchesTheNodesOnlyForPortDownAndOnceTheSAAnswers(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.start("watch --trap group-created")()
		for _, e := range w.Log() {
			assert.NotEqual(t, sa.AttrNodeRecord, e.Attr)
		}
		w.SetFaults(testfabric.Faults{Class: mad.ClassSA, Loss: 1})
		watch := w.start("watch --trap port-down --json")
		settle(15 * time.Second)
		w.SetFaults(testfabric.Faults{})
		settle(time.Minute)
		w.SetLink(2, false)
		settle(time.Second)
		assert.Equal(t, []any{"node2 sim2"}, column(t, watch().out, "subject_name"))
	})
}

func TestField20EverySpeedIsShownAsItself(t *testing.T) {
	for _, speed := range []string{"QDR", "FDR10", "XDR"} {
		simulate(t, fatTree(t, "4x"+speed), func(w *world) {
			for _, line := range []string{"query ports lid=3", "query ports lid=3 --direct", "query ports lid=97 port_num=2", "topo", "topo --direct"} {
				assert.Equal(t, speed, column(t, w.succeed(line+" --json"), "speed")[0], line)
			}
			w.SetFaults(testfabric.Faults{Attr: mad.AttrMellanoxPortInfo, Loss: 1})
			if r := w.ibsa("query ports lid=3 --json"); speed != "XDR" {
				assert.Equal(t, []any{"unknown"}, column(t, r.out, "speed"))
				assert.Contains(t, r.err, "only a node can tell QDR from FDR10")
			}
		})
	}
}
