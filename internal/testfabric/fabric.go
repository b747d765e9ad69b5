package testfabric

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// MaxNodes is as many adapters as the unicast LIDs hold, beside their switches.
	MaxNodes = 48900
	// DefaultPrefix is the subnet prefix until SetPrefix.
	DefaultPrefix uint64 = 0xfe80 << 48
	// SMKey is the SM_Key that the SA trusts, OpenSM's default.
	SMKey uint64 = 1
	// ActivationTime is how long a port stays in Init once the SM has found it.
	ActivationTime = 20 * time.Millisecond

	firstMLID mad.LID = 0xc000
	maxMLIDs          = int(mad.PermissiveLID - firstMLID)
	maxLMC            = 7
)

// Config describes a fabric. The zero value gives four nodes.
type Config struct {
	// Nodes is the number of adapters. It is ignored if there is a Topology.
	Nodes int
	// Topology gives the nodes their names, GUIDs, LIDs and cables. The fabric keeps it, and never changes it.
	Topology *Topology
	// Seed drives the faults.
	Seed uint64
	// LMC gives each adapter 2^LMC LIDs. It is ignored if there is a Topology.
	LMC uint8
	// MLIDs is the most groups that the SA holds, the IPoIB broadcast group included. The default is all 16,383.
	MLIDs int
	// GRHRequired makes ports say so, and the SA ignore requests without a GRH.
	GRHRequired bool
	// NoEvents makes Watch fail, as on a host where uverbs cannot be opened.
	NoEvents bool
	// LogLimit is how many of the latest MADs Log returns: 65,536 by default, and none if negative.
	LogLimit int

	// FlowControl imitates Linux 7.2, where an agent may have 16 SA requests awaiting a reply, or 128 of the CM or of
	// subnet management. The rest wait in the kernel, and are not in the log until they leave.
	FlowControl bool
	// PortFlowControl imitates NVIDIA's driver from 5.8 to 25.04, where all agents of a port together may have 16 SA Gets
	// and Sets awaiting a reply. The rest wait in the kernel, and can time out there.
	PortFlowControl bool
	// HardenedSA imitates NVIDIA's enhanced trust model. Without SMKey, the SA serves only ClassPortInfo, PathRecord,
	// InformInfo, and the Get, Set and Delete of MCMemberRecord and ServiceRecord. It ignores all else, and any
	// registration beyond Caps.
	HardenedSA bool
	Caps       Caps
	// MLX4 makes every adapter the physical function of a ConnectX-3 with SR-IOV on. It loses each Get of
	// MCMemberRecord, and CM messages about a connection that it has not seen being opened.
	MLX4 bool
}

// Validate says why New would refuse c.
func (c Config) Validate() error {
	if err := c.Caps.validate(c.HardenedSA); err != nil {
		return err
	}
	switch {
	case c.MLIDs < 0 || c.MLIDs > maxMLIDs:
		return fmt.Errorf("a fabric has 1 to %d MLIDs, not %d", maxMLIDs, c.MLIDs)
	case c.Topology != nil:
		return c.Topology.validate()
	case c.LMC > maxLMC:
		return fmt.Errorf("LMC is 0 to %d, not %d", maxLMC, c.LMC)
	case c.Nodes < 0 || c.Nodes > MaxNodes>>c.LMC:
		return fmt.Errorf("a fabric with LMC %d has 1 to %d nodes, not %d", c.LMC, MaxNodes>>c.LMC, c.Nodes)
	}
	return nil
}

// A Fabric is a simulated subnet. It is safe for concurrent use.
type Fabric struct {
	cfg      Config
	start    time.Time
	adapters []*node // the nodes that callers can name
	nodes    []*node // adapters, then switches
	byGUID   map[mad.GUID]*node
	ticking  sync.WaitGroup // the clock's timer, while it is set or running

	// mu guards all below, and all that changes in nodes, ports, transports and the SM. Nothing blocks and no
	// caller's function runs while it is held. Whoever may have posted a MAD releases it with unlock.
	mu        sync.Mutex
	closed    bool
	rand      *rand.Rand
	clock     clock
	byLID     map[mad.LID]*node
	topLID    mad.LID
	prefix    uint64
	lastAgent uint32
	outbox    fifo[*flight] // MADs from the fabric's own agents, and from a kernel's backlog
	flushing  bool          // some goroutine is emptying outbox
	faults    Faults
	mlx4      mlx4Proxy
	traffic   traffic
	sm        *subnetManager // nil while none runs
	smHome    *node          // where the SM runs, or last ran
	mlidsUsed int            // how far through the MLIDs the last SM got
	saOptions saOptions
	multicast multicastRoutes
	routing   routing
	pulled    map[*Link]bool   // both ends of each cable that SetCable has out, but for an adapter's only cable
	pulls     map[*Link]uint64 // how often each was pulled
}

