package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

// A PathRecord describes a path from one port to another port or to a group.
//
//madgen:record size=64 attr=AttrPathRecord mask
type PathRecord struct {
	ServiceID  uint64 `mad:"mask=2,hex"`
	DGID       mad.GID
	SGID       mad.GID
	DLID       mad.LID
	SLID       mad.LID
	RawTraffic bool
	FlowLabel  uint32 `mad:"20,gap=3"`
	HopLimit   uint8
	TClass     uint8
	Reversible bool
	// NumbPath is the most paths that a table should hold for each pair of ports.
	NumbPath               uint8 `mad:"7"`
	PKey                   mad.PKey
	QoSClass               uint16   `mad:"12"`
	SL                     uint8    `mad:"4"`
	MTUSelector            Selector `mad:"2"`
	MTU                    MTU      `mad:"6"`
	RateSelector           Selector `mad:"2"`
	Rate                   Rate     `mad:"6"`
	PacketLifeTimeSelector Selector `mad:"2"`
	// PacketLifeTime bounds a packet's journey, at 4.096 µs × 2^PacketLifeTime.
	PacketLifeTime uint8 `mad:"6"`
	// Preference ranks the paths between two ports; 0 is the best.
	Preference uint8
}

// Addr returns the address of QP1 at the end of the path. The address has a GRH if the path leaves the subnet or ends
// at a group. If the local port has GRHRequired, set the address's GID to DGID yourself.
//
// The address sends from the local port's base LID, because a PathRecord does not give the port's LMC.
func (r *PathRecord) Addr() mad.Addr {
	a := mad.Addr{LID: r.DLID, QPN: 1, QKey: mad.GSIQKey, SL: r.SL, PKey: r.PKey}
	if r.HopLimit > 0 || r.DGID.IsMulticast() {
		a.GID, a.HopLimit, a.TClass, a.FlowLabel = r.DGID, r.HopLimit, r.TClass, r.FlowLabel
	}
	return a
}
