package testfabric

import (
	"cmp"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// componentsByAttr caches componentsOf.
var componentsByAttr sync.Map

// componentsOf returns the component that each bit of a record belongs to, as the record's own Mask tells. A bit that
// alone means nothing, being reserved or after a name's end, counts to the component before.
func componentsOf(attr mad.AttrID) []componentMask {
	if known, ok := componentsByAttr.Load(attr); ok {
		return known.([]componentMask)
	}
	rec := sa.NewRecord(attr)
	probe, components := make([]byte, rec.Size()), make([]componentMask, 8*rec.Size())
	var last uint64
	for bit := range components {
		clear(probe)
		probe[bit/8] = 0x80 >> (bit % 8)
		_ = rec.Decode(probe)
		mask, _ := rec.Mask()
		last = cmp.Or(mask, last)
		components[bit] = componentMask(last)
	}
	componentsByAttr.Store(attr, components)
	return components
}

// newFilter returns a test of whether a record equals the request's in the masked components, other than the first.
// With AttrMod's top bit set, a port's CapabilityMask may have more bits than the request's.
func newFilter(r *request) func(sa.Record) bool {
	const portCapabilities componentMask = 1 << 7
	asked := sa.NewRecord(r.Attr)
	r.decode(asked)
	exact, size := r.mask&^firstLID, asked.Size()
	port, isPort := asked.(*sa.PortInfoRecord)
	atLeast := isPort && r.mask.has(portCapabilities) && r.AttrMod>>31 == 1
	if atLeast {
		exact &^= portCapabilities
	}
	want, have, care := make([]byte, size), make([]byte, size), make([]byte, size)
	_ = asked.Encode(want)
	for bit, component := range componentsOf(r.Attr) {
		if exact&component != 0 {
			care[bit/8] |= 0x80 >> (bit % 8)
		}
	}
	return func(rec sa.Record) bool {
		if atLeast && port.PortInfo.CapabilityMask&^rec.(*sa.PortInfoRecord).PortInfo.CapabilityMask != 0 {
			return false
		}
		_ = rec.Encode(have)
		for i := range care {
			if (want[i]^have[i])&care[i] != 0 {
				return false
			}
		}
		return true
	}
}
