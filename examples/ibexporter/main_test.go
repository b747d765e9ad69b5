package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	simhost "github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

const (
	here  = 1
	node2 = `{node_guid="0x0200000000000400",port="1"}`
	leaf3 = `{node_guid="0x0200000000000600",port="3"}` // where node 2's cable ends
)

// A world is an exporter on a simulated subnet, in a synctest bubble.
type world struct {
	*testfabric.Fabric
	t          *testing.T
	names      map[mad.GUID]string
	paths      *acm.Stats // nil while no path service runs
	handler    http.Handler
	planes     []umad.PortInfo // of the host's port
	hostErrors uint64
	folder     rundir.Memory
	log        strings.Builder
}

func simulate(t *testing.T, args string, story func(*testing.T, *world)) {
	t.Helper()
	simulateOn(t, testfabric.Config{}, args, story)
}

func simulateOn(t *testing.T, cfg testfabric.Config, args string, story func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Fabric: testfabric.New(cfg), t: t, names: map[mad.GUID]string{}}
		defer func() { require.NoError(t, w.Close()) }()
		o, err := parseOptions(strings.Fields(args))
		require.NoError(t, err)
		o.names = w.names
		h := host{Host: w, openClient: w.openClient, pathStats: func(context.Context, string) (acm.Stats, error) {
			if w.paths == nil {
				return acm.Stats{}, acm.ErrNotRunning
			}
			return *w.paths, nil
		}}
		handler, agents := newHandler(t.Context(), o, h, slog.New(slog.NewTextHandler(&w.log, nil)))
		defer func() { require.NoError(t, agents.Close()) }()
		w.handler = handler
		story(t, w)
	})
}

func (w *world) Open(string) (mad.Port, error) { return w.Port(here), nil }

func (w *world) OpenListed(p umad.PortInfo) (mad.Port, error) { return w.Open(p.Name()) }

func (w *world) PKeys(umad.PortInfo, ...mad.PKey) ([]mad.PKey, error) {
	return []mad.PKey{mad.DefaultPKey}, nil
}

func (w *world) Counters(umad.PortInfo) (c mad.Counts, _ error) {
	c.Set(mad.PortRcvData, 1000, 64)
	c.Set(mad.SymbolErrorCounter, w.hostErrors, 16)
	return c, nil
}

func (w *world) HWCounters(umad.PortInfo) (map[string]uint64, error) {
	return map[string]uint64{"out_of_sequence": 7}, nil
}

func (w *world) Ports() ([]umad.PortInfo, error) {
	a := w.Attr(here)
	sysfs, _ := w.Sysfs(here)
	rate := fmt.Sprintf("%v Gb/sec (%v)", sysfs.Link.Gbps(), sysfs.Link)
	return append([]umad.PortInfo{
		{Device: "sim1", Number: 1, LinkLayer: "InfiniBand", Rate: rate, GUID: a.GUID, State: a.State},
		{Device: "roce0", Number: 1, LinkLayer: "Ethernet"},
		{Device: "mezz0", Number: 1, LinkLayer: "InfiniBand", State: mad.PortActive, ManagesNVLink: true},
	}, w.planes...), nil
}

func (w *world) openClient(ctx context.Context, _, _ string) (*ib.Client, error) {
	p, err := simhost.Start(ctx, w.Port(here), w.folder.Process())
	if err != nil {
		return nil, err
	}
	return p.Client, nil
}

func (w *world) scrape() string {
	answer := httptest.NewRecorder()
	w.handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	assert.Equal(w.t, http.StatusOK, answer.Code)
	return answer.Body.String()
}

// expect scrapes, and checks that lines are there. One that starts with "no " names a series that must not be.
func (w *world) expect(lines ...string) {
	w.t.Helper()
	text := w.scrape()
	for _, line := range lines {
		if series, absent := strings.CutPrefix(line, "no "); absent {
			assert.NotContains(w.t, text, "\n"+series)
		} else {
			assert.Contains(w.t, text, "\n"+line+"\n")
		}
	}
}

func (w *world) servePaths() {
	w.paths = &acm.Stats{Throttled: 2, Ports: []acm.PortStats{{Port: "sim1:1", Kernel: acm.Lookups{Hits: 7}, Cache: sa.PathCacheStats{Entries: 3}}}}
}

