package workload

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A recordingPort keeps the Sets that it sends. It can hold events back, so that recovery meets an SM that has
// finished starting, as the C peer does.
type recordingPort struct {
	mad.Port
	holdEvents sync.Mutex

	mu        sync.Mutex // guards the rest
	firstSent time.Time
	sets      []byte
}

type recordingTransport struct {
	mad.Transport
	port *recordingPort
}

type heldWatcher struct {
	mad.Watcher
	port *recordingPort
}

func (p *recordingPort) Register(a mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(a)
	return recordingTransport{t, p}, err
}

func (p *recordingPort) Watch() (mad.Watcher, error) {
	w, err := p.Port.Watch()
	return heldWatcher{w, p}, err
}

func (t recordingTransport) Send(ctx context.Context, packet *mad.Packet) error {
	const methodOffset = 3
	p := t.port
	p.mu.Lock()
	if p.firstSent.IsZero() {
		p.firstSent = time.Now()
	}
	if mad.Method(packet.Data[methodOffset]) == mad.MethodSet {
		p.sets = append(p.sets, packet.Data...)
	}
	p.mu.Unlock()
	return t.Transport.Send(ctx, packet)
}

func (w heldWatcher) Next(ctx context.Context) (mad.Event, error) {
	event, err := w.Watcher.Next(ctx)
	w.port.holdEvents.Lock()
	defer w.port.holdEvents.Unlock()
	return event, err
}

// take returns what was recorded, and starts afresh.
func (p *recordingPort) take() (firstSent time.Time, sets []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	firstSent, sets = p.firstSent, p.sets
	p.firstSent, p.sets = time.Time{}, make([]byte, 0, len(sets))
	return firstSent, sets
}

// BenchmarkLabRestore times the recovery of 500 groups and 500 services, from its first request until every handle
// says so. The C peer then sends the very same Sets to another new OpenSM. Run it with -benchtime 1x.
func BenchmarkLabRestore(b *testing.B) {
	lab.Require(b)
	const each = 500
	device, err := umad.Open(lab.Port(labNode))
	require.NoError(b, err)
	port := &recordingPort{Port: device}
	c := open(b, on(port, rundir.Open(newRunDir(b), "port", device.DevicePath)), ib.WithProbeInterval(0))
	var restored []func() bool
	for n := range each {
		m, r := join(b, c, group(n)), register(b, c, service(n))
		restored = append(restored, func() bool { return m.State().Status == ib.Restored && r.State().Status == ib.Restored })
	}

	port.holdEvents.Lock()
	lab.RestartSM(b)
	port.take()
	port.holdEvents.Unlock()
	for _, isRestored := range restored {
		for !isRestored() {
			time.Sleep(10 * time.Millisecond)
		}
	}
	began, sets := port.take()
	b.ReportMetric(float64(time.Since(began)), "ns/op")
	require.GreaterOrEqual(b, len(sets), 2*each*mad.Size)

	file := filepath.Join(b.TempDir(), "sets")
	require.NoError(b, os.WriteFile(file, sets[:2*each*mad.Size], 0o600))
	port.holdEvents.Lock()
	defer port.holdEvents.Unlock()
	lab.RestartSM(b)
	b.Setenv("PEER_CA", lab.Device(labNode))
	peerTime, err := strconv.ParseFloat(strings.Fields(lab.Run(b, lab.Program(b, "peer"), "replay", file, fmt.Sprint(queue.Window)))[2], 64)
	require.NoError(b, err)
	b.ReportMetric(peerTime, "peer-ns/op")
	require.Len(b, lab.Services(b, labNode), each)
}
