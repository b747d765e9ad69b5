package testfabric

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// queryTopology serves the tables that describe nodes, ports and cables.
func (sm *subnetManager) queryTopology(r *request) {
	var describe func(*request, *node) []sa.Record
	switch r.Attr {
	case sa.AttrNodeRecord:
		describe = sm.nodeRecords
	case sa.AttrPortInfoRecord:
		describe = sm.portRecords
	case sa.AttrLinkRecord:
		describe = sm.linkRecords
	case sa.AttrSwitchInfoRecord:
		describe = sm.switchRecords
	case sa.AttrLinearForwardingTableRecord:
		describe = sm.forwardingRecords
	case sa.AttrSMInfoRecord:
		describe = sm.smRecords
	case sa.AttrGUIDInfoRecord:
		describe = sm.guidRecords
	case sa.AttrPKeyTableRecord:
		if !r.trusted {
			sm.answer(r, sa.StatusInvalid, nil)
			return
		}
		describe = sm.pkeyRecords
	default:
		return
	}
	filtersPorts := r.Attr == sa.AttrPortInfoRecord || r.Attr == sa.AttrLinkRecord
	nodes, matches := sm.nodesFor(r), newFilter(r)
	sm.answerQuery(r, func(yield func(sa.Record) bool) {
		for _, n := range nodes {
			if n == nil || !n.known || !filtersPorts && !r.from.sees(n) {
				continue
			}
			for _, rec := range describe(r, n) {
				if matches(rec) && !yield(rec) {
					return
				}
			}
		}
	})
}

// firstLID is the component with which each of these records starts. Any of a port's LIDs names it.
const firstLID componentMask = 1

func (sm *subnetManager) nodesFor(r *request) []*node {
	const nodePortGUID componentMask = 1 << 8
	switch {
	case r.mask.has(firstLID):
		return []*node{sm.portByLID(mad.LID(binary.BigEndian.Uint16(r.Record())))}
	case r.Attr == sa.AttrNodeRecord && r.mask.has(nodePortGUID):
		var asked sa.NodeRecord
		r.decode(&asked)
		return []*node{sm.fabric.byGUID[asked.NodeInfo.PortGUID]}
	}
	return sm.fabric.nodes
}

func (sm *subnetManager) nodeRecords(_ *request, n *node) (recs []sa.Record) {
	numbers := []uint8{0}
	if n.link != nil {
		numbers = n.portNums()
	}
	for _, number := range numbers {
		rec := &sa.NodeRecord{LID: n.lid, NodeInfo: *n.nodeInfo(), NodeDescription: n.device.wireName()}
		rec.NodeInfo.LocalPortNum = number
		recs = append(recs, rec)
	}
	return recs
}

func (sm *subnetManager) portRecords(r *request, n *node) (recs []sa.Record) {
	for _, number := range n.portNums() {
		if sm.fabric.physicalPort(n, number).isShownTo(r.from) {
			recs = append(recs, &sa.PortInfoRecord{EndportLID: n.lid, PortNum: number, PortInfo: *sm.fabric.portInfo(n, number)})
		}
	}
	return recs
}

func (sm *subnetManager) linkRecords(r *request, n *node) (recs []sa.Record) {
	for i := range n.device.Links {
		l := &n.device.Links[i]
		if far := sm.fabric.farEnd(l); n.owns(l) && far.known && !sm.fabric.pulled[l] && sm.fabric.showsCable(r.from, n, l) {
			recs = append(recs, &sa.LinkRecord{FromLID: n.lid, FromPort: l.Port, ToPort: l.PeerPort, ToLID: far.lid})
		}
	}
	return recs
}

func (sm *subnetManager) switchRecords(_ *request, n *node) []sa.Record {
	if n.link != nil {
		return nil
	}
	return []sa.Record{&sa.SwitchInfoRecord{LID: n.lid, SwitchInfo: *sm.fabric.switchInfo(n)}}
}

func (sm *subnetManager) smRecords(_ *request, n *node) []sa.Record {
	if n != sm.node {
		return nil
	}
	return []sa.Record{&sa.SMInfoRecord{LID: n.lid, SMInfo: *sm.info()}}
}

func (sm *subnetManager) guidRecords(_ *request, n *node) []sa.Record {
	return []sa.Record{&sa.GUIDInfoRecord{LID: n.lid, GUIDs: [8]mad.GUID{n.guid}}}
}

func (sm *subnetManager) pkeyRecords(_ *request, n *node) (recs []sa.Record) {
	for block := range n.pkeyBlocks() {
		rec := &sa.PKeyTableRecord{LID: n.lid, BlockNum: uint16(block), PortNum: n.portNum()}
		copy(rec.PKeys[:], n.pkeys[block*pkeysPerBlock:])
		recs = append(recs, rec)
	}
	return recs
}