func TestExcludedPortsAndThoseThatManageNVLinkAreLeftOut(t *testing.T) {
	for args, want := range map[string][]string{
		"":                                    {"sim1:1"},
		"--include mezz0":                     {"sim1:1", "mezz0:1"},
		"--exclude sim10,sim1:2":              {"sim1:1"},
		"--exclude other,sim1 --exclude more": nil,
		"--exclude sim1:1 --include mezz0:1":  {"mezz0:1"},
	} {
		simulate(t, args, func(t *testing.T, w *world) {
			text := w.scrape()
			for _, port := range []string{"sim1:1", "mezz0:1"} {
				assert.Equal(t, slices.Contains(want, port), strings.Contains(text, `port="`+port), "%s with %q", port, args)
			}
		})
	}
	_, err := parseOptions([]string{"--exclude", "^mlx5_(0|1)$"})
	require.ErrorContains(t, err, "give names such as")
}

func TestHostMetricsFollowThePortAndItsAgent(t *testing.T) {
	simulate(t, "", func(t *testing.T, w *world) {
		program, err := w.openClient(t.Context(), "", "")
		require.NoError(t, err)
		defer program.Close()
		_, err = program.RegisterService(t.Context(), ib.Service{ID: 1, Name: "a"})
		require.NoError(t, err)
		services := func(status string, n string) string {
			return `ib_agent_registrations{kind="service",port="sim1:1",status="` + status + `"} ` + n
		}
		w.expect(services("held", "1"), services("lost", "0"), `ib_agent_clients{port="sim1:1"} 2`, `ib_agent_recoveries_total{port="sim1:1"} 0`,
			`ib_host_port_state{port="sim1:1"} 4`, `ib_host_port_link_bytes_per_second{port="sim1:1"} 1.25e+10`,
			`ib_host_port_receive_bytes_total{port="sim1:1"} 4000`, "no ib_host_port_transmit_bytes", `no ib_host_port_usable{port="roce0`,
			`ib_host_port_hw_events_total{counter="out_of_sequence",port="sim1:1"} 7`,
			"ib_path_service_up 0", "no ib_path_service_connections", "no ib_fabric", "no ib_port")

		w.RestartSM()
		time.Sleep(time.Minute)
		w.servePaths()
		w.expect(services("held", "1"), `no ib_agent_recoveries_total{port="sim1:1"} 0`, "ib_path_service_up 1",
			`ib_path_service_lookups_total{port="sim1:1",result="hit",source="kernel"} 7`, `ib_path_service_cache_entries{port="sim1:1"} 3`,
			`ib_path_service_rejections_total{reason="throttled"} 2`)

		w.SetLink(here, false)
		time.Sleep(time.Minute)
		w.expect(services("lost", "1"), `ib_host_port_state{port="sim1:1"} 1`, "no ib_host_port_link_bytes")
		w.SetLink(here, true)
		time.Sleep(time.Minute)
		assert.Empty(t, w.log.String())
	})
}

func TestFabricMetricsTellDegradedAndSaturatedFromSound(t *testing.T) {
	simulate(t, "--fabric --details --no-agents", func(t *testing.T, w *world) {
		guid := w.GID(2).GUID()
		require.NoError(t, w.Degrade(guid, 1, mad.Link{Lanes: 1, Speed: mad.EDR}))
		require.NoError(t, w.SetCounter(guid, 1, mad.SymbolErrorCounter, 1e6))
		require.NoError(t, w.SetCounter(guid, 1, mad.PortLoopingErrors, 5))
		w.expect("ib_fabric_up 1", "ib_fabric_complete 1", `ib_fabric_nodes{type="CA"} 4`, "no ib_agent",
			"ib_port_link_degraded"+leaf3+" 1", "ib_port_link_bytes_per_second"+node2+" 3.125e+09",
			"ib_port_symbol_errors_total"+leaf3+" 0", "no ib_port_symbol_errors_total"+node2,
			`ib_port_saturated{counter="symbol_errors",`+node2[1:]+" 1", "ib_port_receive_looping_errors_total"+node2+" 5",
			`ib_port_info{lid="3",link="1xEDR",node_guid="0x0200000000000400",node_name="node2 sim2",node_type="CA",`+
				`peer_node_guid="0x0200000000000600",peer_node_name="leaf0",peer_port="3",port="1"} 1`)
	})
}

