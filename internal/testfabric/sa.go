package testfabric

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	// maxRecords bounds a table. A longer one, such as all paths of a large fabric, is refused with "no resources".
	maxRecords = 1 << 20
	rmppActive = 0x1
	rmppFirst  = 0x2
	rmppLast   = 0x4
)

// saOptions outlive a restart of the SM, as its configuration file would.
type saOptions struct {
	// queryTime and writeTime are how long the SA takes over one request of each queue.
	queryTime, writeTime time.Duration
	maxWait              time.Duration
	redirect             *Redirect
}

// A Redirect is where a redirecting SA really serves.
type Redirect struct {
	Node int
	QPN  uint32 // 0 stands for 1
	// ByGID leaves the LID out of the redirection. Path queries are then not redirected, so that it can be found.
	ByGID bool
}

// RedirectSA has the SA answer at the SM's address with a redirection, which OpenSM never does, and serve at the
// target. It lasts through restarts, until it is called again; with nil, the SA is back and the target is dead.
func (f *Fabric) RedirectSA(to *Redirect) {
	if to != nil {
		to = &Redirect{Node: f.node(to.Node).index, QPN: cmp.Or(to.QPN, 1), ByGID: to.ByGID}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saOptions.redirect = to
}

func (r *Redirect) isTargetOf(fl *flight) bool {
	return r != nil && r.Node == fl.To && r.QPN == fl.Addr.QPN
}

// saReceives reports whether OpenSM registers a method on its own port.
func saReceives(k methodKey) bool {
	return k.class == mad.ClassSA && k.version == sa.ClassVersion && isQueryOrUpdate(k.method)
}

func (sm *subnetManager) listensTo(fl *flight) bool {
	atHome := fl.to == sm.node && fl.Addr.QPN == 1
	if fl.Class == mad.ClassSA && fl.Method == mad.MethodReportResp {
		return atHome && fl.TID>>32 == sm.lastTID>>32
	}
	return saReceives(fl.methodKey()) && (atHome || sm.fabric.saOptions.redirect.isTargetOf(fl))
}

func (sm *subnetManager) receive(fl *flight) {
	f := sm.fabric
	switch {
	case fl.Method == mad.MethodReportResp:
		f.cancel(sm.unanswered[fl.TID])
		delete(sm.unanswered, fl.TID)
	case f.cfg.GRHRequired && fl.Addr.GID.IsZero():
	case !sm.paused:
		sm.enqueue(fl)
	case len(sm.backlog) < maxUnread:
		sm.backlog = append(sm.backlog, fl)
	}
}

// A request is an SA MAD being served.
type request struct {
	*flight
	mask    componentMask
	trusted bool
}

// decode cannot fail: every record fits in a MAD.
func (r *request) decode(rec sa.Record) { _ = rec.Decode(r.Record()) }

type componentMask uint64

func (m componentMask) has(bits componentMask) bool { return m&bits == bits }

// agree reports whether two values are equal, or their component is not asked for.
func agree[T comparable](m, component componentMask, a, b T) bool { return !m.has(component) || a == b }

// serve leaves unanswered whatever it does not know, as OpenSM does.
func (sm *subnetManager) serve(fl *flight) {
	sm.fabric.currentLoad().Served++
	var h sa.Header
	_ = h.Decode(fl.Data[mad.HeaderSize:]) // a MAD is long enough
	if !fl.from.known || sm.portByLID(fl.source.LID) != fl.from || h.SMKey != 0 && h.SMKey != SMKey {
		return
	}
	r := &request{flight: fl, mask: componentMask(h.ComponentMask), trusted: h.SMKey == SMKey}
	if sm.redirect(r) || sm.ignores(r) {
		return
	}
	switch set, del := r.Method == mad.MethodSet, r.Method == mad.MethodDelete; {
	case set && r.Attr == sa.AttrMCMemberRecord:
		update(sm, r, sm.join)
	case del && r.Attr == sa.AttrMCMemberRecord:
		update(sm, r, sm.leave)
	case set && r.Attr == sa.AttrServiceRecord:
		update(sm, r, sm.setService)
	case del && r.Attr == sa.AttrServiceRecord:
		update(sm, r, sm.deleteService)
	case set && r.Attr == mad.AttrInformInfo:
		update(sm, r, sm.setSubscription)
	case !set && !del:
		sm.query(r)
	}
}

func (sm *subnetManager) query(r *request) {
	switch r.Attr {
	case mad.AttrClassPortInfo:
		if r.Method == mad.MethodGet {
			sm.answer(r, 0, saClassPortInfo())
		}
	case sa.AttrMCMemberRecord:
		sm.answerQuery(r, sm.findMembers(r))
	case sa.AttrServiceRecord:
		sm.answerQuery(r, sm.findServices(r))
	case sa.AttrInformInfoRecord:
		sm.answerQuery(r, sm.findSubscriptions(r))
	case sa.AttrPathRecord:
		sm.queryPaths(r)
	default:
		sm.queryTopology(r)
	}
}

func saClassPortInfo() *mad.ClassPortInfo {
	return &mad.ClassPortInfo{
		BaseVersion: 1, ClassVersion: sa.ClassVersion, CapabilityMask: 0x2602, CapabilityMask2: 0xb5e8, RespTimeValue: 16,
		RedirectQP: 1, RedirectQKey: mad.GSIQKey, TrapQKey: mad.GSIQKey,
	}
}

func (sm *subnetManager) redirect(r *request) bool {
	f := sm.fabric
	to := f.saOptions.redirect
	if to == nil || to.isTargetOf(r.flight) || to.ByGID && r.Attr == sa.AttrPathRecord {
		return false
	}
	info, target := saClassPortInfo(), f.nodes[to.Node]
	info.RedirectQP, info.RedirectPKey = to.QPN, mad.DefaultPKey
	if to.ByGID || f.cfg.GRHRequired {
		info.RedirectGID = f.gid(target)
	}
	if !to.ByGID {
		info.RedirectLID = target.lid
	}
	h := r.Header
	h.Method, h.Status, h.Attr = h.Method.Response(), mad.StatusRedirect, mad.AttrClassPortInfo
	f.reply(r.flight, h, saMAD(0, info))
	return true
}

// update answers a Set or Delete with the record as apply leaves it.
func update[T any, R interface {
	*T
	sa.Record
}](sm *subnetManager, r *request, apply func(*request, R) mad.Status) {
	rec := R(new(T))
	r.decode(rec)
	status := apply(r, rec)
	sm.answer(r, status, rec)
}

// answer sends one record, or with an error status the request's own payload.
func (sm *subnetManager) answer(r *request, status mad.Status, rec sa.Record) {
	if status == 0 {
		sm.fabric.answer(r.flight, 0, saMAD(r.mask, rec))
		return
	}
	data := slices.Clone(r.Data)
	var h sa.Header
	_ = h.Decode(data[mad.HeaderSize:])
	h.SMKey = 0
	_ = h.Encode(data[mad.HeaderSize:])
	sm.fabric.answer(r.flight, status, data)
}

// saMAD returns a MAD of one record, with the common header left blank. The record's values came off the wire or from
// this package, so they fit their fields.
func saMAD(mask componentMask, rec sa.Record) []byte {
	data := make([]byte, mad.Size)
	h := sa.Header{AttributeOffset: uint16(stride(rec) / 8), ComponentMask: uint64(mask)}
	if rec.Attr() == mad.AttrInformInfo {
		h.AttributeOffset = 4 // OpenSM rounds this one down
	}
	_ = h.Encode(data[mad.HeaderSize:])
	_ = rec.Encode(data[sa.DataOffset:])
	return data
}

func stride(rec sa.Record) int { return (rec.Size() + 7) &^ 7 }

// records yields the matches of a query. It may reuse a record once it has yielded it.
type records = iter.Seq[sa.Record]

func (sm *subnetManager) answerQuery(r *request, matches records) {
	if r.Method == mad.MethodGetTable {
		sm.answerTable(r, matches)
		return
	}
	var data []byte
	for rec := range matches {
		if data != nil {
			sm.answer(r, sa.StatusTooManyRecords, nil)
			return
		}
		data = saMAD(r.mask, rec)
	}
	if data == nil {
		sm.answer(r, sa.StatusNoRecords, nil)
		return
	}
	sm.fabric.answer(r.flight, 0, data)
}

// answerTable sends a table as the kernel hands it over: whole, under the first segment's header.
func (sm *subnetManager) answerTable(r *request, matches records) {
	const perSegment, saOverhead = mad.Size - sa.DataOffset, 20
	data := make([]byte, sa.DataOffset, mad.Size)
	h := sa.Header{RMPPVersion: 1, RMPPType: 1, RMPPFlags: rmppActive | rmppFirst, RMPPData1: 1, ComponentMask: uint64(r.mask)}
	for rec := range matches {
		at, size := len(data), stride(rec)
		if at/size > maxRecords {
			sm.answer(r, sa.StatusNoResources, nil)
			return
		}
		data = append(data, make([]byte, size)...)
		_ = rec.Encode(data[at:])
		h.AttributeOffset = uint16(size / 8)
	}
	payload := len(data) - sa.DataOffset
	segments := max((payload+perSegment-1)/perSegment, 1)
	h.RMPPData2 = uint32(payload + segments*saOverhead)
	if segments == 1 {
		h.RMPPFlags |= rmppLast
	}
	_ = h.Encode(data[mad.HeaderSize:])
	sm.fabric.answer(r.flight, 0, data)
}
