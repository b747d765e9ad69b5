package sa

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Causes that callers can test for with errors.Is.
var (
	// ErrNoSA means that the port has a link, but no SA answers. The error also matches the symptom. That is
	// mad.ErrTimeout after silence, mad.StatusUnsupportedAttr from a host whose SM has stopped, or mad.ErrPortDown if
	// no SM has set the port up.
	ErrNoSA = errors.New("the SA is not answering")
	// ErrIgnored means that the SA answers other requests, but not this request. The error names the likely cause. It
	// also matches mad.ErrTimeout. An error from this package never matches both ErrIgnored and ErrNoSA.
	ErrIgnored = errors.New("the SA is running but ignores this request")
	// ErrTruncated means that a table did not arrive whole, as happens through a transport without RMPP.
	ErrTruncated = errors.New("the table was cut short on its way")
)

// alsoMatching is an error that matches one more cause than its text names.
type alsoMatching struct {
	error
	cause error
}

func (e alsoMatching) Unwrap() []error { return []error{e.error, e.cause} }

// A refusal is a status with the meaning that it has when the SA sends it.
type refusal struct {
	status mad.Status
	words  string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%s (SA status %#04x)", r.words, uint16(r.status))
}
func (r *refusal) Unwrap() error { return r.status }

var refusals = []*refusal{
	{StatusNoResources, "the SA is out of resources, such as multicast LIDs"},
	{StatusInvalid, "the SA refused the request as invalid"},
	{StatusNoRecords, "no record matches"},
	{StatusTooManyRecords, "more than one record matches: set more fields, or ask for a table"},
	{StatusInvalidGID, "the SA does not know a GID in the request"},
	{StatusInsufficientComponents, "the SA needs more fields to be set; point at any zero that is meant"},
	{StatusDenied, "the SA denied the request, which may need its SM_Key"},
	{mad.StatusUnsupportedAttr, "no SA is running at the SM's address, or it does not support this request"},
}

// inWords replaces a bare status with its meaning, and returns other errors as they are.
func inWords(err error) error {
	if status, ok := err.(mad.Status); ok { //nolint:errorlint // an error that wraps a status says more than we could
		for _, r := range refusals {
			if r.status == status {
				return r
			}
		}
	}
	return err
}

func (c *Client) opError(op string, err error) error {
	return &mad.OpError{Op: op, Port: c.port.Name(), Err: inWords(mad.Cause(err))}
}

// opName is the name of a request in errors, such as "SA Get PathRecord".
func opName(method mad.Method, attr mad.AttrID) string {
	if rec := NewRecord(attr); rec != nil {
		return fmt.Sprintf("SA %v %s", method, reflect.TypeOf(rec).Elem().Name())
	}
	return fmt.Sprintf("SA %v of attribute %#04x", method, uint16(attr))
}
