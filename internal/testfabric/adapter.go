package testfabric

import (
	"cmp"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	pkeysPerBlock = 32

	capIsSM           = 1 << 1
	capExtendedSpeeds = 1 << 14
	capClientRereg    = 1 << 25

	physPolling = 2
	physLinkUp  = 5
)

// An encoder is an attribute whose values fit their fields.
type encoder interface{ Encode([]byte) error }

// answerAsAdapter answers what a device's firmware would, before any agent sees it: Get of the basic SMP and PMA
// attributes, and the reset of counters. It reports whether it did.
func (f *Fabric) answerAsAdapter(fl *flight) bool {
	const dataOffset = 64 // in both classes
	isReset := fl.Method == mad.MethodSet && fl.Class == mad.ClassPerf
	if fl.Method != mad.MethodGet && !isReset || fl.ClassVersion != 1 {
		return false
	}
	var attr encoder
	var status mad.Status
	switch fl.Class {
	case mad.ClassSMP:
		attr, status = f.subnetAttr(fl.to, fl.Attr, fl.AttrMod)
	case mad.ClassDirectedSMP:
		attr, status = f.directedAttr(fl)
	case mad.ClassPerf:
		attr, status = f.perfAttr(fl.to, fl.Attr, fl.Data[dataOffset:], isReset && !fl.busy)
	}
	switch {
	case attr == nil && status == 0:
		return false
	case fl.busy:
		f.refuse(fl, mad.StatusBusy)
	case status != 0:
		f.refuse(fl, status)
	default:
		data := slices.Clone(fl.Data)
		_ = attr.Encode(data[dataOffset:])
		f.answer(fl, 0, data)
	}
	return true
}

func (f *Fabric) subnetAttr(n *node, id mad.AttrID, mod uint32) (encoder, mad.Status) {
	switch {
	case id == mad.AttrNodeDescription:
		return &mad.NodeDescription{Text: n.device.wireName()}, 0
	case id == mad.AttrNodeInfo:
		return n.nodeInfo(), 0
	case id == mad.AttrPortInfo:
		port := mod &^ (1 << 31) // the top bit asks for extended speeds
		if port > uint32(n.device.NumPorts) {
			return nil, mad.StatusInvalidField
		}
		return f.portInfo(n, uint8(port)), 0
	case id == mad.AttrMellanoxPortInfo:
		return f.mellanoxPortInfo(n, mod)
	case id == mad.AttrSwitchInfo && n.link == nil:
		return f.switchInfo(n), 0
	case id == mad.AttrLinearForwardingTable && n.link == nil:
		return f.forwardingAttr(n, mod)
	case id == mad.AttrSMInfo && f.sm != nil && f.sm.node == n && !f.sm.paused:
		return f.sm.info(), 0
	}
	return nil, 0
}

// portNum is 0 for a switch.
func (n *node) portNum() uint8 {
	if n.link == nil {
		return 0
	}
	return n.link.Port
}

func (n *node) nodeInfo() *mad.NodeInfo {
	d := n.device
	return &mad.NodeInfo{
		BaseVersion: 1, ClassVersion: 1, NodeType: d.Type, NumPorts: d.NumPorts, SystemImageGUID: d.SystemImageGUID,
		NodeGUID: d.GUID, PortGUID: n.guid, PartitionCap: uint16(n.pkeyBlocks() * pkeysPerBlock), DeviceID: d.DeviceID,
		LocalPortNum: n.portNum(), VendorID: d.VendorID,
	}
}

func (n *node) pkeyBlocks() int { return max((len(n.pkeys)+pkeysPerBlock-1)/pkeysPerBlock, 1) }

// owner returns the node whose LID a device's end of a cable answers to.
func (f *Fabric) owner(d *Device, l *Link) *node {
	if d.Type == mad.NodeSwitch {
		return f.byGUID[d.Port0.GUID]
	}
	return f.byGUID[l.GUID]
}

// farEnd returns the node at the other end of a cable.
func (f *Fabric) farEnd(l *Link) *node {
	d := &f.cfg.Topology.Devices[l.Peer]
	return f.owner(d, d.link(l.PeerPort))
}

// portInfo describes a port of n's device. Port 0 of an adapter is n itself.
func (f *Fabric) portInfo(n *node, port uint8) *mad.PortInfo {
	l := n.device.link(cmp.Or(port, n.portNum()))
	info := &mad.PortInfo{
		LocalPortNum: n.portNum(), PortState: mad.PortDown, PortPhysicalState: physPolling, LinkDownDefaultState: physPolling,
		MTUCap: portMTU, NeighborMTU: portMTU, VLCap: 1, OperationalVLs: 1,
	}
	if l == nil && port != 0 {
		return info
	}
	if l != nil {
		n = f.owner(n.device, l)
		describeLink(info, n.running(l), l.best())
	}
	info.PortState = n.state
	if n.link == nil && l != nil {
		info.PortState = f.farEnd(l).state
	} else {
		info.GIDPrefix, info.LID, info.LMC, info.MasterSMLID = f.prefix, n.lid, n.lmc, n.smLID
		info.CapabilityMask, info.GUIDCap, info.SubnetTimeOut = capExtendedSpeeds|capClientRereg, 1, packetLifeTime
		announceXDR(info, n.device)
	}
	if f.pulled[l] {
		info.PortState = mad.PortDown
	}
	if info.PortState != mad.PortDown {
		info.PortPhysicalState = physLinkUp
	}
	if f.sm != nil && f.sm.node == n {
		info.CapabilityMask |= capIsSM
	}
	return info
}

func (f *Fabric) switchInfo(n *node) *mad.SwitchInfo {
	return &mad.SwitchInfo{
		LinearFDBCap: uint16(firstMLID), MulticastFDBCap: uint16(f.cfg.MLIDs), LinearFDBTop: f.topLID,
		EnhancedPort0: n.device.EnhancedPort0,
	}
}

// info's ActCount grows with sweeps, and starts again with the SM.
func (sm *subnetManager) info() *mad.SMInfo {
	const master, sweepInterval = 3, 10 * time.Second
	sweeps := 1 + (sm.fabric.now()-sm.started)/sweepInterval
	return &mad.SMInfo{GUID: sm.node.guid, ActCount: uint32(sweeps) * uint32(len(sm.fabric.nodes)), SMState: master}
}
