package rundir

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	portName = "0002c90300a1b2c3"
	stranger = 12345
)

// A site is a temporary /run, and a plain file that stands for the umad device.
type site struct{ root, base, port, device string }

func newSite(t *testing.T, deviceMode fs.FileMode) site {
	root := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(root), 0o755))
	require.NoError(t, os.Chmod(root, 0o755))
	s := site{root, root + "/madrigal", root + "/madrigal/" + portName, root + "/umad0"}
	require.NoError(t, os.WriteFile(s.device, nil, 0o600))
	require.NoError(t, os.Chmod(s.device, deviceMode))
	return s
}

func (s site) open(t *testing.T) Folder {
	f := Open(s.base, portName, func() string { return s.device })
	t.Cleanup(f.Close)
	return f
}

func (s site) prepared(t *testing.T) Folder {
	f := s.open(t)
	require.NoError(t, f.Prepare())
	return f
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func stat(t *testing.T, path string) (st unix.Stat_t) {
	require.NoError(t, unix.Lstat(path, &st))
	return st
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files away")
	}
}

// unprivileged runs f without root's right to write anywhere, on a thread that ends with it.
func unprivileged(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		_ = unix.Setfsuid(stranger) // does nothing unless this is root
		f()
	}()
	<-done
}

func eachFolder(t *testing.T, story func(t *testing.T, a, b Folder)) {
	t.Run("memory", func(t *testing.T) {
		var m Memory
		story(t, m.Process(), m.Process())
	})
	for name, depth := range map[string]int{"real": 0, "long path": 30} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, 0o600)
			s.base = s.root + strings.Repeat("/a b\tc%d", depth) + "/madrigal"
			story(t, s.prepared(t), s.prepared(t))
		})
	}
}

func TestLockIsExclusiveAndCanBeWatchedAfterItsFileIsRemoved(t *testing.T) {
	eachFolder(t, func(t *testing.T, a, b Folder) {
		lock := must(a.Lock("epoch.1", []byte("note")))(t)
		_, err := b.Lock("epoch.1", nil)
		require.ErrorIs(t, err, fs.ErrExist)
		require.Equal(t, []string{"epoch.1"}, must(b.List())(t))
		observer := must(b.Observe("epoch.1"))(t)
		defer observer.Close()
		require.Equal(t, "note", string(observer.Note()))
		for _, on := range []bool{false, true, false, true} {
			lock.Mark(on)
			require.Equal(t, on, observer.Marked())
		}

		require.True(t, lock.Linked())
		require.NoError(t, b.Remove("epoch.1"))
		require.False(t, lock.Linked())
		require.True(t, observer.Locked())
		_, err = b.Observe("epoch.1")
		require.ErrorIs(t, err, fs.ErrNotExist)
		lock.Close()
		require.False(t, observer.Locked() || observer.Marked())
	})
}

func TestListGivesEachNameOnceHoweverManyThereAre(t *testing.T) {
	eachFolder(t, func(t *testing.T, a, b Folder) {
		var names []string
		for _, count := range []int{3, 90, 400, 1500} {
			for len(names) < count {
				names = append(names, fmt.Sprintf("client.%016x", len(names)))
				require.NoError(t, must(a.Replace(names[len(names)-1], nil))(t).Close())
			}
			require.Equal(t, names, slices.Sorted(slices.Values(must(b.List())(t))))
		}
	})
}

func TestReplaceCutsOffTheEarlierWriter(t *testing.T) {
	eachFolder(t, func(t *testing.T, a, b Folder) {
		writers := []io.WriteCloser{must(a.Replace("journal.1", []byte("old")))(t), must(b.Replace("journal.1", []byte("new")))(t)}
		for _, w := range writers {
			must(w.Write([]byte("er")))(t)
			require.NoError(t, w.Close())
		}
		require.Equal(t, "newer", string(must(a.Read("journal.1"))(t)))
	})
}

func connect(t *testing.T, a, b Folder) (accepted, dialled Conn) {
	listener := must(a.Listen("socket.1"))(t)
	defer listener.Close()
	dialled = must(b.Dial("socket.1"))(t)
	accepted = must(listener.Accept())(t)
	t.Cleanup(dialled.Close)
	t.Cleanup(accepted.Close)
	return accepted, dialled
}

