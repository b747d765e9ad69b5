package testfabric

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Where a directed-route SMP keeps its route.
const (
	hopCountOffset   = 7
	routeLIDsOffset  = 32
	initialPathStart = 128
	returnPathStart  = 192

	directionBit mad.Status = 0x8000
)

// direct decides the fate of a directed-route SMP. A request follows the cables. Its reply goes straight back, by the
// LID that every simulated port has. Routes that are partly by LID are not carried.
func (f *Fabric) direct(fl *flight) *flight {
	if fl.Method.IsResponse() {
		fl.Status |= directionBit
		_ = fl.Encode(fl.Data) // it holds a header
	} else {
		fl.to = f.followRoute(fl.from, fl.Data)
	}
	if !fl.stillDirected() {
		fl.to, fl.Fate = nil, Unroutable
		return fl
	}
	fl.To = fl.to.index
	for faults := range f.faultsOn(fl) {
		faults.strike(fl, f.rand)
	}
	return fl
}

// stillDirected reports whether a directed-route SMP can arrive. A port answers its own host even with no link.
func (fl *flight) stillDirected() bool {
	return fl.to != nil && fl.FromQPN == 0 && fl.Addr.QPN == 0 && (fl.to == fl.from || fl.passes(fl.from) && fl.passes(fl.to))
}

// followRoute returns the node at the end of a request's route, or nil. It fills in the return path.
func (f *Fabric) followRoute(at *node, smp []byte) *node {
	hops := int(smp[hopCountOffset])
	if hops > mad.MaxHops || binary.BigEndian.Uint32(smp[routeLIDsOffset:]) != 0xffffffff {
		return nil
	}
	smp[returnPathStart] = at.portNum()
	for hop := 1; hop <= hops; hop++ {
		l := at.device.link(smp[initialPathStart+hop])
		if l == nil || at.link != nil && (hop > 1 || l != at.link) || f.pulled[l] || !at.linked() || !f.farEnd(l).linked() {
			return nil
		}
		at, smp[returnPathStart+hop] = f.farEnd(l), l.PeerPort
	}
	return at
}

// directedAttr is subnetAttr, with the port at which the request arrived.
func (f *Fabric) directedAttr(fl *flight) (encoder, mad.Status) {
	attr, status := f.subnetAttr(fl.to, fl.Attr, fl.AttrMod)
	switch arrival := fl.Data[returnPathStart+int(fl.Data[hopCountOffset])]; info := attr.(type) {
	case *mad.NodeInfo:
		info.LocalPortNum = arrival
	case *mad.PortInfo:
		info.LocalPortNum = arrival
	}
	return attr, status
}
