package ibtest

import (
	"context"
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// cleanupPatience keeps a test that ends with its faults still set from waiting long for the SA.
const cleanupPatience = time.Second

// runDirs has a run directory in memory for each port.
type runDirs[Port comparable] struct {
	mu   sync.Mutex // guards dirs
	dirs map[Port]*rundir.Memory
}

// enter returns a new process's view of a port's directory.
func (r *runDirs[Port]) enter(port Port) *rundir.Process {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dirs == nil {
		r.dirs = map[Port]*rundir.Memory{}
	}
	if r.dirs[port] == nil {
		r.dirs[port] = new(rundir.Memory)
	}
	return r.dirs[port].Process()
}

// Client is like [Fabric.Open], but an error fails the test. The client is closed when the test ends.
func (f *Fabric) Client(t TB, node int, opts ...ib.Option) *ib.Client {
	t.Helper()
	c, err := f.Open(context.Background(), node, opts...)
	if err != nil {
		t.Fatalf("%v", err)
		return nil
	}
	client := weak.Make(c) // the fabric keeps it for as long as it is open
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), cleanupPatience)
		defer cancel()
		if c := client.Value(); c != nil {
			_ = c.Shutdown(ctx) // records left at a simulated SA harm nobody
		}
	})
	return c
}

// Open returns a client on a node. Each client acts as a separate process, and the clients of a node share one agent.
// The options ib.WithPort and ib.WithRunDir have no effect.
func (f *Fabric) Open(ctx context.Context, node int, opts ...ib.Option) (*ib.Client, error) {
	const op = "open a client"
	if err := f.checkNode(op, node); err != nil {
		return nil, err
	}
	port := &clientPort{Port: f.sim.Port(node), fabric: f}
	p, err := host.Start(ctx, port, f.runDirs.enter(node), opts...)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	closed := f.processes == nil
	if !closed {
		f.processes[p.Client], port.client = p, p.Client
	}
	f.mu.Unlock()
	if closed {
		p.Kill()
		return nil, &mad.OpError{Op: op, Err: mad.ErrClosed}
	}
	return p.Client, nil
}

// A clientPort tells the fabric when its client has ended, whether by Close or by Crash.
type clientPort struct {
	mad.Port
	fabric *Fabric
	client *ib.Client // guarded by the fabric's mutex; nil unless among its processes
}

func (p *clientPort) Close() error {
	f := p.fabric
	f.mu.Lock()
	if c := p.client; c != nil {
		p.client = nil
		delete(f.processes, c)
		f.ended[weak.Make(c)] = true
		runtime.AddCleanup(c, f.forget, weak.Make(c))
	}
	f.mu.Unlock()
	return p.Port.Close()
}

func (f *Fabric) forget(c weak.Pointer[ib.Client]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.ended, c)
}

// Crash ends a client as SIGKILL would end its process. The client releases nothing. The node's other clients clean up
// after it, or else the next client that is opened there does.
func (f *Fabric) Crash(c *ib.Client) {
	f.mu.Lock()
	p, over := f.processes[c], f.processes == nil || f.ended[weak.Make(c)]
	f.mu.Unlock()
	if p != nil {
		p.Kill()
	} else if !over {
		f.accept(invalid("crash a client", "this fabric did not open it"))
	}
}
