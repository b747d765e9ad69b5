package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/counters"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/query"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// offline runs on a host with nothing in it, so that touching it would panic.
func offline(t *testing.T, line string) result { return runOn(t.Context(), &tool.Host{}, nil, line) }

func TestBadUsageSaysWhatToDoAndTouchesNothing(t *testing.T) {
	for line, want := range map[string]string{
		"":                                 "Usage: ibsa COMMAND",
		"statsu":                           "did you mean status?",
		"help jion":                        "did you mean join?",
		"frobnicate":                       "choose from doctor, check, ports",
		"status --prot x":                  "did you mean --port PORT?",
		"status --port":                    "--port needs a value",
		"status --port --json":             "--port needs a value",
		"status --port a --port b":         "given twice",
		"status mlx5_0":                    "no arguments",
		"status --create":                  "status does not take --create\nTry ibsa status --help.",
		"gc --timeout soon":                "such as 500ms",
		"gc --timeout 0":                   "more than 0",
		"join":                             "give the MGID",
		"join fe80::1":                     "starts with ff",
		"join ff12::zz":                    "invalid GID",
		"join ff12::1 --qkey 1":            "add --create",
		"join --create --qkey 80010000":    "decimal or hex",
		"join --create --qkey 0x100000000": "0 to 0xffffffff",
		"join --create --mtu 1500":         "2048 or 4096",
		"join ff12::1 --state fool":        "FullMember",
		"service --name x":                 "both --id and --name",
		"watch --trap prot-up":             "did you mean port-up?",
		"watch --trap 0":                   "no trap 0",
		"query":                            "say what to list",
		"query nods":                       "did you mean nodes?",
		"query nodes 3":                    "FIELD=VALUE",
		"query nodes desc=x":               "did you mean node_description?",
		"query nodes lid=1 lid=2":          "given twice",
		"query nodes node_type=swich":      "did you mean Switch?",
		"query services data8=1":           "a list cannot",
		"query nodes --direct":             "lid=3",
		"query links --direct":             "nodes, ports, switches and routes",
		"query nodes --m-key 1":            "goes with --direct",
		"path":                             "give a destination",
		"path 0xnode":                      "invalid LID",
		"path 0":                           "names no port",
		"path 0012":                        "ambiguous",
		"counters 3/300":                   "0 to 0xff",
		"counters 3 --all":                 "either",
	} {
		r := offline(t, line)
		assert.Equal(t, cli.ExitUsage, r.status, line)
		assert.Contains(t, r.err, want, line)
		assert.Empty(t, r.out, line)
	}
}

func TestEveryCommandHasHelpWithExamplesThatParse(t *testing.T) {
	for _, c := range commands {
		assert.Contains(t, offline(t, "--help").out, "\n  "+c.name+" ")
		assert.NotEmpty(t, c.examples)
		for _, line := range []string{"help " + c.name, c.name + " -h", "--help " + c.name, c.name + " help"} {
			assert.Equal(t, result{out: help(c)}, offline(t, line))
		}
		for _, example := range c.examples {
			o, err := parseOptions(strings.Fields(example + " --run-dir /x --json"))
			require.NoError(t, err, example)
			assert.Same(t, c, o.command)
			assert.Contains(t, help(c), "ibsa "+example)
		}
	}
}

func TestFlagsGoAnywhere(t *testing.T) {
	want, err := parseOptions(strings.Fields("join --port p --run-dir d --json --create a b"))
	require.NoError(t, err)
	for _, line := range []string{
		"--port p --run-dir d --json --create join a b", "join a b --port=p --rundir=d --json --create", "-json join a -port p b --create -run_dir d --port p",
	} {
		got, err := parseOptions(strings.Fields(line))
		require.NoError(t, err)
		assert.Equal(t, want, got, line)
	}
}

func assertSpellings[T any](t *testing.T, parse func(string) (T, error), want T, spellings ...string) {
	t.Helper()
	for _, text := range spellings {
		got, err := parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestCommonSpellingsMeanTheSame(t *testing.T) {
	const guid = 0x0002c90300a1b2c3
	assertSpellings(t, tool.Unsigned[uint64](64), guid, "0x0002c90300a1b2c3", "0X2C90300A1B2C3", "0002c90300a1b2c3", "0002:c903:00a1:b2c3", "\ufeff0x2c90300a1b2c3\r\n")
	assertSpellings(t, tool.Unsigned[uint32](32), 0xb1b, "2843", "0xb1b", "00000B1B")
	assertSpellings(t, tool.ParseAddress, tool.Address{LID: 26}, "26", "0x1a", "0x001A", " 26 ")
	assertSpellings(t, tool.ParseAddress, tool.Address{GUID: guid}, "0x0002c90300a1b2c3", "0x2c90300a1b2c3", "0002:c903:00a1:b2c3", "00:02:c9:03:00:a1:b2:c3")
	assertSpellings(t, tool.ParseAddress, tool.Address{GID: mad.MakeGID(0xfe80<<48, guid)},
		"fe80::2:c903:a1:b2c3", "FE80:0000:0000:0000:0002:C903:00A1:B2C3", "0xfe800000000000000002c90300a1b2c3")
	assertSpellings(t, tool.ParseDuration, 90*time.Second, "90", "90s", "90 S", "1m30s", "1.5m")
	assertSpellings(t, tool.ParseMTU, sa.MTU4096, "4096", "4k", "4K")
	assertSpellings(t, tool.ParseRate, sa.Rate100, "100", "100G", "100 Gb/s", "100gbps")
}

func TestKeyCanComeFromAFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(file, []byte("\ufeff0x5ec2e7\r\n"), 0o600))
	assertSpellings(t, tool.ParseKey, 0x5ec2e7, "@"+file, "0x5ec2e7")
}

func TestField16MistypedKeysAreNotEchoed(t *testing.T) {
	for _, line := range []string{
		"query nodes --sm-key 0xdeadbeefz", "query nodes --m-key=0xdeadbeef0000000000", "query nodes --sm-kye=0xdeadbeef", "query nodes --sm-keydeadbeef",
		"query nodes --sm-key:0xdeadbeef", "query nodes --sm-key 0xdeadbeef --sm-key 1", "status --sm-key 0xdeadbeef", "doctor 0xdeadbeef",
		"query nodes 0xdeadbeef", "query nodes --sm-key @0xdeadbeef", "query ports mkey=0xdeadbeef", "query nodes --port --sm-key 0xdeadbeef",
	} {
		r := offline(t, line)
		assert.Equal(t, cli.ExitUsage, r.status, line)
		assert.NotContains(t, r.out+r.err, "deadbeef", line)
	}
}

func FuzzCommandLine(f *testing.F) {
	for _, c := range commands {
		for _, example := range c.examples {
			f.Add(example)
		}
	}
	f.Fuzz(func(t *testing.T, line string) {
		o, err := parseOptions(strings.Split(strings.ReplaceAll(line, "@", ""), " ")) // which would read files
		if err == nil {
			_, _ = tool.ParseList(o.Args, counters.ParseTarget)
			_, _, err = query.ParseQuery(&tool.Tool{Options: &o.Options})
		}
		var report strings.Builder
		cli.Report(&report, "ibsa", err)
		for line := range strings.SplitSeq(report.String(), "\n") {
			require.Equal(t, mad.Printable(line), line)
		}
	})
}
