package main

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	simhost "github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

const (
	here      = 1 // the node on which ibsa runs
	someGroup = "ff12:1234:ffff::1"
)

var someMGID = mad.MustParseGID(someGroup)

// A world is a simulated subnet in a synctest bubble.
type world struct {
	*testfabric.Fabric
	t       *testing.T
	host    tool.Host
	folder  rundir.Memory
	adopted *snoop.AdopterStatus
	clients int // how many ibsa has opened
}

func simulate(t *testing.T, cfg testfabric.Config, story func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Fabric: testfabric.New(cfg), t: t}
		t.Cleanup(func() { require.NoError(t, w.Close()) })
		w.host = tool.Host{
			Ports:       func() ([]umad.PortInfo, error) { return []umad.PortInfo{w.portInfo()}, nil },
			OpenPort:    func(string) (mad.Port, error) { return w.Port(here), nil },
			Machine:     machine{w: w},
			HasClass:    func(string) bool { return true },
			Repair:      func(context.Context, *ib.Client) (io.Closer, error) { return io.NopCloser(nil), nil },
			ProbeEBPF:   func() error { return nil },
			OpenClient:  w.openClient,
			PathStats:   func(context.Context, string) (acm.Stats, error) { return acm.Stats{}, acm.ErrNotRunning },
			MissingEBPF: func() string { return "" },
			Overhear:    func(_ context.Context, _ string, greet func() error) error { return greet() },
			Adoptions:   func(context.Context, string, *ib.Client) (*snoop.AdopterStatus, error) { return w.adopted, nil },
			Leftovers:   func(string, mad.GUID) int { return 0 },
			StartChild:  w.startChild,
			Files:       fstest.MapFS{"proc/sys/kernel/osrelease": {Data: []byte("6.1.0\n")}},
		}
		story(w)
	})
}

func (w *world) openClient(ctx context.Context, opts ...ib.Option) (*ib.Client, error) {
	w.clients++
	p, err := simhost.Start(ctx, w.Port(here), w.folder.Process(), opts...)
	if err != nil {
		return nil, err
	}
	return p.Client, nil
}

func (w *world) portInfo() umad.PortInfo { return w.portInfoOf(here) }

func (w *world) portInfoOf(node int) umad.PortInfo {
	port, a := w.Port(node), w.Attr(node)
	defer port.Close()
	physState := "LinkUp"
	if a.State == mad.PortDown {
		physState = "Polling"
	}
	device, _, _ := strings.Cut(port.Name(), ":")
	return umad.PortInfo{
		Device: device, Number: 1, LinkLayer: tool.InfiniBand, PhysState: physState, Rate: "100 Gb/sec (4X EDR)", Firmware: "1.2", NodeGUID: a.GUID,
		GUID: a.GUID, GIDPrefix: a.GIDPrefix, State: a.State, LID: a.LID, SMLID: a.SMLID,
		DevicePath: "/dev/infiniband/umad0", EventsPath: "/dev/infiniband/uverbs0",
	}
}

// program starts another process on the port, which holds one registration of each kind.
func (w *world) program() *simhost.Process {
	ctx := w.t.Context()
	p, err := simhost.Start(ctx, w.Port(here), w.folder.Process())
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = p.Close() })
	_, err = p.Join(ctx, ib.Group{MGID: someMGID, Create: &ib.GroupParams{QKey: 0x1234}})
	require.NoError(w.t, err)
	_, err = p.RegisterService(ctx, ib.Service{ID: 0xfedcba9876543210, Name: "metadata"})
	require.NoError(w.t, err)
	_, err = p.RegisterInform(ctx, ib.Inform{Trap: 64})
	require.NoError(w.t, err)
	return p
}

func (w *world) held() int { t := w.Totals(); return t.Memberships + t.Services + t.Subscriptions }

func settle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type result struct {
	status   int
	out, err string
}

func runOn(ctx context.Context, h *tool.Host, to io.Writer, line string) result {
	var out, err buffer
	if to == nil {
		to = &out
	}
	status := run(ctx, strings.Fields(line), cli.Stdio{Out: to, Err: &err}, h)
	return result{status, out.String(), err.String()}
}

func (w *world) ibsa(line string) result { return runOn(w.t.Context(), &w.host, nil, line) }

func (w *world) succeed(line string) string {
	w.t.Helper()
	r := w.ibsa(line)
	require.Equal(w.t, cli.ExitOK, r.status, "%s: %s%s", line, r.out, r.err)
	return r.out
}

// start runs a command that stays. The result interrupts it.
func (w *world) start(line string) (interrupt func() result) { return w.startTo(nil, line) }

func (w *world) startTo(to io.Writer, line string) (interrupt func() result) {
	ctx, cancel := context.WithCancel(w.t.Context())
	done := make(chan result, 1)
	go func() { done <- runOn(ctx, &w.host, to, line) }()
	interrupt = sync.OnceValue(func() result { cancel(); return <-done })
	w.t.Cleanup(func() { interrupt() })
	settle(2 * time.Second)
	return interrupt
}

type object = map[string]any

func objects(t *testing.T, out string) (all []object) {
	t.Helper()
	for line := range strings.Lines(out) {
		var o object
		require.NoError(t, json.Unmarshal([]byte(line), &o), line)
		all = append(all, o)
	}
	return all
}

// column returns one key of each object that has it.
func column(t *testing.T, out, key string) (values []any) {
	t.Helper()
	for _, o := range objects(t, out) {
		if value, ok := o[key]; ok {
			values = append(values, value)
		}
	}
	return values
}

// results has the result of each of doctor's checks, in order.
func results(t *testing.T, out string) string {
	t.Helper()
	return output.Text(column(t, out, "result"))
}
