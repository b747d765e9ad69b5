package share

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// self is a client's identity, and the lock file that shows others that it lives.
type self struct {
	folder rundir.Folder
	secret secret
	id     table.ClientID
	note   string
	// The last of locks has the file's name. Those whose files were deleted stay locked, since an owner may still be
	// watching them.
	locks  []rundir.Lock
	marked bool
}

func newSelf(folder rundir.Folder) *self {
	s := newSecret()
	return &self{folder: folder, secret: s, id: s.id(), note: describeSelf()}
}

// describeSelf leaves out the arguments, which may hold secrets.
func describeSelf() string {
	command := "?"
	if len(os.Args) > 0 {
		command = filepath.Base(os.Args[0])
	}
	return fmt.Sprintf("%d %s", os.Getpid(), command)
}

// ensureLock makes the lock file, or makes it again.
func (s *self) ensureLock() error {
	if n := len(s.locks); n > 0 && s.locks[n-1].Linked() {
		return nil
	}
	lock, err := s.folder.Lock(clientFile(s.id), []byte(s.note))
	if err == nil {
		s.locks = append(s.locks, lock)
		lock.Mark(s.marked)
	}
	return err
}

// mark tells a successor whether this process may be what keeps the guard taken.
func (s *self) mark(on bool) {
	if on != s.marked {
		s.marked = on
		s.locks[len(s.locks)-1].Mark(on)
	}
}

func (s *self) othersAreMarked() bool {
	names, _ := s.folder.List()
	return slices.ContainsFunc(clientsIn(names), func(id table.ClientID) bool {
		lock, err := s.folder.Observe(clientFile(id))
		if err != nil {
			return false
		}
		defer lock.Close()
		return id != s.id && lock.Marked()
	})
}

// close removes the file too if no journal needs it as proof of this client's end.
func (s *self) close(needed bool) {
	for _, lock := range s.locks {
		lock.Close()
	}
	if !needed && len(s.locks) > 0 {
		_ = s.folder.Remove(clientFile(s.id))
	}
}
