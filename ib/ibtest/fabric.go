// Package ibtest is a simulated subnet for tests, with real ib Clients on it.
package ibtest

import (
	"context"
	"sync"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/config"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// Config describes a fabric. The zero value gives four nodes.
type Config struct {
	// Nodes is the number of adapters. The SM runs on node 0.
	Nodes int
}

// A Fabric is a simulated subnet. It is safe for concurrent use.
type Fabric struct {
	sim *testfabric.Fabric

	mu      sync.Mutex // guards the rest
	folders map[int]*rundir.Memory
	clients []*ib.Client
}

// NewFabric makes a subnet whose ports are all active.
func NewFabric(cfg Config) (*Fabric, error) {
	sim := testfabric.Config{Nodes: cfg.Nodes}
	if err := sim.Validate(); err != nil {
		return nil, err
	}
	return &Fabric{sim: testfabric.New(sim), folders: map[int]*rundir.Memory{}}, nil
}

// Open returns a client on a node, as another process there would get.
func (f *Fabric) Open(ctx context.Context, node int, opts ...ib.Option) (*ib.Client, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.folders[node] == nil {
		f.folders[node] = new(rundir.Memory)
	}
	c, err := ib.Open(ctx, append(opts[:len(opts):len(opts)], func(c *config.Config) {
		c.Port, c.Folder = f.sim.Port(node), f.folders[node].Process()
	})...)
	if err == nil {
		f.clients = append(f.clients, c)
	}
	return c, err
}

// Port returns a new handle on a node's port, for packages mad, sa and cm.
func (f *Fabric) Port(node int) mad.Port { return f.sim.Port(node) }

// LID returns a node's base LID.
func (f *Fabric) LID(node int) mad.LID { return f.sim.LID(node) }

// QP opens a datagram queue pair above QP1, as an application would through verbs.
func (f *Fabric) QP(node int, qpn, qkey uint32) (mad.Transport, error) {
	return f.sim.QP(node, qpn, qkey)
}

// Close closes the clients and ends the subnet.
func (f *Fabric) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.clients {
		_ = c.Close()
	}
	return f.sim.Close()
}
