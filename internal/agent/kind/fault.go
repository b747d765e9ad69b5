package kind

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// The causes that package ib exports.
var (
	ErrInvalid      = errors.New("invalid argument")
	ErrLimit        = errors.New("limit reached")
	ErrNoGroup      = errors.New("no such group")
	ErrConflict     = errors.New("conflict")
	ErrNoSA         = sa.ErrNoSA
	ErrForgotten    = errors.New("the SA may have forgotten this port")
	ErrRunDir       = errors.New("cannot use the run directory")
	ErrForeignAgent = errors.New("this port already has an agent in another run directory")
)

// ErrHeldByFrozen is a Report method that a stopped process of the same run directory still owns.
var ErrHeldByFrozen = errors.New("a stopped process still owns this port's Reports; resume it or end it")

// ErrLeaseExpired is the Fault of a hold whose lease may have run out.
var ErrLeaseExpired = Reword("the lease ran out before it could be renewed", ErrForgotten)

// causes gives each error that keeps its identity between processes a bit. Only append to it.
var causes = []error{
	ErrInvalid, ErrLimit, ErrNoGroup, ErrConflict, ErrNoSA, ErrForgotten, ErrRunDir, ErrForeignAgent, ErrHeldByFrozen,
	mad.ErrClosed, mad.ErrTimeout, mad.ErrPortDown, mad.ErrPortGone, mad.ErrMethodInUse, mad.ErrMalformed,
	errors.ErrUnsupported, fs.ErrPermission, fs.ErrNotExist, sa.ErrIgnored, ErrNotLikeBroadcast,
}

// A Fault is an error in a form that can be sent. Holders in the agent's own process get the same, so that where
// the agent runs makes no difference to them. It is never changed once made.
type Fault struct {
	Text   string
	Causes uint64
	Status mad.Status
	Errno  syscall.Errno
	// Field, Have and Want describe an ErrConflict.
	Field, Have, Want string
}

// AsFault converts err, which may be nil.
func AsFault(err error) *Fault {
	if err == nil {
		return nil
	}
	var f Fault
	if inner := (*Fault)(nil); errors.As(err, &inner) {
		f = *inner
	}
	f.Text = err.Error()
	for i, cause := range causes {
		if errors.Is(err, cause) {
			f.Causes |= 1 << i
		}
	}
	errors.As(err, &f.Status)
	errors.As(err, &f.Errno)
	return &f
}

func (f *Fault) Error() string { return f.Text }

func (f *Fault) Unwrap() []error {
	var errs []error
	for i, cause := range causes {
		if f.Causes&(1<<i) != 0 {
			errs = append(errs, cause)
		}
	}
	if f.Status != 0 {
		errs = append(errs, f.Status)
	}
	if f.Errno != 0 {
		errs = append(errs, f.Errno)
	}
	return errs
}

// Same reports whether f and g, either of which may be nil, say the same.
func (f *Fault) Same(g *Fault) bool { return f == g || f != nil && g != nil && *f == *g }

// Reword keeps the identity of errs under a text of our own.
func Reword(text string, errs ...error) *Fault {
	f := AsFault(errors.Join(errs...))
	f.Text = text
	return f
}

func conflictFault(what, field, have, want string) *Fault {
	f := Reword(fmt.Sprintf("%s has %s %s, not %s", what, field, have, want), ErrConflict)
	f.Field, f.Have, f.Want = field, have, want
	return f
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
