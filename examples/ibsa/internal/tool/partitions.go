package tool

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// NoteIfHidden warns that a list from the SA may lack ports, if the local port's partitions allow for that.
func (t *Tool) NoteIfHidden(port mad.Port) {
	if why := mad.WhyCutOff(port, 0); errors.Is(why, mad.ErrLimitedMember) {
		t.Note("%s: the SA lists only the ports that share a partition with it: %v", port.Name(), why)
	}
}

// NotFound completes the error for a port that the SA does not know, with the local port's own reason if it has one.
func NotFound(err error, port mad.Port, pkey mad.PKey, otherwise string) error {
	if why := mad.WhyCutOff(port, pkey); why != nil {
		return fmt.Errorf("%w; %s: %w", err, port.Name(), why)
	}
	return fmt.Errorf("%w; %s", err, otherwise)
}
