package testfabric

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	// ReportAttempts is how often the SA sends a Report that gets no answer.
	ReportAttempts = 4
	// ReportInterval is the time between those attempts.
	ReportInterval = 200 * time.Millisecond
)

// RaiseTrap reports a notice to the matching subscriptions, as if the SM had received it. A zero IssuerLID or
// IssuerGID becomes the SM's. It fails if a field is too wide for the wire. A stopped or paused SM reports nothing.
func (f *Fabric) RaiseTrap(n sa.Notice) error {
	if err := n.Encode(make([]byte, n.Size())); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.unlock()
	if sm := f.sm; sm != nil && !sm.paused {
		n.IssuerLID, n.IssuerGID = cmp.Or(n.IssuerLID, sm.node.lid), cmp.Or(n.IssuerGID, f.gid(sm.node))
		sm.report(&n, func(*node) bool { return true })
	}
	return nil
}

// SubjectNotice returns trap 64, 65, 66 or 67 about a port or group, for RaiseTrap.
func SubjectNotice(trap uint16, subject mad.GID) sa.Notice {
	const subnetManagement, classManager = 3, 4
	n := sa.Notice{IsGeneric: true, Type: subnetManagement, ProducerType: classManager, Trap: trap}
	copy(n.Details[6:], subject[:])
	return n
}

// ownNotice has junk where OpenSM leaves its memory uninitialised.
func (sm *subnetManager) ownNotice(trap uint16, subject mad.GID) *sa.Notice {
	n, junk := SubjectNotice(trap, subject), sm.fabric.rand.Uint64()
	n.IssuerLID, n.IssuerGID = sm.node.lid, sm.fabric.gid(sm.node)
	n.Toggle, n.Count = junk&1 != 0, uint16(junk)>>1
	binary.BigEndian.PutUint32(n.Details[:], uint32(junk>>16))
	binary.BigEndian.PutUint64(n.Details[22:], junk)
	return &n
}

func (sm *subnetManager) groupTrap(trap uint16, g *group) {
	sm.report(sm.ownNotice(trap, g.record.MGID), func(n *node) bool { return n.inPartition(g.record.PKey) })
}

func (sm *subnetManager) portTrap(trap uint16, subject *node) {
	sm.report(sm.ownNotice(trap, sm.fabric.gid(subject)), subject.sees)
}

// linkTrap is the trap 128 of the switch at the other end of a port's cable.
func (sm *subnetManager) linkTrap(port *node) {
	if port.uplink != nil {
		sm.switchTrap(port.uplink)
	}
}

// switchTrap is a switch's trap 128.
func (sm *subnetManager) switchTrap(s *node) {
	const urgent = 1
	n := sa.Notice{
		IsGeneric: true, Type: urgent, ProducerType: uint32(mad.NodeSwitch), Trap: sa.TrapLinkChanged,
		IssuerLID: s.lid, IssuerGID: sm.fabric.gid(s),
	}
	binary.BigEndian.PutUint16(n.Details[:], uint16(s.lid))
	sm.report(&n, s.sees)
}

// report sends one Report for each subscription that matches.
func (sm *subnetManager) report(n *sa.Notice, mayKnow func(*node) bool) {
	if !sm.node.linked() {
		return
	}
	for _, trap := range slices.Compact([]uint16{n.Trap, anyTrap}) {
		for _, s := range sm.subscriptions.byTrap.get(trap) {
			if to := sm.portByLID(s.addr.LID); to != nil && s.wants(n) && mayKnow(to) {
				sm.lastTID++
				sm.sendReport(s.addr, sm.lastTID, saMAD(0, n), ReportAttempts)
			}
		}
	}
}

func (sm *subnetManager) sendReport(to mad.Addr, tid uint64, data []byte, attempts int) {
	f := sm.fabric
	h := mad.Header{
		BaseVersion: 1, Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Method: mad.MethodReport,
		TID: tid, Attr: mad.AttrNotice,
	}
	f.post(sm.node, 1, to, h, data)
	if attempts == 1 {
		delete(sm.unanswered, tid)
		return
	}
	sm.unanswered[tid] = f.after(ReportInterval, func() {
		f.traffic.resends++
		sm.sendReport(to, tid, slices.Clone(data), attempts-1)
	})
}
