package share

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// An owner whose agent keeps nothing is idle: it lets go of the guard, so that it keeps no other run directory off the
// port. It takes the guard again before its agent hears of a hold. Both steps are made under owner.mu, so no hold can
// arrive between the look at the agent's table and the release of the guard.

// tendGuard lets go of the guard if the agent keeps nothing, and otherwise makes sure of it.
func (o *owner) tendGuard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.idle, o.ctx.Err() != nil:
	case !o.port.isContested() && o.keepsNothing(): // while it is contested, a stopped predecessor may yet send
		o.idle = true
		o.port.closeGuard()
	default:
		if regained, _ := o.port.takeGuard(); regained {
			o.agent.Resync("an earlier agent has only now let go of the port")
		}
	}
}

// keepsNothing leaves out two things. One is the watchers' marker, which run directories may share. The other is a released
// record that a standby SM may still have: an idle owner deletes it without the guard if that SM returns. Should another
// run directory hold the same record by then, its next probe restores it.
func (o *owner) keepsNothing() bool {
	if entries := o.agent.Stats().Entries; entries != 1 {
		return entries == 0
	}
	rows := o.agent.Rows()
	return len(rows) == 1 && rows[0].Wish.Key == o.unguarded
}

// hold passes a hold to the agent, or refuses it if another run directory has taken the port while this owner was idle.
func (o *owner) hold(s *agent.Session, l table.Listener, serial uint64, w kind.Wish, last table.State) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.idle && w.Key != o.unguarded && o.ctx.Err() == nil && o.epoch.current() {
		// Any other failure, such as an unplugged device, is the agent's to report. The guard is then taken at a beat.
		if _, err := o.port.takeGuard(); errors.Is(err, mad.ErrMethodInUse) && !o.epoch.predecessorLives() {
			o.port.closeGuard() // it is another directory's, and so not contested
			l.Changed(serial, table.State{Status: table.Refused, Fault: kind.AsFault(foreignAgentError(o.self))})
			return
		}
		o.idle = false
	}
	s.Hold(serial, w, last)
}

func foreignAgentError(s *self) error {
	return fmt.Errorf("%w than %s; give all processes on the port the same one (in containers, mount it from the host)",
		kind.ErrForeignAgent, s.folder.Path())
}
