package ibtest

import "github.com/madrigal-ib/madrigal/ib/mad"

// SetCable pulls or restores the cable at a port of any adapter or switch. Name the port as for [Fabric.Degrade]. The
// switches at the cable's ends raise trap 128. A running SM routes around the cable at once, and drops the nodes that
// it can no longer reach. After StopSM, the forwarding tables still lead into the pulled cable.
func (f *Fabric) SetCable(node mad.GUID, port uint8, up bool) error {
	if err := f.sim.SetCable(node, port, up); err != nil {
		return invalid("set a cable", "%v", err)
	}
	return nil
}

// SetSilent makes a switch or an adapter stop answering MADs, or answer again. Its links stay up, a switch goes on
// forwarding, and the SA goes on listing it.
func (f *Fabric) SetSilent(node mad.GUID, silent bool) error {
	if err := f.sim.SetSilent(node, silent); err != nil {
		return invalid("silence a node", "%v", err)
	}
	return nil
}

// SetRoute makes a switch send the packets for a LID out of the given port, or discard them if port is [mad.NoRoute].
// Use it to make loops and dead ends. By default packets take a shortest route. The change lasts until the SM restarts,
// or until it reroutes because a cable between switches was pulled or restored.
func (f *Fabric) SetRoute(node mad.GUID, to mad.LID, port uint8) error {
	if err := f.sim.SetRoute(node, to, port); err != nil {
		return invalid("set a route", "%v", err)
	}
	return nil
}
