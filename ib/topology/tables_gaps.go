package topology

import (
	"errors"
	"fmt"
	"slices"
)

// The SA leaves out, without a word, every port that shares no partition with the port that asks. OpenSM gives a switch
// port the P_Keys of the adapter that it faces, so that switch port is left out too. It shows a cable only if it shows
// both ends, and if the two ends share a partition with each other, which two limited members do not.

var (
	errChanged = errors.New("the subnet changed meanwhile, so try again")

	errHiddenFromLimited = fmt.Errorf("%w, since the local port is no full member of the default partition; "+
		"direct discovery shows everything", ErrHidden)
	errHiddenFromFull = fmt.Errorf("%w that the local port is not in; direct discovery shows everything", ErrHidden)
	errCableHidden    = fmt.Errorf("%w, since the adapter on it is a full member of none; direct discovery shows everything", ErrHidden)
)

// whyNoNode explains a LID that one table has, and the table of nodes lacks.
func (j *joiner) whyNoNode() error {
	if j.limited {
		return errHiddenFromLimited
	}
	return errChanged
}

// noteGaps makes a problem of each port whose state or cable the tables lack.
func (j *joiner) noteGaps() {
	hiddenPort := errHiddenFromFull
	if j.limited {
		hiddenPort = errHiddenFromLimited
	}
	lacksCable := func(p *Port) bool { return hasLink(p) && p.Cable == nil && p.heard.far == nil }
	cablesHidden := slices.ContainsFunc(j.Nodes, func(n *Node) bool { return !n.isSwitch() && slices.ContainsFunc(n.Ports, lacksCable) })
	for p := range j.Ports() {
		switch {
		case p.State == 0 && (p.hasOwnAddress() || p.Cable != nil):
			j.problem(p, "the SA does not give the port's state: %w", errChanged)
		case p.State == 0 && p.Node.Ports[0].State != 0:
			j.problem(p, "the port and what it leads to are %w", hiddenPort)
		case !lacksCable(p):
		case j.limited && p.Node.isSwitch():
			j.problem(p, "what the cable leads to is silent, or is %w", errHiddenFromLimited)
		case j.limited:
			j.problem(p, "what the cable leads to is %w", errHiddenFromLimited)
		case !p.Node.isSwitch():
			j.problem(p, "the cable is %w", errCableHidden)
		case cablesHidden:
			j.problem(p, "what the cable leads to is silent, or the cable is %w", errCableHidden)
		default:
			j.problem(p, "the port has a link, but the SA does not say to what: that node is silent or in another "+
				"partition, or the SM has yet to find it")
		}
	}
}
