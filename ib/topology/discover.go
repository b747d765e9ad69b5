package topology

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	defaultWindow  = 8
	maxWindow      = 256
	defaultTimeout = 500 * time.Millisecond
	smpAttempts    = 4
)

// Config holds the settings of Discover. The zero value asks the SA.
type Config struct {
	// Direct asks the nodes themselves, by directed routes. That needs no SM and shows the subnet as it is now. It
	// needs QP0, which virtual functions lack.
	//
	// By default Discover asks the SA, which shows the subnet as of the SM's last sweep. The SA shows only the ports
	// that share a partition with the local port. The hidden ports become Problems that match ErrHidden.
	Direct bool
	// SMKey is for an SA that gives its tables only to trusted clients. MKey is for nodes that require an M_Key for
	// reading. By default neither key is sent.
	SMKey, MKey uint64
	// Window is the most SMPs in flight. The default is 8, and the maximum is 256. SMPs have no flow control, so a
	// large window makes switches drop SMPs, including the SM's. An SMP stops counting after an eighth of Timeout, so
	// that silent nodes do not hold up the others.
	Window int
	// Timeout is how long to wait for the reply to an SMP. The default is 500 ms. Each SMP is sent up to four times.
	Timeout time.Duration
	// Names replaces the names of nodes, by GUID, as [Graph.Rename] does.
	Names map[mad.GUID]string
	// Progress, if set, is called with the number of nodes found so far. It is never called concurrently, and must
	// return quickly.
	Progress func(nodes int)
}

// Discover reads the subnet that a port is on. It sends only Get and GetTable, and leaves the port open.
//
// A graph can be incomplete or faulty: a node may be silent or hidden, an address may be taken twice, or the subnet may
// change meanwhile. Discover then returns all that it found, with an error that matches [ErrProblems]. The graph's
// Problems say where. The same happens if ctx ends while Discover is asking nodes, and the error then matches the
// context's error too. With any other error the graph is nil.
func Discover(ctx context.Context, port mad.Port, cfg Config) (*Graph, error) {
	g, err := discover(ctx, port, cfg)
	if err != nil {
		return g, &mad.OpError{Op: "discover the subnet", Port: port.Name(), Err: err}
	}
	return g, nil
}

// newSurvey checks cfg, and fills in its defaults.
func newSurvey(cfg Config) (*survey, error) {
	if cfg.Window < 0 || cfg.Window > maxWindow {
		return nil, fmt.Errorf("the window is 1 to %d SMPs, not %d", maxWindow, cfg.Window)
	}
	cfg.Window, cfg.Timeout = cmp.Or(cfg.Window, defaultWindow), cmp.Or(max(cfg.Timeout, 0), defaultTimeout)
	return &survey{cfg: cfg, nodes: map[mad.GUID]*Node{}}, nil
}

func discover(ctx context.Context, port mad.Port, cfg Config) (*Graph, error) {
	s, err := newSurvey(cfg)
	if err != nil {
		return nil, err
	}
	read := s.askSA
	if cfg.Direct {
		read = s.walk
	}
	if err := read(ctx, port); err != nil {
		return nil, err
	}
	s.Rename(cfg.Names)
	return &s.Graph, s.err()
}

// A survey is a graph in the making, from either source.
type survey struct {
	Graph
	cfg   Config
	nodes map[mad.GUID]*Node
	// cutShort is why the survey ended early, if it did.
	cutShort error
}

// heard is what a survey knows of a port, beyond what the graph keeps.
type heard struct {
	// info is kept for port 0 and the ports that have a link.
	info *mad.PortInfo
	// far is where the cable led, seen from this end.
	far *Port
	// mellanox is nil unless the port reads as QDR and has told whether it is FDR10.
	mellanox *mad.MellanoxPortInfo
}

func (s *survey) smpConfig() mad.SMPConfig {
	return mad.SMPConfig{MKey: s.cfg.MKey, MAD: mad.ClientConfig{Window: s.cfg.Window, Attempts: smpAttempts, Timeout: s.cfg.Timeout, Fixed: true}}
}

