package agent

import (
	"container/list"
	"time"
)

// A moment is a time since the agent started, plus one so that zero means unset. It is a third of a time.Time.
type moment = time.Duration

// An entry is one key's two sides: what its holders want, and what the SA has. Agent.mu guards it.
type entry struct {
	key Key
	// confirmed are the parts that the SA is known to have. maybe adds those that it might.
	confirmed, maybe Parts
	// flags keeps Create and LeaveIPoIB from every granted hold, until the port's last release.
	flags Flags
	// verify asks for a probe of this record, and doubted says that the reason is a straggler.
	verify, doubted bool
	// busy is set while a worker has the entry, and overtaken if the SA forgot meanwhile, which voids the answer.
	busy, overtaken bool
	// failed stops the restoring of this entry until the subnet changes.
	failed bool
	// unheard says that the last job got no answer.
	unheard bool
	tries   uint8 // refusals in a row that waiting may mend
	lane    lane

	holds []*hold
	// record is the SA's last answer.
	record string
	// loss is why granted holds are not confirmed. It is nil for an inherited hold that is not known to be lost.
	loss *Fault
	late stragglers

	retryAt, renewAt, verifiedAt moment
	due                          moment // its place in Agent.timers
	timerIndex                   int32  // plus one; 0 outside the heap
	queued, probed               *list.Element
}

// stragglers are requests that got no answer, and so may take effect after later ones that did.
type stragglers struct {
	sets, deletes Parts
	// inherited ones are only presumed, from a predecessor.
	inherited bool
	// until is when they are taken to have arrived or died; 0 while the SA has not answered since.
	until moment
}

// A hold is one client's wish. Agent.mu guards it.
type hold struct {
	client *client
	entry  *entry
	serial uint64
	wish   Wish
	// granted holds are restored for as long as it takes. The others are first registrations, and can be refused.
	granted bool
	// waiting marks a first registration that was refused, and asked to Wait.
	waiting bool
	// claimed says that the client has named this hold in its present session.
	claimed bool
	told    State
}

func (e *entry) kind() kind { return kinds[e.key.Kind] }

// wanted returns the parts of all holds, and those of the granted ones.
func (e *entry) wanted() (all, granted Parts) {
	for _, h := range e.holds {
		all |= h.wish.Parts
		if h.granted {
			granted |= h.wish.Parts
		}
	}
	return all, granted
}

// wants reports whether a Set for w still serves a holder. A service may have passed to one with another record.
func (e *entry) wants(w Wish) bool {
	return len(e.holds) > 0 && (e.key.Kind != Service || e.holds[0].wish.Record == w.Record)
}

func (e *entry) establish(h *hold) {
	h.granted, h.waiting = true, false
	e.flags |= h.wish.Flags & (Create | LeaveIPoIB)
}

// noteWish keeps what is needed to undo a wish that may have reached the SA.
func (e *entry) noteWish(w Wish) {
	e.flags |= w.Flags & LeaveIPoIB
	if e.key.Kind == Service {
		e.record = w.Record
	}
}

// residue is all that the SA has, might have, or might yet get.
func (e *entry) residue() Parts { return e.maybe | e.late.sets }

func (e *entry) residueWish() Wish {
	w := Wish{Key: e.key, Parts: e.residue(), Flags: e.flags & LeaveIPoIB}
	if e.key.Kind == Service {
		w.Record = e.record
	}
	return w
}

// keptForKernel reports whether the port must stay in the group after the last release.
func (e *entry) keptForKernel() bool { return isIPoIB(e.key) && e.flags&LeaveIPoIB == 0 }

// evictable reports whether the SA may drop this record in the normal course: when the last full member leaves, or
// the kernel does.
func (e *entry) evictable() bool {
	return e.key.Kind == Multicast && e.confirmed&creatorParts == 0 || isIPoIB(e.key)
}
