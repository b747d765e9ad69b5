package testfabric

import (
	"fmt"
	"maps"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// routing is the switches' forwarding tables. They are not stored, but follow from the cables: a packet takes a shortest
// way, and its LID chooses among several. The fabric's mutex guards it.
type routing struct {
	// avoided has the cables that were out when the SM last routed. Without an SM the tables go on leading into others.
	avoided map[*Link]bool
	// forced has the entries of SetRoute.
	forced map[routeKey]uint8
	// hops caches, for a switch, how far each switch is from it without the avoided cables.
	hops map[*node]map[*node]int
}

type routeKey struct {
	at *node
	to mad.LID
}

// reroute is what the SM does in a sweep.
func (f *Fabric) reroute() { f.routing = routing{avoided: maps.Clone(f.pulled)} }

// SetRoute overwrites an entry of a switch's forwarding table, until the SM routes again: when it starts or resumes, or
// when a cable is pulled or put back by SetCable. Port mad.NoRoute makes the switch discard the packets.
func (f *Fabric) SetRoute(guid mad.GUID, to mad.LID, port uint8) error {
	n, err := f.findNode(guid)
	switch {
	case err != nil:
		return err
	case n.link != nil:
		return fmt.Errorf("%q is no switch", n.device.Description)
	case !to.IsUnicast():
		return fmt.Errorf("%v is no unicast LID", to)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.routing.forced == nil {
		f.routing.forced = map[routeKey]uint8{}
	}
	f.routing.forced[routeKey{n, to}] = port
	return nil
}

func (f *Fabric) hopsTo(target *node) map[*node]int {
	if hops := f.routing.hops[target]; hops != nil {
		return hops
	}
	hops, reached := map[*node]int{target: 0}, []*node{target}
	for i := 0; i < len(reached); i++ {
		_, next := f.switchesNextTo(reached[i])
		for _, far := range next {
			if _, seen := hops[far]; !seen {
				hops[far], reached = hops[reached[i]]+1, append(reached, far)
			}
		}
	}
	if f.routing.hops == nil {
		f.routing.hops = map[*node]map[*node]int{}
	}
	f.routing.hops[target] = hops
	return hops
}

// switchesNextTo returns the cables that the SM routes over and that lead from n to a switch, each with that switch.
func (f *Fabric) switchesNextTo(n *node) (links []*Link, switches []*node) {
	for i := range n.device.Links {
		l := &n.device.Links[i]
		if n.owns(l) && !f.routing.avoided[l] && f.cfg.Topology.Devices[l.Peer].Type == mad.NodeSwitch {
			links, switches = append(links, l), append(switches, f.farEnd(l))
		}
	}
	return links, switches
}

// distance returns the number of cables between a switch and a node, and false if the SM knows no way.
func (f *Fabric) distance(from, to *node) (cables int, ok bool) {
	if to.link == nil {
		cables, ok = f.hopsTo(to)[from]
		return cables, ok
	}
	_, leaves := f.switchesNextTo(to)
	for _, leaf := range leaves {
		if n, found := f.hopsTo(leaf)[from]; found && (!ok || n+1 < cables) {
			cables, ok = n+1, true
		}
	}
	return cables, ok
}

// route is the entry of a switch's table for a LID.
func (f *Fabric) route(at *node, lid mad.LID) uint8 {
	if port, ok := f.routing.forced[routeKey{at, lid}]; ok {
		return port
	}
	to := f.byLID[lid]
	switch to {
	case nil:
		return mad.NoRoute
	case at:
		return 0
	}
	links, switches := f.switchesNextTo(to)
	for i, far := range switches {
		if far == at {
			return links[i].PeerPort
		}
	}
	var ports []uint8
	mine, _ := f.distance(at, to)
	links, switches = f.switchesNextTo(at)
	for i, far := range switches {
		if theirs, ok := f.distance(far, to); ok && theirs < mine {
			ports = append(ports, links[i].Port)
		}
	}
	if len(ports) == 0 {
		return mad.NoRoute
	}
	return ports[int(lid)%len(ports)]
}

// carries reports whether the tables lead from a node to the owner of a LID. While no cable is out and no entry is
// overwritten they all do, which spares most tests the walk.
func (f *Fabric) carries(from *node, lid mad.LID) bool {
	to := f.byLID[lid]
	if len(f.pulled)+len(f.routing.avoided)+len(f.routing.forced) == 0 || from == to {
		return true
	}
	if from.link == nil {
		return f.forwards(from, lid)
	}
	for _, number := range from.portNums() {
		if l := from.device.link(number); !f.pulled[l] && (f.farEnd(l) == to || f.forwards(f.farEnd(l), lid)) {
			return true
		}
	}
	return false
}

// forwards follows the tables from a switch.
func (f *Fabric) forwards(at *node, lid mad.LID) bool {
	for hops := 0; at.link == nil && hops <= mad.MaxHops; hops++ {
		port := f.route(at, lid)
		if port == 0 {
			break
		}
		l := at.device.link(port)
		if l == nil || f.pulled[l] {
			return false
		}
		at = f.farEnd(l)
	}
	return at == f.byLID[lid]
}

// connected reports whether the SM can find a way from its own port to n.
func (f *Fabric) connected(sm, n *node) bool {
	if len(f.routing.avoided) == 0 || sm == n {
		return true
	}
	_, leaves := f.switchesNextTo(sm)
	for _, leaf := range leaves {
		if _, ok := f.distance(leaf, n); ok {
			return true
		}
	}
	return f.farEnd(sm.link) == n && n.link != nil
}

func (f *Fabric) forwardingBlock(n *node, block uint16) (table mad.LinearForwardingTable) {
	for i := range table.Ports {
		table.Ports[i] = f.route(n, mad.LID(int(block)*len(table.Ports)+i))
	}
	return table
}

func (f *Fabric) forwardingAttr(n *node, block uint32) (encoder, mad.Status) {
	if block >= uint32(firstMLID.ForwardingBlock()) {
		return nil, mad.StatusInvalidField
	}
	table := f.forwardingBlock(n, uint16(block))
	return &table, 0
}

func (sm *subnetManager) forwardingRecords(r *request, n *node) (recs []sa.Record) {
	const blockNum componentMask = 1 << 1
	var asked sa.LinearForwardingTableRecord
	r.decode(&asked)
	first, last := uint16(0), sm.fabric.topLID.ForwardingBlock()
	if r.mask.has(blockNum) {
		first, last = asked.BlockNum, min(last, asked.BlockNum)
	}
	for block := first; n.link == nil && block <= last; block++ {
		recs = append(recs, &sa.LinearForwardingTableRecord{LID: n.lid, BlockNum: block, Table: sm.fabric.forwardingBlock(n, block)})
	}
	return recs
}
