package table

import "github.com/madrigal-ib/madrigal/internal/agent/kind"

// An Op is a sort of job.
type Op uint8

// The ops up to Refer are about one entry.
const (
	noOp Op = iota
	// Register is the Set of a first registration.
	Register
	// Restore is the Set for granted holds: a restoration or a renewal.
	Restore
	// Replace is the Set of a proposal.
	Replace
	Delete
	// Refer takes the references in the kernel that a first registration did not, or that have ended.
	Refer
	// Audit asks whether the SA still has a family's records.
	Audit
	// Check asks whether an SA is there.
	Check
)

// IsSet reports whether a job with this op sends a Set.
func (op Op) IsSet() bool { return op == Register || op == Restore || op == Replace }

// Writes reports whether a job with this op sends a Set or a Delete.
func (op Op) Writes() bool { return op.IsSet() || op == Delete }

// A situation is all that plan needs to know besides the entry.
type situation struct {
	now Time
	// covered says that another entry's record serves this one's holders.
	covered bool
	// unwanted are the parts that can be deleted, though not before deletesAfter.
	unwanted     kind.Parts
	deletesAfter Time
	// wantsReference says that the kernel could count the holders, and has not been asked to.
	wantsReference bool
}

// plan returns the entry's next job, if one is due, and the next time at which its answer can change by itself.
func plan(e *entry, s situation) (op Op, again Time) {
	ready := s.now >= e.setback.retryAt
	// A refusal concerns only the request that met it. After silence every request waits, whoever asks for it.
	mayAsk := ready || !e.setback.obstacle.isSilence()
	switch {
	case !s.covered && ready && e.proposal != Proposal{}:
		op = Replace
	case !s.covered && ready && !e.failed() && e.needsRestoring(s.now):
		op = Restore
	case !s.covered && (mayAsk && e.holds.anyAsking() || ready && e.holds.waiting > 0):
		op = Register
	case mayAsk && s.unwanted != 0 && s.now >= s.deletesAfter:
		op = Delete
	case s.wantsReference:
		op = Refer
	}

	times := [...]Time{e.setback.retryAt, e.tomb.settleAt, 0, 0, 0}
	if e.holds.empty() {
		times[2] = e.tomb.goneAt
	} else {
		times[2], times[3] = e.renewAt, e.expiresAt()
	}
	if s.unwanted != 0 {
		times[4] = s.deletesAfter
	}
	again = Never
	for _, at := range times {
		if at > s.now {
			again = min(again, at)
		}
	}
	return op, again
}

func (e *entry) needsRestoring(now Time) bool {
	granted := e.granted()
	return granted != 0 && (!e.confirmed.Has(granted) || e.tomb.setAgain || e.renewAt != 0 && now >= e.renewAt)
}
