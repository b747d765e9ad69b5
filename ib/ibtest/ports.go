package ibtest

import "github.com/madrigal-ib/madrigal/ib/mad"

// Degrade makes the link at a port run narrower or slower than it can. The link does not go down, and an adapter's
// paths get the new rate. To undo it, pass the link's original width and speed, which come from the Topology or are
// 4xEDR.
//
// node is any GUID of the adapter or switch, such as f.GID(n).GUID(). port is the port's number on that node.
func (f *Fabric) Degrade(node mad.GUID, port uint8, to mad.Link) error {
	if err := f.sim.Degrade(node, port, to); err != nil {
		return invalid("degrade a link", "%v", err)
	}
	return nil
}

// SetCounter sets a counter of a port that has a cable. Name the port as for [Fabric.Degrade]. The counter goes on
// counting from the new value. Traffic counters have 64 bits. The others are as narrow as in [mad.PortCounters], so a
// large value saturates them.
func (f *Fabric) SetCounter(node mad.GUID, port uint8, counter mad.Counter, value uint64) error {
	if err := f.sim.SetCounter(node, port, counter, value); err != nil {
		return invalid("set a counter", "%v", err)
	}
	return nil
}