func TestSilentPartOfTheFabricIsAMetricAndTheRestIsServedInTime(t *testing.T) {
	for args, lines := range map[string][]string{
		"--fabric":          {"ib_fabric_unread_ports 1", "ib_port_counters_up" + node2 + " 0"},
		"--fabric --direct": {"ib_fabric_problems 1", "ib_port_problem" + leaf3 + " 1"},
	} {
		simulate(t, args, func(t *testing.T, w *world) {
			w.SetNodeFaults(2, testfabric.Faults{Loss: 1})
			for range 2 {
				w.expect(append(lines, "ib_fabric_up 1", "ib_fabric_complete 0",
					"ib_port_link_downs_total"+leaf3+" 0", "no ib_port_link_downs_total"+node2)...)
			}
			w.SetNodeFaults(2, testfabric.Faults{})
			w.expect("ib_fabric_complete 1")
			assert.Regexp(t, `^[^\n]*failing[^\n]*no reply[^\n]*\n[^\n]*works again[^\n]*\n$`, w.log.String())
		})
	}
	simulate(t, "--fabric", func(t *testing.T, w *world) {
		w.PauseSM()
		start := time.Now()
		w.expect("ib_fabric_up 0", "ib_fabric_complete 0", `ib_agent_up{port="sim1:1"} 1`)
		assert.Less(t, time.Since(start), 8*time.Second)
	})
}

func TestConcurrentScrapesShareOneSweep(t *testing.T) {
	simulate(t, "--fabric --no-agents", func(t *testing.T, w *world) {
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		w.scrape()
		one := len(w.Log())
		w.ResetLog()
		var scrapes sync.WaitGroup
		for range 10 {
			scrapes.Go(func() { w.expect("ib_fabric_complete 1") })
		}
		scrapes.Wait()
		assert.Len(t, w.Log(), one)
	})
}

// everything is a scrape with every family, and a name that tries to be more than a label.
func everything(t *testing.T) (text string) {
	simulate(t, "--fabric --details --direct", func(t *testing.T, w *world) {
		w.servePaths()
		w.addPlanes()
		w.SetNodeFaults(3, testfabric.Faults{Loss: 1})
		require.NoError(t, w.SetCounter(w.GID(2).GUID(), 1, mad.VL15Dropped, 1e6))
		w.names[0x0200000000000400] = "a\"} 1\nib_fabric_up 7\xff\\"
		text = w.scrape()
		assert.NotContains(t, w.log.String(), "ERROR")
	})
	return text
}

func TestMetricsFollowTheConventionsAndNamesStayLabels(t *testing.T) {
	text := everything(t)
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
	assert.Contains(t, text, `node_name="a\"} 1\\nib_fabric_up 7\\xff\\"`)
	counters := 0
	for range (mad.Counts{}).All() {
		counters++
	}
	assert.Len(t, regexp.MustCompile(`# TYPE ib_port_\w+_total `).FindAllString(text, -1), counters)
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	if os.Getenv("PROMTOOL") == "" {
		t.Skip("run it with .ci/checks/metrics")
	}
	cmd := exec.CommandContext(t.Context(), os.Getenv("PROMTOOL"), "check", "metrics")
	cmd.Stdin = strings.NewReader(everything(t))
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestManualNamesEveryMetric(t *testing.T) {
	page, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	for _, m := range regexp.MustCompile(`# TYPE (ib_(?:host_port|host_plane|port|agent|path_service|fabric)_|ib_)(\w+?)(?:_total)? `).FindAllStringSubmatch(everything(t), -1) {
		assert.Regexp(t, "`("+m[1]+")?"+m[2]+"(_total)?`", string(page))
	}
}

func TestItListensOnLoopbackUnlessToldAndNeverShowsAKey(t *testing.T) {
	o, err := parseOptions(nil)
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:9877", o.listen)
	for _, line := range []string{"x", "--listen 9877", "--timeout 0", "--direct", "--nope", "--fabric --sm-key 0xdeadbeefZ"} {
		var said strings.Builder
		assert.Equal(t, cli.ExitUsage, run(t.Context(), strings.Fields(line), cli.Stdio{Out: &said, Err: &said}, host{}), line)
		assert.NotContains(t, said.String(), "deadbeef")
	}
}

type hostWithNoPorts struct{ umad.Host }

func (hostWithNoPorts) Ports() ([]umad.PortInfo, error) { return nil, nil }

func TestItServesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	log, logged := io.Pipe()
	status := make(chan int)
	go func() {
		status <- run(ctx, []string{"--listen", "127.0.0.1:0"}, cli.Stdio{Err: logged}, host{
			Host:      hostWithNoPorts{},
			pathStats: func(context.Context, string) (acm.Stats, error) { return acm.Stats{}, acm.ErrNotRunning },
		})
	}()
	line := make([]byte, 200)
	n, err := log.Read(line)
	require.NoError(t, err)
	assert.Contains(t, get(t, regexp.MustCompile(`http://[\d.:]+`).FindString(string(line[:n]))), "\nib_host_ports_up 1\n")
	interrupt()
	assert.Equal(t, cli.ExitOK, <-status)
}

func get(t *testing.T, url string) string {
	answer, err := (&http.Client{Transport: new(http.Transport)}).Get(url) // with no proxy
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	return string(body)
}
