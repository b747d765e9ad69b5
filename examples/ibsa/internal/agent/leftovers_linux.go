package agent

import (
	"os"

	"golang.org/x/sys/unix"
)

// mayBeLocked tests a file's first byte without taking the lock, which would disturb an election.
func mayBeLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}
