package share

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	// retryTime is how often a member with holds tries again after the folder or the port has refused it.
	retryTime = time.Second
	// longestPause is the most that a member waits between two looks at an owner that has not taken it in.
	longestPause = 50 * time.Millisecond
	// maxSlowStarts caps the doubling of the time that a new owner gets to greet a member.
	maxSlowStarts = 4
)

var lookBackoff = backoff.Policy{First: time.Millisecond, Max: longestPause}

// An elector keeps a table of holds linked to the port's agent: it follows the owner, or becomes it. Its fields belong
// to its one goroutine.
type elector struct {
	cfg   Config
	log   *slog.Logger
	holds *holds
	self  *self
	ctx   context.Context
	stop  context.CancelFunc
	// settled is closed at the end of the first election, and ended with the goroutine.
	settled, ended chan struct{}
	settle         func()

	// last is the newest epoch that this member has been part of, and suspect one whose owner seems to be stopped.
	last, suspect uint64
	// slowStarts counts the owners in a row that kept this member waiting and never greeted it. A slow one cannot be
	// told from a stopped one, so each doubles the next one's time. Otherwise all might depose each other for ever.
	slowStarts int
	followed   followed
	// kept outlasts epochs, and keeps the references in the kernel alive between their owners.
	kept    keptFiles
	vantage vantage
	// claimed is an epoch that is ours, and has yet to be served.
	claimed *epoch
	// carried is the table of this member's last epoch, for as long as no successor is known to have taken over.
	carried *carryOver
	// served says that this member has had an agent.
	served bool
	usurp  bool
	// unrecorded says that the last journal was this member's own, and has none of its holds.
	unrecorded bool
}

// followed is what a member has of another process's epoch.
type followed struct {
	epoch uint64
	lock  rundir.Observer
	// fences are copies of that owner's transports.
	fences []rundir.Fence
}

func startElector(cfg Config, t *holds) *elector {
	e := &elector{
		cfg: cfg, log: cfg.Agent.Logger, holds: t, self: newSelf(cfg.Folder), usurp: cfg.Usurp, vantage: newVantage(cfg.KernelPort),
		settled: make(chan struct{}), ended: make(chan struct{}),
	}
	e.settle = sync.OnceFunc(func() { close(e.settled) })
	e.ctx, e.stop = context.WithCancel(context.Background())
	go e.run()
	return e
}

func (e *elector) close() {
	e.stop()
	<-e.ended
	e.self.close(!e.unrecorded && !e.holds.neverHeld())
	e.cfg.Folder.Close()
}

func (e *elector) run() {
	defer close(e.ended)
	// An owner that is closed just as its folder is deleted still writes its table down.
	for e.ctx.Err() == nil || e.claimed != nil {
		err := e.elect()
		if err == nil || errors.Is(err, table.ErrSuperseded) || e.ctx.Err() != nil {
			continue
		}
		e.log.Warn("cannot reach the port's agent", "err", err)
		e.stopFollowing()
		var retry time.Duration
		if wanted := e.holds.fail(err); wanted || e.cfg.Usurp {
			retry = retryTime
		}
		e.settle()
		agent.Await(e.ctx, e.holds.needed, retry)
	}
	e.stopFollowing()
	e.dropCarried()
	e.kept.close()
}

// pause reports whether the member is still open after d.
func (e *elector) pause(d time.Duration) bool {
	agent.Await(e.ctx, nil, d)
	return e.ctx.Err() == nil
}

// elect takes part in one epoch, as its owner or as a member, and returns when that is over.
func (e *elector) elect() error {
	var awaited uint64
	var since time.Time
	var slowStarts int // before the awaited epoch
	vanished := 0
	for looks := 0; e.claimed == nil; looks++ {
		top, alive, err := e.survey()
		switch {
		case errors.Is(err, fs.ErrNotExist) && vanished < 5:
			vanished++ // the folder is being deleted
		case err != nil:
			return runDirError(err)
		case alive:
			if top != awaited {
				awaited, since, slowStarts = top, time.Now(), e.slowStarts
			}
			again, grace := top == e.last, takeoverTime<<slowStarts
			greeted, err := e.follow(top, grace)
			if greeted || err != nil {
				if again && e.claimed == nil {
					e.pause(longestPause) // an owner that keeps closing the connection must not make us spin
				}
				return err
			}
			if time.Since(since) > grace/2 { // another member may be the one to depose it
				e.slowStarts = min(slowStarts+1, maxSlowStarts)
			}
			if time.Since(since) > grace {
				e.suspect = top
			}
		}
		if e.claimed == nil && (e.suspect != top || err != nil) && !e.pause(lookBackoff.Limit(looks)) {
			return nil
		}
	}
	return e.serve()
}

