package agent

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// A Session is a [table.Session] that is safe for concurrent use. It does nothing once it is detached or replaced.
type Session struct {
	agent *Agent
	inner *table.Session
}

// Attach starts a session. The Listener is called under the agent's lock.
func (a *Agent) Attach(id table.ClientID, l table.Listener) *Session {
	s := &Session{agent: a}
	if a.enter() {
		a.started, s.inner = true, a.table.Attach(id, l)
		a.leave()
	}
	return s
}

// change runs do on the table, unless the agent is closed.
func (a *Agent) change(do func()) {
	if a.enter() {
		defer a.leave()
		do()
	}
}

func (s *Session) change(do func()) {
	s.agent.change(func() {
		if s.inner.IsCurrent() {
			do()
		}
	})
}

// Hold is [table.Session.Hold].
func (s *Session) Hold(serial uint64, w kind.Wish, last table.State) {
	s.change(func() { s.inner.Hold(serial, w, last) })
}

// Synced is [table.Session.Synced].
func (s *Session) Synced() { s.change(s.inner.Synced) }

// Release is [table.Session.Release].
func (s *Session) Release(serial uint64) { s.change(func() { s.inner.Release(serial) }) }

// Replace is [table.Session.Replace].
func (s *Session) Replace(serial uint64, p table.Proposal) {
	s.change(func() { s.inner.Replace(serial, p) })
}

// Detach is [table.Session.Detach].
func (s *Session) Detach() { s.change(s.inner.Detach) }

// A Deletion is a Delete that somebody saw on the port. It may be the agent's own.
type Deletion struct {
	Key   kind.Key
	Parts kind.Parts
	// At is when the SA answered it or, without an answer, when it was sent.
	At time.Time
}

// Deleted restores what a Delete has taken from the port's holders.
func (s *Session) Deleted(d Deletion) {
	s.change(func() { s.agent.table.Deleted(d.Key, d.Parts, d.At.Sub(s.agent.origin)) })
}

// Drop releases all that a dead client held, and returns how many holds that was.
func (a *Agent) Drop(id table.ClientID) (holds int) {
	a.change(func() { holds = a.table.Drop(id) })
	return holds
}

// Resync sets every record again, for when someone else may have deleted some.
func (a *Agent) Resync(why string) {
	a.change(func() { a.table.LoseAll(kind.Reword(why, kind.ErrForgotten)) })
}

// Adopted takes in references that were added to Config.References. Those that nobody holds are dropped.
func (a *Agent) Adopted(groups []mad.GID) {
	for _, mgid := range groups {
		a.change(func() { a.table.ReferenceAdopted(kind.Key{Kind: kind.Multicast, ID: mgid}) })
	}
}

func (a *Agent) referenceEnded(mgid mad.GID) {
	a.kernel.Forget() // IPoIB has lost its own too
	a.change(func() { a.table.ReferenceEnded(kind.Key{Kind: kind.Multicast, ID: mgid}) })
}