// New makes a fabric whose ports are all active, with the SM on node 0. It panics if cfg.Validate fails.
func New(cfg Config) *Fabric {
	if err := cfg.Validate(); err != nil {
		panic("testfabric: " + err.Error())
	}
	if cfg.Topology == nil {
		cfg.Topology = tree(cmp.Or(cfg.Nodes, 4), cfg.LMC)
	}
	cfg.MLIDs, cfg.Caps = cmp.Or(cfg.MLIDs, maxMLIDs), cfg.Caps.withDefaults()
	f := &Fabric{
		cfg:     cfg,
		start:   time.Now(),
		byGUID:  map[mad.GUID]*node{},
		byLID:   map[mad.LID]*node{},
		pulled:  map[*Link]bool{},
		pulls:   map[*Link]uint64{},
		rand:    rand.New(rand.NewPCG(cfg.Seed, 0)),
		prefix:  DefaultPrefix,
		traffic: traffic{limit: cmp.Or(cfg.LogLimit, 1<<16), counts: map[Kind]int{}},
	}
	f.addNodes(cfg.Topology)
	f.smHome = f.adapters[0]
	for _, n := range f.nodes {
		n.state, n.smLID, n.known = mad.PortActive, f.smHome.lid, true
	}
	f.sm = newSubnetManager(f, f.smHome, 0)
	return f
}

// Close ends every port, transport and watcher, and drops the MADs under way. The log and the SA's records can still be
// read. It must not be called from a Tap or Drop function.
func (f *Fabric) Close() error {
	f.mu.Lock()
	f.closed = true
	f.stopClock()
	for _, n := range f.adapters {
		n.endAll(nil, mad.ErrClosed)
	}
	f.mu.Unlock()
	f.ticking.Wait()
	return nil
}

// Nodes returns the number of nodes.
func (f *Fabric) Nodes() int { return len(f.adapters) }

// Attr returns a node's state, even while it is unplugged.
func (f *Fabric) Attr(node int) mad.PortAttr {
	n := f.node(node)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attr(n)
}

// Description returns the name of a node's device.
func (f *Fabric) Description(node int) string { return f.node(node).device.Description }

// GID returns a node's GID.
func (f *Fabric) GID(node int) mad.GID { return f.Attr(node).GID() }

// LID returns a node's base LID.
func (f *Fabric) LID(node int) mad.LID { return f.Attr(node).LID }

func (f *Fabric) attr(n *node) mad.PortAttr {
	return mad.PortAttr{
		GUID: n.guid, GIDPrefix: f.prefix, State: n.state, LID: n.lid, LMC: n.lmc, SMLID: n.smLID,
		GRHRequired: f.cfg.GRHRequired,
	}
}

func (f *Fabric) gid(n *node) mad.GID { return mad.MakeGID(f.prefix, n.guid) }

// onSubnet accepts the link-local prefix too, which is valid on any subnet.
func (f *Fabric) onSubnet(gid mad.GID) bool {
	return gid.Prefix() == f.prefix || gid.Prefix() == DefaultPrefix
}

func (f *Fabric) node(i int) *node {
	if i < 0 || i >= len(f.adapters) {
		panic(fmt.Sprintf("testfabric: there is no node %d: the fabric has nodes 0 to %d", i, len(f.adapters)-1))
	}
	return f.adapters[i]
}

// newAgentID returns the top half of an agent's TIDs.
func (f *Fabric) newAgentID() uint32 {
	f.lastAgent++
	return f.lastAgent
}
