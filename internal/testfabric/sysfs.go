package testfabric

import (
	"reflect"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Sysfs is what a node's own host knows of it without a MAD.
type Sysfs struct {
	mad.PortAttr
	NodeGUID mad.GUID
	Link     mad.Link
	PKeys    []mad.PKey
	Counters mad.Counts
}

// Sysfs returns false while the node is unplugged.
func (f *Fabric) Sysfs(index int) (s Sysfs, present bool) {
	n := f.node(index)
	f.mu.Lock()
	defer f.mu.Unlock()
	s = Sysfs{PortAttr: f.attr(n), NodeGUID: n.device.GUID, Link: n.running(n.link), PKeys: slices.Clone(n.pkeys)}
	for _, attr := range []counterAttr{new(mad.PortCounters), new(mad.PortCountersExtended)} {
		n.addCounters(attr, n.portNum(), n.counters, 0)
		for _, field := range attr.Fields() {
			c, isCounter := countersByName[field.Name]
			if _, wide := attr.(*mad.PortCountersExtended); isCounter && (!wide || c <= mad.PortMulticastRcvPkts) {
				s.Counters.Set(c, reflect.ValueOf(field.Value).Uint(), field.Bits)
			}
		}
	}
	return s, !n.unplugged
}
