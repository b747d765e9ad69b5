package share

import (
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// A killed process's socket closes before its lock is free, so the lock of a client that is away is polled.
var lockPoll = backoff.Policy{First: time.Millisecond, Max: 500 * time.Millisecond}

// clients is what an owner knows of the other clients' existence. owner.mu guards it.
type clients map[table.ClientID]*client

type client struct {
	// lock is kept open for a client that has connected or holds something, since it then outlives a deleted file.
	lock rundir.Observer
	peer *peer // nil while the client is away
	// dropped says that the client's holds are released, and only its lock file is left.
	dropped bool
}

func (cs clients) get(id table.ClientID) *client {
	if cs[id] == nil {
		cs[id] = new(client)
	}
	return cs[id]
}

func (cs clients) close() {
	for _, c := range cs {
		c.close()
	}
}

func (c *client) close() {
	if c.lock != nil {
		c.lock.Close()
	}
}

// withLock shows look a client's lock. An error means that it cannot be opened, which proves nothing.
func (o *owner) withLock(id table.ClientID, c *client, look func(rundir.Observer)) error {
	lock := c.lock
	if lock == nil {
		var err error
		lock, err = o.folder.Observe(clientFile(id))
		if err != nil {
			return err
		}
		if o.agent.Holds(id) > 0 && o.folder.HasRoom(workingRoom) {
			c.lock = lock
		} else {
			defer lock.Close()
		}
	}
	look(lock)
	return nil
}

func (o *owner) watch(ids []table.ClientID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, id := range ids {
		if id != o.self.id {
			o.clients.get(id)
		}
	}
}

// reap releases what dead clients held, and reports whether any client that is away is worth polling. Unless thorough,
// it passes over those whose connections have yet to be read to their end.
func (o *owner) reap(thorough bool) (watching bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ctx.Err() != nil {
		return false // the agent may be closed, and the clients handed on
	}
	for id, c := range o.clients {
		if c.peer != nil && !thorough {
			continue
		}
		lives, note := false, ""
		err := o.withLock(id, c, func(lock rundir.Observer) {
			lives = lock.Locked()
			if !lives {
				note = string(lock.Note())
			}
		})
		switch {
		case err != nil && o.agent.Holds(id) == 0:
			delete(o.clients, id)
		case err != nil:
		case lives:
			watching = watching || c.peer == nil && (c.lock != nil || o.agent.Holds(id) > 0)
		default:
			o.bury(id, c, note)
		}
	}
	return watching
}

func (o *owner) bury(id table.ClientID, c *client, note string) {
	if holds := o.agent.Drop(id); holds > 0 {
		o.log.Info("releasing what a dead client held", "client", note, "holds", holds)
		o.deadClients++
		o.deadHolds += uint64(holds)
	}
	c.dropped = true
	// The file is the only proof of death, so it stays until the journal no longer names the client.
	if err := o.agent.Checkpoint(o.journal.mend); err != nil || !o.epoch.current() || namesClient(o.journal.foreign, id) {
		return
	}
	_ = o.folder.Remove(clientFile(id))
	c.close()
	delete(o.clients, id)
}
