//go:build linux

package multiprocess

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// killMemberThenOwner needs three holders.
func (s *story) killMemberThenOwner() {
	s.t.Helper()
	for _, role := range []string{"member", "owner"} {
		victim := s.pick(role)
		victim.kill()
		s.assertCleanedUpAfter(victim)
	}
}

func TestLabRunDirectoryDeletedUnderRunningProcesses(t *testing.T) {
	s := newStory(t)
	s.addHolders(2)
	before := s.pick("owner").epoch()
	lab.Await(t, "the deletion", func() bool {
		return os.RemoveAll(ib.DefaultRunDir) == nil // the owner may be rebuilding it already
	})
	s.addHolder(nil)
	for _, c := range s.clients {
		lab.Await(t, "a new agent", func() bool { return c.epoch() != before })
	}
	s.awaitAgreement()
	s.killMemberThenOwner()
	s.finish()
}

func TestLabProcessesInDifferentPIDNamespaces(t *testing.T) {
	s := newStory(t)
	for range 3 {
		c := s.addHolder(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID})
		require.Equal(t, 1, c.must("state").PID)
	}
	s.killMemberThenOwner()
	s.finish()
}

func TestLabChildrenKeepNothingOfADeadParent(t *testing.T) {
	s := newStory(t)
	s.addHolders(3)
	for _, role := range []string{"member", "owner"} {
		parent := s.pick(role)
		pid := parent.must("spawn").PID
		orphan, err := os.FindProcess(pid)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, orphan.Kill(), "the child should have outlived its parent") })
		s.assertReportsReach(parent)

		descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		require.NoError(t, err)
		require.NotEmpty(t, descriptors)
		for _, path := range descriptors {
			target, _ := os.Readlink(path) // the loader's own come and go
			assert.NotRegexp(t, "infiniband|"+ib.DefaultRunDir+"|^socket:", target)
		}
		parent.kill()
		s.assertCleanedUpAfter(parent)
	}
	s.finish()
}

func TestLabSecondRunDirectoryIsRefused(t *testing.T) {
	s := newStory(t)
	first := s.addHolder(nil)
	second := s.open(nil, openOptions{RunDir: filepath.Join(t.TempDir(), "run")})
	refusal := second.try("hold", group(1))
	assert.Contains(t, refusal.Is, "ErrForeignAgent", refusal.Err)
	second.must("query")
	s.awaitListed(slices.Concat(shared, first.private)...)
	s.assertReportsReach(first)
	s.assertLivingKept()

	first.exit()
	second.must("hold", group(1))
	s.awaitListed(group(1))
	s.finish()
}

func TestLabRunDirectoryThatHoldsNothingKeepsNobodyOut(t *testing.T) {
	s := newStory(t)
	elsewhere := openOptions{RunDir: filepath.Join(t.TempDir(), "run")}
	owner, member := s.open(nil, elsewhere), s.open(nil, elsewhere)
	s.roles()
	holder := s.addHolder(nil)
	for _, c := range []*client{owner, member} {
		refusal := c.try("hold", group(1))
		assert.Contains(t, refusal.Is, "ErrForeignAgent", refusal.Err)
	}
	s.assertReportsReach(holder)
	s.assertKept(slices.Concat(shared, holder.private)...)

	holder.must("release", slices.Concat(shared, holder.private)...)
	member.must("hold", notices)
	s.assertReportsReach(member)
	assert.Contains(t, holder.try("hold", group(1)).Is, "ErrForeignAgent")
	s.finish()
}

func TestLabReadOnlyRunSaysWhatToDo(t *testing.T) {
	s := newStory(t)
	confined := &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	c := s.open(confined, openOptions{ReadOnlyRun: true})
	c.must("query")
	refusal := c.try("hold", group(1))
	assert.Contains(t, refusal.Is, "ErrRunDir")
	for _, text := range []string{"read-only file system", "tmpfiles.d", "WithoutSharing"} {
		assert.Contains(t, refusal.Err, text)
	}
	assert.Regexp(t, tmpfilesLine, refusal.Err)
	assert.Empty(t, filter(s.tap.since(t, s.began), packet.isChange), "it must not fall back to running unshared")

	alone := s.open(confined, openOptions{ReadOnlyRun: true, Unshared: true})
	alone.must("hold", shared...)
	s.awaitListed(shared...)
	s.assertReportsReach(alone)
	s.finish()
}

func TestLabFullRunIsAClearErrorThatLosesNothing(t *testing.T) {
	s := newStory(t)
	require.NoError(t, os.Mkdir(ib.DefaultRunDir, 0o755))
	require.NoError(t, unix.Mount("tmpfs", ib.DefaultRunDir, "tmpfs", 0, "size=64k,mode=755"))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(ib.DefaultRunDir, unix.MNT_DETACH)) })
	s.addHolders(2)
	ballast := filepath.Join(ib.DefaultRunDir, "ballast")
	require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 64<<10), 0o600), unix.ENOSPC)

	// The journal's last page has room for a few more.
	owner, members := s.roles()
	member := members[0]
	var refused item
	for n := 200; refused == (item{}); n++ {
		require.Less(t, n, 400, "the journal never filled its page")
		if member.try("hold", service(n)).Err != "" {
			refused = service(n)
		} else {
			member.private = append(member.private, service(n))
		}
	}
	for _, c := range []*client{member, owner} {
		refusal := c.try("hold", refused)
		assert.Contains(t, refusal.Is, "ErrRunDir")
		assert.Contains(t, refusal.Err, "no space left on device")
		assert.Contains(t, refusal.Err, portFolder())
	}
	s.awaitAgreement()
	assert.Empty(t, filter(s.tap.since(t, s.began), func(p packet) bool { return p.item == refused }), "sent, though not journalled")

	// Even a successor that can write no journal forgets nothing.
	owner.kill()
	s.roles()
	assert.Subset(t, s.listed(), slices.Concat(shared, member.private))
	require.NoError(t, os.Remove(ballast))
	lab.Await(t, "the space to be used", func() bool { return member.try("hold", refused).Err == "" })
	s.awaitAgreement()
	s.assertReportsReach(member)
	s.assertLivingKept()
	member.kill()
	s.open(nil, openOptions{})
	s.awaitListed()
	s.finish()
}
