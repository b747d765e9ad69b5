package rundir

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls in this file bypass the Go scheduler, because they wait for no device and take microseconds. Telling it
// would wake its monitor thread, which costs more than the call and is paid several times in each registration.

// rawFstat says that unix.Stat_t is known to be what SYS_FSTAT fills.
const rawFstat = runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64" || runtime.GOARCH == "ppc64le" || runtime.GOARCH == "s390x"

// inMemory reports whether fd is on a tmpfs, as /run is.
func inMemory(fd int) bool {
	var st unix.Statfs_t
	return unix.Fstatfs(fd, &st) == nil && st.Type == unix.TMPFS_MAGIC
}

// hasName reports whether the file is still linked.
func hasName(fd int, inMemory bool) bool {
	var st unix.Stat_t
	if !rawFstat || !inMemory {
		return unix.Fstat(fd, &st) == nil && st.Nlink > 0
	}
	_, _, errno := unix.RawSyscall(unix.SYS_FSTAT, uintptr(fd), uintptr(unsafe.Pointer(&st)), 0)
	return errno == 0 && st.Nlink > 0
}

// A tmpfsFile is a file on a tmpfs. It is for one goroutine at a time.
type tmpfsFile struct {
	file *os.File
	fd   int
}

// Write leaves what is not plain success to the os package, which tries the rest again and words the error.
func (f *tmpfsFile) Write(p []byte) (int, error) {
	r, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(f.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	n := int(r)
	if errno != 0 {
		n = 0
	} else if n == len(p) {
		return n, nil
	}
	rest, err := f.file.Write(p[n:])
	return n + rest, err
}

func (f *tmpfsFile) Close() error {
	f.fd = -1
	return f.file.Close()
}

// trySend writes what fits to a non-blocking socket.
func trySend(fd uintptr, p []byte) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// tryReceive reads from a non-blocking socket, which no signal can interrupt.
func tryReceive(fd uintptr, p, control []byte) (n, controlLen int, errno unix.Errno) {
	data := unix.Iovec{Base: unsafe.SliceData(p)}
	data.SetLen(len(p))
	message := unix.Msghdr{Iov: &data, Iovlen: 1, Control: unsafe.SliceData(control)}
	message.SetControllen(len(control))
	r, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&message)), unix.MSG_CMSG_CLOEXEC)
	return int(r), int(message.Controllen), errno
}
