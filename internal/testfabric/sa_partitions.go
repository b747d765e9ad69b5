package testfabric

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetSwitchPKeys replaces the P_Key table of every switch's port 0, which starts as 0xffff alone. In OpenSM's
// partitions.conf, ALL includes the switches.
func (f *Fabric) SetSwitchPKeys(table ...mad.PKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range f.nodes[len(f.adapters):] {
		n.pkeys = slices.Clone(table)
	}
}

// A physicalPort is a port as OpenSM sees it when it decides who may know of it.
type physicalPort struct {
	// self is the node whose own port this is, and nil for a switch's ports other than 0.
	self *node
	// keys is the node whose P_Keys the port has. Where it is nil the SM has set none, and anybody may know of the port.
	keys *node
}

// physicalPort follows OpenSM, which copies an adapter's P_Keys to the switch port that faces it.
func (f *Fabric) physicalPort(n *node, number uint8) physicalPort {
	if n.link != nil || number == 0 {
		return physicalPort{self: n, keys: n}
	}
	if l := n.device.link(number); l != nil && f.farEnd(l).link != nil && f.farEnd(l).known {
		return physicalPort{keys: f.farEnd(l)}
	}
	return physicalPort{}
}

func (p physicalPort) sharesPartition(q physicalPort) bool {
	return p.keys == nil || q.keys == nil || p.keys.commonPKey(q.keys) != 0
}

func (p physicalPort) isShownTo(requester *node) bool {
	return p.self == requester || p.sharesPartition(physicalPort{keys: requester})
}

// showsCable also wants the two ends to share a partition. So the cable of an adapter that is a full member of none is
// shown to nobody, not even to the SM's own port.
func (f *Fabric) showsCable(requester, n *node, l *Link) bool {
	near, far := f.physicalPort(n, l.Port), f.physicalPort(f.farEnd(l), l.PeerPort)
	return near.sharesPartition(far) && near.isShownTo(requester) && far.isShownTo(requester)
}
