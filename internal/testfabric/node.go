package testfabric

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A node is whatever has a LID: an adapter's port with all its planes, or a switch.
type node struct {
	index  int
	device *Device
	link   *Link // that of the first plane, and nil for a switch
	uplink *node // the switch at the other end of link, if it is one
	guid   mad.GUID
	lmc    uint8

	// The fabric's mutex guards the rest.
	cut        bool // the cable is out
	unplugged  bool
	state      mad.PortState
	lid, smLID mad.LID
	pkeys      []mad.PKey // replaced, never changed in place
	known      bool       // the SM counts it as part of the subnet
	activation *alarm
	standby    *subnetManager
	faults     *Faults
	noEvents   bool
	counters
	rate     sa.Rate
	degraded map[uint8]mad.Link     // by port
	offsets  map[portCounter]offset // the counters that were set or reset

	agents   map[uint32]*transport
	methods  map[methodKey]*transport
	qps      map[uint32]*transport
	watchers []*watcher
	saFlow   *flowControl // only with Config.PortFlowControl
}

type counters struct {
	sent, received volume
	linkDowns      uint64
}

type volume struct{ packets, bytes uint64 }

func (v *volume) add(size int) {
	const overhead = 32 // LRH, BTH, DETH and ICRC
	segments := uint64(size+mad.Size-1) / mad.Size
	v.packets += segments
	v.bytes += segments * (mad.Size + overhead)
}

func (f *Fabric) addNodes(t *Topology) {
	pkeys := []mad.PKey{mad.DefaultPKey}
	add := func(d *Device, l *Link, e Endpoint) *node {
		n := &node{index: len(f.nodes), device: d, link: l, guid: e.GUID, pkeys: pkeys, noEvents: f.cfg.NoEvents}
		f.nodes, f.byGUID[n.guid] = append(f.nodes, n), n
		if e.LID != 0 {
			n.lmc = e.LMC
			f.assignLID(n, e.LID)
		}
		if l == nil && len(d.Links) > 0 {
			l = &d.Links[0]
		}
		n.rate = sa.Rate2_5
		if l != nil {
			n.rate = rateOf(l.best())
		}
		return n
	}
	for i := range t.Devices {
		if d := &t.Devices[i]; d.Type != mad.NodeSwitch {
			for j := range d.Links {
				if l := &d.Links[j]; !d.isLaterPlane(l) {
					add(d, l, l.Endpoint)
				}
			}
		}
	}
	f.adapters = slices.Clip(f.nodes)
	for i := range t.Devices {
		if d := &t.Devices[i]; d.Type == mad.NodeSwitch {
			add(d, nil, d.Port0)
		}
	}
	free := mad.LID(1)
	for _, n := range f.nodes {
		if n.link != nil {
			n.uplink = f.byGUID[t.Devices[n.link.Peer].Port0.GUID]
		}
		for ; n.lid == 0; free++ {
			if f.byLID[free] == nil {
				f.assignLID(n, free)
			}
		}
	}
}

func (f *Fabric) assignLID(n *node, base mad.LID) {
	for i := range n.lids() {
		if n.lid != 0 {
			delete(f.byLID, n.lid+i)
		}
	}
	n.lid, f.topLID = base, max(f.topLID, base+n.lids()-1)
	for i := range n.lids() {
		f.byLID[base+i] = n
	}
}

// lids is how many LIDs the node answers to.
func (n *node) lids() mad.LID { return 1 << n.lmc }

func (n *node) linked() bool { return !n.cut && !n.unplugged }

func (n *node) raise(e mad.Event) {
	for _, w := range n.watchers {
		w.inbox.put(e)
	}
}

// endAll ends the transports and watchers opened through p, or all of them if p is nil.
func (n *node) endAll(p *port, cause error) {
	for _, table := range []map[uint32]*transport{n.agents, n.qps} {
		for _, t := range table {
			if p == nil || t.port == p {
				t.end(cause)
			}
		}
	}
	for _, w := range slices.Clone(n.watchers) {
		if p == nil || w.port == p {
			w.end(cause)
		}
	}
}

func validPKey(k mad.PKey) bool { return !k.SamePartition(0) }

// pkeyIndex finds k's partition in a table, full membership first, or returns -1.
func pkeyIndex(table []mad.PKey, k mad.PKey) int {
	if !validPKey(k) {
		return -1
	}
	if i := slices.Index(table, k.Full()); i >= 0 {
		return i
	}
	return slices.IndexFunc(table, k.SamePartition)
}

func (n *node) inPartition(k mad.PKey) bool { return pkeyIndex(n.pkeys, k) >= 0 }

// accepts reports whether a packet that carries k passes the port's check: two limited members cannot talk.
func (n *node) accepts(k mad.PKey) bool {
	i := pkeyIndex(n.pkeys, k)
	return i >= 0 && (k.IsFull() || n.pkeys[i].IsFull())
}

// commonPKey returns n's key for the lowest partition in which it can talk to peer, or 0.
func (n *node) commonPKey(peer *node) (lowest mad.PKey) {
	for _, k := range n.pkeys {
		if peer.accepts(k) && (lowest == 0 || k.Full() < lowest.Full()) {
			lowest = k
		}
	}
	return lowest
}

// sees reports whether the SA tells n about peer. For the ports of a switch, see physicalPort.
func (n *node) sees(peer *node) bool { return n == peer || n.commonPKey(peer) != 0 }

// owns reports whether l is the cable of n or of one of its planes. A switch owns all the cables of its device.
func (n *node) owns(l *Link) bool { return n.link == nil || n.link.GUID == l.GUID }

// portNums returns the numbers that go with n's LID: all of a switch's from 0, or an adapter's planes.
func (n *node) portNums() (numbers []uint8) {
	if n.link == nil {
		for number := range int(n.device.NumPorts) + 1 {
			numbers = append(numbers, uint8(number))
		}
		return numbers
	}
	for i := range n.device.Links {
		if l := &n.device.Links[i]; n.owns(l) {
			numbers = append(numbers, l.Port)
		}
	}
	return numbers
}
