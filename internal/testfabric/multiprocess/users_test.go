//go:build linux

package multiprocess

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

const deviceGroup = 4000

func user(uid uint32, groups ...uint32) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: groups}}
}

// setAccess gives a file to root and a group until the test ends.
func setAccess(t *testing.T, path string, gid int, mode uint32) {
	t.Helper()
	var was unix.Stat_t
	require.NoError(t, unix.Stat(path, &was))
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(unix.Chown(path, int(was.Uid), int(was.Gid)), unix.Chmod(path, was.Mode&0o7777)))
	})
	require.NoError(t, errors.Join(unix.Chown(path, 0, gid), unix.Chmod(path, mode)))
}

// grantDevice does as a udev rule would, on a host whose /run only root can write.
func grantDevice(t *testing.T) {
	t.Helper()
	port, err := umad.Open(lab.Port(node))
	require.NoError(t, err)
	setAccess(t, port.DevicePath(), deviceGroup, 0o660)
	require.NoError(t, port.Close())
	setAccess(t, "/run", 0, 0o755)
}

var tmpfilesLine = regexp.MustCompile(`"d (/run/madrigal\S*) ([0-7]{4}) (\d+) (\d+) -"`)

// followAdvice does what systemd-tmpfiles would with the line in an error.
func followAdvice(t *testing.T, message string) {
	t.Helper()
	line := tmpfilesLine.FindStringSubmatch(message)
	require.NotNil(t, line, message)
	mode, _ := strconv.ParseUint(line[2], 8, 32)
	uid, _ := strconv.Atoi(line[3])
	gid, _ := strconv.Atoi(line[4])
	require.NoError(t, errors.Join(os.MkdirAll(line[1], 0o755), unix.Chown(line[1], uid, gid), unix.Chmod(line[1], uint32(mode))))
}

func TestLabUsersWithTheDeviceShareTheAgent(t *testing.T) {
	s := newStory(t)
	grantDevice(t)
	early := s.open(user(4001, deviceGroup), openOptions{})
	refusal := early.try("hold", group(1))
	assert.Contains(t, refusal.Is, "ErrRunDir")
	followAdvice(t, refusal.Err)
	early.private = privateTo(0)
	early.must("hold", append(privateTo(0), shared...)...)

	s.addHolder(nil)
	s.addHolder(user(4002, deviceGroup))
	s.killMemberThenOwner()
	s.finish()
}

// playOutsider tries every way to use the paths that it reads, and prints those that permissions did not stop.
func playOutsider([]string) error {
	line, err := bufio.NewReader(os.Stdin).ReadString('\n')
	if err != nil {
		return err
	}
	allowed := []string{}
	try := func(what string, err error) {
		if !errors.Is(err, fs.ErrPermission) {
			allowed = append(allowed, fmt.Sprint(what, ": ", err))
		}
	}
	for _, folder := range []string{ib.DefaultRunDir, portFolder()} {
		try("create in "+folder, os.WriteFile(filepath.Join(folder, "epoch.99"), nil, 0o666))
		try("rename "+folder, os.Rename(folder, folder+".moved"))
	}
	for _, path := range strings.Fields(line) {
		_, err := os.Open(path) // a reader could take a lock
		try("open "+path, err)
		_, err = net.DialTimeout("unix", path, time.Second)
		try("connect to "+path, err)
		try("remove "+path, os.Remove(path))
	}
	fmt.Println("allowed:", allowed)
	return nil
}

func TestLabUserWithoutTheDeviceCanNeitherUseNorBlockTheAgent(t *testing.T) {
	s := newStory(t)
	grantDevice(t)
	s.addHolders(2)

	outsider := s.launch(user(4003), openOptions{})
	refusal := outsider.nextReply()
	assert.Contains(t, refusal.Is, "ErrPermission", refusal.Err)
	outsider.kill()

	files, err := filepath.Glob(portFolder() + "/*")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(files), 5, "an epoch, its socket and journal, and two clients")
	prober := s.play("outsider", user(4003))
	prober.Send(strings.Join(files, " "))
	assert.Equal(t, "allowed: []", prober.Expect("allowed:"))

	owner := s.pick("owner")
	owner.kill()
	s.assertCleanedUpAfter(owner)
	s.finish()
}