func TestConnectionFillsWithoutBlockingAndKeepsItsLastWords(t *testing.T) {
	eachFolder(t, func(t *testing.T, a, b Folder) {
		accepted, dialled := connect(t, a, b)
		require.NoError(t, dialled.SetReadDeadline(time.Now()))
		_, err := dialled.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, dialled.SetReadDeadline(time.Time{}))

		require.Equal(t, 5, dialled.TryWrite([]byte("never")))
		total := 0
		for n := 1; n > 0; total += n {
			n = accepted.TryWrite(make([]byte, 4096))
		}
		accepted.Close()
		must(io.ReadFull(dialled, make([]byte, total)))(t)
		_, err = dialled.Read(make([]byte, 1))
		require.Error(t, err)
		_, err = b.Dial("socket.1")
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

type fileTransport struct {
	mad.Transport
	syscall.Conn
}

func TestDescriptorsPassToMembersOnlyAndNotToTheirChildren(t *testing.T) {
	s := newSite(t, 0o600)
	accepted, dialled := connect(t, s.prepared(t), s.prepared(t))
	r, w, err := os.Pipe()
	require.NoError(t, err)
	pass := []mad.Transport{fileTransport{Conn: w}}
	for _, ends := range [][2]Conn{{accepted, dialled}, {dialled, accepted}} {
		require.NoError(t, ends[0].Write([]byte{1}, pass))
		must(ends[1].Read(make([]byte, 8)))(t)
	}
	require.NoError(t, w.Close())
	require.Empty(t, accepted.Passed())
	fences := dialled.Passed()
	require.Len(t, fences, 1)
	require.Empty(t, dialled.Passed())

	fd, _ := fences[0].(descriptor)
	require.Equal(t, unix.FD_CLOEXEC, must(unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0))(t))
	must(unix.Write(int(fd), []byte("copy")))(t)
	fences[0].Close()
	require.Equal(t, "copy", string(must(io.ReadAll(r))(t)), "the pipe ends only if no other copy is left")
	require.NoError(t, r.Close())
}

// startChild runs a program that lasts until the test ends.
func startChild(t *testing.T, files ...*os.File) {
	child := exec.CommandContext(t.Context(), "cat")
	child.ExtraFiles = files
	must(child.StdinPipe())(t)
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
}

func TestChildProcessesKeepNoLockAlive(t *testing.T) {
	f := newSite(t, 0o600).prepared(t)
	closed, _ := must(f.Lock("closed", nil))(t).(*fileLock)
	killed, _ := must(f.Lock("killed", nil))(t).(*fileLock)
	// A child has all of its parent's files between fork and exec. This one keeps a copy for longer.
	shared := os.NewFile(uintptr(must(unix.FcntlInt(uintptr(closed.fd), unix.F_DUPFD_CLOEXEC, 0))(t)), "copy")
	startChild(t, shared)
	require.NoError(t, shared.Close())

	closed.Close()
	require.NoError(t, unix.Close(killed.fd))
	for _, name := range []string{"closed", "killed"} {
		observer := must(f.Observe(name))(t)
		require.Eventually(t, func() bool { return !observer.Locked() }, time.Minute, time.Millisecond, name)
		observer.Close()
	}
}

func TestAccessMirrorsTheDeviceWhateverTheUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	for device, want := range map[fs.FileMode][2]uint32{
		0o600: {0o700, 0o600}, 0o644: {0o700, 0o600}, 0o660: {0o770, 0o660}, 0o664: {0o770, 0o660}, 0o666: {0o777, 0o666},
	} {
		s := newSite(t, device)
		if os.Geteuid() == 0 {
			require.NoError(t, os.Chown(s.device, stranger, stranger+1))
		}
		f := s.prepared(t)
		must(f.Lock("lock", nil))(t).Close()
		must(f.Listen("socket"))(t).Close()
		require.NoError(t, must(f.Replace("journal", nil))(t).Close())
		require.EqualValues(t, 0o755, stat(t, s.base).Mode&0o777)
		for name, mode := range map[string]uint32{".": want[0], "lock": want[1], "socket": want[1], "journal": want[1]} {
			got, umad := stat(t, s.port+"/"+name), stat(t, s.device)
			require.Equal(t, [3]uint32{mode, umad.Uid, umad.Gid}, [3]uint32{got.Mode & 0o777, got.Uid, got.Gid}, "%s for %v", name, device)
		}
	}
}

