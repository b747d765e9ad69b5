package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

// A new owner waits guardWaitOwn for the guard if a client of its own folder may be about to free it, and then goes on
// without. Otherwise it waits long enough for the owner of a deleted folder to notice, or for another folder's owner to
// become idle, and then gives up.
const (
	guardWaitOwn     = 400 * time.Millisecond
	guardWaitForeign = 2 * beatInterval
)

var guardBackoff = backoff.Policy{First: time.Millisecond, Max: guardWaitOwn / 2}

// guardAgent takes an SA method that the specification leaves unassigned. The kernel gives each method to one agent
// on a port, whatever the namespace, so holding it shows that no other run directory has registrations on the port.
var guardAgent = mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{0x7d}}

// A fencedPort is the port as one epoch's agent gets it. It changes nothing at the SA after the epoch, and keeps a
// list of its transports for the members, who can revoke them if this process is stopped just before a write.
type fencedPort struct {
	mad.Port
	epoch *epoch
	// changed is told when the list has.
	changed chan<- struct{}
	drainer sync.WaitGroup

	mu    sync.Mutex // guards the rest
	open  []mad.Transport
	guard mad.Transport
	// contested says that the guard was last found taken.
	contested bool
}

func (p *fencedPort) Register(a mad.Agent) (mad.Transport, error) {
	if !p.epoch.current() {
		return nil, table.ErrSuperseded
	}
	t, err := p.Port.Register(a)
	p.mu.Lock()
	defer p.mu.Unlock()
	if errors.Is(err, mad.ErrMethodInUse) && (p.contested || p.epoch.predecessorLives()) {
		return nil, fmt.Errorf("%w: %w", kind.ErrHeldByFrozen, err)
	} else if err != nil {
		return nil, err
	}
	p.open = append(p.open, t)
	poke(p.changed)
	return &fencedTransport{t, p}, nil
}

// transports lists the guard last, so that whoever finds it free knows that the others are revoked.
func (p *fencedPort) transports() []mad.Transport {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := slices.Clone(p.open)
	if p.guard != nil {
		all = append(all, p.guard)
	}
	return all
}

// takeGuard makes sure of the guard. regained says that someone else had it until now.
func (p *fencedPort) takeGuard() (regained bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.guard != nil {
		return false, nil
	}
	t, err := p.Port.Register(guardAgent)
	if err != nil {
		p.contested = p.contested || errors.Is(err, mad.ErrMethodInUse)
		return false, err
	}
	regained, p.guard, p.contested = p.contested, t, false
	poke(p.changed)
	// Reading discards what the fabric sends to the method, and notices an unplug.
	p.drainer.Go(func() {
		var discard mad.Packet
		for t.Recv(context.Background(), &discard) == nil {
			continue
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		_ = t.Close()
		if p.guard == t {
			p.guard = nil
		}
	})
	return regained, nil
}

// awaitGuard returns nil without the guard only if a stopped client of this folder may be what keeps it taken.
// contested says that another agent had it, at least at first.
func (p *fencedPort) awaitGuard(ctx context.Context, s *self) (contested bool, err error) {
	start := time.Now()
	for tries := 0; ctx.Err() == nil || tries == 0; tries++ {
		regained, err := p.takeGuard()
		switch waited := time.Since(start); {
		case !errors.Is(err, mad.ErrMethodInUse):
			return regained, err
		case !p.epoch.current():
			return true, table.ErrSuperseded
		case waited >= guardWaitOwn && s.othersAreMarked():
			return true, nil
		case waited >= guardWaitForeign:
			return true, foreignAgentError(s)
		}
		agent.Await(ctx, nil, guardBackoff.Limit(tries))
	}
	return true, mad.ErrClosed
}

func (p *fencedPort) isContested() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contested
}

// closeGuard gives up the guard, or the contest for it.
func (p *fencedPort) closeGuard() {
	p.mu.Lock()
	guard := p.guard
	p.guard, p.contested = nil, false
	p.mu.Unlock()
	if guard != nil {
		_ = guard.Close()
	}
}

// dropGuard is closeGuard for the end of the epoch.
func (p *fencedPort) dropGuard() {
	p.closeGuard()
	p.drainer.Wait()
}

type fencedTransport struct {
	mad.Transport
	port *fencedPort
}

// Send waits to be shut down when the epoch is over, so that holders hear of no failure: the successor serves them.
func (t *fencedTransport) Send(ctx context.Context, p *mad.Packet) error {
	const methodOffset = 3
	if len(p.Data) > methodOffset {
		if m := mad.Method(p.Data[methodOffset]); (m == mad.MethodSet || m == mad.MethodDelete) && !t.port.epoch.current() {
			<-ctx.Done()
			return ctx.Err()
		}
	}
	return t.Transport.Send(ctx, p)
}

func (t *fencedTransport) Close() error {
	t.port.mu.Lock()
	t.port.open = slices.DeleteFunc(t.port.open, func(other mad.Transport) bool { return other == t.Transport })
	t.port.mu.Unlock()
	return t.Transport.Close()
}

// A fencedListener keeps from a holder the failures that an agent meets only because its epoch is over.
type fencedListener struct {
	table.Listener
	epoch *epoch
}

func (l fencedListener) Changed(serial uint64, s table.State) {
	if s.Fault == nil || l.epoch.current() {
		l.Listener.Changed(serial, s)
	}
}

func (l fencedListener) Replaced(serial uint64, revision table.Revision, refusal *kind.Fault) {
	if refusal == nil || l.epoch.current() {
		l.Listener.Replaced(serial, revision, refusal)
	}
}

// poke wakes the receiver of a channel with room for one.
func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
