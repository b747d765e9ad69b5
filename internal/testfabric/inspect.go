package testfabric

import (
	"cmp"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// held calls read with the mutex held, unless no SM runs: then the SA holds nothing.
func (f *Fabric) held(read func(*subnetManager)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sm != nil {
		read(f.sm)
	}
}

// A Member is a port in a group.
type Member struct {
	Node      int
	JoinState sa.JoinState
}

// Members returns a group's members, by node.
func (f *Fabric) Members(mgid mad.GID) (members []Member) {
	f.held(func(sm *subnetManager) {
		if g := sm.groups.byMGID[mgid]; g != nil {
			for _, n := range g.sortedMembers() {
				members = append(members, Member{n.index, g.members[n].state})
			}
		}
	})
	return members
}

// JoinState returns the bits with which a node is in a group, or 0. It takes constant time.
func (f *Fabric) JoinState(node int, mgid mad.GID) (state sa.JoinState) {
	n := f.node(node)
	f.held(func(sm *subnetManager) {
		if g := sm.groups.byMGID[mgid]; g != nil {
			state = g.members[n].state
		}
	})
	return state
}

// Group returns a group's parameters, in constant time. JoinState is that of its creator.
func (f *Fabric) Group(mgid mad.GID) (rec sa.MCMemberRecord, ok bool) {
	f.held(func(sm *subnetManager) {
		if g := sm.groups.byMGID[mgid]; g != nil {
			rec, ok = g.record, true
		}
	})
	return rec, ok
}

// Groups returns the groups, by MGID, leaked ones included. It leaves out the broadcast group while that is empty.
func (f *Fabric) Groups() (groups []sa.MCMemberRecord) {
	f.held(func(sm *subnetManager) {
		for _, g := range sm.groups.sorted() {
			if g.record.MGID != BroadcastMGID || len(g.members) > 0 {
				groups = append(groups, g.record)
			}
		}
	})
	return groups
}

// Services returns the services, by ID and then GID, with their keys.
func (f *Fabric) Services() (services []sa.ServiceRecord) {
	f.held(func(sm *subnetManager) {
		for _, s := range sm.services.sorted() {
			services = append(services, s.record)
		}
	})
	return services
}

// Service returns one service, in constant time.
func (f *Fabric) Service(id uint64, gid mad.GID, pkey mad.PKey) (rec sa.ServiceRecord, ok bool) {
	f.held(func(sm *subnetManager) {
		if s := sm.services.byKey[serviceKey{id, gid, pkey}]; s != nil {
			rec, ok = s.record, true
		}
	})
	return rec, ok
}

// A Subscription is one that the SA holds.
type Subscription struct {
	Node int
	// LID is where its Reports go. Once it is no longer the node's, nothing but a restart removes the subscription.
	LID mad.LID
	sa.InformInfo
}

// Subscriptions returns the subscriptions, by node and then trap.
func (f *Fabric) Subscriptions() (subs []Subscription) {
	f.held(func(sm *subnetManager) {
		for _, s := range sm.subscriptions.all.items {
			subs = append(subs, Subscription{f.byGUID[s.gid.GUID()].index, s.addr.LID, s.info})
		}
	})
	slices.SortStableFunc(subs, func(a, b Subscription) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.TrapNumber, b.TrapNumber))
	})
	return subs
}

// Totals counts what the SA holds. Groups does not count the broadcast group, so a clean SA's Totals are zero.
type Totals struct{ Groups, Memberships, Services, Subscriptions int }

// Totals takes constant time.
func (f *Fabric) Totals() (t Totals) {
	f.held(func(sm *subnetManager) {
		t = Totals{len(sm.groups.byMGID) - 1, sm.groups.memberships, len(sm.services.byKey), len(sm.subscriptions.all.items)}
	})
	return t
}
