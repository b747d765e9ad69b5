package main

import (
	stdflag "flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/query"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var update = stdflag.Bool("update", false, "rewrite testdata; in json.golden, keys may only be added")

// tour runs every command, and returns the transcript.
func tour(t *testing.T, format string) string {
	var b strings.Builder
	simulate(t, testfabric.Config{Nodes: 3}, func(w *world) {
		record := func(line string, r result) { fmt.Fprintf(&b, "$ ibsa %s\n%s%s\n", line+format, r.out, r.err) }
		show := func(lines ...string) {
			for _, line := range lines {
				record(line, w.ibsa(line+format))
			}
		}
		show("doctor", "ports", "path 3", "counters", "counters 3", "status")
		p := w.program()
		show("status")
		for _, k := range query.Kinds {
			show("query " + k.Name + " --sm-key 1")
		}
		show("topo", "trace node2", "trace node0 node2 --interval 1 --direct", "check --ports 1 --peer node2 -v")
		p.Kill()
		show("gc")

		lines := []string{"agent", "join --create --qkey 0x1234 " + someGroup, "service --id 0x1000 --name metadata", "watch"}
		var running []func() result
		for _, line := range lines {
			running = append(running, w.start(line+format))
		}
		changed := testfabric.SubjectNotice(sa.TrapPortChanged, w.GID(2))
		changed.Details = [54]byte{3: 3, 11: 2}
		require.NoError(t, w.RaiseTrap(changed))
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(sa.TrapPortUp, w.GID(2))))
		settle(time.Second)
		record("watch", running[3]())
		w.SetLink(here, false)
		settle(5 * time.Second)
		w.SetLink(here, true)
		settle(time.Minute)
		for i := 2; i >= 0; i-- {
			r := running[i]()
			r.err = "" // the agent's log is no promise
			record(lines[i], r)
		}
		show("selftest")
	})
	transcript := strings.ReplaceAll(b.String(), filepath.Base(os.Args[0]), "program")
	for _, unsteady := range [][2]string{
		{`\d\d:\d\d:\d\d\.\d{9}Z`, "00:00:00.000000000Z"}, {`(?m)^\d\d:\d\d:\d\d\.\d{3}`, "00:00:00.000"},
		{`ff12:4d44:[0-9a-f:]+`, "ff12:4d44:ffff::1"}, {`(took |service_id":"|service_id +)0x02[0-9a-f]{14}`, "${1}0x0200000000000001"},
		{`\(devel\) \(.*?\)`, "v1 (go)"}, {`(left the group )\w+`, "${1}0s"}, {`(seconds":|seconds +)[\d.]+`, "${1}0"},
		{`("pid":)\d+`, "${1}1"}, {`("error":"| lost: )[^"\n]+`, "${1}why"}, {`\d+( program)`, "1$1"},
		{`("epoch":"|"requests":"|requests |"act_count":|"port_(?:unicast_)?(?:xmit|rcv)_(?:data|pkts)":")\d+`, "${1}0"},
	} {
		transcript = regexp.MustCompile(unsteady[0]).ReplaceAllString(transcript, unsteady[1])
	}
	return strings.Join(slices.Compact(strings.Split(transcript, "\n")), "\n") // a loss may have several causes in turn
}

func assertGolden(t *testing.T, name, got string) {
	file := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(got), 0o644))
	}
	want, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, string(want), got)
}

func TestJSONIsFrozen(t *testing.T) { assertGolden(t, "json.golden", tour(t, " --json")) }

func TestTextIsAligned(t *testing.T) { assertGolden(t, "text.golden", tour(t, "")) }
