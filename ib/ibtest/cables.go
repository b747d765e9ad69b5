package ibtest

import "github.com/madrigal-ib/madrigal/ib/mad"

// SetCable pulls or restores the cable at any port, which is named as for [Fabric.Degrade]. The switches at its ends
// raise trap 128. A running SM routes around the cable at once, and loses the nodes that it can no longer reach. After
// StopSM the forwarding tables go on leading into the cable.
func (f *Fabric) SetCable(node mad.GUID, port uint8, up bool) error {
	if err := f.sim.SetCable(node, port, up); err != nil {
		return invalid("set a cable", "%v", err)
	}
	return nil
}

// SetSilent makes a switch or an adapter answer no MAD, or answer again. Its links stay up, a switch goes on forwarding,
// and the SA goes on listing it.
func (f *Fabric) SetSilent(node mad.GUID, silent bool) error {
	if err := f.sim.SetSilent(node, silent); err != nil {
		return invalid("silence a node", "%v", err)
	}
	return nil
}

// SetRoute makes a switch send the packets for a LID out of another port, or discard them if that is [mad.NoRoute].
// This makes loops and dead ends. It lasts until the SM restarts, or routes again because a cable between switches is
// pulled or restored. Otherwise packets take a shortest way.
func (f *Fabric) SetRoute(node mad.GUID, to mad.LID, port uint8) error {
	if err := f.sim.SetRoute(node, to, port); err != nil {
		return invalid("set a route", "%v", err)
	}
	return nil
}
