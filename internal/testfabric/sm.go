package testfabric

import (
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A subnetManager is one run of the SM and its SA. The fabric's mutex guards it.
type subnetManager struct {
	fabric  *Fabric
	node    *node
	started time.Duration
	paused  bool
	backlog []*flight // what arrived while it was paused
	// These are when it will have served the requests that wait in each queue.
	queriesDoneAt, writesDoneAt time.Duration

	groups        groupTable
	services      serviceTable
	subscriptions subscriptionTable

	lastTID    uint64
	unanswered map[uint64]*alarm // Reports, by TID
}

func newSubnetManager(f *Fabric, n *node, firstFreeMLID int) *subnetManager {
	return &subnetManager{
		fabric: f, node: n, started: f.now(),
		groups:        newGroupTable(f.cfg.MLIDs, firstFreeMLID),
		services:      newServiceTable(),
		subscriptions: newSubscriptionTable(),
		lastTID:       uint64(f.newAgentID()) << 32,
		unanswered:    map[uint64]*alarm{},
	}
}

// An SMOption changes how an SM starts.
type SMOption uint8

const (
	// Silent raises no ClientReregister, like OpenSM's no_clients_rereg.
	Silent SMOption = iota + 1
	// NoSMChange raises no EventSMChange although the SM moved, like Mellanox adapters.
	NoSMChange
	// ShuffleMLIDs hands out other MLIDs than the previous SM did, as long as there are any, whichever is asked for.
	ShuffleMLIDs
)

// StartSM starts an SM on a node, and ends any other: on another node than before, that is a failover. The new SA
// holds nothing but the empty IPoIB broadcast group. Active ports have the new SM LID before they raise their events.
func (f *Fabric) StartSM(node int, opts ...SMOption) {
	n := f.node(node)
	f.mu.Lock()
	defer f.unlock()
	f.startSM(n, opts)
}

// RestartSM is StartSM on the node where the SM last ran.
func (f *Fabric) RestartSM(opts ...SMOption) {
	f.mu.Lock()
	defer f.unlock()
	f.startSM(f.smHome, opts)
}

func (f *Fabric) startSM(home *node, opts []SMOption) {
	f.stopSM()
	home.standby = nil
	firstFree := 0
	if slices.Contains(opts, ShuffleMLIDs) {
		firstFree = f.mlidsUsed
	}
	f.sm, f.smHome = newSubnetManager(f, home, firstFree), home
	f.multicast.lastGroups = nil
	for _, n := range f.nodes {
		n.known = false
	}
	f.sm.sweep(opts)
}

// StopSM kills the SM, and raises no event. Its host's kernel then answers Get and Set with status 0x000c.
func (f *Fabric) StopSM() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopSM()
}

func (f *Fabric) stopSM() {
	sm := f.sm
	if sm == nil {
		return
	}
	for _, a := range sm.unanswered {
		f.cancel(a)
	}
	for _, s := range sm.services.byKey {
		f.cancel(s.expiry)
	}
	f.cancelActivations()
	f.multicast.lastGroups = sm.groups.byMGID
	f.sm, f.mlidsUsed = nil, sm.groups.mlids.reached
}

// cancelActivations leaves to the next SM the ports that the last one was bringing up.
func (f *Fabric) cancelActivations() {
	for _, n := range f.nodes {
		f.cancel(n.activation)
		n.activation = nil
	}
}

// SMNode returns the node where the SM runs or last ran, and whether it runs.
func (f *Fabric) SMNode() (node int, running bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.smHome.index, f.sm != nil
}

// PauseSM freezes the SM as SIGSTOP would: requests wait unanswered, and it notices no change of a link.
func (f *Fabric) PauseSM() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.sm != nil {
		f.sm.paused = true
	}
}

// ResumeSM lets a paused SM go on. It carries out the requests that waited, however stale.
func (f *Fabric) ResumeSM() {
	f.mu.Lock()
	defer f.unlock()
	sm := f.sm
	if sm == nil || !sm.paused {
		return
	}
	backlog := sm.backlog
	sm.paused, sm.backlog = false, nil
	for _, fl := range backlog {
		sm.enqueue(fl)
	}
	sm.sweep(nil)
}

func (sm *subnetManager) sweep(opts []SMOption) {
	if !sm.paused {
		sm.fabric.reroute()
	}
	for _, n := range sm.fabric.nodes {
		sm.visit(n, opts)
	}
}

// visit brings the SM's view of a port, and the port's settings, up to date.
func (sm *subnetManager) visit(n *node, opts []SMOption) {
	if sm.paused {
		return
	}
	reachable := n.linked() && sm.node.linked() && sm.fabric.connected(sm.node, n)
	if n.known && (!reachable || n.state != mad.PortActive) {
		sm.lose(n)
	}
	if n.known || !reachable || n.activation != nil {
		return
	}
	if n.state == mad.PortActive {
		n.known = true
		sm.announce(n, !slices.Contains(opts, NoSMChange))
	} else {
		n.activation = sm.fabric.after(ActivationTime, func() { sm.activate(n) })
	}
	if !slices.Contains(opts, Silent) {
		n.raise(mad.EventClientReregister)
	}
}

// announce tells a port the SM's LID.
func (sm *subnetManager) announce(n *node, withEvent bool) {
	if n.smLID != sm.node.lid && withEvent {
		n.raise(mad.EventSMChange)
	}
	n.smLID = sm.node.lid
}

func (sm *subnetManager) activate(n *node) {
	n.activation = nil
	if sm.paused || !sm.node.linked() {
		return
	}
	n.state, n.known = mad.PortActive, true
	sm.announce(n, false)
	n.raise(mad.EventPortActive)
	sm.linkTrap(n)
	sm.portTrap(sa.TrapPortUp, n)
}

// lose drops a port's memberships. Its services and subscriptions stay.
func (sm *subnetManager) lose(n *node) {
	n.known = false
	sm.linkTrap(n)
	sm.portTrap(sa.TrapPortDown, n)
	sm.leaveAll(n)
}

// portByGID returns nil for a port that the SM does not know. It takes all of fe80::/10 as link-local.
func (sm *subnetManager) portByGID(gid mad.GID) *node {
	local := sm.fabric.onSubnet(gid) || gid.Prefix()>>54 == DefaultPrefix>>54
	if n := sm.fabric.byGUID[gid.GUID()]; n != nil && n.known && local {
		return n
	}
	return nil
}

// portByLID returns nil for a port that the SM does not know.
func (sm *subnetManager) portByLID(lid mad.LID) *node {
	if n := sm.fabric.byLID[lid]; n != nil && n.known {
		return n
	}
	return nil
}
