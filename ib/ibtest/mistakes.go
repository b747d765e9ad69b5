package ibtest

import (
	"fmt"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

func invalid(op, format string, args ...any) error {
	return &mad.OpError{Op: op, Err: fmt.Errorf("%w: %s", ib.ErrInvalid, fmt.Sprintf(format, args...))}
}

func (f *Fabric) checkNode(op string, node int) error {
	if node < 0 || node >= f.Nodes() {
		return invalid(op, "there is no node %d; the fabric has nodes 0 to %d", node, f.Nodes()-1)
	}
	return nil
}

// accept reports whether mistake is nil. If not, it makes it known, for methods that cannot return it.
func (f *Fabric) accept(mistake error) bool {
	if mistake == nil {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// A test that has ended, and so closed the fabric, panics if it is failed.
	if f.test != nil && f.processes != nil {
		f.test.Errorf("ibtest: %v", mistake)
	} else if f.mistake == nil {
		f.mistake = mistake
	}
	return false
}

// An absentPort stands for the port of a node that does not exist.
type absentPort struct{ err error }

func (p absentPort) Name() string                              { return "absent" }
func (p absentPort) Attr() (mad.PortAttr, error)               { return mad.PortAttr{}, p.err }
func (p absentPort) PKeys() ([]mad.PKey, error)                { return nil, p.err }
func (p absentPort) Register(mad.Agent) (mad.Transport, error) { return nil, p.err }
func (p absentPort) Watch() (mad.Watcher, error)               { return nil, p.err }
func (p absentPort) Close() error                              { return nil }
