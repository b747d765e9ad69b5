package mad

import "errors"

// Causes that callers can test for with errors.Is.
var (
	// ErrClosed means that something was used after its Close.
	ErrClosed = errors.New("already closed")
	// ErrTimeout means that a request got no reply. The peer may still have carried it out.
	ErrTimeout = errors.New("no reply")
	// ErrPortDown means that the port is not active. Either it has no link, or no SM has configured it.
	ErrPortDown = errors.New("the port is not active")
	// ErrPortGone means that the device was unplugged or reset, or that its driver was unloaded.
	ErrPortGone = errors.New("the device was removed")
	// ErrMethodInUse means that another agent on the port already receives the method.
	ErrMethodInUse = errors.New("another program on this port already receives that method")
	// ErrMalformed means that some bytes are not a valid MAD or attribute.
	ErrMalformed = errors.New("malformed MAD")
	// ErrRedirectLoop means that a chain of redirections comes back on itself or does not end.
	ErrRedirectLoop = errors.New("the redirections form a loop")
)

// An OpError says which operation failed, on which port, and why. Every package of this module returns it.
type OpError struct {
	Op   string // such as "join ff12::1"
	Port string // such as "mlx5_0:1"; empty before a port is chosen
	Err  error
}

// Error gives the operation, the port and the cause, in that order.
func (e *OpError) Error() string {
	if e.Port == "" {
		return e.Op + ": " + e.Err.Error()
	}
	return e.Op + " on " + e.Port + ": " + e.Err.Error()
}

// MarshalText returns what Error does, so that JSON shows an error as its text.
func (e *OpError) MarshalText() ([]byte, error) { return []byte(e.Error()), nil }

// Unwrap returns the cause.
func (e *OpError) Unwrap() error { return e.Err }

// Cause strips the outer OpErrors from err. Use it when your own message names the operation and the port. It does not
// look inside errors of other types, so the result matches every cause that err matches.
func Cause(err error) error {
	for {
		op, ok := err.(*OpError) //nolint:errorlint // only the outermost layer can be taken off
		if !ok {
			return err
		}
		err = op.Err
	}
}
