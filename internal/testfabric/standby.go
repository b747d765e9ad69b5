package testfabric

import "github.com/madrigal-ib/madrigal/ib/mad"

// HandOver makes the SM on a node the master, and the present one a standby that answers no request. Like OpenSM, a
// standby keeps its services and subscriptions, and has them again when it is master, but forgets its memberships.
// If the node has no standby, a new SM starts there.
func (f *Fabric) HandOver(index int) {
	home := f.node(index)
	f.mu.Lock()
	defer f.unlock()
	if f.sm != nil && f.sm.node == home {
		return
	}
	if f.sm != nil {
		f.sm.node.standby, f.sm = f.sm, nil
		f.cancelActivations()
	}
	returning := home.standby
	f.startSM(home, nil)
	if returning != nil {
		f.sm.services, f.sm.subscriptions = returning.services, returning.subscriptions
	}
}

// standbyIgnores reports whether a MAD is a request to an SA that is on standby.
func standbyIgnores(fl *flight) bool {
	return fl.to.standby != nil && fl.Class == mad.ClassSA && isQueryOrUpdate(fl.Method)
}
