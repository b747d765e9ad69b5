package table

import (
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
)

// Status is how a hold stands with the SA. The values cross the members' socket.
type Status uint8

// A Pending hold becomes Held, Blocked or Refused. Refused ends it; the others may follow each other.
const (
	Pending Status = iota
	Held
	Lost
	Failed
	Blocked
	Refused
)

// A State is what a holder is told.
type State struct {
	Status Status
	// CanCreate says that some holder on this port has let the group be created.
	CanCreate bool
	// Record is the SA's last answer, in wire format.
	Record string
	// Revision is that of a service's Record, and 0 for the other kinds.
	Revision Revision
	// Fault says why the Status is not Held. A Pending hold has one only when it is kept waiting.
	Fault *kind.Fault
	// Expires is when the SA may end a Held record's lease. It is zero without one.
	Expires time.Time
}

// Established reports whether the hold has been granted.
func (s State) Established() bool { return s.Status != Pending && s.Status != Refused }

// Serves reports whether a hold of the wish held, which is in this state, can stand for w too with no word to the agent.
// The error is a conflict between w and what the SA has.
func (s State) Serves(held, w kind.Wish) (bool, error) {
	if w == held {
		return s.Status != Held || w.Conflict(s.Record) == nil, nil
	}
	if s.Status != Held || w.Parts != held.Parts || w.Flags&kind.LastingFlags&^held.Flags != 0 || (w.Flags^held.Flags)&kind.OnBehalf != 0 {
		return false, nil
	}
	err := w.Conflict(s.Record)
	return err == nil, err
}

// A Listener hears what becomes of a client's holds. It must not block, or call the table.
type Listener interface {
	Changed(serial uint64, s State)
	// Released says that the SA has been told, or that it cannot be told for now and will be later.
	Released(serial uint64)
	Reported(serial uint64, r reports.Report)
	// Replaced answers all the hold's proposals up to a revision.
	Replaced(serial uint64, revision Revision, refusal *kind.Fault)
}
