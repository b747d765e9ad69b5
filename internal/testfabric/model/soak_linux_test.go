package model

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/config"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var soakTime = flag.Duration("soak", 0, "how long the soak test runs")

// The soak runs the model in real time, with real locks, journals and sockets. One client on each node lives
// throughout, so that whatever a client or an agent accumulates has time to show.
func TestSoakLeavesMemoryDescriptorsAndGoroutinesFlat(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("run with: go test ./internal/testfabric/model -run TestSoak -v -timeout 0 -soak 20m")
	}
	const heapSlack, descriptorSlack, goroutineSlack = 512 << 10, 12, 12
	dir, seed := t.TempDir(), uint64(time.Now().UnixNano())
	time.Sleep(time.Millisecond) // the first timer opens the runtime's poller, which stays
	atStart := measureUsage(t)
	f := testfabric.New(testfabric.Config{Nodes: modelNodes, Seed: seed, LogLimit: -1})
	m := newModel(t, f, seed, func(node int, _ ...ib.Option) (*ib.Client, func(), error) { return openOnDisk(f, dir, node) })
	m.elders = 1
	m.heal()

	var first usage
	for round, end := 1, time.Now().Add(*soakTime); time.Now().Before(end); round++ {
		m.soakStorm(min(*soakTime, 30*time.Second))
		m.heal()
		m.awaitTruth()
		held := len(m.snapshot())
		m.keepOnlyElders()
		m.awaitTruth()

		f.ResetLog() // the fabric's record of the SA's load grows
		now := measureUsage(t)
		t.Logf("round %d (seed %d): %d calls granted so far, %d held after the storm; %+v", round, seed, m.granted, held, now)
		if round == 1 {
			first = now
		}
		require.LessOrEqual(t, now.HeapBytes, first.HeapBytes+heapSlack)
		require.LessOrEqual(t, now.Descriptors, first.Descriptors+descriptorSlack)
		require.LessOrEqual(t, now.Goroutines, first.Goroutines+goroutineSlack)
		require.False(t, t.Failed())
	}
	m.dismiss()
	require.NoError(t, f.Close())
	time.Sleep(time.Second) // for goroutines that have said their last word
	atEnd := measureUsage(t)
	t.Logf("before: %+v; after: %+v", atStart, atEnd)
	require.LessOrEqual(t, atEnd.Descriptors, atStart.Descriptors)
	require.LessOrEqual(t, atEnd.Goroutines, atStart.Goroutines)
}

func (m *model) soakStorm(d time.Duration) {
	for step, end := 0, time.Now().Add(d); time.Now().Before(end); step++ {
		switch {
		case step%200 == 0:
			m.heal() // also keeps a paused SM's requests younger than the agent takes them to live
		case m.random.IntN(25) == 0:
			m.trouble()
		default:
			m.act()
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (m *model) awaitTruth() {
	require.EventuallyWithT(m.t, func(c *assert.CollectT) {
		assert.Empty(c, m.leaks())
		assert.Empty(c, m.untruths(true))
	}, 2*time.Minute, 250*time.Millisecond)
}

// keepOnlyElders returns to the same state after each round, so that usage can be compared.
func (m *model) keepOnlyElders() {
	for m.giveUpOne() {
	}
	for _, node := range modelClientNodes {
		for slot := m.elders; slot < modelSlots; slot++ {
			m.exit(node, slot, true)
		}
	}
	m.running.Wait()
	require.Eventually(m.t, func() bool {
		for _, node := range modelClientNodes {
			if owner := m.ownerOf(node); owner == nil || owner.Stats().Agent.Registrations > 0 {
				return false
			}
		}
		return true
	}, 2*time.Minute, 250*time.Millisecond, "the agents still keep something")
}

type usage struct{ HeapBytes, Descriptors, Goroutines int }

func measureUsage(t *testing.T) usage {
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	// A finalizer may close a leaked file, so those are counted first. The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return usage{int(memory.HeapAlloc), len(descriptors), runtime.NumGoroutine()}
}

func openOnDisk(f *testfabric.Fabric, dir string, node int) (_ *ib.Client, kill func(), _ error) {
	port := f.Port(node)
	folder := &mortalFolder{Folder: rundir.Open(dir, fmt.Sprint(node), func() string { return dir })}
	c, err := ib.Open(context.Background(), ib.WithProbeInterval(300*time.Millisecond), func(c *config.Config) {
		c.Port, c.Folder = port, folder
		c.Ownership = node == modelClientNodes[0] // there the agent keeps moving, and dying
	})
	return c, func() {
		_ = port.Close()
		folder.dead.Store(true)
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = c.Shutdown(ctx) // closes its descriptors, as the kernel would
	}, err
}

// A mortalFolder, once dead, lets its client write to no file or socket, so that its Shutdown looks like a crash.
type mortalFolder struct {
	rundir.Folder
	dead atomic.Bool
}

func (f *mortalFolder) Remove(name string) error {
	if f.dead.Load() {
		return os.ErrClosed
	}
	return f.Folder.Remove(name)
}

func (f *mortalFolder) Replace(name string, content []byte) (io.WriteCloser, error) {
	if f.dead.Load() {
		return nil, os.ErrClosed
	}
	w, err := f.Folder.Replace(name, content)
	if err != nil {
		return nil, err
	}
	return mortalFile{w, f}, nil
}

func (f *mortalFolder) Dial(name string) (rundir.Conn, error) {
	c, err := f.Folder.Dial(name)
	if err != nil {
		return nil, err
	}
	return mortalConn{c, f}, nil
}

type mortalFile struct {
	io.WriteCloser
	folder *mortalFolder
}

func (w mortalFile) Write(p []byte) (int, error) {
	if w.folder.dead.Load() {
		return 0, os.ErrClosed
	}
	return w.WriteCloser.Write(p)
}

type mortalConn struct {
	rundir.Conn
	folder *mortalFolder
}

func (c mortalConn) TryWrite(p []byte) int {
	if c.folder.dead.Load() {
		return 0
	}
	return c.Conn.TryWrite(p)
}

func (c mortalConn) Write(p []byte, pass []mad.Transport, files ...*os.File) error {
	if c.folder.dead.Load() {
		return os.ErrClosed
	}
	return c.Conn.Write(p, pass, files...)
}
