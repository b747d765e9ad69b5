package share

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// beatInterval is how often the owner shows its members that it runs, and checks its own files.
	beatInterval = portwatch.Tick
	// takeoverTime is the silence after which a member takes over: two beats, and time to spare.
	takeoverTime = 3500 * time.Millisecond
	// blindTime is how long a successor with no trustworthy journal lets members come back before it deletes.
	blindTime = takeoverTime + time.Second
)

// An owner runs the agent for one epoch.
type owner struct {
	folder   rundir.Folder
	log      *slog.Logger
	self     *self
	epoch    *epoch
	port     *fencedPort
	journal  *journal
	agent    *agent.Agent
	listener rundir.Listener
	// references go back to kept when the epoch ends.
	references *kernelref.Table
	kept       *keptFiles
	namespace  uint64
	ctx        context.Context
	stop       context.CancelFunc
	serving    sync.WaitGroup
	// departed and rearmed wake the owner's loop: a member's connection has ended; the transports have changed.
	departed, rearmed chan struct{}
	// listings admits the status listings that may be in memory at once.
	listings chan struct{}
	damaged  bool
	// unguarded is Config.Unguarded.
	unguarded kind.Key

	mu                     sync.Mutex // guards the rest; taken before the agent's lock
	peers                  map[*peer]struct{}
	clients                clients
	deadClients, deadHolds uint64
	journalErr             error
	// idle says that the guard was given up because the agent kept nothing.
	idle bool
}

// A carryOver is what an owner hands to itself when its folder is deleted, since no file has it any more.
type carryOver struct {
	// next is the epoch that was claimed with no other agent in between, if any.
	next    *epoch
	lines   []table.Line
	foreign []byte
	clients clients
}

// startOwner ends the epoch if it fails, and leaves what was carried for another try.
func startOwner(ctx context.Context, cfg Config, s *self, e *epoch, carried *carryOver, kept *keptFiles, expectsJournal bool) (_ *owner, err error) {
	o := &owner{
		folder: cfg.Folder, log: cfg.Agent.Logger, self: s, epoch: e, clients: carried.clients, kept: kept, peers: map[*peer]struct{}{},
		departed: make(chan struct{}, 1), rearmed: make(chan struct{}, 1), listings: make(chan struct{}, 2), unguarded: cfg.Unguarded,
	}
	o.port = &fencedPort{Port: cfg.Port, epoch: e, changed: o.rearmed}
	defer func() {
		if err != nil {
			if !e.current() {
				err = table.ErrSuperseded // whatever failed, the next election may well succeed
			}
			o.port.dropGuard()
			e.close()
		}
	}()
	contested, err := o.port.awaitGuard(ctx, s)
	if err != nil {
		return nil, err
	}
	past, found, err := readHistory(o.folder)
	if err != nil {
		return nil, runDirError(err)
	}
	if !bytes.Contains(past.foreign, carried.foreign) {
		past.foreign = append(past.foreign, carried.foreign...)
	}
	o.journal, o.damaged = &journal{folder: o.folder, epoch: e, foreign: past.foreign}, past.damaged
	cfg.Agent.Inherit, cfg.Agent.Ledger = slices.Concat(past.believed(), carried.lines), o.journal
	if o.damaged || !found && (expectsJournal || contested && carried.next != e) {
		cfg.Agent.DeferDeletes = blindTime
	}
	if o.damaged {
		o.log.Error(o.warning())
	}
	o.listener, err = o.folder.Listen(numbered(socketPrefix, e.number))
	if err != nil {
		return nil, runDirError(err)
	}
	o.references = newReferences(&cfg.Agent, kernelref.Config{Port: cfg.KernelPort, MayAct: e.current, FilesChanged: func() { poke(o.rearmed) }})
	o.namespace = namespaceFor(cfg.KernelPort)
	adopted := o.references.Adopt(kept.take())
	o.agent, err = agent.New(o.port, cfg.Agent)
	if err != nil {
		*kept = o.references.Detach()
		o.listener.Close()
		return nil, err
	}
	o.agent.Adopted(adopted)
	o.ctx, o.stop = context.WithCancel(context.Background())
	o.checkFiles()
	o.findClients()
	o.serving.Go(o.accept)
	return o, nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func runDirError(err error) error {
	if outOfDescriptors(err) {
		err = fmt.Errorf("%w: %w; raise this process's ulimit -n", kind.ErrLimit, err)
	}
	return fmt.Errorf("%w: %w", kind.ErrRunDir, err)
}

// run serves until the epoch is over or ctx ends.
func (o *owner) run(ctx context.Context) {
	beat := time.NewTimer(portwatch.UntilTick(beatInterval))
	defer beat.Stop()
	poll := time.NewTimer(0)
	defer poll.Stop()
	for polls := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-o.epoch.over:
			return
		case <-o.rearmed:
			o.beat(true)
		case <-o.departed:
			polls = 0
			poll.Reset(0)
		case <-poll.C:
			if o.epoch.current() && o.reap(false) {
				poll.Reset(lockPoll.Limit(polls))
				polls++
			}
		case <-beat.C:
			beat.Reset(portwatch.UntilTick(beatInterval))
			o.upkeep()
		}
	}
}

