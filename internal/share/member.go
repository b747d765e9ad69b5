package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// joinTime is how long Join waits for an agent. The search goes on in the background.
	joinTime = time.Second
	// ClosePatience is how long Close waits with nothing being finished. It outlasts a takeover.
	ClosePatience = 5 * time.Second

	nextAgentDeletes = "the next Open on this port, or ibsa gc, deletes them"
)

// Config says which port and folder a Member uses.
type Config struct {
	Port mad.Port
	// Folder is closed with the Member.
	Folder rundir.Folder
	// Agent is used whenever this Member is the owner.
	Agent agent.Config
	// Unshared keeps no journal and takes no guard, for a Folder that nobody else sees.
	Unshared bool
	// Usurp takes over from the first owner that it finds.
	Usurp bool
}

// A link leads to the agent, in this process or another.
type link interface {
	Hold(serial uint64, w agent.Wish, last agent.State)
	Synced()
	Release(serial uint64)
	askStatus()
}

// A Member is one client of a port's agent. It is safe for concurrent use.
type Member struct {
	cfg    Config
	log    *slog.Logger
	secret secret
	id     agent.ClientID
	note   string
	ctx    context.Context
	stop   context.CancelFunc
	// needed asks for another election after one has failed. settled is closed at the end of the first.
	needed, settled, ended chan struct{}
	settle                 func()
	// The first Close does the work, and then closes gone. hurry ends its wait, for any Close whose context has ended.
	closing  atomic.Bool
	gone     chan struct{}
	closeErr error
	patient  context.Context
	hurry    context.CancelFunc

	// The goroutine that runs elections owns these, and Close after it.
	election

	// sendMu keeps messages to the agent in the order of the table's changes. It is taken before the agent's lock,
	// which is taken before mu.
	sendMu sync.Mutex
	link   link

	mu       sync.Mutex // guards the rest, and all holds, handles and inboxes
	closed   bool
	attached bool
	// owes says that the last agent was left with holds or releases that no agent has heard of since.
	owes     bool
	owner    *owner
	lastBeat Stats
	listings []*listing
	table
}

// Join enters the port's folder and, if it finds no agent, starts one, which clears what dead clients left. If the
// folder cannot be used, the first registration says why.
func Join(ctx context.Context, cfg Config) *Member {
	if cfg.Agent.Logger == nil {
		cfg.Agent.Logger = slog.New(slog.DiscardHandler)
	}
	m := &Member{
		cfg: cfg, log: cfg.Agent.Logger, secret: newSecret(), note: describeSelf(),
		needed: make(chan struct{}, 1), settled: make(chan struct{}), ended: make(chan struct{}), gone: make(chan struct{}),
		table: table{byKey: map[agent.Key]*hold{}, bySerial: map[uint64]*hold{}, releasing: map[uint64]chan struct{}{}},
	}
	m.id, m.usurp = m.secret.id(), cfg.Usurp
	m.settle = sync.OnceFunc(func() { close(m.settled) })
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.patient, m.hurry = context.WithCancel(context.Background())
	go m.run()
	agent.Await(ctx, m.settled, joinTime)
	return m
}

// describeSelf leaves out the arguments, which may hold secrets.
func describeSelf() string {
	command := "?"
	if len(os.Args) > 0 {
		command = filepath.Base(os.Args[0])
	}
	return fmt.Sprintf("%d %s", os.Getpid(), command)
}

// attach tells a new agent all that this member holds. o is nil if another process runs it.
func (m *Member) attach(l link, o *owner) {
	type claim struct {
		serial uint64
		wish   agent.Wish
		last   agent.State
	}
	m.sendMu.Lock()
	defer m.sendMu.Unlock()
	m.link, m.served = l, true
	m.mu.Lock()
	m.attached, m.owes, m.owner = true, false, o
	claims := make([]claim, 0, len(m.bySerial))
	for serial, h := range m.bySerial {
		last := h.state
		last.Fault = nil
		claims = append(claims, claim{serial, h.wish, last})
	}
	var releases []uint64
	for serial := range m.releasing {
		releases = append(releases, serial)
	}
	m.mu.Unlock()
	// What was granted goes first, so that no release can cost it its record. What is new goes last, in the order
	// of asking, so that it does not conflict with what was released before it.
	for _, c := range claims {
		if c.last.Established() {
			l.Hold(c.serial, c.wish, c.last)
		}
	}
	for _, serial := range releases {
		l.Release(serial)
	}
	claims = slices.DeleteFunc(claims, func(c claim) bool { return c.last.Established() })
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.serial, b.serial) })
	for _, c := range claims {
		l.Hold(c.serial, c.wish, c.last)
	}
	l.Synced()
	m.askForListings()
}

