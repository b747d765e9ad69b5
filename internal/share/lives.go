package share

import (
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// A killed process's socket closes before its lock is free, so the lock of a client that is away is polled.
const (
	firstLockPoll = time.Millisecond
	lastLockPoll  = 500 * time.Millisecond
)

// A life is what the owner knows of another client's existence. owner.mu guards it.
type life struct {
	// observer is nil while the lock file cannot be opened, which proves nothing.
	observer rundir.Observer
	peer     *peer // nil while the client is away
	// dropped says that the client's holds are released, and only its lock file is left.
	dropped bool
}

func (o *owner) lifeOf(id agent.ClientID) *life {
	l := o.lives[id]
	if l == nil {
		l = new(life)
		o.lives[id] = l
	}
	if l.observer == nil {
		l.observer, _ = o.member.cfg.Folder.Observe(clientFile(id))
	}
	return l
}

func (o *owner) watch(ids []agent.ClientID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, id := range ids {
		if id != o.member.id {
			o.lifeOf(id)
		}
	}
}

// reap releases what dead clients held, and reports whether any client that is away still lives.
func (o *owner) reap() (watching bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return false // the agent may be closed, and the lives handed on
	}
	for id, l := range o.lives {
		switch {
		case l.peer != nil:
		case o.lifeOf(id).observer == nil:
			if !slices.Contains(o.agent.Clients(), id) {
				delete(o.lives, id)
			}
		case l.observer.Locked():
			watching = true
		default:
			o.bury(id, l)
		}
	}
	return watching
}

func (o *owner) bury(id agent.ClientID, l *life) {
	if holds := o.agent.Drop(id); holds > 0 {
		o.member.log.Info("releasing what a dead client held", "client", string(l.observer.Note()), "holds", holds)
		o.deadClients++
		o.deadHolds += uint64(holds)
	}
	// The file is the only proof of death, so it stays until the journal no longer names the client.
	if l.dropped = true; o.agent.Checkpoint(o.journal.mend) == nil && o.epoch.current() {
		if namesClient(o.journal.foreign, id) {
			return
		}
		_ = o.member.cfg.Folder.Remove(clientFile(id))
		l.observer.Close()
		delete(o.lives, id)
	}
}

func closeLives(lives map[agent.ClientID]*life) {
	for _, l := range lives {
		if l.observer != nil {
			l.observer.Close()
		}
	}
}

// reapConnected buries the dead whose connections have yet to be read to their end.
func (o *owner) reapConnected() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, l := range o.lives {
		if o.ctx.Err() == nil && l.peer != nil && !l.observer.Locked() {
			o.bury(id, l)
		}
	}
}
