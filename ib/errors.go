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

// These causes appear in the errors of calls and in [Update.Err]. Test for them with errors.Is. A refusal by the SA
// also matches its status, such as sa.StatusNoResources.
var (
	// ErrInvalid means that an argument could never work. Nothing was sent.
	ErrInvalid = kind.ErrInvalid
	// ErrLimit means that the port's agent has no room for another client or registration. A port can have 1,024
	// clients and 262,144 registrations, and a client can hold 131,072 registrations. The error names the limit.
	ErrLimit = kind.ErrLimit
	// ErrNoGroup means that the group does not exist, and that this member cannot create it.
	ErrNoGroup = kind.ErrNoGroup
	// ErrConflict means that the group or service exists with other values. A [*ConflictError] names the field.
	ErrConflict = kind.ErrConflict
	// ErrNoSA means that the port has a link, but no SA answers.
	ErrNoSA = kind.ErrNoSA
	// ErrPortDown means that the port has no link.
	ErrPortDown = mad.ErrPortDown
	// ErrPortGone means that the device was removed.
	ErrPortGone = mad.ErrPortGone
	// ErrForgotten means that the SA may have dropped the registration, as it does when the SM restarts.
	ErrForgotten = kind.ErrForgotten
	// ErrReportsTaken means that another process receives the port's Reports and does not share them.
	ErrReportsTaken = mad.ErrMethodInUse
	// ErrRunDir means that the run directory cannot be used or written.
	ErrRunDir = kind.ErrRunDir
	// ErrForeignAgent means that a process with another run directory holds registrations on the port. The usual cause
	// is a container with its own /run. Give all processes on the port the same run directory.
	ErrForeignAgent = kind.ErrForeignAgent
	// ErrPending means that [Registration.Replace] has stopped waiting for the SA. The change still goes ahead.
	ErrPending = share.ErrPending
	// ErrClosed means that the Client was closed. It also ends the updates and events of a released handle.
	ErrClosed = mad.ErrClosed
)

// A ConflictError names the field in which a request differs from the group or service that exists.
type ConflictError struct {
	// Field is the name of a field of GroupParams or Service.
	Field string
	// Have is the value that exists, and Want is the value that was asked for.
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
