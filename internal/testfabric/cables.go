package testfabric

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// SetCable pulls or restores the cable at any port, which is named as for Degrade. The switches at its ends raise trap
// 128, and a running SM routes again at once. It loses the nodes that it can no longer reach. An adapter's port goes
// down with its last plane, as by SetLink.
func (f *Fabric) SetCable(guid mad.GUID, port uint8, up bool) error {
	near, l, err := f.findPort(guid, port)
	if err != nil {
		return err
	}
	far := f.farEnd(l)
	f.mu.Lock()
	defer f.unlock()
	for _, n := range []*node{near, far} {
		if n.link != nil && len(n.portNums()) == 1 {
			n.cut = !up
			f.retrain(n)
			return nil
		}
	}
	if f.pulled[l] == !up {
		return nil
	}
	for _, end := range []*Link{l, far.device.link(l.PeerPort)} {
		if up {
			delete(f.pulled, end)
		} else {
			f.pulled[end] = true
			f.pulls[end]++
		}
	}
	ends := []*node{near, far}
	for _, n := range ends {
		if n.link != nil {
			n.cut = !slices.ContainsFunc(n.portNums(), func(plane uint8) bool { return !f.pulled[n.device.link(plane)] })
			f.retrain(n)
		}
	}
	if sm := f.sm; sm != nil && !sm.paused {
		sm.sweep([]SMOption{Silent})
		for _, n := range ends {
			if n.link == nil && n.known {
				sm.switchTrap(n)
			}
		}
	}
	return nil
}

// SetSilent makes a switch or an adapter's port answer no MAD, or answer again. Its links stay up, a switch goes on
// forwarding, and the SM does not notice. It replaces the faults of SetNodeFaults.
func (f *Fabric) SetSilent(guid mad.GUID, silent bool) error {
	n, err := f.findNode(guid)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	n.faults = nil
	if silent {
		n.faults = &Faults{Loss: 1}
	}
	return nil
}
