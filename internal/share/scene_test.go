package share

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A scene is one simulated port and its folder, in a bubble.
type scene struct {
	*testfabric.Fabric
	t      *testing.T
	memory rundir.Memory
	// folder is the test's own view.
	folder *rundir.Process
}

func stage(t *testing.T, story func(t *testing.T, s *scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &scene{Fabric: testfabric.New(testfabric.Config{Nodes: 3, LogLimit: -1}), t: t}
		s.folder = s.memory.Process()
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		story(t, s)
	})
}

func (s *scene) join() *Member { return joinFolder(s.t, s.Fabric, s.memory.Process()) }

func joinFolder(t *testing.T, f *testfabric.Fabric, folder rundir.Folder) *Member {
	m := Join(t.Context(), Config{Port: f.Port(1), Folder: folder})
	t.Cleanup(func() { _ = m.Close(context.Background(), ClosePatience) })
	return m
}

func (s *scene) write(name string, content []byte) {
	_, err := s.folder.Replace(name, content)
	require.NoError(s.t, err)
}

func (s *scene) read(name string) []byte {
	content, err := s.folder.Read(name)
	require.NoError(s.t, err)
	return content
}

func acquire(t *testing.T, m *Member, w kind.Wish) *Handle {
	t.Helper()
	h := new(Handle)
	require.NoError(t, m.Acquire(t.Context(), w, h, nil))
	return h
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
