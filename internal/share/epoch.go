package share

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// An epoch is one term of ownership. It lasts while its lock file has a name.
type epoch struct {
	number uint64
	lock   rundir.Lock
	// over is closed once anyone has seen that the epoch has ended.
	over chan struct{}
	end  func()
	// predecessors watch the locks of the epochs that this one ended.
	predecessors []rundir.Observer
}

// predecessorLives reports whether an earlier owner has yet to notice its end, and so may still have transports.
func (e *epoch) predecessorLives() bool {
	return slices.ContainsFunc(e.predecessors, rundir.Observer.Locked)
}

func (e *epoch) close() {
	e.lock.Close()
	for _, p := range e.predecessors {
		p.Close()
	}
}

// current costs one system call, and notices both a successor and the deletion of the folder.
func (e *epoch) current() bool {
	if e.lock.Linked() {
		return true
	}
	e.end()
	return false
}

// claimEpoch tries to start an epoch, and returns nil if another client was first. When it succeeds, every earlier
// owner's next check of its epoch fails, so the journal has all that they have acknowledged or sent.
func claimEpoch(folder rundir.Folder, number uint64) (*epoch, error) {
	name := numbered(epochPrefix, number)
	lock, err := folder.Lock(name, nil)
	if errors.Is(err, fs.ErrExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	names, err := folder.List()
	if err != nil || highest(names, epochPrefix) != number {
		// A client that was stopped for a while can link a number that came and went.
		lock.Close()
		return nil, err
	}
	e := &epoch{number: number, lock: lock, over: make(chan struct{})}
	e.end = sync.OnceFunc(func() { close(e.over) })
	for _, other := range names {
		if n := numberOf(other, epochPrefix); n != 0 && n < number {
			if observer, err := folder.Observe(other); err == nil {
				e.predecessors = append(e.predecessors, observer)
			}
			if err := folder.Remove(other); err != nil && !errors.Is(err, fs.ErrNotExist) {
				e.close()
				return nil, err
			}
		}
	}
	return e, nil
}
