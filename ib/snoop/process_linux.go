package snoop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hostPIDNamespace is how /proc names the first PID namespace, whose inode number the kernel fixes.
const hostPIDNamespace = "pid:[4026531836]"

// canFollowProcesses demands the namespace whose IDs eBPF gives. In any other they would name the wrong process or none,
// and a running program would be taken for dead.
func canFollowProcesses() error {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err == nil && namespace != hostPIDNamespace {
		return lack(fs.ErrPermission, "other programs cannot be followed from this PID namespace: run in the host's, "+
			"as with hostPID in Kubernetes or --pid=host in Docker")
	}
	return err
}

// A pidfd is a process that is followed on the runtime's poller.
type pidfd struct {
	file *os.File
	conn syscall.RawConn
	name string
}

func followProcess(pid int) (process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil, os.ErrProcessDone
	} else if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	err = unix.SetNonblock(fd, true)
	p := &pidfd{file: os.NewFile(uintptr(fd), "pidfd")}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err == nil {
		err = p.file.SetDeadline(time.Time{}) // fails unless the poller has taken it
	}
	if err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // it may have ended, or be hidden
	p.name = strings.TrimSuffix(string(name), "\n")
	return p, nil
}

func (p *pidfd) command() string { return p.name }

func (p *pidfd) wait() {
	_ = p.conn.Read(func(fd uintptr) bool { // fails only after close
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return err == nil && n > 0
	})
}

func (p *pidfd) close() { _ = p.file.Close() }
