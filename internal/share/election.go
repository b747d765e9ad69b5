package share

import (
	"errors"
	"io/fs"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// retryTime is how often a member with holds tries again after the folder or the port has refused it.
const retryTime = time.Second

// election is a member's knowledge of who owns the port.
type election struct {
	// locks show that this client lives; the last has its name. Those whose files were deleted stay locked, since an
	// owner may still be watching them.
	locks []rundir.Lock
	// last is the newest epoch that this member has been part of, and suspect one whose owner seems to be stopped.
	last, suspect uint64
	// fences are the last owner's transports, and ruler watches its epoch's lock.
	fences []rundir.Fence
	ruler  rundir.Observer
	// claimed is an epoch that is ours, and has yet to be served.
	claimed *estate
	usurp   bool
	marked  bool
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
		var retry time.Duration
		if m.fail(err) || m.cfg.Usurp {
			retry = retryTime
		}
		m.settle()
		agent.Await(m.ctx, m.needed, retry)
	}
	m.dropFences(false)
	m.unlock()
}

func (m *Member) unlock() {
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
	}
	return err
}

// mark tells a successor whether this process may be what keeps the guard taken.
func (m *Member) mark(on bool) {
	if on != m.marked || on {
		m.marked = on
		m.locks[len(m.locks)-1].Mark(on)
	}
}

// elect takes part in one epoch, as its owner or as a member, and returns when that is over.
func (m *Member) elect() error {
	var awaited uint64
	var since time.Time
	vanished := 0
	for pause := time.Millisecond; m.claimed == nil; pause = min(2*pause, 50*time.Millisecond) {
		top, alive, err := m.survey()
		switch {
		case errors.Is(err, fs.ErrNotExist) && vanished < 5:
			vanished++ // the folder is being deleted
		case err != nil:
			return runDirError(err)
		case alive:
			if top != awaited {
				awaited, since = top, time.Now()
			}
			if followed, err := m.follow(top); followed || err != nil {
				return err
			}
			if time.Since(since) > takeoverTime {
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
	if top = highest(names, epochPrefix); top != 0 && top != m.suspect {
		observer, err := folder.Observe(numbered(epochPrefix, top))
		if errors.Is(err, fs.ErrNotExist) {
			return top, false, nil // superseded since the listing
		} else if err != nil {
			return 0, false, err
		}
		if alive = observer.Locked(); alive {
			// Only the same owner, after it closed our connection, keeps its transports.
			if m.ruler != nil && (top != m.last || !m.ruler.Locked()) {
				m.dropFences(true)
			}
			if m.ruler != nil {
				m.ruler.Close()
			}
			m.ruler = observer
			return top, true, nil
		}
		observer.Close()
	}
	return top, false, m.claim(max(top, m.last, highest(names, journalPrefix, socketPrefix)) + 1)
}

func (m *Member) claim(number uint64) error {
	e, err := claimEpoch(m.cfg.Folder, number)
	if e != nil {
		m.claimed = &estate{epoch: e, lives: map[agent.ClientID]*life{}}
	}
	return err
}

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

func (l localLink) askStatus() { l.owner.member.listed(l.owner.status()) }

// rule serves the epoch that was claimed.
func (m *Member) rule() error {
	from := m.claimed
	blind := m.last != 0 && from.lines == nil
	m.claimed, m.usurp, m.suspect, m.last = nil, false, 0, from.epoch.number
	m.dropFences(true)
	o, err := startOwner(m, from, blind)
	if err != nil {
		return err
	}
	m.log.Info("running the port's agent", "epoch", m.last)
	m.mark(true)
	m.attach(localLink{o.agent.Attach(m.id, m), o}, o)
	o.run()
	m.detach()
	var next *epoch
	if o.epoch.current(); isClosed(o.epoch.over) {
		next = o.rebuild()
	}
	m.claimed = o.close(next)
	m.mark(false)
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
