package ibtest

import (
	"errors"
	"io"
	"sync"
	"weak"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// TB is the part of testing.TB that this package uses, so that a program can import it without package testing.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config describes a fabric. The zero value gives four nodes.
type Config struct {
	// Nodes is the number of adapters. The default is 4, and the maximum is 48,900.
	Nodes int
	// Topology, if set, describes the subnet instead of Nodes. It is the output of ibnetdiscover, or a topology file
	// for ibsim. Each cabled port of an adapter becomes a node, in the order of the file. The node keeps its name,
	// GUID, LID and rate. A link with no rate runs at 4xEDR.
	Topology io.Reader
	// Seed seeds the random choices of [Faults].
	Seed uint64

	// FlowControl imitates current kernels, such as Linux 7.2. They let an agent have 16 SA requests awaiting a reply,
	// or 128 of the CM or of subnet management, and hold back the rest.
	FlowControl bool
	// HardenedSA imitates the enhanced trust model of NVIDIA's SM. To a client without [SMKey] the SA serves only
	// ClassPortInfo, PathRecord, InformInfo, and the Get, Set and Delete of MCMemberRecord and ServiceRecord. It does
	// not answer any other request, or a registration beyond Caps.
	HardenedSA bool
	// Caps limits the registrations of each port. It may be set only with HardenedSA.
	Caps Caps
	// MLX4 makes every adapter the physical function of a ConnectX-3 with SR-IOV on. Such an adapter drops each Get of
	// MCMemberRecord. It also drops CM messages about a connection that it has not seen being opened.
	MLX4 bool
}

// SMKey is the key that the simulated SA trusts.
const SMKey = testfabric.SMKey

// Caps are the most registrations that a hardened SA takes from one port. The defaults are 128 groups, 32 services and
// 32 subscriptions.
type Caps struct {
	Groups, Services, Subscriptions int
}

// A Fabric is a simulated subnet. It is safe for concurrent use.
type Fabric struct {
	sim     *testfabric.Fabric
	test    TB // nil outside a test
	runDirs runDirs[int]
	skipped []*testfabric.SyntaxError // of Config.Topology

	mu        sync.Mutex                       // guards the rest
	processes map[*ib.Client]*host.Process     // the open clients; nil once the fabric is closed
	ended     map[weak.Pointer[ib.Client]]bool // those that have ended, and that the caller could still pass to Crash
	mistake   error                            // the first, outside a test
}

// New is like [NewFabric], but an error fails the test. The fabric is closed when the test ends. If t has Logf, as
// testing.T does, New logs each line of Config.Topology that it skipped.
func New(t TB, cfg Config) *Fabric {
	t.Helper()
	f, err := NewFabric(cfg)
	if err != nil {
		t.Fatalf("%v", err)
		return nil
	}
	if log, ok := t.(interface{ Logf(string, ...any) }); ok {
		for _, line := range f.skipped {
			log.Logf("ibtest: Config.Topology: skipped %v", line)
		}
	}
	f.test = t
	t.Cleanup(func() { _ = f.Close() }) // its mistakes have failed the test already
	return f
}

// NewFabric makes a subnet whose ports are all active. An error in a Topology names the line.
func NewFabric(cfg Config) (*Fabric, error) {
	sim := testfabric.Config{
		Nodes: cfg.Nodes, Seed: cfg.Seed, LogLimit: -1,
		FlowControl: cfg.FlowControl, HardenedSA: cfg.HardenedSA, Caps: testfabric.Caps(cfg.Caps), MLX4: cfg.MLX4,
	}
	var err error
	switch {
	case cfg.Topology != nil && cfg.Nodes != 0:
		err = errors.New("both Nodes and Topology are set; give one of them")
	case cfg.Topology != nil:
		sim.Topology, err = testfabric.ParseTopology(cfg.Topology)
	}
	if err == nil {
		err = sim.Validate()
	}
	if err != nil {
		return nil, &mad.OpError{Op: "make a simulated fabric", Err: err}
	}
	f := &Fabric{
		sim: testfabric.New(sim), processes: map[*ib.Client]*host.Process{}, ended: map[weak.Pointer[ib.Client]]bool{},
	}
	if sim.Topology != nil {
		f.skipped = sim.Topology.Skipped
	}
	return f, nil
}

// Close ends the subnet at once, with the clients and ports that are still open. It may be repeated.
func (f *Fabric) Close() error {
	f.mu.Lock()
	processes, mistake := f.processes, f.mistake
	f.processes = nil
	f.mu.Unlock()
	err := f.sim.Close()
	for _, p := range processes {
		p.Kill()
	}
	return errors.Join(mistake, err)
}

// Nodes returns the number of nodes.
func (f *Fabric) Nodes() int { return f.sim.Nodes() }

// LID returns a node's base LID.
func (f *Fabric) LID(node int) mad.LID {
	if !f.accept(f.checkNode("read the LID", node)) {
		return 0
	}
	return f.sim.LID(node)
}

// GID returns a node's GID.
func (f *Fabric) GID(node int) mad.GID {
	if !f.accept(f.checkNode("read the GID", node)) {
		return mad.GID{}
	}
	return f.sim.GID(node)
}

// Description returns the NodeDescription of a node's adapter. Without a Topology, node 3 is "node3 sim3".
func (f *Fabric) Description(node int) string {
	if !f.accept(f.checkNode("read the description", node)) {
		return ""
	}
	return f.sim.Description(node)
}

// Port returns a new handle on a node's port, for packages mad, sa and cm. If there is no such node, the handle's
// methods return errors.
func (f *Fabric) Port(node int) mad.Port {
	if err := f.checkNode("open a port", node); !f.accept(err) {
		return absentPort{err}
	}
	return f.sim.Port(node)
}

// QP opens a datagram queue pair for MADs, with a number above 1. It takes the place of verbs.OpenTransport on this
// fabric.
func (f *Fabric) QP(node int, qpn, qkey uint32) (mad.Transport, error) {
	if err := f.checkNode("open a QP", node); err != nil {
		return nil, err
	}
	return f.sim.QP(node, qpn, qkey)
}
