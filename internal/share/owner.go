package share

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// beatInterval is how often the owner shows its members that it runs, and checks its own files.
	beatInterval = portwatch.Tick
	// takeoverTime is the silence after which a member takes over: two beats, and time to spare.
	takeoverTime = 3500 * time.Millisecond
	// A new owner waits this long for the guard if a client of its own folder may be about to free it, and then goes
	// on without. Otherwise it waits long enough for the owner of a deleted folder to notice, and then gives up.
	guardWaitOwn     = 400 * time.Millisecond
	guardWaitForeign = 2 * beatInterval
	// blindTime is how long a successor with no trustworthy journal lets members come back before it deletes.
	blindTime = takeoverTime + time.Second
)

// An owner runs the agent for one epoch.
type owner struct {
	member   *Member
	epoch    *epoch
	port     *fencedPort
	journal  *journal
	agent    *agent.Agent
	listener rundir.Listener
	ctx      context.Context
	stop     context.CancelFunc
	serving  sync.WaitGroup
	// departed and rearmed wake the owner's loop: a member's connection has ended; the transports have changed.
	departed, rearmed chan struct{}
	// listings admits the status listings that may be in memory at once.
	listings chan struct{}
	damaged  bool

	mu                     sync.Mutex // guards the rest; taken before the agent's lock
	peers                  map[*peer]struct{}
	lives                  map[agent.ClientID]*life
	deadClients, deadHolds uint64
	journalErr             error
}

// An estate is what an owner hands to itself when its folder is deleted, since no file has it any more.
type estate struct {
	// next is the epoch that was claimed with no other agent in between, if any.
	next    *epoch
	lines   []agent.Line
	foreign []byte
	lives   map[agent.ClientID]*life
}

// startOwner ends the epoch if it fails, and leaves the estate for another try. blind says that members may exist
// whom neither a journal nor the estate names.
func startOwner(m *Member, e *epoch, from *estate, blind bool) (_ *owner, err error) {
	o := &owner{
		member: m, epoch: e, lives: from.lives, peers: map[*peer]struct{}{},
		departed: make(chan struct{}, 1), rearmed: make(chan struct{}, 1), listings: make(chan struct{}, 2),
	}
	o.port = &fencedPort{Port: m.cfg.Port, epoch: o.epoch, changed: o.rearmed, unshared: m.cfg.Unshared}
	defer func() {
		if err != nil {
			if !e.current() {
				err = agent.ErrSuperseded // whatever failed, the next election may well succeed
			}
			o.port.dropGuard()
			e.close()
		}
	}()
	contested, err := o.awaitGuard()
	if err != nil {
		return nil, err
	}
	past, found, err := readHistory(m.cfg.Folder)
	if err != nil {
		return nil, runDirError(err)
	}
	if !bytes.Contains(past.foreign, from.foreign) {
		past.foreign = append(past.foreign, from.foreign...)
	}
	o.journal = &journal{folder: m.cfg.Folder, epoch: o.epoch, foreign: past.foreign}
	cfg := m.cfg.Agent
	cfg.Inherit = slices.Concat(past.lines, from.lines)
	if !m.cfg.Unshared {
		cfg.Ledger = o.journal
	}
	if o.damaged = past.damaged; o.damaged || !found && (blind || contested && from.next != e) {
		cfg.DeferDeletes = blindTime
	}
	if o.damaged {
		m.log.Error(o.warning())
	}
	if o.listener, err = m.cfg.Folder.Listen(numbered(socketPrefix, o.epoch.number)); err != nil {
		return nil, runDirError(err)
	}
	if o.agent, err = agent.New(o.port, cfg); err != nil {
		o.listener.Close()
		return nil, err
	}
	o.ctx, o.stop = context.WithCancel(context.Background())
	o.checkFiles()
	o.findClients()
	o.serving.Go(o.accept)
	return o, nil
}

func runDirError(err error) error { return fmt.Errorf("%w: %w", agent.ErrRunDir, err) }

// awaitGuard returns nil without the guard only if a stopped client of this folder may be what keeps it taken.
// contested says that another agent had it, at least at first.
func (o *owner) awaitGuard() (contested bool, err error) {
	start := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, guardWaitOwn/2) {
		if regained, err := o.port.takeGuard(); !errors.Is(err, mad.ErrMethodInUse) {
			return regained, err
		}
		switch waited := time.Since(start); {
		case !o.epoch.current():
			return true, agent.ErrSuperseded
		case waited >= guardWaitOwn && o.othersHaveDescriptors():
			return true, nil
		case waited >= guardWaitForeign:
			return true, fmt.Errorf("%w than %s; give all processes on the port the same one (in containers, mount it from the host)",
				agent.ErrForeignAgent, o.member.cfg.Folder.Path())
		}
		if !o.member.pause(pause) {
			return true, mad.ErrClosed
		}
	}
}

func (o *owner) othersHaveDescriptors() bool {
	folder := o.member.cfg.Folder
	names, _ := folder.List()
	return slices.ContainsFunc(clientsIn(names), func(id agent.ClientID) bool {
		observer, err := folder.Observe(clientFile(id))
		if err != nil {
			return false
		}
		defer observer.Close()
		return id != o.member.id && observer.Marked()
	})
}

