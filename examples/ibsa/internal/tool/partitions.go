package tool

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// WhyPartial returns why the SA's lists may lack ports, or nil. OpenSM puts every port in the default partition, so it
// hides no node from a full member of that partition.
func WhyPartial(port mad.Port) error {
	if why := mad.WhyCutOff(port, 0); errors.Is(why, mad.ErrLimitedMember) {
		return fmt.Errorf("the list may lack ports, since it comes from %s: %w", port.Name(), why)
	}
	return nil
}

// NotFound completes the error for a port that the SA does not know. It gives the local port's own reason if there is
// one. A limited member still reaches some ports, so then the usual reason is given too.
func NotFound(err error, port mad.Port, pkey mad.PKey, usual string) error {
	switch why := mad.WhyCutOff(port, pkey); {
	case why == nil:
		return fmt.Errorf("%w; %s", err, usual)
	case errors.Is(why, mad.ErrLimitedMember):
		return fmt.Errorf("%w; %s; it may also be hidden from %s: %w", err, usual, port.Name(), why)
	default:
		return fmt.Errorf("%w; %s: %w", err, port.Name(), why)
	}
}