// meet adds the node that a NodeInfo describes, unless it is known.
func (s *survey) meet(info *mad.NodeInfo) (n *Node, isNew bool, err error) {
	n = s.nodes[info.NodeGUID]
	switch {
	case info.NodeType < mad.NodeCA || info.NodeType > mad.NodeRouter || info.NodeGUID == 0 || info.LocalPortNum > info.NumPorts ||
		info.LocalPortNum == 0 && info.NodeType != mad.NodeSwitch:
		return nil, false, fmt.Errorf("%w: a node says that it has type %v and GUID %v, and was reached at port %d of %d",
			mad.ErrMalformed, info.NodeType, info.NodeGUID, info.LocalPortNum, info.NumPorts)
	case n != nil && (n.Type != info.NodeType || n.NumPorts != info.NumPorts):
		return nil, false, fmt.Errorf("%w: a second node has the GUID of %v, %v", ErrDuplicate, n, n.GUID)
	case n != nil:
		return n, false, nil
	case len(s.Nodes) == maxNodes:
		return nil, false, fmt.Errorf("there are more than %d nodes, which is all that a subnet has LIDs for", maxNodes)
	}
	n = &Node{
		GUID: info.NodeGUID, Type: info.NodeType, SystemImageGUID: info.SystemImageGUID, VendorID: info.VendorID,
		DeviceID: info.DeviceID, NumPorts: info.NumPorts,
	}
	if n.isSwitch() {
		n.addPort(0).GUID = info.PortGUID
	}
	s.nodes[n.GUID], s.Nodes = n, append(s.Nodes, n)
	if s.cfg.Progress != nil {
		s.cfg.Progress(len(s.Nodes))
	}
	return n, true, nil
}

// setInfo takes in a port's PortInfo. A switch's port 0 must come before its others.
func setInfo(p *Port, info mad.PortInfo) {
	if p.hasOwnAddress() {
		p.LID, p.LMC = assigned(info.LID), info.LMC
	} else if own := p.Node.Ports[0].heard.info; own != nil {
		info.CapabilityMask, info.CapabilityMask2 = own.CapabilityMask, own.CapabilityMask2
	}
	p.State, p.PhysState = info.PortState, mad.PhysState(info.PortPhysicalState)
	if p.Number == 0 || hasLink(p) {
		kept := info
		p.heard.info = &kept
	}
}

func hasLink(p *Port) bool { return p.Number != 0 && p.State > mad.PortDown }

// mayBeFDR10 reports whether only MellanoxPortInfo can tell a port's speed.
func mayBeFDR10(p *Port) bool {
	info, node := p.heard.info, mad.NodeInfo{VendorID: p.Node.VendorID, DeviceID: p.Node.DeviceID}
	return info != nil && hasLink(p) && info.Link().Speed == mad.QDR && node.MayHaveFDR10()
}

// layCables joins the ports that lead to each other. A cable that was seen from one end only counts if nothing that
// is known of the other end speaks against it.
func (s *survey) layCables() {
	s.sortNodes()
	for p := range s.Ports() {
		if far := p.heard.far; far != nil && far != p && p.Cable == nil && far.heard.far == p {
			connect(p, far)
		}
	}
	for p := range s.Ports() {
		switch far := p.heard.far; {
		case far == nil || p.Cable != nil:
		case far == p || far.Cable != nil || far.heard.far != nil || far.State == mad.PortDown:
			s.problem(p, "%w: the cable leads to port %d of a node with GUID %v, but %v leads elsewhere or is down; "+
				"two nodes have that GUID, or a cable was moved meanwhile", ErrDuplicate, far.Number, far.Node.GUID, far)
		default:
			connect(p, far)
		}
	}
	s.complete()
}

// finish rates the cables, and puts the problems in the order of their ports.
func (s *survey) finish() {
	for _, c := range s.Cables {
		rate(c)
	}
	for p := range s.Ports() {
		p.heard = heard{}
	}
	s.Problems = append(s.Problems, s.badAddresses()...)
	if len(s.Problems) > 1 {
		place := map[*Port]int{}
		for p := range s.Ports() {
			place[p] = len(place) + 1
		}
		slices.SortStableFunc(s.Problems, func(a, b Problem) int { return cmp.Compare(place[a.Port], place[b.Port]) })
	}
	if s.cutShort != nil {
		s.Problems = slices.Insert(s.Problems, 0, Problem{Err: fmt.Errorf("discovery ended early: %w", s.cutShort)})
	}
}

func rate(c *Cable) {
	a, b := c.A.heard, c.B.heard
	c.Link = lesser(linkOf(c.A), linkOf(c.B))
	if a.info == nil || b.info == nil {
		return
	}
	c.Best = a.info.BestLink(b.info)
	if a.mellanox != nil && b.mellanox != nil && a.mellanox.FDR10Enabled && b.mellanox.FDR10Enabled {
		c.Best.Speed = max(c.Best.Speed, mad.FDR10)
	}
}

func linkOf(p *Port) mad.Link {
	f := p.heard
	if f.info == nil {
		return mad.Link{}
	}
	link := f.info.Link()
	switch {
	case !mayBeFDR10(p):
	case f.mellanox == nil:
		link.Speed = 0
	case f.mellanox.FDR10Active:
		link.Speed = mad.FDR10
	}
	return link
}
