package topology_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// sample is shared with the test fabric, whose tests also pin the encodings, each kind of bad line, and the limits.
func sample(t testing.TB) string {
	text, err := os.ReadFile("../../internal/testfabric/testdata/small.ibnetdiscover")
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

func TestWhatIsReadIsWrittenAsItWas(t *testing.T) {
	assert.Equal(t, records(sample(t)), records(written(t, read(t, sample(t)))))
}

func TestRealClusterComesThroughUnchanged(t *testing.T) {
	text, err := os.ReadFile("../../../shared/outside/ndr-cluster.ibnetdiscover")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs ../shared/outside/ndr-cluster.ibnetdiscover beside the repository")
	}
	require.NoError(t, err)
	g := read(t, string(text))
	require.Len(t, g.Nodes, 622)
	assert.Equal(t, records(string(text)), records(written(t, g)))
	assert.Equal(t, g, read(t, written(t, g)))
}

// dialects are files that ibsim loads, with the addresses and links that it gives them. A link that the file leaves open
// is unknown here.
var dialects = map[string][]string{
	`Switch 4 "edge"
[1] "alpha"[1]
[2] "beta"

Hca 2 "alpha"
[1] "edge"[1]

Hca 1 "beta"
[1] "edge"[2]
`: {"edge[1] 0x200000 0 alpha[1] 0x100001 0 ?????", "edge[2] 0x200000 0 beta[1] 0x100004 0 ?????"},

	`switchguid=0xa00(a00)
Switch	4 "S-0000000000000a00"		# "edge"
[1]	"H-0000000000000b00"[1](b01) 		# "alpha" lid 0 4xEDR

caguid=0xb00
Ca	1 "H-0000000000000b00"		# "alpha"
[1](b01) 	"S-0000000000000a00"[1]		# lid 0 lmc 0 "edge" lid 0 4xEDR
`: {"edge[1] 0xa00 0 alpha[1] 0xb01 0 4xEDR"},

	`width=3
speed=7
hcaguids=0x5000
switchguids=4096
Switch 4 "S-1" # top of rack base port 0 lid 9 lmc 0
[1] "H-1"[1] w=1
[3] "H-2"[1] s=3

Hca 1 "H-1"
[1] "S-1"[1] # lid 4 lmc 0

hcaguids+0x100
Hca 1 "H-2"
[1] "S-1"[3]
`: {"top of rack[1] 0x1000 9 H-1[1] 0x5001 4 1xQDR", "top of rack[3] 0x1000 9 H-2[1] 0x5101 0 4xDDR"},
}

func describeCables(g *topology.Graph) (lines []string) {
	for _, c := range g.Cables {
		lines = append(lines, fmt.Sprintf("%v %#x %v %v %#x %v %v", c.A, c.A.GUID, c.A.LID, c.B, c.B.GUID, c.B.LID, c.Link))
	}
	return lines
}

func TestField22DialectsThatIbsimLoadsAreRead(t *testing.T) {
	for text, want := range dialects {
		g := read(t, text)
		assert.Equal(t, want, describeCables(g))
		assert.Equal(t, g, read(t, written(t, g)))
	}
}

func TestWhatCannotBeReadIsRefusedWithItsLineAndWhatToDo(t *testing.T) {
	for text, says := range map[string]string{
		"":                                  "describes no node",
		"H\x00c\x00a\x00":                   "describes no node; it must be UTF-8, or UTF-16 with a byte-order mark; line 1",
		"#\ninclude \"/etc/passwd\"":        "line 2: .*needs ibsim itself",
		"do Unlink \"a\"":                   "line 1: .*needs ibsim itself",
		"Hca 1 \"a\"\nHca 1 \"a\"":          `line 2: node "a" was already described on line 1`,
		"Hca 1 \"a\"\n[1] \"a\"":            "line 2: .*does not lead back",
		"Hca 1 \"a\"\n[1] \"\x1bcb\"":       `line 2: node "\\x1bcb" is never described`,
		"Hca 1 \"a\"\n[1] \"b\" w=99":       "line 2: w= 99",
		"# Topology file:\nCa 1 \"H-0100\"": "line 2: .*edited by hand",
	} {
		g, err := topology.Read(strings.NewReader(text))
		assert.Nil(t, g)
		assert.Regexp(t, says, err)
	}
}

func TestField22WhatATerminalAddsIsSkippedAndListed(t *testing.T) {
	want := read(t, sample(t))
	g := read(t, "=~=~=~= PuTTY log =~=~=~=\r\n\x1b]0;root@a:~\a\x1b[?2004h[root@a ~]# ibnetdiscover\r\n\x1b[?2004l"+
		sample(t)+"[1]+  Done  sleep 5\nswitch-1 (config) # ")
	assert.Equal(t, []string{
		`line 1: "=~=~=~= PuTTY log =~=~=~=" is no part of a topology`, `line 2: "[root@a ~]# ibnetdiscover" is no part of a topology`,
		`line 39: "[1]+  Done  sleep 5" is no part of a topology`, `line 40: "switch-1 (config) #" is no part of a topology`,
	}, texts(g.Skipped))
	g.Skipped = nil
	assert.Equal(t, want, g)
	assert.Equal(t, want, read(t, strings.ReplaceAll(sample(t), "\t", "")), "some terminals lose tabs")

	_, err := topology.Read(strings.NewReader(strings.Repeat("y\n", 1<<17)))
	assert.ErrorContains(t, err, "more than 65536 lines cannot be used")
}

