package topology

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

var (
	// ErrProblems comes with a graph that has Problems. The graph has all that could be found, and is fit for use.
	// The error also matches the cause of each problem.
	ErrProblems = errors.New("the graph has problems")
	// ErrDuplicate is the cause of a Problem where a GUID or a LID is used twice.
	ErrDuplicate = errors.New("duplicate address")
	// ErrHidden is the cause of a Problem where the SA hides a node, port or cable, because it shares no partition with
	// the local port.
	ErrHidden = errors.New("hidden by a partition")
)

// A Problem is a place where a graph may lack something, or where the subnet is misconfigured.
type Problem struct {
	// Port is the nearest port that the graph has, or nil.
	Port *Port
	// Err is the cause. It matches mad.ErrTimeout for a silent node, ErrDuplicate for an address that is used twice,
	// and ErrHidden for something that the SA hides from the local port.
	Err error
}

// Error gives the port and the cause, safe for a terminal.
func (p Problem) Error() string {
	if p.Port == nil {
		return mad.Printable(p.Err.Error())
	}
	return p.Port.String() + ": " + mad.Printable(p.Err.Error())
}

// Unwrap returns the cause.
func (p Problem) Unwrap() error { return p.Err }

func (g *Graph) problem(p *Port, format string, args ...any) {
	g.Problems = append(g.Problems, Problem{p, fmt.Errorf(format, args...)})
}

// err returns the error that comes with g.
func (g *Graph) err() error {
	if len(g.Problems) == 0 {
		return nil
	}
	return &problemsError{g.Problems}
}

// A problemsError names the first problem, and matches ErrProblems and the cause of every one.
type problemsError struct{ problems []Problem }

func (e *problemsError) Error() string {
	if len(e.problems) == 1 {
		return fmt.Sprintf("%v: %v", ErrProblems, e.problems[0])
	}
	return fmt.Sprintf("%v, %d in all, first: %v", ErrProblems, len(e.problems), e.problems[0])
}

func (e *problemsError) Unwrap() []error {
	causes := []error{ErrProblems}
	for _, p := range e.problems {
		causes = append(causes, p)
	}
	return causes
}

// badAddresses lists the ports that have an invalid LID, or the GUID or a LID of an earlier port that is not one of
// their own planes. It marks every port whose LID is shared.
func (g *Graph) badAddresses() (found []Problem) {
	guids, lids := map[mad.GUID]*Port{}, map[int]*Port{}
	for p := range g.Ports() {
		if !p.hasOwnAddress() {
			continue
		}
		if other := guids[p.GUID]; other != nil && p.GUID != 0 && !arePlanes(p, other) {
			found = append(found, Problem{p, fmt.Errorf("%w: it has GUID %v, as another port does: %v", ErrDuplicate, p.GUID, other)})
		} else if other != nil && other.LID != 0 && p.GUID != 0 {
			continue // the earlier plane stands for this one
		}
		guids[p.GUID] = p
		if p.LID != 0 && (!p.LID.IsUnicast() || p.LID%(1<<p.LMC) != 0) {
			found = append(found, Problem{p, fmt.Errorf("it has LID %d, which is not a unicast base LID for LMC %d", p.LID, p.LMC)})
		}
		for lid := int(p.LID); p.LID != 0 && lid < int(p.LID)+1<<p.LMC; lid++ {
			other := lids[lid]
			if other == nil {
				lids[lid] = p
				continue
			}
			if !p.sharedLID {
				found = append(found, Problem{p, fmt.Errorf("%w: it has LID %d, as another port does: %v", ErrDuplicate, lid, other)})
			}
			p.shareLID()
			other.shareLID()
		}
	}
	return found
}

func (p *Port) shareLID() {
	if p.sharedLID {
		return
	}
	p.sharedLID = true
	for _, plane := range p.Planes() {
		plane.sharedLID = true
	}
}
