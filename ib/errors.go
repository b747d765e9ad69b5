package ib

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// An OpError says which operation failed, on which port, and why.
type OpError = mad.OpError

// Causes for errors.Is, in the errors of calls and in the Err of updates. A refusal by the SA also matches its
// status, such as sa.StatusNoResources.
var (
	// ErrInvalid is an argument that could never work. Nothing was sent.
	ErrInvalid = kind.ErrInvalid
	// ErrLimit is one registration or client more than a port's agent keeps.
	ErrLimit = kind.ErrLimit
	// ErrNoGroup is a join of a group that does not exist, by a member that cannot create it.
	ErrNoGroup = kind.ErrNoGroup
	// ErrConflict is a group or service that exists with other values. The error is also a [*ConflictError].
	ErrConflict = kind.ErrConflict
	// ErrNoSA is a port with a link, on which no SA answers.
	ErrNoSA = kind.ErrNoSA
	// ErrPortDown is a port with no link.
	ErrPortDown = mad.ErrPortDown
	// ErrPortGone is a device that was removed.
	ErrPortGone = mad.ErrPortGone
	// ErrForgotten is an SA that has, or may have, dropped the registration, as after an SM restart.
	ErrForgotten = kind.ErrForgotten
	// ErrReportsTaken is a port whose Reports go to a process that does not share them.
	ErrReportsTaken = mad.ErrMethodInUse
	// ErrRunDir is a run directory that cannot be used or written.
	ErrRunDir = kind.ErrRunDir
	// ErrForeignAgent is a port that has registrations from another run directory, as in a container with its own /run.
	ErrForeignAgent = kind.ErrForeignAgent
	// ErrPending is a [Registration.Replace] that has stopped waiting for the SA, and goes ahead.
	ErrPending = share.ErrPending
	// ErrClosed is the use of a closed Client, or the end of a released handle's updates and events.
	ErrClosed = mad.ErrClosed
)

// A ConflictError names the field in which a wish differs from the group or service that exists.
type ConflictError struct {
	// Field is the name of a field of GroupParams or Service.
	Field string
	// Have and Want are its two values, as text.
	Have, Want string
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("it exists with %s %s, not %s; ask for the same %[1]s, or choose another MGID or service ID", e.Field, e.Have, e.Want)
}

// Unwrap returns ErrConflict.
func (e *ConflictError) Unwrap() error { return ErrConflict }

func (c *Client) opError(op string, err error) error {
	if f := (*kind.Fault)(nil); errors.As(err, &f) && f.Field != "" {
		err = conflictOf(f)
	}
	e := &OpError{Op: op, Err: err}
	if c != nil {
		e.Port = c.port.Name()
	}
	return e
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
