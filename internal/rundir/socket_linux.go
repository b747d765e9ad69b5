package rundir

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// maxPassed is more than an agent's transports: requests, Reports and the guard.
const maxPassed = 8

// address returns a name that fits in a socket address. The caller holds s.mu.
func (s *system) address(name string) *net.UnixAddr {
	path := filepath.Join(s.Path(), name)
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		path = procPath(s.fd, name)
	}
	return &net.UnixAddr{Net: "unix", Name: path}
}

// openSocket returns a path descriptor, provided that name is a socket and no link to one.
func (s *system) openSocket(name string) (int, error) {
	fd, err := unix.Openat(s.fd, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, s.pathError("open", name, err)
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFSOCK {
		_ = unix.Close(fd)
		return -1, s.pathError("open", name, errors.New("it is not a socket; remove it"))
	}
	return fd, nil
}

type socketListener struct{ listener *net.UnixListener }

func (s *system) Listen(name string) (Listener, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	l, err := net.ListenUnix("unix", s.address(name))
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false) // by then the name may be another agent's
	fd, err := s.openSocket(name)
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	s.mirror(fd, s.grant.fileMode())
	_ = unix.Close(fd)
	return socketListener{l}, nil
}

func (l socketListener) Close() { _ = l.listener.Close() }

func (l socketListener) Accept() (Conn, error) {
	c, err := l.listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return newSocket(c, nil)
}

func (s *system) Dial(name string) (Conn, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	fd, err := s.openSocket(name)
	if err != nil {
		return nil, err
	}
	_ = unix.Close(fd)
	c, err := net.DialUnix("unix", nil, s.address(name))
	if err != nil {
		return nil, err
	}
	return newSocket(c, make([]byte, unix.CmsgSpace(4*maxPassed)))
}

type socket struct {
	conn *net.UnixConn
	raw  syscall.RawConn
	// control is nil on the agent's side, so that the kernel discards any descriptor that a member sends.
	control []byte
	passed  []Fence

	// These functions, their arguments and their results are kept, so that a call allocates nothing.
	tryRead          func(fd uintptr) (done bool)
	incoming         []byte
	read, controlLen int
	readErr          unix.Errno

	tryWrite func(fd uintptr)
	outgoing []byte
	written  int
}

func newSocket(c *net.UnixConn, control []byte) (Conn, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	s := &socket{conn: c, raw: raw, control: control}
	s.tryWrite = func(fd uintptr) { s.written = trySend(fd, s.outgoing) }
	s.tryRead = func(fd uintptr) bool {
		s.read, s.controlLen, s.readErr = tryReceive(fd, s.incoming, s.control)
		return s.readErr != unix.EAGAIN
	}
	return s, nil
}

func (s *socket) Close()                            { _ = s.conn.Close() }
func (s *socket) SetReadDeadline(t time.Time) error { return s.conn.SetReadDeadline(t) }

func (s *socket) Read(p []byte) (int, error) {
	s.incoming = p
	err := s.raw.Read(s.tryRead)
	if s.incoming = nil; err != nil {
		return 0, err
	} else if s.readErr != 0 {
		return 0, os.NewSyscallError("recvmsg", s.readErr)
	}
	messages, _ := unix.ParseSocketControlMessage(s.control[:s.controlLen])
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			s.passed = append(s.passed, descriptor(fd))
		}
	}
	if s.read == 0 {
		return 0, io.EOF
	}
	return s.read, nil
}

func (s *socket) Passed() (passed []Fence) {
	passed, s.passed = s.passed, nil
	return passed
}

func (s *socket) TryWrite(p []byte) int {
	s.outgoing, s.written = p, 0
	_ = s.raw.Control(s.tryWrite) // a failure shows in the Write that follows
	s.outgoing = nil
	return s.written
}

func (s *socket) Write(p []byte, pass []mad.Transport) error {
	if fds := duplicate(pass); len(fds) > 0 {
		n, _, err := s.conn.WriteMsgUnix(p, unix.UnixRights(fds...), nil)
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
		// A user can have only so many descriptors in flight. Sharing works without them, but for a frozen owner.
		if err != nil && !errors.Is(err, unix.ETOOMANYREFS) {
			return err
		}
		if p = p[max(n, 0):]; len(p) == 0 {
			return nil
		}
	}
	_, err := s.conn.Write(p)
	return err
}

// duplicate copies the descriptors, so that a write that waits does not hold up their Close.
func duplicate(transports []mad.Transport) (fds []int) {
	for _, t := range transports {
		c, ok := t.(syscall.Conn)
		if !ok {
			continue
		}
		if raw, err := c.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
					fds = append(fds, dup)
				}
			})
		}
	}
	return fds
}

// A descriptor is a copy of another process's umad file. It is never read.
type descriptor int

func (d descriptor) Revoke() { _ = umad.Revoke(int(d)) }
func (d descriptor) Close()  { _ = unix.Close(int(d)) }
