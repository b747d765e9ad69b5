package topology

import (
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// IsAggregationNode reports whether the node is a SHARP aggregation node. Such a node has the type CA, but is part of a
// switch and not a host. It is recognised by its description or its device ID.
func (n *Node) IsAggregationNode() bool {
	const mellanox, aggregationNode = 0x0002c9, 0xcf09
	return n.Type == mad.NodeCA &&
		(n.VendorID == mellanox && n.DeviceID == aggregationNode || strings.HasSuffix(strings.TrimSpace(n.Description), "Aggregation Node"))
}

// Planes returns all the planes of the port that p belongs to, in order and including p. It returns nil for an ordinary
// port.
//
// An XDR adapter splits a port into as many as four planes. Each plane is a Port with its own number, state and cable,
// and all the planes have the same GUID and LID. If only one plane of a port was found, it looks like an ordinary port.
func (p *Port) Planes() (planes []*Port) {
	if p.Node.isSwitch() {
		return nil
	}
	for _, other := range p.Node.Ports {
		if other == p || arePlanes(p, other) {
			planes = append(planes, other)
		}
	}
	if len(planes) < 2 {
		return nil
	}
	return planes
}

// arePlanes allows for a plane that has just come up, and has no LID yet.
func arePlanes(a, b *Port) bool {
	return a.Node == b.Node && !a.Node.isSwitch() && a.GUID != 0 && a.GUID == b.GUID && (a.LID == b.LID || a.LID == 0 || b.LID == 0)
}
