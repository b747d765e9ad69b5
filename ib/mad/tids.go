package mad

// A tidTable finds the call that sent a TID. TIDs are consecutive, so nearly all have a slot to themselves, and a round
// trip hashes nothing. Client.mu guards it.
type tidTable struct {
	slots [2 * defaultWindow]tidSlot
	// overflow has those whose slot was taken.
	overflow map[uint32]*call
}

type tidSlot struct {
	tid  uint32
	call *call
}

func (t *tidTable) slot(tid uint32) *tidSlot { return &t.slots[tid%uint32(len(t.slots))] }

func (t *tidTable) add(tid uint32, k *call) {
	if s := t.slot(tid); s.call == nil {
		*s = tidSlot{tid, k}
		return
	}
	if t.overflow == nil {
		t.overflow = map[uint32]*call{}
	}
	t.overflow[tid] = k
}

func (t *tidTable) find(tid uint32) *call {
	if s := t.slot(tid); s.call != nil && s.tid == tid {
		return s.call
	}
	return t.overflow[tid]
}

func (t *tidTable) remove(tid uint32) {
	if s := t.slot(tid); s.call != nil && s.tid == tid {
		*s = tidSlot{}
	} else {
		delete(t.overflow, tid)
	}
}
