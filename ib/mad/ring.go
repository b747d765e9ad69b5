package mad

// A ring is a first-in, first-out list of calls. Unlike container/list it allocates nothing: the nodes lie in the calls.
type ring struct{ head ringNode }

type ringNode struct {
	prev, next *ringNode
	call       *call // nil in a ring's head
}

// first returns the oldest call, or nil.
func (r *ring) first() *call {
	if r.head.next == nil {
		return nil
	}
	return r.head.next.call
}

func (r *ring) pushBack(n *ringNode) {
	if r.head.next == nil {
		r.head.prev, r.head.next = &r.head, &r.head
	}
	n.prev, n.next = r.head.prev, &r.head
	n.prev.next, n.next.prev = n, n
}

// unlink takes n out of its ring, if it is in one.
func (n *ringNode) unlink() {
	if n.next != nil {
		n.prev.next, n.next.prev = n.next, n.prev
		n.prev, n.next = nil, nil
	}
}
