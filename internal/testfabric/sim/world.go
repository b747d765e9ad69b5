package sim

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// A World is a simulated subnet in a synctest bubble, with a run directory on each node.
type World struct {
	*testfabric.Fabric
	T       *testing.T
	Config  testfabric.Config
	Folders []rundir.Memory
}

// Run runs a story in a new World.
func Run(t *testing.T, cfg testfabric.Config, story func(t *testing.T, w *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &World{Fabric: testfabric.New(cfg), T: t, Config: cfg}
		w.Folders = make([]rundir.Memory, w.Nodes())
		t.Cleanup(func() { require.NoError(t, w.Close()) })
		story(t, w)
	})
}

// Start opens a client as a new process on a node.
func (w *World) Start(node int, opts ...ib.Option) *host.Process {
	w.T.Helper()
	p, err := host.Start(w.T.Context(), w.Port(node), w.Folders[node].Process(), opts...)
	require.NoError(w.T, err)
	w.T.Cleanup(func() { _ = p.Close() })
	return p
}

// Pass lets simulated time go by.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Must ends the test if a call fails.
func Must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

// SentBy returns the requests of a node that are in the log.
func (w *World) SentBy(node int) (requests []testfabric.Entry) {
	for _, e := range w.Log() {
		if e.From == node && !e.Method.IsResponse() {
			requests = append(requests, e)
		}
	}
	return requests
}

// JoinsSent counts the Sets of MCMemberRecords in the log.
func (w *World) JoinsSent() int { return w.Count(mad.MethodSet, sa.AttrMCMemberRecord) }

// LeavesSent counts the Deletes of MCMemberRecords in the log.
func (w *World) LeavesSent() int { return w.Count(mad.MethodDelete, sa.AttrMCMemberRecord) }

// Departures are the two ways in which an owner leaves its agent to another.
var Departures = map[string]func(*host.Process){
	"exit": func(p *host.Process) { _ = p.Close() },
	"kill": (*host.Process).Kill,
}

// AfterSpread is when recovery from an event is over, on a fabric with no delay.
const AfterSpread = 1100 * time.Millisecond

// ContextOf returns a context that ends after d, or with the test.
func ContextOf(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Timed returns how long a call takes.
func Timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// DescribeFailure has all that a caller can tell of an error.
func DescribeFailure(err error) string {
	text := fmt.Sprint(err)
	for _, cause := range []error{
		ib.ErrNoGroup, ib.ErrConflict, ib.ErrNoSA, ib.ErrPortDown, ib.ErrPortGone, ib.ErrForgotten, ib.ErrReportsTaken, ib.ErrRunDir,
		sa.StatusNoResources, syscall.ENOSPC, context.DeadlineExceeded,
	} {
		if errors.Is(err, cause) {
			text += fmt.Sprintf(" [%v]", cause)
		}
	}
	if conflict := (*ib.ConflictError)(nil); errors.As(err, &conflict) {
		text += fmt.Sprint(" ", *conflict)
	}
	return text
}
