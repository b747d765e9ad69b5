package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/query"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestQueriesLeaveTheRunDirectoryAlone(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		for _, line := range []string{"ports", "query nodes", "path 3", "counters --all"} {
			assert.NotEmpty(t, w.succeed(line))
		}
		assert.Zero(t, w.clients)
	})
}

// Whether the SA or ibsa does the matching, a value that was printed finds the records that have it, and no other.
func TestEveryPrintedValueWorksAsAFilter(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.program()
		for _, k := range query.Kinds {
			query := "query " + k.Name + " --json --sm-key 1 "
			all := objects(t, w.succeed(query))
			require.NotEmpty(t, all, k.Name)
			last := all[len(all)-1]
			for key, value := range last {
				if n, ok := value.(float64); ok {
					value = fmt.Sprintf("%.0f", n)
				}
				filter := fmt.Sprint(key, "=", value)
				if _, isList := value.([]any); isList || key == "kind" || strings.Contains(filter, " ") {
					continue
				}
				found := objects(t, w.succeed(query+filter))
				assert.NotEmpty(t, found, "%s %s", k.Name, filter)
				for _, o := range found {
					assert.Equal(t, last[key], o[key], "%s %s", k.Name, filter)
				}
			}
		}
	})
}

func TestNoMatchIsNoFailure(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		assert.Equal(t, result{err: "ibsa: no nodes found\n"}, w.ibsa("query node num_ports=99"))
		assert.Equal(t, result{}, w.ibsa("query nodes lid=99 --json"))
	})
}

func TestDirectAgreesWithTheSAAndNeedsNone(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		want := w.succeed("query nodes lid=3") + w.succeed("query ports lid=3")
		w.PauseSM()
		assert.Equal(t, want, w.succeed("query nodes lid=3 --direct")+w.succeed("query ports lid=3 --direct"))
		assert.Contains(t, w.ibsa("query switches lid=3 --direct").err, "not a switch")
		assert.Len(t, objects(t, w.succeed("counters 3/1 --json")), 1)
	})
}

func TestField16KeysAreSentAndNeverPrinted(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		const key, onWire = "0x5345435245542121", "SECRET!!"
		for _, line := range []string{"query nodes --sm-key ", "query ports lid=3 --direct -v --m-key ", "doctor --sm-key ", "doctor --m-key "} {
			w.ResetLog()
			r := w.ibsa(line + key)
			assert.NotContains(t, r.out+r.err, key[2:], line)
			sent := false
			for _, e := range w.Log() {
				sent = sent || strings.Contains(string(e.Data), onWire)
			}
			assert.True(t, sent, line)
		}
		assert.Contains(t, w.ibsa("query nodes --sm-key 2").err, "when --sm-key is wrong")
		assert.NotContains(t, w.succeed("query sms --sm-key 1 -v"), "key")
	})
}

func TestTextFromTheFabricCannotDriveTheTerminal(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		_, err := w.program().RegisterService(w.t.Context(), ib.Service{ID: 1, Name: "a\x1b[2J\tb\n\u202e\u009b\xff"})
		require.NoError(t, err)
		for _, line := range []string{"query services", "query services -v", "query services --json", "status", "status --json"} {
			out := w.succeed(line)
			assert.Contains(t, out, "x1b[2J")
			for text := range strings.SplitSeq(out, "\n") {
				assert.Equal(t, mad.Printable(text), text, line)
			}
		}
	})
}

func TestOneBadArgumentLosesNoOtherResult(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		good := fmt.Sprintf(" %v %v", w.GID(2), w.GID(3).GUID())
		for line, key := range map[string]string{"path 99": "dlid", "path fe80::99": "dlid", "counters 99": "lid", "counters 99/1": "lid", "counters fe80::": "lid"} {
			r := w.ibsa(line + good + " --json")
			assert.Equal(t, cli.ExitFailed, r.status, line)
			assert.Equal(t, []any{float64(w.LID(2)), float64(w.LID(3))}, column(t, r.out, key), line)
			assert.Equal(t, 1, strings.Count(r.err, "\n"), r.err)
		}
	})
}

func TestCountersOfASwitchAreThoseOfAllItsPorts(t *testing.T) {
	simulate(t, testfabric.Config{Nodes: 100}, func(w *world) {
		ports := 0
		for _, node := range objects(t, w.succeed("query nodes --json")) {
			ports++
			if node["node_type"] == "Switch" {
				ports += int(node["num_ports"].(float64)) - 1
			}
		}
		assert.Equal(t, 200, ports)
		assert.Len(t, objects(t, w.succeed("counters --all --json")), ports)
		assert.Empty(t, w.succeed("counters --all --errors"))
	})
}

func TestProgressShowsOnlyOnATerminalWhenWorkIsLong(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.host.Terminal = true
		assert.Empty(t, w.ibsa("counters --all").err)
		w.SetFaults(testfabric.Faults{Delay: 400 * time.Millisecond})
		assert.Regexp(t, `^\rwaiting for the SA.*\rread 0 of 5 nodes \(1 s\).*\r +\r$`, w.ibsa("counters --all").err)
		w.host.Terminal = false
		assert.Empty(t, w.ibsa("counters --all").err)
	})
}

func TestWaitingQueryEndsAtItsTimeoutOrAnInterrupt(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.PauseSM()
		for _, line := range []string{"query nodes", "path 3", "counters --all", "join " + someGroup} {
			start := time.Now()
			r := w.ibsa(line + " --timeout 1")
			assert.Equal(t, cli.ExitFailed, r.status, line)
			assert.Contains(t, r.err, "--timeout", line)
			assert.Less(t, time.Since(start), 7*time.Second, line)
		}
		assert.Equal(t, result{status: cli.ExitFailed, err: "ibsa: interrupted\n"}, w.start("query nodes")())
	})
}
