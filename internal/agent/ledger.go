package agent

import (
	"errors"
	"iter"
)

// ErrSuperseded is a Ledger's word that another agent has taken over. The client gets no answer, and asks that one.
var ErrSuperseded = errors.New("another agent has taken over")

// A ClientID names a client for its whole life, across agents.
type ClientID uint64

// An Op is what a Line records. The values are stored in journals.
type Op uint8

// Lines are replayed in order.
const (
	// OpHold is a client's new hold. From here on the SA may have its parts.
	OpHold Op = 1 + iota
	// OpRelease ends a hold. The SA may still have its parts.
	OpRelease
	// OpClear says that the SA has nothing left of a key.
	OpClear
	// OpResidue says that the SA may have parts that no hold accounts for.
	OpResidue
)

// A Line is one step in a Ledger. OpRelease and OpClear use only the Key of their Wish.
type Line struct {
	Op     Op
	Client ClientID
	Serial uint64
	Wish   Wish
}

// A Ledger keeps what a successor needs. The agent calls it under its lock.
type Ledger interface {
	// Write records a step that has not yet been acknowledged or sent. all yields lines that stand for everything
	// else so far, for a Ledger that wants to start afresh; live is about how many those are.
	// After an error the agent refuses a hold, but goes on with the other steps.
	Write(line Line, all iter.Seq[Line], live int) error
}

func (a *Agent) record(line Line) error {
	if a.ledger == nil {
		return nil
	}
	return a.ledger.Write(line, a.allLines, a.holds+len(a.entries))
}

// Checkpoint calls save, under the lock, with lines that stand for the agent's whole state.
func (a *Agent) Checkpoint(save func(all iter.Seq[Line]) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return save(a.allLines)
}

func (a *Agent) lines(yield func(Line) bool) {
	for _, e := range a.entries {
		var accounted Parts
		for _, h := range e.holds {
			accounted |= h.wish.Parts
			if !yield(Line{OpHold, h.client.id, h.serial, h.wish}) {
				return
			}
		}
		if residue := e.residue(); !accounted.has(residue) || e.late.deletes != 0 {
			if !yield(Line{Op: OpResidue, Wish: e.residueWish()}) {
				return
			}
		}
	}
}

// replay rebuilds a predecessor's table. Nothing in it counts as confirmed: the SM may have changed meanwhile, and
// the predecessor's last requests may still be on their way.
func (a *Agent) replay(lines []Line) {
	for _, line := range lines {
		key := line.Wish.Key
		switch line.Op {
		case OpHold:
			if c := a.client(line.Client); c.holds[line.Serial] == nil {
				h := a.addHold(c, line.Serial, line.Wish)
				h.entry.establish(h)
				h.entry.maybe |= line.Wish.Parts
				h.entry.noteWish(line.Wish)
			}
		case OpRelease:
			if h := a.client(line.Client).holds[line.Serial]; h != nil {
				h.entry.late.deletes |= h.wish.Parts
				a.removeHold(h)
			}
		case OpClear:
			if e := a.entries[key]; e != nil && len(e.holds) == 0 {
				delete(a.entries, key)
			}
		case OpResidue:
			e := a.entry(key)
			e.maybe |= line.Wish.Parts
			e.late.deletes |= line.Wish.Parts
			e.noteWish(line.Wish)
		}
	}
	for id, c := range a.clients {
		if len(c.holds) == 0 {
			delete(a.clients, id)
		}
	}
	for _, e := range a.entries {
		e.late.sets, e.late.until, e.late.inherited = e.maybe, a.now()+settleTime, true
		if len(e.holds) > 0 {
			e.retryAt = a.now() + reattachTime
		}
		if e.key.Kind == Inform {
			a.informs[e.key.Trap()] = e
		}
	}
}

// Understood reports whether this version can act on l.
func (l Line) Understood() bool {
	if l.Op == OpHold {
		return l.Wish.Check() == nil
	}
	return l.Op > OpHold && l.Op <= OpResidue && l.Wish.Key.Kind.Known()
}
