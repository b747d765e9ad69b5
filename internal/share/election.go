package share

import (
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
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

// election is a member's knowledge of who owns the port.
type election struct {
	// locks show that this client lives; the last has its name. Those whose files were deleted stay locked, since an
	// owner may still be watching them.
	locks []rundir.Lock
	// last is the newest epoch that this member has been part of, and suspect one whose owner seems to be stopped.
	last, suspect uint64
	// slowStarts counts the owners in a row that kept this member waiting and never greeted it. A slow one cannot be
	// told from a stopped one, so each doubles the next one's time. Otherwise all might depose each other for ever.
	slowStarts int
	// fences are the last owner's transports, and ruler watches the lock of its epoch, which is reign.
	fences []rundir.Fence
	ruler  rundir.Observer
	reign  uint64
	// claimed is an epoch that is ours, and has yet to be served.
	claimed *epoch
	// estate is the table of this member's last epoch, for as long as no successor is known to have taken over.
	estate *estate
	// served says that this member has had an agent, which should therefore have left a journal.
	served bool
	usurp  bool
	marked bool
	// unrecorded says that no journal has a hold of this client.
	unrecorded bool
}

func (m *Member) run() {
	defer close(m.ended)
	// An owner that is closed just as its folder is deleted still writes its estate down.
	for m.ctx.Err() == nil || m.claimed != nil {
		err := m.elect()
		if err == nil || errors.Is(err, agent.ErrSuperseded) || m.ctx.Err() != nil {
			continue
		}
		m.log.Warn("cannot reach the port's agent", "err", err)
		m.leaveRuler()
		var retry time.Duration
		if m.fail(err) || m.cfg.Usurp {
			retry = retryTime
		}
		m.settle()
		agent.Await(m.ctx, m.needed, retry)
	}
	m.leaveRuler()
	m.dropEstate()
	for _, lock := range m.locks {
		lock.Close()
	}
}

// pause reports whether the member is still open after d.
func (m *Member) pause(d time.Duration) bool {
	agent.Await(m.ctx, nil, d)
	return m.ctx.Err() == nil
}

// ensureLock makes this client's lock file, or makes it again.
func (m *Member) ensureLock() error {
	if n := len(m.locks); n > 0 && m.locks[n-1].Linked() {
		return nil
	}
	lock, err := m.cfg.Folder.Lock(clientFile(m.id), []byte(m.note))
	if err == nil {
		m.locks = append(m.locks, lock)
		lock.Mark(m.marked)
	}
	return err
}

// mark tells a successor whether this process may be what keeps the guard taken.
func (m *Member) mark(on bool) {
	if on != m.marked {
		m.marked = on
		m.locks[len(m.locks)-1].Mark(on)
	}
}

// elect takes part in one epoch, as its owner or as a member, and returns when that is over.
func (m *Member) elect() error {
	var awaited uint64
	var since time.Time
	var slowStarts int // before the awaited epoch
	vanished := 0
	for pause := time.Millisecond; m.claimed == nil; pause = min(2*pause, longestPause) {
		top, alive, err := m.survey()
		switch {
		case errors.Is(err, fs.ErrNotExist) && vanished < 5:
			vanished++ // the folder is being deleted
		case err != nil:
			return runDirError(err)
		case alive:
			if top != awaited {
				awaited, since, slowStarts = top, time.Now(), m.slowStarts
			}
			again, grace := top == m.last, takeoverTime<<slowStarts
			if followed, err := m.follow(top, grace); followed || err != nil {
				if again && m.claimed == nil {
					m.pause(longestPause) // an owner that keeps closing the connection must not make us spin
				}
				return err
			}
			if time.Since(since) > grace/2 { // another member may be the one to depose it
				m.slowStarts = min(slowStarts+1, maxSlowStarts)
			}
			if time.Since(since) > grace {
				m.suspect = top
			}
		}
		if m.claimed == nil && (m.suspect != top || err != nil) && !m.pause(pause) {
			return nil
		}
	}
	return m.rule()
}

// survey finds the newest epoch, and claims the next unless its owner is alive and not suspected.
func (m *Member) survey() (top uint64, alive bool, err error) {
	if m.rulerStands() {
		return m.reign, true, nil
	}
	folder := m.cfg.Folder
	if err := folder.Prepare(); err != nil {
		return 0, false, err
	}
	if err := m.ensureLock(); err != nil {
		return 0, false, err
	}
	names, err := folder.List()
	if err != nil {
		return 0, false, err
	}
	top = highest(names, epochPrefix)
	if m.ruler != nil && top <= m.reign && m.reign != m.suspect && m.ruler.Locked() {
		return m.reign, true, nil // even if its files were deleted, since it alone still has the table
	}
	if top != 0 && top != m.suspect {
		observer, err := folder.Observe(numbered(epochPrefix, top))
		if errors.Is(err, fs.ErrNotExist) {
			return top, false, nil // superseded since the listing
		} else if err != nil {
			return 0, false, err
		}
		if alive = observer.Locked(); alive {
			m.dropFences(true)
			m.ruler, m.reign = observer, top
			return top, true, nil
		}
		observer.Close()
	}
	return top, false, m.claim(max(top, m.last, highest(names, journalPrefix, socketPrefix)) + 1)
}

// rulerStands reports whether the last survey still holds. It spares a listing, which grows with the number of
// clients: a crowd that repeated it would starve the owner that it waits for, and then depose it.
func (m *Member) rulerStands() bool {
	if m.ruler == nil || m.reign == m.suspect || !m.ruler.Locked() {
		return false
	}
	observer, err := m.cfg.Folder.Observe(numbered(epochPrefix, m.reign)) // a successor unlinks it
	if err != nil {
		return false
	}
	observer.Close()
	return m.ensureLock() == nil
}

func (m *Member) claim(number uint64) (err error) {
	m.claimed, err = claimEpoch(m.cfg.Folder, number)
	return err
}

func (m *Member) dropEstate() {
	if m.estate != nil {
		closeLives(m.estate.lives)
		m.estate = nil
	}
}

// leaveRuler is for a member that stops following: its copies must neither outlive a dead owner nor hurt a live one.
func (m *Member) leaveRuler() { m.dropFences(m.ruler != nil && !m.ruler.Locked()) }

// dropFences lets go of the last owner's transports. Revoking frees its methods, even from a stopped process or the
// copies in one, and fails a write that it was just about to make.
func (m *Member) dropFences(revoke bool) {
	for _, f := range m.fences {
		if revoke {
			f.Revoke()
		}
		f.Close()
	}
	if m.fences = nil; m.ruler != nil {
		m.ruler.Close()
		m.ruler = nil
	}
	m.mark(false)
}

// A localLink leads to an agent in this process.
type localLink struct {
	*agent.Session
	owner *owner
}

// askStatus leaves the question for the successor, if there is one.
func (l localLink) askStatus() {
	if l.owner.epoch.current() {
		l.owner.member.listed(l.owner.status())
	}
}

// rule serves the epoch that was claimed.
func (m *Member) rule() error {
	e, from := m.claimed, m.estate
	if from == nil {
		from = &estate{lives: map[agent.ClientID]*life{}}
	}
	blind := m.served && from.next != e
	m.claimed, m.estate, m.usurp, m.suspect, m.last = nil, from, false, 0, e.number
	m.dropFences(true)
	m.mark(true) // ahead of the guard, since this process can be stopped the moment that it has it
	defer m.mark(false)
	o, err := startOwner(m, e, from, blind)
	if err != nil {
		return err
	}
	m.log.Info("running the port's agent", "epoch", m.last)
	// This member's claims take turns with all the others', and the beats cannot wait for that.
	var attaching sync.WaitGroup
	attaching.Go(func() {
		m.attach(localLink{o.agent.Attach(m.id, fencedListener{m, e}), o}, o)
		m.settle()
	})
	o.run()
	attaching.Wait()
	m.detach()
	orphaned := false
	if o.epoch.current(); isClosed(o.epoch.over) {
		m.claimed, orphaned = o.rebuild()
	}
	if m.estate = o.close(orphaned); orphaned {
		m.estate.next = m.claimed
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