// detach leaves the handles as they are: the SA has heard of no change.
func (m *Member) detach() {
	m.sendMu.Lock()
	defer m.sendMu.Unlock()
	m.link = nil
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attached, m.owes, m.owner = false, len(m.bySerial)+len(m.releasing) > 0, nil
	for _, h := range m.bySerial {
		h.interrupt()
	}
	for _, l := range m.listings {
		l.asked = false
	}
}

// Close releases everything, and waits until the SA has been told, ctx ends, or nothing has finished for patience,
// if that is not 0. What it could not delete stays in the journal for the next agent, and is an error if no other
// client is there to be that agent.
func (m *Member) Close(ctx context.Context, patience time.Duration) error {
	if m.closing.Swap(true) {
		defer context.AfterFunc(ctx, m.hurry)()
		<-m.gone
		return m.closeErr
	}
	defer close(m.gone)
	defer m.hurry()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(m.patient, cancel)
	m.closeErr = m.close(ctx, patience)
	return m.closeErr
}

func (m *Member) close(ctx context.Context, patience time.Duration) error {
	err := m.finish(ctx, patience, m.releaseAll())
	for errors.Is(err, agent.ErrSuperseded) {
		err = m.finish(ctx, patience, []chan struct{}{m.askForAgent()})
	}
	m.stop()
	<-m.ended
	if m.unrecorded || m.nextSerial == 0 && len(m.locks) > 0 {
		_ = m.cfg.Folder.Remove(clientFile(m.id))
	}
	m.cfg.Folder.Close()
	return err
}

// finish waits for the agent's acknowledgements and then, in the owner, for all other Deletes.
func (m *Member) finish(ctx context.Context, patience time.Duration, acknowledgements []chan struct{}) error {
	progressed := m.awaitReleases(ctx, acknowledgements, patience)
	m.mu.Lock()
	o, owes := m.owner, m.owes
	m.mu.Unlock()
	if o != nil {
		return o.finish(ctx, patience, progressed)
	} else if owes {
		return fmt.Errorf("%w: no agent was reached, so the SA may still have released registrations; %s",
			cmp.Or(ctx.Err(), agent.ErrRunDir), nextAgentDeletes)
	}
	return nil
}

// askForAgent is for an owner whose epoch ended with Deletes to do. It releases a serial that no hold has, which the
// next agent acknowledges at once.
func (m *Member) askForAgent() chan struct{} {
	const unused = 0
	done := make(chan struct{})
	m.mu.Lock()
	m.releasing[unused], m.owes = done, !m.attached
	m.mu.Unlock()
	m.sendReleases(unused)
	return done
}

// awaitReleases waits until all are acknowledged or they stall, and returns when the last one was. They finish in any
// order, so a stall is judged by their count.
func (m *Member) awaitReleases(ctx context.Context, acknowledgements []chan struct{}, patience time.Duration) time.Time {
	left, progressed := len(acknowledgements), time.Now()
	for _, done := range acknowledgements {
		for !agent.Await(ctx, done, patience/10) {
			m.mu.Lock()
			if n := len(m.releasing); n < left {
				left, progressed = n, time.Now()
			}
			m.mu.Unlock()
			if ctx.Err() != nil || time.Since(progressed) >= patience {
				return progressed
			}
		}
	}
	return time.Now()
}

// finish deletes what nobody holds before the owner leaves. It returns agent.ErrSuperseded if the epoch ends first.
func (o *owner) finish(ctx context.Context, patience time.Duration, progressed time.Time) error {
	o.reap()
	left := o.agent.Drain(ctx, patience, progressed)
	o.mu.Lock()
	defer o.mu.Unlock()
	if left > 0 && o.ctx.Err() != nil {
		return agent.ErrSuperseded
	}
	if left == 0 || len(o.peers) > 0 {
		return nil
	}
	remedy := nextAgentDeletes
	if o.member.cfg.Unshared {
		remedy = "nothing will delete them, since this client shares no journal"
	}
	return fmt.Errorf("%w, so it may still have released registrations (%d); %s", whyUndrained(ctx), left, remedy)
}

func whyUndrained(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w before the SA had answered", err)
	}
	return agent.ErrNoSA
}
