package share

import (
	"context"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestLateClaimOfAnEpochThatCameAndWentLoses(t *testing.T) {
	folder := new(rundir.Memory).Process()
	var epochs []*epoch
	for _, number := range []uint64{1, 1, 2, 1} {
		e, err := claimEpoch(folder, number)
		require.NoError(t, err)
		epochs = append(epochs, e)
	}
	require.Nil(t, epochs[1])
	require.Nil(t, epochs[3])
	require.False(t, epochs[0].current())
	require.True(t, epochs[2].current())
}

// A forbiddable folder is like one under /run for a user other than root, who cannot make it again.
type forbiddable struct {
	rundir.Folder
	forbidden atomic.Bool
}

func (f *forbiddable) Prepare() error {
	if f.forbidden.Load() {
		return fs.ErrPermission
	}
	return f.Folder.Prepare()
}

func withForbiddenFolder(t *testing.T, story func(t *testing.T, s *scene, m *Member, allow func())) {
	t.Helper()
	stage(t, func(t *testing.T, s *scene) {
		folder := &forbiddable{Folder: s.memory.Process()}
		m := joinFolder(t, s.Fabric, folder)
		kept, released := acquire(t, m, groupWish(t, 1)), acquire(t, m, groupWish(t, 2))
		folder.forbidden.Store(true)
		s.memory.Wipe()
		pass(time.Minute)
		require.ErrorIs(t, kept.Snapshot().Fault, kind.ErrRunDir)
		released.Release(t.Context())
		story(t, s, m, func() { folder.forbidden.Store(false) })
	})
}

func TestReleaseWhileTheFolderIsMissingIsCarriedOutWhenItIsBack(t *testing.T) {
	withForbiddenFolder(t, func(t *testing.T, s *scene, _ *Member, allow func()) {
		allow()
		pass(retryTime + blindTime + time.Second)
		require.Equal(t, 1, s.Totals().Groups)
		require.NotZero(t, s.JoinState(1, groupWish(t, 1).Key.ID))
	})
}

func TestCloseWithoutAnAgentSaysThatRecordsAreLeft(t *testing.T) {
	withForbiddenFolder(t, func(t *testing.T, _ *scene, m *Member, _ func()) {
		require.ErrorIs(t, m.Close(t.Context(), ClosePatience), kind.ErrRunDir)
	})
}

// slowLink takes a release, and leaves it to the test to acknowledge that.
type slowLink struct {
	link
	releases chan uint64
}

func (l slowLink) Synced()               {}
func (l slowLink) Release(serial uint64) { l.releases <- serial }

func TestCloseAsksTheNextAgentThoughADeposedOneAcknowledgesLate(t *testing.T) {
	stage(t, func(t *testing.T, _ *scene) {
		m, l := newMember(), slowLink{releases: make(chan uint64, 1)}
		m.attach(l, nil)
		finished := make(chan error)
		go func() { finished <- m.finish(t.Context(), 0, []chan struct{}{m.askForAgent()}) }()
		serial := <-l.releases
		m.detach()
		m.Released(serial)
		pass(time.Second)

		m.attach(l, nil)
		m.Released(serial)
		require.NoError(t, <-finished)
		require.Len(t, l.releases, 1)
	})
}

func TestCloseOfADeposedOwnerDoesNotBlameTheSA(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		m := s.join()
		h := acquire(t, m, groupWish(t, 1))
		s.SetFaults(testfabric.Faults{Loss: 1}) // as for an owner whose transports were revoked
		h.Release(t.Context())
		pass(time.Minute)
		s.SetFaults(testfabric.Faults{})
		successor, err := claimEpoch(s.folder, 2)
		require.NoError(t, err)
		successor.close()

		require.NoError(t, m.Close(t.Context(), ClosePatience))
		require.Empty(t, s.Groups())
	})
}

// A listing costs as much as there are clients, so a crowd that repeats it starves the owner that it waits for.
func TestWaitingForAStartingOwnerListsTheFolderOnce(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		_, err := s.folder.Lock("epoch.1", nil)
		require.NoError(t, err)
		var listings atomic.Int32
		folder := s.memory.Process()
		folder.Step = func(op string) {
			if op == "list" {
				listings.Add(1)
			}
		}
		m := joinFolder(t, s.Fabric, folder)
		pass(time.Second)
		require.EqualValues(t, 1, listings.Load())

		successor, err := claimEpoch(s.folder, 2)
		require.NoError(t, err)
		successor.close()
		pass(2 * longestPause)
		require.True(t, m.Stats().Owner, "it still sees at once that the epoch is over")
	})
}

func TestOwnersThatAreSlowToStartDoNotDeposeEachOtherForEver(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		first := joinFolder(t, s.Fabric, s.memory.Process())
		var members []*Member
		for n := range 3 {
			folder := s.memory.Process()
			folder.Step = func(op string) {
				if strings.HasPrefix(op, "read journal.") {
					time.Sleep(3 * takeoverTime) // as for a huge journal on a busy host
				}
			}
			members = append(members, joinFolder(t, s.Fabric, folder))
			acquire(t, members[n], groupWish(t, n))
		}
		require.NoError(t, first.Close(t.Context(), ClosePatience))

		ctx, cancel := context.WithTimeout(t.Context(), 10*takeoverTime)
		defer cancel()
		for _, m := range members {
			require.NoError(t, m.Acquire(ctx, groupWish(t, 9), new(Handle), nil))
		}
		require.Len(t, s.Groups(), 4)
	})
}
