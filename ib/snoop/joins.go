package snoop

import (
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A move is a process's joining or leaving a group.
type move struct {
	pid    int
	leaves bool
	// record has the JoinState that the process named. For a join, the rest is the SA's answer.
	record sa.MCMemberRecord
}

// joins finds the moves of outsiders in a port's traffic. It pairs requests with answers, since only the request has the
// process and its JoinState, and only the answer has the verdict and the group's parameters.
type joins struct {
	port mad.GUID
	// recent and older are the requests that await answers, by TID. When recent is full it takes the place of older, so
	// those that are never answered need no timer.
	recent, older map[uint64]move
}

func newJoins(port mad.GUID) *joins { return &joins{port: port, recent: map[uint64]move{}} }

// see returns the move that an Event shows, if any.
//
// A leave counts when it is sent, since the process has left whatever the SA says. It counts again at its answer, which
// may follow that of an earlier join.
func (js *joins) see(e *Event) (m move, ok bool) {
	h := e.Header()
	var record sa.MCMemberRecord
	if h.Attr != sa.AttrMCMemberRecord || record.Decode(e.MAD[sa.DataOffset:]) != nil {
		return m, false
	}
	switch {
	case e.Kind == Sent && e.outsider != 0 && (h.Method == mad.MethodSet || h.Method == mad.MethodDelete):
		m = move{e.outsider, h.Method == mad.MethodDelete, record}
		if record.PortGID.GUID() != js.port {
			return m, false
		}
		if len(js.recent) >= maxAwaited {
			js.recent, js.older = map[uint64]move{}, js.recent
		}
		js.recent[h.TID] = m
		return m, m.leaves
	case e.Kind == Received && h.Method.IsResponse():
		m, ok = js.take(h.TID)
		if !m.leaves {
			record.JoinState = m.record.JoinState // the answer has the bits of all the port's holders
			m.record = record
		}
		return m, ok && (m.leaves || h.Status == 0)
	}
	return m, false
}

func (js *joins) take(tid uint64) (move, bool) {
	m, ok := js.recent[tid]
	if !ok {
		m, ok = js.older[tid]
	}
	delete(js.recent, tid)
	delete(js.older, tid)
	return m, ok
}
