package testfabric

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// flowControl is a kernel's limit on the requests that await a reply. The fabric's mutex guards it.
type flowControl struct {
	places int
	// forPort says that it is NVIDIA's limit, which all agents of a port share. It counts only Gets and Sets, and a
	// request's time-out runs while it waits for a place.
	forPort bool
	taken   map[replyKey]*alarm // until the reply, or the request's own time-out
	backlog fifo[heldBack]
}

type heldBack struct {
	from *transport
	*outgoing
}

// flowControlFor returns the limit that a new agent is under, or nil.
func (f *Fabric) flowControlFor(n *node, class mad.Class) *flowControl {
	const receiveQueue = 512 // Linux gives an agent a fixed share of it
	switch {
	case f.cfg.PortFlowControl && class == mad.ClassSA:
		if n.saFlow == nil {
			n.saFlow = &flowControl{places: 16, forPort: true, taken: map[replyKey]*alarm{}}
		}
		return n.saFlow
	case !f.cfg.FlowControl:
	case class == mad.ClassSA:
		return &flowControl{places: receiveQueue / 32, taken: map[replyKey]*alarm{}}
	case class == mad.ClassCM || isSMP(class):
		return &flowControl{places: receiveQueue / 4, taken: map[replyKey]*alarm{}}
	}
	return nil
}

// takePlace reports whether a request may leave now. If not, it leaves when its turn comes.
func (t *transport) takePlace(out *outgoing) bool {
	switch flow := t.flow; {
	case flow == nil, flow.forPort && out.header.Method != mad.MethodGet && out.header.Method != mad.MethodSet:
	case len(flow.taken) >= flow.places:
		flow.backlog.push(heldBack{t, out})
		if !flow.forPort {
			t.awaited[out.replyKey()] = forever
		}
		return false
	default:
		t.keepPlace(out.replyKey(), out.replyWithin)
	}
	return true
}

func (t *transport) keepPlace(key replyKey, within time.Duration) {
	t.flow.taken[key] = t.port.fabric.after(within, func() { t.freePlace(key) })
}

// freePlace passes a request's place, if it has one, to the first in the backlog that is still awaited.
func (t *transport) freePlace(key replyKey) {
	f, flow := t.port.fabric, t.flow
	if flow == nil {
		return
	}
	timeout, ok := flow.taken[key]
	if !ok {
		return
	}
	f.cancel(timeout)
	delete(flow.taken, key)
	for flow.backlog.len() > 0 {
		next := flow.backlog.pop()
		key := next.replyKey()
		if next.from.awaited[key] == forever {
			next.from.awaited[key] = f.now() + next.replyWithin
		}
		if left := next.from.awaited[key] - f.now(); left > 0 {
			next.from.keepPlace(key, left)
			f.outbox.push(next.from.newFlight(next.to, next.header, next.data))
			return
		}
	}
}

// cancelRequests is what the kernel does when an agent is unregistered: its requests give up their places.
func (t *transport) cancelRequests() {
	awaited := t.awaited
	t.awaited = nil
	for key := range awaited {
		t.freePlace(key)
	}
}
