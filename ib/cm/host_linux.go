package cm

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"

	"golang.org/x/sys/unix"
)

// bootID changes when the node restarts, and at no other time. It is 0 if that cannot be promised.
func bootID() uint64 {
	const path = "/proc/sys/kernel/random/boot_id"
	// Some container runtimes mount a file of their own there. Two such containers would pass for a reboot.
	var fs unix.Statfs_t
	if unix.Statfs(path, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return 0
	}
	id, err := os.ReadFile(path)
	if err != nil {
		return 0
	}
	hash := fnv.New64a()
	_, _ = hash.Write(id)
	return hash.Sum64()
}

// An rdmaSocket never waits: the kernel queues each reply before the call that causes it returns.
type rdmaSocket struct {
	fd       int
	sequence uint32
	buffer   [32 << 10]byte // the most that the kernel puts in a datagram
}

func dialNetlink() (netlinkSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_RDMA)
	if err != nil {
		return nil, fmt.Errorf("open an RDMA netlink socket (is ib_core loaded?): %w", err)
	}
	return &rdmaSocket{fd: fd}, nil
}

func (s *rdmaSocket) request(command, flags uint16, payload []byte, each func([]byte) error) error {
	s.sequence++
	message := appendNetlinkMessage(s.buffer[:0], command, flags|netlinkRequest, s.sequence, payload)
	// The socket's own errors are flattened, so that they cannot pass for the kernel's word on a QP.
	if err := unix.Sendto(s.fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return errors.New("write to netlink: " + err.Error())
	}
	for {
		n, from, err := unix.Recvfrom(s.fd, s.buffer[:], 0)
		if err != nil {
			return errors.New("read from netlink: " + err.Error())
		}
		if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 {
			continue // not the kernel
		}
		if done, err := parseReplies(s.buffer[:n], s.sequence, flags&netlinkDump != 0, each); done || err != nil {
			return err
		}
	}
}

func (s *rdmaSocket) Close() error { return unix.Close(s.fd) }
