package testfabric

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// saGUID is the well-known GUID by which a GRH addresses the SA.
const saGUID mad.GUID = 0x0200000000000002

// A flight is a MAD on its way.
type flight struct {
	Entry
	from, to *node
	source   mad.Addr // as the receiver sees it
	delay    time.Duration
	copies   int
	busy     bool // to be answered BUSY in the receiver's stead
}

// newFlight writes h over data, which it keeps, and decides the MAD's fate.
func (f *Fabric) newFlight(from *node, qpn uint32, to mad.Addr, h mad.Header, data []byte) *flight {
	_ = h.Encode(data) // data holds a header
	if qpn != 0 {
		to.QPN, to.QKey = cmp.Or(to.QPN, 1), cmp.Or(to.QKey, mad.GSIQKey)
	}
	fl := &flight{
		Entry: Entry{Time: time.Now(), From: from.index, To: -1, FromQPN: qpn, Addr: to, Header: h, Data: data},
		from:  from, to: f.byLID[to.LID], copies: 1,
		source: mad.Addr{LID: from.lid + mad.LID(to.PathBits)%from.lids(), QPN: qpn, SL: to.SL, PKey: to.PKey},
	}
	if !to.GID.IsZero() {
		s := &fl.source
		s.GID, s.HopLimit, s.TClass, s.FlowLabel = f.gid(from), to.HopLimit, to.TClass, to.FlowLabel
	}
	if h.Class == mad.ClassDirectedSMP {
		return f.direct(fl)
	}
	if fl.to != nil {
		fl.To, fl.source.PathBits = fl.to.index, uint8(to.LID-fl.to.lid)
	}
	if !fl.passes(from) || !f.admits(fl) {
		fl.Fate = Unroutable
		return fl
	}
	for faults := range f.faultsOn(fl) {
		faults.strike(fl, f.rand)
	}
	return fl
}

// passes reports whether n's port state lets the MAD through. Only SMPs pass a port that is not active.
func (fl *flight) passes(n *node) bool {
	return n.state == mad.PortActive || fl.FromQPN == 0 && n.state != mad.PortDown
}

// admits makes the checks of the receiving adapter.
func (f *Fabric) admits(fl *flight) bool {
	n, a := fl.to, fl.Addr
	switch {
	case fl.Class == mad.ClassDirectedSMP:
		return fl.stillDirected()
	case n == nil || f.byLID[a.LID] != n || !fl.passes(n) || !f.carries(fl.from, a.LID):
		return false
	case fl.FromQPN == 0:
		return a.QPN == 0
	case !n.accepts(a.PKey):
		return false
	}
	return a.GID.IsZero() || f.onSubnet(a.GID) && (a.GID.GUID() == n.guid || a.GID.GUID() == saGUID && n == f.smHome)
}

// inspect shows a MAD to the Drop and Tap functions, and releases the mutex meanwhile if there are any.
func (f *Fabric) inspect(fl *flight) {
	var drops []func(Entry) bool
	for faults := range f.faultsOn(fl) {
		if faults.Drop != nil {
			drops = append(drops, faults.Drop)
		}
	}
	taps := f.traffic.taps
	if len(drops)+len(taps) == 0 {
		return
	}
	f.mu.Unlock()
	defer f.mu.Lock()
	for _, drop := range drops {
		if fl.Fate == Carried && drop(fl.Entry) {
			fl.Fate = Lost
		}
	}
	for _, tap := range taps {
		(*tap)(fl.Entry)
	}
}

func (f *Fabric) launch(fl *flight) {
	f.traffic.record(&fl.Entry)
	if fl.Fate != Vanished && fl.passes(fl.from) {
		fl.from.sent.add(len(fl.Data))
	}
	if fl.Fate != Carried {
		return
	}
	for range fl.copies {
		if fl.delay > 0 {
			f.after(fl.delay, func() { f.arrive(fl) })
		} else {
			f.arrive(fl)
		}
	}
}

// post sends a MAD from one of the fabric's own agents, once the present change of state is complete.
func (f *Fabric) post(from *node, qpn uint32, to mad.Addr, h mad.Header, data []byte) {
	f.outbox.push(f.newFlight(from, qpn, to, h, data))
}

// unlock sends what was posted and releases the mutex. One goroutine at a time sends, so the order is kept although
// taps run without the mutex.
func (f *Fabric) unlock() {
	defer f.mu.Unlock()
	if f.flushing {
		return
	}
	f.flushing = true
	defer func() { f.flushing = false }()
	for f.outbox.len() > 0 && !f.closed {
		fl := f.outbox.pop()
		f.inspect(fl)
		f.launch(fl)
	}
}

// answer posts the reply to a request. It keeps data, which has room for the header.
func (f *Fabric) answer(req *flight, status mad.Status, data []byte) {
	h := req.Header
	h.Method, h.Status = h.Method.Response(), status
	f.reply(req, h, data)
}

func (f *Fabric) reply(req *flight, h mad.Header, data []byte) {
	to := req.source
	if i := pkeyIndex(req.to.pkeys, to.PKey); i >= 0 {
		to.PKey = req.to.pkeys[i]
	}
	f.post(req.to, req.Addr.QPN, to, h, data)
}

// refuse answers a request with its own payload.
func (f *Fabric) refuse(req *flight, status mad.Status) {
	f.answer(req, status, slices.Clone(req.Data))
}

// arrive does what the receiving host does with a MAD.
func (f *Fabric) arrive(fl *flight) {
	if !f.admits(fl) {
		return
	}
	n := fl.to
	n.received.add(len(fl.Data))
	if qp := n.qps[fl.Addr.QPN]; qp != nil {
		if fl.Addr.QKey == qp.qkey {
			f.handOver(fl.asOneMAD(), qp)
		}
		return
	}
	switch {
	case fl.BaseVersion != 1 || isSMP(fl.Class) != (fl.Addr.QPN == 0):
	case fl.Addr.QPN != 0 && fl.Addr.QKey != mad.GSIQKey:
	case f.sm != nil && f.sm.listensTo(fl):
		f.sm.receive(fl.asOneMAD())
	case fl.Addr.QPN > 1, standbyIgnores(fl):
	case fl.Method.IsResponse():
		if t := n.agents[uint32(fl.TID>>32)]; t != nil && t.claimReply(replyKey{fl.Class, fl.TID}) {
			t.deliver(fl)
		}
	default:
		f.dispatch(fl)
	}
}

func (fl *flight) methodKey() methodKey {
	oui := binary.BigEndian.Uint32(fl.Data[ouiOffset-1:]) & 0xffffff
	return newMethodKey(fl.Class, fl.ClassVersion, fl.Method, oui)
}

// dispatch finds the agent for a request on QP0 or QP1.
func (f *Fabric) dispatch(fl *flight) {
	switch t := fl.to.methods[fl.methodKey()]; {
	case f.answerAsAdapter(fl):
	case t != nil:
		f.handOver(fl, t)
	case fl.Method == mad.MethodGet || fl.Method == mad.MethodSet:
		f.refuse(fl, mad.StatusUnsupportedAttr)
	}
}

func (f *Fabric) handOver(fl *flight, t *transport) {
	if fl.busy {
		f.refuse(fl, mad.StatusBusy)
		return
	}
	t.deliver(fl)
}