func (o *owner) upkeep() {
	o.checkFiles()
	if !o.epoch.current() {
		return
	}
	o.beat(false)
	o.reap(false)
	o.tendGuard()
}

// checkFiles completes the journal, clears away what earlier epochs left, and ends this one if it has lost a file.
func (o *owner) checkFiles() {
	journalErr := o.agent.Checkpoint(o.journal.mend)
	o.mu.Lock()
	o.journalErr = journalErr
	o.mu.Unlock()
	names, err := o.folder.List()
	if err != nil || !o.epoch.current() {
		return
	}
	has := func(prefix string) bool { return slices.Contains(names, numbered(prefix, o.epoch.number)) }
	if !has(socketPrefix) || !has(journalPrefix) && journalErr == nil {
		o.epoch.end()
		return
	}
	_ = o.self.ensureLock()   // tried again at the next beat
	o.watch(clientsIn(names)) // some die before they ever connect
	for _, name := range names {
		older := func(prefix string) bool { n := numberOf(name, prefix); return n != 0 && n < o.epoch.number }
		if older(socketPrefix) || older(epochPrefix) || older(journalPrefix) && journalErr == nil {
			_ = o.folder.Remove(name)
		}
	}
}

// findClients starts to watch every client that has a hold or a lock file.
func (o *owner) findClients() {
	names, _ := o.folder.List()
	o.watch(append(o.agent.Clients(), clientsIn(names)...))
	for _, name := range names {
		if strings.HasPrefix(name, rundir.TempPrefix) {
			_ = o.folder.Remove(name)
		}
	}
	o.reap(false)
}

// rebuild claims a new epoch if this one ended without a successor, as when its files were deleted. It comes before
// the guard and the members are let go, so that nobody who knows less can start an agent in between.
// orphaned says that no successor was seen, even if the folder cannot be made again for now.
func (o *owner) rebuild() (next *epoch, orphaned bool) {
	for range 3 {
		if o.folder.Prepare() != nil || o.self.ensureLock() != nil {
			continue // rm may still be at work
		}
		names, err := o.folder.List()
		if highest(names, epochPrefix) > o.epoch.number {
			return nil, false
		}
		if err != nil {
			continue
		}
		if next, _ := claimEpoch(o.folder, max(o.epoch.number, highest(names, journalPrefix, socketPrefix))+1); next != nil {
			return next, true
		}
	}
	return nil, true
}

// finish implements localAgent.
func (o *owner) finish(ctx context.Context, patience time.Duration, progressed time.Time) error {
	o.reap(false)
	left, refusal := o.agent.Drain(ctx, patience, progressed)
	if left > 0 && !o.epoch.current() {
		<-o.ctx.Done() // the SA may seem away only because a successor has revoked the transports
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case left > 0 && o.ctx.Err() != nil:
		return table.ErrSuperseded
	case left > 0 && len(o.peers) == 0:
		return errUndrained(ctx, left, refusal, nextAgentDeletes)
	}
	return nil
}

// close ends the epoch. An orphaned one is carried over. unrecorded says that the journal was left complete, and has no
// hold of this client.
func (o *owner) close(orphaned, exiting bool) (carried *carryOver, unrecorded bool) {
	o.mu.Lock() // not in the middle of a reap
	o.stop()
	o.mu.Unlock()
	o.agent.Close()
	_ = o.agent.Checkpoint(func(all iter.Seq[table.Line]) error {
		if orphaned {
			carried = &carryOver{lines: slices.Collect(all), foreign: o.journal.foreign, clients: o.clients}
		} else {
			unrecorded = o.journal.Rewrite(all) == nil && o.epoch.current()
		}
		o.journal.close()
		return nil
	})
	*o.kept = o.references.Detach()
	if exiting {
		o.kept.close() // any Delete that this brings is ahead of a successor's Sets
	}
	o.port.dropGuard()
	o.epoch.close()
	o.listener.Close()
	o.mu.Lock()
	for p := range o.peers {
		p.conn.Close()
	}
	o.mu.Unlock()
	o.serving.Wait()
	if carried == nil {
		o.clients.close()
	}
	return carried, unrecorded && o.agent.Holds(o.self.id) == 0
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
			o.folder.Path(), damagedPrefix)
	case o.port.isContested():
		return "another process, probably a stopped one, still has an agent on this port"
	}
	return ""
}