func TestLinksAndOddFilesAreRefused(t *testing.T) {
	s := newSite(t, 0o600)
	for _, path := range []string{s.base, s.port} {
		target := t.TempDir()
		require.NoError(t, os.Symlink(target, path))
		require.ErrorContains(t, s.open(t).Prepare(), path+" is a symbolic link")
		require.Empty(t, must(os.ReadDir(target))(t))
		require.NoError(t, os.Remove(path))
		require.NoError(t, os.Mkdir(path, 0o700))
	}

	f := s.prepared(t)
	defer must(f.Listen("socket"))(t).Close()
	require.NoError(t, os.Symlink(s.device, s.port+"/link"))
	require.NoError(t, os.Symlink("socket", s.port+"/socket link"))
	require.NoError(t, unix.Mkfifo(s.port+"/pipe", 0o600))
	for _, name := range []string{"link", "socket link", "pipe"} {
		_, err := f.Read(name)
		require.ErrorContains(t, err, "remove it")
		_, err = f.Observe(name)
		require.ErrorContains(t, err, "remove it")
		_, err = f.Dial(name)
		require.ErrorContains(t, err, "remove it")
	}
	require.NoError(t, must(f.Replace("link", []byte("content")))(t).Close())
	require.Zero(t, stat(t, s.device).Size)
}

func TestWhatOthersCanWriteIsRefused(t *testing.T) {
	for _, mode := range []fs.FileMode{0o770, 0o707} {
		refusedAfter(t, "can be written by users", func(path string) error { return os.Chmod(path, mode) })
	}
}

func TestWhatAStrangerOwnsIsRefused(t *testing.T) {
	needRoot(t)
	refusedAfter(t, "belongs to user 12345", func(path string) error { return os.Chown(path, stranger, stranger) })
}

func refusedAfter(t *testing.T, why string, spoil func(path string) error) {
	s := newSite(t, 0o600)
	f := s.prepared(t)
	must(f.Lock("file", nil))(t).Close()
	for _, path := range []string{s.port + "/file", s.port, s.base} {
		require.NoError(t, spoil(path))
		err := f.Prepare()
		if err == nil {
			_, err = f.Read("file")
		}
		require.ErrorIs(t, err, fs.ErrPermission)
		require.ErrorContains(t, err, path+" ")
		require.ErrorContains(t, err, why)
	}
}

func TestField04UnwritableRunGivesTheTmpfilesLineAndTheOption(t *testing.T) {
	s := newSite(t, 0o660)
	require.NoError(t, os.Chmod(s.root, 0o555))
	defer func() { require.NoError(t, os.Chmod(s.root, 0o755)) }()
	f, device := s.open(t), stat(t, s.device)
	var err error
	unprivileged(func() { err = f.Prepare() })
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, err, fmt.Sprintf(`"d %s 2770 %d %d -"`, s.port, device.Uid, device.Gid))
	require.ErrorContains(t, err, "ib.WithoutSharing")
	require.Equal(t, `"/run/my jobs/100%%"`, tmpfilesField("/run/my jobs/100%"))
}

func TestDeletedFolderIsMadeAgainEvenWithTheDeviceUnplugged(t *testing.T) {
	s := newSite(t, 0o660)
	f := s.prepared(t)
	lock := must(f.Lock("epoch.1", nil))(t)
	defer lock.Close()
	require.NoError(t, os.RemoveAll(s.base))
	require.NoError(t, os.Remove(s.device))
	require.False(t, lock.Linked())
	_, err := f.Lock("epoch.2", nil)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, f.Prepare())
	require.Empty(t, must(f.List())(t))
	require.EqualValues(t, 0o770, stat(t, s.port).Mode&0o777)
}