// survey finds the newest epoch, and claims the next unless its owner is alive and not suspected.
func (e *elector) survey() (top uint64, alive bool, err error) {
	if e.ownerStands() {
		return e.followed.epoch, true, nil
	}
	folder := e.cfg.Folder
	if err := folder.Prepare(); err != nil {
		return 0, false, err
	}
	if err := e.self.ensureLock(); err != nil {
		return 0, false, err
	}
	names, err := folder.List()
	if err != nil {
		return 0, false, err
	}
	top = highest(names, epochPrefix)
	if top <= e.followed.epoch && e.ownerLives() {
		return e.followed.epoch, true, nil // even if its files were deleted, since it alone still has the table
	}
	if top != 0 && top != e.suspect {
		lock, err := folder.Observe(numbered(epochPrefix, top))
		if errors.Is(err, fs.ErrNotExist) {
			return top, false, nil // superseded since the listing
		} else if err != nil {
			return 0, false, err
		}
		if lock.Locked() {
			e.dropFences(true)
			e.followed = followed{epoch: top, lock: lock}
			return top, true, nil
		}
		lock.Close()
	}
	e.claimed, err = claimEpoch(folder, max(top, e.last, highest(names, journalPrefix, socketPrefix))+1)
	return top, false, err
}

func (e *elector) ownerLives() bool {
	return e.followed.lock != nil && e.followed.epoch != e.suspect && e.followed.lock.Locked()
}

// ownerStands reports whether the last survey still holds. It spares a listing, which grows with the number of
// clients: a crowd that repeated it would starve the owner that it waits for, and then depose it.
func (e *elector) ownerStands() bool {
	if !e.ownerLives() {
		return false
	}
	file, err := e.cfg.Folder.Observe(numbered(epochPrefix, e.followed.epoch)) // a successor unlinks it
	if err != nil {
		return false
	}
	file.Close()
	return e.self.ensureLock() == nil
}

func (e *elector) dropCarried() {
	if e.carried != nil {
		e.carried.clients.close()
		e.carried = nil
	}
}

// stopFollowing sees to it that this member's copies neither outlive a dead owner nor hurt a live one.
func (e *elector) stopFollowing() {
	e.dropFences(e.followed.lock != nil && !e.followed.lock.Locked())
}

// dropFences lets go of the last owner's transports. Revoking frees its methods, even from a stopped process or the
// copies in one, and fails a write that it was just about to make.
func (e *elector) dropFences(revoke bool) {
	for _, f := range e.followed.fences {
		if revoke {
			f.Revoke()
		}
		f.Close()
	}
	if e.followed.lock != nil {
		e.followed.lock.Close()
	}
	e.followed = followed{}
	e.self.mark(false)
}

// serve runs the agent for the epoch that was claimed.
func (e *elector) serve() error {
	term := e.claimed
	if e.carried == nil {
		e.carried = &carryOver{clients: clients{}}
	}
	// A member that has had an agent expects a journal, unless it carries the table itself.
	expectsJournal := e.served && e.carried.next != term
	e.claimed, e.usurp, e.suspect, e.last = nil, false, 0, term.number
	e.dropFences(true)
	e.self.mark(true) // ahead of the guard, since this process can be stopped the moment that it has it
	defer e.self.mark(false)
	o, err := startOwner(e.ctx, e.cfg, e.self, term, e.carried, &e.kept, expectsJournal)
	if err != nil {
		return err
	}
	e.served = true
	e.log.Info("running the port's agent", "epoch", e.last)
	// This member's claims take turns with all the others', and the beats cannot wait for that.
	var attaching sync.WaitGroup
	attaching.Go(func() {
		e.holds.attach(localLink{o.agent.Attach(e.self.id, fencedListener{e.holds, term}), o, e.holds}, o)
		o.tendGuard()
		e.settle()
	})
	o.run(e.ctx)
	attaching.Wait()
	e.holds.detach()

	orphaned := false
	if !term.current() || isClosed(term.over) {
		e.claimed, orphaned = o.rebuild()
	}
	e.carried, e.unrecorded = o.close(orphaned, e.ctx.Err() != nil)
	if orphaned {
		e.carried.next = e.claimed
	}
	e.unrecorded = e.unrecorded && e.ctx.Err() != nil
	return nil
}

// A localLink leads to the agent of this process's epoch.
type localLink struct {
	*agent.Session
	owner *owner
	holds *holds
}

func (l localLink) Hold(serial uint64, w kind.Wish, last table.State) {
	l.owner.hold(l.Session, l.holds, serial, w, last)
}

// askStatus leaves the question for the successor, if there is one.
func (l localLink) askStatus() {
	if l.owner.epoch.current() {
		l.holds.listed(l.owner.status())
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
