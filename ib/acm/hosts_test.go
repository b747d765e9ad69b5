package acm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestField22HostsAsPeopleSaveThem(t *testing.T) {
	gid := mad.MustParseGID("fe80::1")
	for _, text := range []string{
		"node fe80::1", "\ufeffnode fe80::1\r\n", "# all\n\n\tNode\t FE80:0:0:0:0:0:0:1  # rack 2\n", "node\u00a0fe80::1\nnode fe80::1\n",
		"node fe80::1 0x000048", "node fe80::1 0x000048 0x80\n", "\xff\xfe" + strings.Join(strings.Split("node fe80::1\n", ""), "\x00") + "\x00",
		"# all\rnode fe80::1\r",
	} {
		h := parseHosts("hosts", strings.NewReader(text))
		assert.Equal(t, gid, h.gid("node"), text)
		assert.Len(t, h.namesOf(gid), 1, text)
		assert.Empty(t, h.warnings(), text)
	}
	for text, want := range map[string]string{
		"#\r\n#\rnode":            "hosts:3: a line needs",
		"node,fe80::1":            "hosts:1: a line needs",
		"node 0x0002c90300a1b2c3": "that is a GUID",
		"n\x00o\x00 fe80::1":      "printable UTF-8",
	} {
		h := parseHosts("hosts", strings.NewReader(text))
		assert.Zero(t, h.gid("node"), text)
		assert.Empty(t, h.namesOf(gid), text)
		assert.Contains(t, h.warnings()[0], want)
	}
}

func FuzzHosts(f *testing.F) {
	f.Add("node fe80::1 # one\n192.0.2.1 fe80::2\n")
	f.Fuzz(func(t *testing.T, text string) {
		h := parseHosts("hosts", strings.NewReader(text))
		for _, names := range h.names {
			for _, name := range names {
				assert.Less(t, len(name), addressSize)
				assert.Equal(t, mad.Printable(name), name)
			}
		}
	})
}

func TestLastLineOfANameCountsAndEachUnusedLineIsAWarning(t *testing.T) {
	h := parseHosts("hosts", strings.NewReader("node fe80::1\nbad\nnode fe80::2\n"))
	assert.Equal(t, mad.MustParseGID("fe80::2"), h.gid("node"))
	assert.Empty(t, h.namesOf(mad.MustParseGID("fe80::1")))
	assert.Equal(t, []string{
		"hosts:2: a line needs a name and a GID, with spaces between them", "hosts:3: node has another GID on line 1, which is not used",
	}, h.warnings())

	warnings := parseHosts("hosts", strings.NewReader(strings.Repeat("bad\n", 150))).warnings()
	require.Len(t, warnings, 101)
	assert.Equal(t, "50 more lines of the hosts file are not used", warnings[100])
}

func TestLinesWithIPAddressesShareOneWarning(t *testing.T) {
	h := parseHosts("hosts", strings.NewReader("node fe80::1\n192.0.2.1 fe80::1\nfe80::200:0:0:1 fe80::1\n192.0.2.1 fe80::2\n"))
	assert.Equal(t, []string{"node"}, h.namesOf(mad.MustParseGID("fe80::1")))
	require.Len(t, h.warnings(), 1)
	assert.Contains(t, h.warnings()[0], "an IP address (3) are not used")
}
