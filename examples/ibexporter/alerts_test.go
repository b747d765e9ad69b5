package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Each story lasts so many minutes, with a scrape in each. Its event comes in the third.
const storyMinutes = 14

// An alertStory is something that happens to a simulated fabric, and the alerts that fire at the end.
type alertStory struct {
	before, event func(*world)
	// firing has a selector of ALERTS for each alert.
	firing []string
}

func (w *world) degrade(node int, lanes uint8) {
	require.NoError(w.t, w.Degrade(w.GID(node).GUID(), 1, mad.Link{Lanes: lanes, Speed: mad.EDR}))
}

func (w *world) count(counter mad.Counter, n uint64) {
	require.NoError(w.t, w.SetCounter(w.GID(2).GUID(), 1, counter, n))
}

const (
	toNode2  = `node_name="leaf0",port="3",peer_node_name="node2 sim2"`
	toHere   = `node_name="leaf0",port="2",peer_node_name="node1 sim1"`
	thisPort = `instance="host1",port="sim1:1"`
)

var alertStories = map[string]alertStory{
	"healthy, with a spare port, an adapter that is slower as built, old errors and congestion": {
		before: func(w *world) { w.SetLink(3, false); w.degrade(2, 2); w.count(mad.SymbolErrorCounter, 9) },
		event:  func(w *world) { w.count(mad.PortXmitWait, 1<<40); w.count(mad.PortXmitDiscards, 50) },
	},
	"a link goes down": {event: func(w *world) { w.SetLink(2, false) }, firing: []string{`alertname="IBLinkDown",` + toNode2}},
	"a link stays in Init": {
		event:  func(w *world) { w.StopSM(); w.SetLink(2, false); w.SetLink(2, true) },
		firing: []string{`alertname="IBLinkDown",` + toNode2, `alertname="IBFabricIncomplete"`},
	},
	"a link comes back between two scrapes": {
		event:  func(w *world) { w.SetLink(2, false); w.SetLink(2, true); time.Sleep(time.Second) },
		firing: []string{`alertname="IBLinkWentDown",` + toNode2},
	},
	"a link gets slower": {
		event:  func(w *world) { w.degrade(here, 1) },
		firing: []string{`alertname="IBLinkSlower",` + toHere, `alertname="IBHostPortSlower",` + thisPort},
	},
	"a link counts errors": {
		event:  func(w *world) { w.count(mad.PortRcvErrors, 3); w.hostErrors = 1 },
		firing: []string{`alertname="IBLinkErrors",node_name="node2 sim2"`, `alertname="IBHostPortErrors",` + thisPort},
	},
	"a counter is full": {
		event:  func(w *world) { w.count(mad.SymbolErrorCounter, 1e6) },
		firing: []string{`alertname="IBLinkCounterFull",node_name="node2 sim2"`},
	},
	"a node is renamed": {event: func(w *world) { w.names[0x0200000000000400] = "gpu7" }},
	"a plane goes down": {
		event:  func(w *world) { w.planes[1].State = mad.PortDown },
		firing: []string{`alertname="IBHostPortDown",plane="smi1:2",` + thisPort},
	},
	"the exporter's own link goes down, which says nothing of the others": {
		before: func(w *world) {
			program, err := w.openClient(w.t.Context(), "", "")
			require.NoError(w.t, err)
			w.t.Cleanup(func() { _ = program.Close() }) // the fabric is closed by then
			_, err = program.RegisterService(w.t.Context(), ib.Service{ID: 1, Name: "a"})
			require.NoError(w.t, err)
		},
		event:  func(w *world) { w.SetLink(here, false) },
		firing: []string{`alertname="IBHostPortDown",` + thisPort, `alertname="IBFabricIncomplete"`, `alertname="IBRegistrationLost",` + thisPort},
	},
}

type object = map[string]any

// scrapeStory returns what Prometheus would store, in the form of promtool's input_series.
func scrapeStory(t *testing.T, story alertStory) (input []object) {
	values := map[string]*[storyMinutes]string{}
	simulate(t, "--fabric --direct", func(_ *testing.T, w *world) {
		w.addPlanes()
		for minute := range storyMinutes {
			if happen := map[int]func(*world){0: story.before, 2: story.event}[minute]; happen != nil {
				happen(w)
			}
			for line := range strings.Lines(w.scrape()) {
				if line[0] == '#' {
					continue
				}
				space := strings.LastIndex(line, " ")
				name, labels, _ := strings.Cut(strings.TrimSuffix(line[:space], "}"), "{")
				series := name + `{instance="host1",` + labels + "}"
				if values[series] == nil {
					values[series] = new([storyMinutes]string)
				}
				values[series][minute] = strings.TrimSpace(line[space:])
			}
			time.Sleep(time.Minute)
		}
	})
	for series, samples := range values {
		for minute := range samples {
			if samples[minute] == "" {
				samples[minute] = "stale"
			}
		}
		input = append(input, object{"series": series, "values": strings.Join(samples[:], " ")})
	}
	return input
}

// The series come from the exporter itself, so that the rules cannot drift away from its names and labels.
func TestPromtoolFindsThatAlertsFireForFaultsAndOnlyForThose(t *testing.T) {
	promtool := os.Getenv("PROMTOOL")
	if promtool == "" {
		t.Skip("run it with .ci/checks/metrics")
	}
	rules, err := filepath.Abs("alerts.yml")
	require.NoError(t, err)
	for name, story := range alertStories {
		countIs := func(selector string, n int) object {
			return object{
				"expr": `count(ALERTS{alertstate="firing",` + selector + `}) or vector(0)`, "eval_time": fmt.Sprint(storyMinutes-1, "m"),
				"exp_samples": []object{{"labels": "{}", "value": n}},
			}
		}
		checks := []object{countIs("", len(story.firing))}
		for _, selector := range story.firing {
			checks = append(checks, countIs(selector, 1))
		}
		text, err := yaml.Marshal(object{
			"rule_files": []string{rules}, "tests": []object{{"interval": "1m", "input_series": scrapeStory(t, story), "promql_expr_test": checks}},
		})
		require.NoError(t, err)
		file := filepath.Join(t.TempDir(), "test.yml")
		require.NoError(t, os.WriteFile(file, text, 0o600))
		out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", file).CombinedOutput()
		require.NoError(t, err, "%s: %s", name, out)
	}
}
