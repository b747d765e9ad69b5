package sharing

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

const (
	sharedNode = 1
	// longEnough only ends a test that has already failed.
	longEnough = time.Minute
)

// removedBy returns the item that a MAD takes from the SA.
func removedBy(e testfabric.Entry) (sim.Item, bool) {
	var member sa.MCMemberRecord
	var service sa.ServiceRecord
	var inform sa.InformInfo
	switch {
	case e.Is(mad.MethodDelete, sa.AttrMCMemberRecord) && member.Decode(e.Record()) == nil:
		return sim.Item(member.MGID[15]), true
	case e.Is(mad.MethodDelete, sa.AttrServiceRecord) && service.Decode(e.Record()) == nil:
		return sim.Item(service.ID), true
	case e.Is(mad.MethodSet, mad.AttrInformInfo) && inform.Decode(e.Record()) == nil:
		return sim.Item(inform.TrapNumber - 1000), !inform.Subscribe
	}
	return 0, false
}

// A rig is one port with several processes. It fails the test at any early leave.
type rig struct {
	*testfabric.Fabric
	t      *testing.T
	folder rundir.Memory
	bubble bool
	// fenced says that a running member has the victim's transports. unfenced marks a play whose victim starts to delete
	// before any has: each MAD that is stopped between its check and its write is then excused, and must be repaired.
	fenced, unfenced atomic.Bool
	excused          atomic.Int32

	mu     sync.Mutex // guards actors, and their mutable fields
	actors []*actor
}

func newRig(t *testing.T) *rig {
	r := &rig{Fabric: testfabric.New(testfabric.Config{Nodes: 2}), t: t}
	r.Tap(func(e testfabric.Entry) {
		if i, ok := removedBy(e); ok && slices.Contains(r.wanted(), i) && r.excused.Add(-1) < 0 {
			t.Errorf("early leave of item %d: %v", i, e)
		}
	})
	t.Cleanup(func() {
		for _, a := range r.actors {
			a.die()
			a.thaw()
		}
		for _, a := range r.actors {
			if a.Process != nil {
				a.Kill()
			}
		}
		assert.NoError(t, r.Close())
	})
	return r
}

func inBubble(t *testing.T, story func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.bubble = true
		story(t, r)
	})
}

// wanted lists what live processes hold.
func (r *rig) wanted() (items []sim.Item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range r.actors {
		for i := range a.held {
			if a.alive.Err() == nil {
				items = append(items, i)
			}
		}
	}
	slices.Sort(items)
	return slices.Compact(items)
}

// registered lists what the SA has.
func (r *rig) registered() (items []sim.Item) {
	for _, g := range r.Groups() {
		items = append(items, sim.Item(g.MGID[15]))
	}
	for _, s := range r.Services() {
		items = append(items, sim.Item(s.ID))
	}
	for _, s := range r.Subscriptions() {
		items = append(items, sim.Item(s.TrapNumber-1000))
	}
	slices.Sort(items)
	return items
}

// await works in a bubble and in real time.
func (r *rig) await(limit time.Duration, what string, done func() bool) {
	r.t.Helper()
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		require.Less(r.t, time.Since(start), limit, "%s; wanted %v, the SA has %v", what, r.wanted(), r.registered())
	}
}

func (r *rig) awaitExactSA(limit time.Duration) {
	r.t.Helper()
	r.await(limit, "the SA has just what is held", func() bool { return slices.Equal(r.wanted(), r.registered()) })
}

func (r *rig) files() []string { return sim.Must(r.folder.Process().List())(r.t) }

func (r *rig) notify(i sim.Item) {
	require.NoError(r.t, r.RaiseTrap(sa.Notice{IsGeneric: true, Trap: i.Trap()}))
}

// An actor is a process that can be killed or stopped at any step: an operation on the folder, or a MAD.
type actor struct {
	*host.Process
	rig   *rig
	port  mad.Port
	view  *rundir.Process
	alive context.Context
	end   context.CancelFunc

	held map[sim.Item]io.Closer
	// fate strikes ahead of the step that brings countdown to zero, which is then named in struck.
	fate      func(*actor)
	countdown int
	struck    string
	frozen    chan struct{}
	// sending counts the MADs that have passed the agent's check, and are not yet written.
	sending atomic.Int32
}

func (r *rig) newActor() *actor {
	a := &actor{rig: r, port: r.Port(sharedNode), view: r.folder.Process(), held: map[sim.Item]io.Closer{}}
	a.alive, a.end = context.WithCancel(context.Background())
	a.view.Step = a.step
	r.mu.Lock()
	defer r.mu.Unlock()
	r.actors = append(r.actors, a)
	return a
}

