package testfabric_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/small.ibnetdiscover")
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

func parse(t *testing.T, text string) *testfabric.Topology {
	t.Helper()
	topology, err := testfabric.ParseTopology(strings.NewReader(text))
	require.NoError(t, err)
	return topology
}

func TestTopologyIsReadFieldByField(t *testing.T) {
	devices := parse(t, sample(t)).Devices
	require.Len(t, devices, 4)
	assert.Equal(t, testfabric.Device{
		Type: mad.NodeCA, GUID: 0x200000000000100, SystemImageGUID: 0x200000000000100, VendorID: 0x2c9, DeviceID: 0x101b,
		Description: "alpha mlx5_0", NumPorts: 2, Links: []testfabric.Link{
			{Port: 1, Endpoint: testfabric.Endpoint{GUID: 0x200000000000101, LID: 4, LMC: 1}, Peer: 0, PeerPort: 1, Lanes: 4, Speed: testfabric.HDR},
			{Port: 2, Endpoint: testfabric.Endpoint{GUID: 0x200000000000102}, Peer: 1, PeerPort: 1, Lanes: 2, Speed: testfabric.HDR},
		},
	}, devices[2])
	assert.Equal(t, `the "old" one`, devices[3].Description)
	assert.Equal(t, []any{"leaf #1", true, testfabric.Endpoint{GUID: 0x200000000001000, LID: 20}},
		[]any{devices[0].Description, devices[0].EnhancedPort0, devices[0].Port0})
}

