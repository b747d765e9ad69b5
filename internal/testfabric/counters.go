package testfabric

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	allPorts = 0xff
	// pmaAbilities are the sum of all ports, 64-bit traffic counters, PortXmitWait and QP1Dropped. Error counters are
	// narrow, so that a test can saturate them.
	pmaAbilities = 1<<8 | 1<<9 | 1<<12 | 1<<15
)

type portCounter struct {
	port    uint8
	counter mad.Counter
}

// countersByName serves the attributes' fields, which have the counters' names.
var countersByName = func() map[string]mad.Counter {
	byName := map[string]mad.Counter{}
	for c := range (mad.Counts{}).All() {
		byName[c.String()] = c
	}
	return byName
}()

// SetCounter sets a counter of a port that has a cable. It goes on counting from there, and reads as saturated if the
// value is too large for it. The GUID is as for Degrade.
func (f *Fabric) SetCounter(guid mad.GUID, port uint8, c mad.Counter, value uint64) error {
	n, _, err := f.findPort(guid, port)
	if err != nil {
		return err
	}
	if _, known := countersByName[c.String()]; !known {
		return fmt.Errorf("there is no %v", c)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	n.setCounter(portCounter{port, c}, f.counted(n, port), value)
	return nil
}

// An offset makes a counter read value when the fabric has counted from.
type offset struct{ value, from uint64 }

func (n *node) setCounter(at portCounter, now counters, value uint64) {
	if n.offsets == nil {
		n.offsets = map[portCounter]offset{}
	}
	n.offsets[at] = offset{value, now.get(at.counter)}
}

func (c counters) get(counter mad.Counter) uint64 {
	switch counter {
	case mad.PortXmitData:
		return c.sent.bytes / 4
	case mad.PortRcvData:
		return c.received.bytes / 4
	case mad.PortXmitPkts, mad.PortUnicastXmitPkts:
		return c.sent.packets
	case mad.PortRcvPkts, mad.PortUnicastRcvPkts:
		return c.received.packets
	case mad.LinkDownedCounter:
		return c.linkDowns
	default:
		return 0
	}
}

// counted returns the MADs that an adapter sent and received, and how often its link went down. A switch's port shows
// the same from the other side, if it leads to an adapter.
func (f *Fabric) counted(n *node, port uint8) counters {
	if n.link != nil || port == 0 {
		return n.counters
	}
	if l := n.device.link(port); l != nil && f.farEnd(l).link != nil {
		far := f.farEnd(l)
		return counters{sent: far.received, received: far.sent, linkDowns: far.linkDowns}
	}
	return counters{linkDowns: f.pulls[n.device.link(port)]}
}

type counterAttr interface {
	encoder
	Fields() []mad.Field
}

// perfAttr answers a request of ClassPerf, given from its attribute on, after clearing what a reset selects.
func (f *Fabric) perfAttr(n *node, id mad.AttrID, request []byte, reset bool) (encoder, mad.Status) {
	port, selected := request[1], uint32(binary.BigEndian.Uint16(request[2:]))
	var attr counterAttr
	switch id {
	case mad.AttrClassPortInfo:
		if reset {
			return nil, 0
		}
		return &mad.ClassPortInfo{BaseVersion: 1, ClassVersion: 1, CapabilityMask: pmaAbilities, RespTimeValue: 18}, 0
	case mad.AttrPortCounters:
		const select2Offset = 18
		attr, selected = &mad.PortCounters{PortSelect: port}, selected|uint32(request[select2Offset])<<16
	case mad.AttrPortCountersExtended:
		attr = &mad.PortCountersExtended{PortSelect: port}
	case mad.AttrPortRcvErrorDetails:
		attr = &mad.PortRcvErrorDetails{PortSelect: port}
	case mad.AttrPortXmitDiscardDetails:
		attr = &mad.PortXmitDiscardDetails{PortSelect: port}
	default:
		return nil, 0
	}
	if port > n.device.NumPorts && port != allPorts {
		return nil, mad.StatusInvalidField
	}
	if !reset {
		selected = 0
	}
	for _, number := range n.selectPorts(port) {
		owner := n
		if l := n.device.link(number); l != nil {
			owner = f.owner(n.device, l)
		} else if n.link != nil {
			continue
		}
		owner.addCounters(attr, number, f.counted(owner, number), selected)
	}
	return attr, 0
}

func (n *node) selectPorts(port uint8) (numbers []uint8) {
	if port != allPorts {
		return []uint8{cmp.Or(port, n.portNum())}
	}
	for _, l := range n.device.Links {
		numbers = append(numbers, l.Port)
	}
	return numbers
}

// addCounters adds one port's counters to attr's, after clearing those that a selector names. Its bits follow the
// attribute's order, except that QP1Dropped came late and has the last.
func (n *node) addCounters(attr counterAttr, port uint8, now counters, selected uint32) {
	const qp1DroppedBit = 17
	_, wide := attr.(*mad.PortCountersExtended)
	next := 0
	for _, field := range attr.Fields() {
		c, isCounter := countersByName[field.Name]
		if !isCounter || wide && c > mad.PortMulticastRcvPkts {
			continue
		}
		bit := qp1DroppedBit
		if c != mad.QP1Dropped {
			bit, next = next, next+1
		}
		at := portCounter{port, c}
		if selected&(1<<bit) != 0 {
			n.setCounter(at, now, 0)
		}
		sum, most := reflect.ValueOf(attr).Elem().FieldByName(field.Name), uint64(math.MaxUint64)>>(64-field.Bits)
		for _, part := range []uint64{n.offsets[at].value, now.get(c) - n.offsets[at].from} {
			sum.SetUint(sum.Uint() + min(part, most-sum.Uint()))
		}
	}
}