// run serves until the epoch is over or the member is closed.
func (o *owner) run() {
	beat := time.NewTimer(portwatch.UntilTick(beatInterval))
	defer beat.Stop()
	poll := time.NewTimer(0)
	defer poll.Stop()
	for pollAfter := firstLockPoll; ; {
		select {
		case <-o.member.ctx.Done():
			return
		case <-o.epoch.over:
			return
		case <-o.rearmed:
			o.beat(true)
		case <-o.departed:
			pollAfter = firstLockPoll
			poll.Reset(0)
		case <-poll.C:
			if o.epoch.current() && o.reap() {
				poll.Reset(pollAfter)
				pollAfter = min(2*pollAfter, lastLockPoll)
			}
		case <-beat.C:
			beat.Reset(portwatch.UntilTick(beatInterval))
			if o.checkFiles(); o.epoch.current() {
				o.beat(false)
				o.reap()
				if regained, _ := o.port.takeGuard(); regained {
					o.agent.Resync("an earlier agent has only now let go of the port")
				}
			}
		}
	}
}

// checkFiles completes the journal, clears away what earlier epochs left, and ends this one if it has lost a file.
func (o *owner) checkFiles() {
	if o.member.cfg.Unshared {
		return
	}
	folder := o.member.cfg.Folder
	journalErr := o.agent.Checkpoint(o.journal.mend)
	o.mu.Lock()
	o.journalErr = journalErr
	o.mu.Unlock()
	names, err := folder.List()
	if err != nil || !o.epoch.current() {
		return
	}
	has := func(prefix string) bool { return slices.Contains(names, numbered(prefix, o.epoch.number)) }
	if !has(socketPrefix) || !has(journalPrefix) && journalErr == nil {
		o.epoch.end()
		return
	}
	_ = o.member.ensureLock() // tried again at the next beat
	o.watch(clientsIn(names)) // some die before they ever connect
	for _, name := range names {
		older := func(prefix string) bool { n := numberOf(name, prefix); return n != 0 && n < o.epoch.number }
		if older(socketPrefix) || older(epochPrefix) || older(journalPrefix) && journalErr == nil {
			_ = folder.Remove(name)
		}
	}
}

// findClients starts to watch every client that has a hold or a lock file.
func (o *owner) findClients() {
	names, _ := o.member.cfg.Folder.List()
	o.watch(append(o.agent.Clients(), clientsIn(names)...))
	for _, name := range names {
		if strings.HasPrefix(name, rundir.TempPrefix) {
			_ = o.member.cfg.Folder.Remove(name)
		}
	}
	o.reap()
}

// rebuild claims a new epoch if this one ended without a successor, as when its files were deleted. It comes before
// the guard and the members are let go, so that nobody who knows less can start an agent in between.
// orphaned says that no successor was seen, even if the folder cannot be made again for now.
func (o *owner) rebuild() (next *epoch, orphaned bool) {
	folder := o.member.cfg.Folder
	for range 3 {
		if folder.Prepare() != nil || o.member.ensureLock() != nil {
			continue // rm may still be at work
		}
		names, err := folder.List()
		if highest(names, epochPrefix) > o.epoch.number {
			return nil, false
		}
		if err == nil {
			if next, _ := claimEpoch(folder, max(o.epoch.number, highest(names, journalPrefix, socketPrefix))+1); next != nil {
				return next, true
			}
		}
	}
	return nil, true
}

// close ends the epoch. It returns an estate if the epoch is orphaned.
func (o *owner) close(orphaned bool) (heir *estate) {
	o.mu.Lock() // not in the middle of a reap
	o.stop()
	o.mu.Unlock()
	o.agent.Close()
	_ = o.agent.Checkpoint(func(all iter.Seq[agent.Line]) error {
		if orphaned {
			heir = &estate{lines: slices.Collect(all), foreign: o.journal.foreign, lives: o.lives}
		} else if !o.member.cfg.Unshared && o.journal.rewrite(all) == nil && o.epoch.current() {
			o.member.unrecorded = !slices.ContainsFunc(slices.Collect(all), func(l agent.Line) bool { return l.Client == o.member.id }) &&
				o.member.ctx.Err() != nil
		}
		o.journal.close()
		return nil
	})
	o.port.dropGuard()
	o.epoch.close()
	o.listener.Close()
	o.mu.Lock()
	for p := range o.peers {
		p.conn.Close()
	}
	o.mu.Unlock()
	o.serving.Wait()
	if heir == nil {
		closeLives(o.lives)
	}
	return heir
}

// warning says what an administrator should know of this agent.
func (o *owner) warning() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.journalErr != nil:
		return o.journalErr.Error()
	case o.damaged:
		return fmt.Sprintf("the journal was damaged, so dead clients may have left registrations; a copy is in %s/%s*",
			o.member.cfg.Folder.Path(), damagedPrefix)
	case o.port.isContested():
		return "another process, probably a stopped one, still has an agent on this port"
	}
	return ""
}
