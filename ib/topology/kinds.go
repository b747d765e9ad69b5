package topology

import (
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// IsAggregationNode reports whether the node is the adapter inside a switch that computes for SHARP. Its type is CA,
// but it is no host. A saved file may have it under another name, so its device ID counts too.
func (n *Node) IsAggregationNode() bool {
	const mellanox, aggregationNode = 0x0002c9, 0xcf09
	return n.Type == mad.NodeCA &&
		(n.VendorID == mellanox && n.DeviceID == aggregationNode || strings.HasSuffix(strings.TrimSpace(n.Description), "Aggregation Node"))
}

// Planes returns the planes that make up one port together with p, in order and with p among them. It returns nil for
// an ordinary port.
//
// An XDR adapter splits a port into as many as four planes. Each plane is a Port with its own number, state and
// cable, and all of them have the same GUID and LID. A port of which only one plane was found looks ordinary.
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
