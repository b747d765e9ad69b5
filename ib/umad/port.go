package umad

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// MaxMessage is the length in bytes of the longest RMPP message that a Transport sends or receives.
const MaxMessage = mad.MaxMessage

var (
	// ErrRevoked means that the Transport cannot send, because [Revoke] has unregistered its agent.
	ErrRevoked = errors.New("the agent was unregistered through a copy of its descriptor")
	// ErrTooLarge means that a message is longer than MaxMessage. Recv keeps only its header, and the Transport goes on
	// working.
	ErrTooLarge = errors.New("the message is longer than 64 MiB; ask for fewer records")
)

// A Port is a local InfiniBand port. It is tied to its GUID, so it works again when an unplugged adapter comes back,
// even under another name. It is safe for concurrent use.
type Port struct {
	host host

	mu       sync.Mutex // guards the rest
	bound    *binding   // the latest, perhaps of a device that has gone
	name     string
	children map[io.Closer]struct{} // open Transports and Watchers; nil after Close
}

var _ mad.Port = (*Port)(nil)

// Open opens a port by name ("mlx5_0:1"), by adapter ("mlx5_0"), or by port or node GUID. The empty name matches every
// port except those that manage NVLink.
//
// If several ports match, Open takes the first active InfiniBand port that this process may open. If none is active, it
// takes the port that is closest to active.
func Open(name string) (*Port, error) {
	if errPlatform != nil {
		return nil, &mad.OpError{Op: "open port", Err: errPlatform}
	}
	return thisHost.open(name)
}

func (h host) open(name string) (*Port, error) {
	ports, err := h.ports()
	if err != nil {
		return nil, &mad.OpError{Op: "open port", Err: err}
	}
	info, err := choose(ports, name)
	if err != nil {
		return nil, &mad.OpError{Op: "open port", Err: err}
	}
	return h.openListed(info)
}

func (h host) openListed(info PortInfo) (*Port, error) {
	b, err := h.bind(info)
	if err != nil {
		return nil, &mad.OpError{Op: "open port", Port: info.Name(), Err: err}
	}
	return &Port{host: h, bound: b, name: info.Name(), children: map[io.Closer]struct{}{}}, nil
}

// Name returns the name under which the port was last seen, such as "mlx5_0:1".
func (p *Port) Name() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.name
}

// DevicePath returns the umad device under which the port was last seen, such as "/dev/infiniband/umad0".
func (p *Port) DevicePath() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bound.info.DevicePath
}

// with runs f, under p.mu, on the port's device. It looks for the GUID again if the last device has gone.
func (p *Port) with(op string, f func(b *binding, device string) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	device, err := p.find()
	if err == nil {
		err = p.bound.orGone(f(p.bound, device))
	}
	if err != nil {
		return &mad.OpError{Op: op, Port: p.name, Err: err}
	}
	return nil
}

// find makes p.bound and p.name current, and returns the adapter's name.
func (p *Port) find() (device string, err error) {
	if p.children == nil {
		return "", mad.ErrClosed
	}
	device, ok := p.bound.device()
	if !ok {
		if err := p.rebind(); err != nil {
			return "", err
		}
		device = p.bound.info.Device
	}
	p.name = portName(device, p.bound.info.Number)
	return device, nil
}

func (p *Port) rebind() error {
	ports, err := p.host.ports()
	if err != nil {
		return goneBecause(err)
	}
	old := p.bound.info
	// The halves of a split port share a GUID and return one at a time.
	ports = filter(ports, func(q *PortInfo) bool { return q.GUID == old.GUID && (q.smDisabled || old.smiPath == "") })
	if len(ports) == 0 {
		return mad.ErrPortGone
	}
	// A device that is on its way in or out looks like one with a problem.
	info, err := best(ports)
	if err != nil {
		return goneBecause(ports[0].Problem)
	}
	b, err := p.host.bind(info)
	if err != nil {
		return goneBecause(err)
	}
	p.bound.close()
	p.bound = b
	return nil
}

func goneBecause(err error) error {
	return fmt.Errorf("%w, and cannot be opened again yet: %w", mad.ErrPortGone, err)
}

// Attr reads the port's present state from sysfs. It reads GRHRequired from the uverbs device, and leaves it false if
// that device cannot be opened.
func (p *Port) Attr() (a mad.PortAttr, err error) {
	err = p.with("read state", func(b *binding, device string) (err error) {
		a, err = b.attr()
		if err == nil {
			a.GRHRequired = p.host.grhRequired(b, device)
		}
		return err
	})
	return a, err
}

// PKeys reads the P_Key table, by index. Later sends look up their P_Key in the table that was read.
func (p *Port) PKeys() (keys []mad.PKey, err error) {
	err = p.with("read P_Keys", func(b *binding, _ string) error {
		t, err := b.loadPKeys()
		if err == nil {
			keys = slices.Clone(t.keys)
		}
		return err
	})
	return keys, err
}

// Register opens an agent on a umad descriptor of its own. The Transport is also a [syscall.Conn]; see [Revoke].
//
// In the classes that have RMPP, the kernel splits and joins long messages. Send uses RMPP for any message longer than
// [mad.Size]. It does not pad a message that has the RMPP Active flag.
//
// The kernel always sends with [mad.GSIQKey], so Send refuses any other Q_Key with [errors.ErrUnsupported].
//
// On a port with several planes, an agent for SMPs uses the first plane that is closest to active when it is
// registered.
func (p *Port) Register(a mad.Agent) (t mad.Transport, err error) {
	err = p.with("register for class "+a.Class.String(), func(b *binding, device string) (err error) {
		if a.Class.IsSMP() {
			err = p.host.findQP0(b)
		}
		if err == nil {
			t, err = p.register(b, a)
		}
		if err == nil {
			p.children[t] = struct{}{}
		} else if a.Class.IsSMP() {
			err = explainNoQP0(err, b, device)
		}
		return err
	})
	return t, err
}

// Watch starts collecting the port's events from the adapter's uverbs device. A reader that falls far behind loses
// repeats of an event, but never its last occurrence. An open Watcher does not block the removal of the device, even if
// nobody calls Next.
func (p *Port) Watch() (w mad.Watcher, err error) {
	err = p.with("watch events", func(b *binding, device string) (err error) {
		w, err = p.watch(b, device)
		if err == nil {
			p.children[w] = struct{}{}
		}
		return err
	})
	return w, err
}

func (p *Port) forget(child io.Closer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.children, child)
}

// Close closes the port with its Transports and Watchers. It may be repeated.
func (p *Port) Close() error {
	p.mu.Lock()
	children, b := slices.Collect(maps.Keys(p.children)), p.bound
	p.children = nil
	p.mu.Unlock()
	var errs []error
	for _, child := range children {
		errs = append(errs, child.Close())
	}
	b.close()
	return errors.Join(errs...)
}

// Revoke unregisters the agent of a Transport, so that another agent can receive its methods. fd is a copy of the
// Transport's descriptor, usually passed from another process. Revoke works even if that process is frozen. The
// Transport's Send then returns [ErrRevoked].
//
// It is not an error if the agent has already gone. You must still close fd. Never read from fd or make it blocking.
func Revoke(fd int) error {
	if err := unregister(fd); err != nil {
		return &mad.OpError{Op: "revoke agent", Err: err}
	}
	return nil
}