// savedAs returns a text in the forms that editors, shells and other options of ibnetdiscover give it.
func savedAs(text string) map[string]string {
	wide := func(order binary.ByteOrder, units any) string {
		b, _ := binary.Append(nil, order, units)
		return string(b)
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	marked := []rune("\uFEFF" + crlf)
	return map[string]string{
		"CRLF":        crlf,
		"CR":          strings.ReplaceAll(text, "\n", "\r"),
		"UTF-8 mark":  string(marked),
		"UTF-16LE":    wide(binary.LittleEndian, utf16.Encode(marked)),
		"UTF-16BE":    wide(binary.BigEndian, utf16.Encode(marked)),
		"no last end": strings.TrimSpace(text),
		"pasted":      strings.NewReplacer("\t", " \u00a0 ", "\n", "  \n    ").Replace(text),
		"coloured":    strings.ReplaceAll(text, "\n", "\x1b[0m\n\x1b[1;32m"),
		"--full":      strings.ReplaceAll(text, "DR\n", "DR s=4 w=2 v=4\n"),
	}
}

func TestTopologyIsTheSameHoweverItWasSaved(t *testing.T) {
	want := parse(t, sample(t))
	for name, text := range savedAs(sample(t)) {
		assert.Equal(t, want, parse(t, text), name)
	}
	grouped := "Chassis 1 (guid 0x5)\nHostname: x\nNon-Chassis Nodes\n" + strings.ReplaceAll(sample(t), "[8]", "[8][ext 3]")
	assert.Equal(t, want, parse(t, grouped))
	assert.Equal(t, want, parse(t, strings.ReplaceAll(sample(t), "lid 0 ", "lid 65535 ")))
}

func TestBadLineIsAnErrorWithItsNumber(t *testing.T) {
	for _, c := range []struct {
		old, new string
		line     int
		says     string
	}{
		{"devid=0xd2f0", "devid\x1bjunk", 7, `"devid\x1bjunk" is not`},
		{"devid=0xd2f0", "devid=0x10000", 7, "16 bits"},
		{"Switch\t8", "Switch\t300", 10, "8 bits"},
		{"Switch\t8", "Switch\t7", 13, "ports 1 to 7"},
		{"Switch\t8", "#", 11, "no Switch, Ca or Rt line"},
		{" enhanced port 0 lid 20 lmc 0", "", 10, "a switch's line"},
		{"switchguid=0x200000000001000", "switchguid=0x5", 10, "lines above"},
		{"lid 4 4xHDR", "lid 4 4xHD", 11, `"HD" is none of`},
		{"lid 4 4xHDR", "lid 4 3xHDR", 11, "width"},
		{"[2]\t", "[1]\t", 12, "twice"},
		{`"S-0200000000002000"[7]`, `"S-0200000000003000"[7]`, 13, "never described"},
		{`"S-0200000000002000"[7]`, `"S-0200000000002000"[6]`, 13, "does not lead back"},
		{"lid 8 lmc 0", "lid 5 lmc 0", 36, "LID 5, as another port does"},
		{"lid 4 lmc 1", "lid 3 lmc 1", 28, "not a unicast base LID"},
		{"port 0 lid 21", "port 0 lid 20", 19, "LID 20, as another"},
		{"\n[1](200000000000201)", "\n[1](200000000000101)", 36, "GUID 0x0200000000000101, as another"},
		{"\n[1](200000000000201)", "\n[1]", 36, "its own GUID"},
		{"caguid=0x200000000000200\nCa\t1 \"H-0200000000000200", "\nCa\t1 \"H-0200000000000100", 35, "on line 27"},
		{"lid 20 4xFDR\n", "lid 20 4xFDR\nvendid=0x1\n", 37, "ends before"},
		{"devid=0xd2f0", strings.Repeat("x", 5000), 7, "longer than 4096"},
	} {
		for form, text := range savedAs(strings.Replace(sample(t), c.old, c.new, 1)) {
			_, err := testfabric.ParseTopology(strings.NewReader(text))
			var syntax *testfabric.SyntaxError
			require.ErrorAs(t, err, &syntax, "%s: %+v", form, c)
			require.ErrorContains(t, err, fmt.Sprintf("line %d: ", c.line), form)
			require.ErrorContains(t, err, c.says, form)
		}
	}
}

func TestTopologyCutShortIsNeverTakenForASmallerOne(t *testing.T) {
	text := strings.TrimSpace(sample(t))
	for n := range len(text) {
		_, err := testfabric.ParseTopology(strings.NewReader(text[:n]))
		require.Error(t, err, "%d bytes", n)
	}
}

type endless struct{}

func (endless) Read(b []byte) (int, error) { return len(b), nil }

func TestEndlessTopologyIsRefused(t *testing.T) {
	_, err := testfabric.ParseTopology(endless{})
	require.ErrorContains(t, err, "longer than 64 MiB")
}

func FuzzParseTopology(f *testing.F) {
	f.Add(sample(f))
	f.Add(savedAs(sample(f))["UTF-16LE"])
	f.Fuzz(func(t *testing.T, text string) {
		topology, err := testfabric.ParseTopology(strings.NewReader(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\x1b")
			return
		}
		simulate(t, testfabric.Config{Topology: topology}, func(t *testing.T, f *testfabric.Fabric) {
			p := newPeer(t, f.Port(0))
			require.Len(t, table(p, 0, sa.NodeRecord{}), f.Nodes()+topology.Count(mad.NodeSwitch))
			require.NotEmpty(t, table(p, 0, sa.PortInfoRecord{}))
			require.Zero(t, len(table(p, 0, sa.LinkRecord{}))%2)
		})
	})
}

func TestRealClusterBecomesAFabric(t *testing.T) {
	text, err := os.ReadFile("../../../shared/outside/ndr-cluster.ibnetdiscover")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs ../shared/outside/ndr-cluster.ibnetdiscover beside the repository")
	}
	require.NoError(t, err)
	topology := parse(t, string(text))
	require.Equal(t, []int{582, 40}, []int{topology.Count(mad.NodeCA), topology.Count(mad.NodeSwitch)})
	for name, saved := range savedAs(string(text)) {
		require.Equal(t, topology, parse(t, saved), name)
	}
	simulate(t, testfabric.Config{Topology: topology}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		assert.Len(t, table(p, 0, sa.NodeRecord{}), 622)
		assert.Len(t, table(p, 0, sa.SwitchInfoRecord{}), 40)
		assert.Len(t, table(p, 0, sa.PortInfoRecord{}), 582+40*66)
		assert.Len(t, table(p, 0, sa.LinkRecord{}), strings.Count(string(text), "\n["))
		assert.Equal(t, "a08-p1-dgx-04-c01 mlx5_5", expect(p, 0, get, 0x1, sa.NodeRecord{LID: 647}).NodeDescription)
		assert.Equal(t, sa.Rate400, expect(p, 0, get, 0x30, path{SLID: p.lid, DLID: 647}).Rate)
	})
}

// The real ibnetdiscover's output, in each form that is accepted, describes the lab as OpenSM does.
func TestLabIbnetdiscoverOutputMatchesOpenSM(t *testing.T) {
	lab.Require(t)
	names := func(p *peer) (out []string) {
		for _, n := range table(p, 0, sa.NodeRecord{}) {
			i := n.NodeInfo
			out = append(out, fmt.Sprint(n.LID, n.NodeDescription, i.NodeType, i.NumPorts, i.NodeGUID, i.PortGUID, i.SystemImageGUID, i.VendorID, i.DeviceID))
		}
		return out
	}
	genuine := on(t, openSM{}, 1)
	for _, flags := range [][]string{nil, {"--grouping"}, {"--full"}} {
		f := testfabric.New(testfabric.Config{Topology: parse(t, lab.Run(t, "ibnetdiscover", append(flags, "-C", lab.Device(1))...))})
		copied := newPeer(t, f.Port(0))
		assert.ElementsMatch(t, names(genuine), names(copied))
		assert.ElementsMatch(t, table(genuine, 0, sa.LinkRecord{}), table(copied, 0, sa.LinkRecord{}))
		require.NoError(t, f.Close())
	}
}