// start opens a client that holds some items.
func (r *rig) start(items ...sim.Item) *actor {
	a := r.newActor()
	a.open()
	a.take(items...)
	return a
}

// check lets only the dead fail.
func (a *actor) check(err error) bool {
	return a.alive.Err() == nil && assert.NoError(a.rig.t, err)
}

func (a *actor) open(opts ...ib.Option) {
	p, err := host.Start(a.alive, steppedPort{a.port, a}, a.view, opts...)
	a.Process = p
	a.check(err)
}

func (a *actor) take(items ...sim.Item) {
	for _, i := range items {
		if a.alive.Err() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(a.alive, longEnough)
		handle, err := i.Take(ctx, a.Client)
		cancel()
		if a.check(err) {
			a.rig.mu.Lock()
			a.held[i] = handle
			a.rig.mu.Unlock()
		}
	}
}

func (a *actor) release(items ...sim.Item) {
	for _, i := range items {
		a.rig.mu.Lock()
		handle := a.held[i]
		delete(a.held, i)
		a.rig.mu.Unlock()
		if handle != nil {
			a.check(handle.Close())
		}
	}
}

func (a *actor) exit() {
	a.rig.mu.Lock()
	clear(a.held)
	a.rig.mu.Unlock()
	if a.alive.Err() == nil {
		a.check(a.Shutdown(a.alive))
	}
}

func (a *actor) subscription(i sim.Item) *ib.Subscription {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	s, _ := a.held[i].(*ib.Subscription)
	return s
}

// doom has fate strike at the nth step from now.
func (a *actor) doom(n int, fate func(*actor)) {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	a.countdown, a.fate = n, fate
}

// reprieve calls fate off, and returns the step at which it struck, if it has.
func (a *actor) reprieve() string {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	a.countdown = 0
	return a.struck
}

func (a *actor) step(op string) {
	a.rig.mu.Lock()
	a.countdown--
	strikes, fate := a.countdown == 0, a.fate
	if strikes {
		a.struck = op
	}
	a.rig.mu.Unlock()
	if strikes {
		fate(a)
	}
	// Stopping with a mutex would stall a bubble. These steps hold none, and are enough to silence a process.
	if !a.rig.bubble || op == "list" || op == "receive" || strings.HasPrefix(op, "MAD") {
		a.waitWhileFrozen()
	}
}

func (a *actor) waitWhileFrozen() {
	if frozen := a.freezer(); frozen != nil {
		<-frozen
	}
}

func (a *actor) freezer() chan struct{} {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	return a.frozen
}

// die is the instant of a SIGKILL. The goroutines that are left can do nothing.
func (a *actor) die() {
	a.end()
	a.view.Silence() // or it could tell its members that the port has gone
	_ = a.port.Close()
	a.view.Kill()
}

// freeze stops each goroutine at its next step.
func (a *actor) freeze() {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	a.frozen = make(chan struct{})
}

func (a *actor) freezeWhenIdle() {
	synctest.Wait()
	a.freeze()
}

func (a *actor) thaw() {
	a.rig.mu.Lock()
	defer a.rig.mu.Unlock()
	if a.frozen != nil {
		close(a.frozen)
		a.frozen = nil
	}
}

type steppedPort struct {
	mad.Port
	actor *actor
}

func (p steppedPort) Register(agent mad.Agent) (mad.Transport, error) {
	p.actor.step(fmt.Sprintf("register %v", agent.Methods))
	t, err := p.Port.Register(agent)
	if err != nil {
		return nil, err
	}
	p.actor.step(fmt.Sprintf("registered %v", agent.Methods))
	return &steppedTransport{t, p.actor}, nil
}

type steppedTransport struct {
	mad.Transport
	actor *actor
}

func (t *steppedTransport) Send(ctx context.Context, p *mad.Packet) error {
	t.actor.sending.Add(1)
	t.actor.step("MAD " + mad.Method(p.Data[3]).String())
	t.actor.sending.Add(-1)
	return t.Transport.Send(ctx, p)
}

func (t *steppedTransport) Recv(ctx context.Context, p *mad.Packet) error {
	err := t.Transport.Recv(ctx, p)
	if err == nil {
		t.actor.step("MAD arrives")
	} else {
		t.actor.waitWhileFrozen()
	}
	return err
}