func TestWarningOfIbnetdiscoversIsAProblem(t *testing.T) {
	for _, warning := range []string{
		"src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,7 Attr 0x11:0) bad status 110; Connection timed out",
		"ibwarn: [812] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,7)",
	} {
		g, err := topology.Read(strings.NewReader(warning + "\n" + sample(t)))
		require.ErrorIs(t, err, topology.ErrProblems)
		assert.ErrorContains(t, err, "line 1: ibnetdiscover may have missed a node")
		assert.Empty(t, topology.Compare(read(t, sample(t)), g))
	}
}

func TestFileCutAtAnyByteIsNeverTakenForAWholeOne(t *testing.T) {
	text := strings.TrimSpace(sample(t))
	for n := range len(text) {
		for _, prompt := range []string{"", "\n[root@a ~]# "} {
			_, err := topology.Read(strings.NewReader(text[:n] + prompt))
			require.Error(t, err, "%d bytes", n)
		}
	}
}

func TestSavedSubnetWithARepeatedLIDIsReadAndItsProblemListed(t *testing.T) {
	g, err := topology.Read(strings.NewReader(strings.Replace(sample(t), "lid 8 lmc 0", "lid 5 lmc 0", 1)))
	require.ErrorIs(t, err, topology.ErrProblems)
	require.ErrorIs(t, err, topology.ErrDuplicate)
	assert.Len(t, g.Nodes, 4)
	assert.ErrorContains(t, err, "line 36")
}

func TestNameCannotAddLinesToTheText(t *testing.T) {
	g := read(t, sample(t))
	g.Rename(map[mad.GUID]string{g.Nodes[2].GUID: "x\" lid 9 lmc 0\ndo Quit\r\x1b[0m\xff w=0"})
	again := read(t, written(t, g))
	assert.Equal(t, `x" lid 9 lmc 0 do Quit  [0m  w=0`, again.Nodes[2].Name)
	assert.Equal(t, mad.LID(4), again.Nodes[2].Port(1).LID)
	assert.Empty(t, topology.Compare(g, again))
	assert.Equal(t, mad.Printable(g.Nodes[2].Name), g.Nodes[2].String())
}

func FuzzRead(f *testing.F) {
	f.Add(sample(f))
	for text := range dialects {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, err := topology.Read(strings.NewReader(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		again := read(t, written(t, g))
		require.Empty(t, topology.Compare(g, again))
		require.Len(t, again.Cables, len(g.Cables))
	})
}

const nameMap = `# switches
0x0200000000001000 "rack 4 #1"	# a comment
  0X200000000002000	rack 5 # not quoted
0200:0000:0000:0100 "alpha"
0x0200000000000100 "alpha"
0x99 "not in this subnet"
`

func TestNameMapRenamesNodesAndKeepsTheirDescriptions(t *testing.T) {
	for _, text := range []string{nameMap, "\uFEFF" + strings.ReplaceAll(nameMap, "\n", "\r\n")} {
		names, err := topology.ReadNames(strings.NewReader(text))
		require.NoError(t, err)
		g := read(t, sample(t))
		g.Rename(names)
		assert.Equal(t, []string{"rack 4 #1", "rack 5", "alpha", `the "old" one`}, texts(g.Nodes))
		assert.Equal(t, "leaf #1", g.Nodes[0].Description)
	}
}

// sloppyNames are lines for which infiniband-diags has a name, and that name, for the node with GUID 0x100.
var sloppyNames = map[string]string{
	"0x100 \"first\"\n0x100 \"second\"": "first",
	"256 \"decimal\"":                   "decimal",
	"0x100 \"never closed":              "never closed",
	"0x100 \"rack 4\" row 2":            "rack 4",
	"0x100\n0x100 \"later\"":            "later",
	"0x100 " + strings.Repeat("n", 200): strings.Repeat("n", 200),
}

func TestField22NameMapGivesTheNamesThatInfinibandDiagsDoes(t *testing.T) {
	for text, want := range sloppyNames {
		names, _ := topology.ReadNames(strings.NewReader(text))
		assert.Equal(t, map[mad.GUID]string{0x100: want}, names, text)
	}
}

func TestNameMapListsEachLineThatItSkips(t *testing.T) {
	names, err := topology.ReadNames(strings.NewReader("0x1 a\n0x1 b\nleaf 0x2\n\n0x3 # spare\n0x4 d\n0x1 a"))
	assert.Equal(t, map[mad.GUID]string{1: "a", 4: "d"}, names)
	var skipped topology.SkippedLines
	require.ErrorAs(t, err, &skipped)
	require.Len(t, skipped, 3)
	for i, says := range []string{`^line 2: .*"b" here, but keeps the name "a" from line 1`, "^line 3: .*a line reads like", "^line 5: .*no name"} {
		assert.Regexp(t, says, skipped[i])
	}

	names, err = topology.ReadNames(strings.NewReader(sample(t)))
	assert.Nil(t, names)
	assert.ErrorContains(t, err, "it names no node")
	assert.NotErrorAs(t, err, &skipped)
}

func FuzzReadNames(f *testing.F) {
	f.Add(nameMap)
	f.Fuzz(func(t *testing.T, text string) {
		names, err := topology.ReadNames(strings.NewReader(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
		}
		for _, name := range names {
			require.NotEmpty(t, name)
			require.NotContains(t, name, "\n")
		}
	})
}
