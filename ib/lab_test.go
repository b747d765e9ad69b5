package ib_test

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labRegister makes the nth registration of a kind, numbered as in labWrites.
func labRegister(ctx context.Context, c *ib.Client, kind, n int) (io.Closer, error) {
	switch kind {
	case 0:
		return c.Join(ctx, sim.Creatable(n))
	case 1:
		return c.RegisterService(ctx, ib.Service{ID: 0x1000 + uint64(n), Name: "metadata"})
	default:
		return c.RegisterInform(ctx, ib.Inform{Trap: 1000 + uint16(n)})
	}
}

func labAtOnce(n int, do func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { do(i) })
	}
	wg.Wait()
}

func TestLabHundredHoldersCostOneSetAndOneDelete(t *testing.T) {
	wire, c, lid := labTap(t), labOpen(t, labNode), lab.LID(t, labNode)
	for kind, name := range []string{"group", "service", "subscription"} {
		var one [3]int
		one[kind] = 1
		holders, errs := make([]io.Closer, 100), make([]error, 100)
		labAtOnce(100, func(i int) { holders[i], errs[i] = labRegister(t.Context(), c, kind, 1) })
		require.NoError(t, errors.Join(errs...))
		require.Equal(t, labWrites{Sets: one}, wire.take().writes(lid), name)

		labAtOnce(99, func(i int) { assert.NoError(t, holders[i].Close()) })
		require.Equal(t, 1, labCount(t, labNode, kind), name)
		require.Zero(t, wire.take().writes(lid), name)

		require.NoError(t, holders[99].Close())
		labAwaitEntries(t, c, 0)
		require.Zero(t, labCount(t, labNode, kind), name)
		require.Equal(t, labWrites{Deletes: one}, wire.take().writes(lid), name)
	}
}

func TestLabLostAndFailedSendsKeepDeadlinesAndLeakNothing(t *testing.T) {
	const calls, slack = 60, 2 * time.Second
	deadlines := []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second, 8 * time.Second}
	type victim struct {
		node    int
		faults  lab.Faults
		client  *ib.Client
		holders [calls]io.Closer
	}
	victims := []*victim{
		{node: labNode, faults: lab.Faults{Class: mad.ClassSA, DropTx: 30, DropRx: 30}},
		{node: labPeer, faults: lab.Faults{Class: mad.ClassSA, FailSend: 30}},
	}
	wire := labTap(t)
	for _, v := range victims {
		v.client = labOpen(t, v.node)
		lab.SetFaults(t, v.node, v.faults)
	}

	labAtOnce(len(victims)*calls, func(i int) {
		v, n := victims[i/calls], i%calls
		deadline, start := deadlines[n%len(deadlines)], time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		defer cancel()
		holder, err := labRegister(ctx, v.client, n%3, i)
		assert.Less(t, time.Since(start), deadline+slack)
		if err == nil {
			v.holders[n] = holder
		} else {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})
	for _, v := range victims {
		var held [3]int
		for n, holder := range v.holders {
			if holder != nil {
				held[n%3]++
			}
		}
		t.Logf("%+v: of %d calls of each kind, %v succeeded", v.faults, calls/3, held)
		require.NotZero(t, held)
		for kind, n := range labRecords(t, v.node) {
			assert.GreaterOrEqual(t, n, held[kind], "the SA lacks what a call was granted")
		}
	}

	start := time.Now()
	labAtOnce(len(victims)*calls, func(i int) {
		if holder := victims[i/calls].holders[i%calls]; holder != nil {
			assert.NoError(t, holder.Close())
		}
	})
	assert.Less(t, time.Since(start), time.Second+slack, "releasing")
	for _, v := range victims {
		labAwaitEntries(t, v.client, 0) // with the faults still on
		assert.Zero(t, labRecords(t, v.node))
	}
	assert.Empty(t, labGroups(t))

	traffic := wire.take()
	for _, v := range victims {
		sent := traffic.where(func(p labPacket) bool {
			return p.Kind == snoop.Sent && p.Port == lab.Port(v.node) && !p.Method.IsResponse()
		})
		arrived := traffic.requests(lab.LID(t, v.node))
		t.Logf("node %d: %d of %d requests arrived", v.node, len(arrived), len(sent))
		assert.Less(t, len(arrived), len(sent), "the faults hit nothing")
	}
}

func TestLabReleaseInAnOutageReturnsAtOnceAndTakesEffectLater(t *testing.T) {
	c := labOpen(t, labNode)
	held := sim.HoldTrio(t, c)
	resume := lab.PauseSM(t)
	// The Deletes must not simply wait in the frozen SM's queue.
	lab.SetFaults(t, labNode, lab.Faults{Class: mad.ClassSA, DropTx: 100})
	for _, holder := range []io.Closer{held.Group, held.Service, held.Subscription} {
		start := time.Now()
		require.NoError(t, holder.Close())
		assert.Less(t, time.Since(start), 2*time.Second)
	}
	resume()
	require.Equal(t, [3]int{1, 1, 1}, labRecords(t, labNode))
	lab.SetFaults(t, labNode, lab.Faults{})
	labAwaitSlowly(t, "the records to go", func() bool { return labRecords(t, labNode) == [3]int{} })
}

func TestLabPackageFunctionsOpenTheFirstPort(t *testing.T) {
	lab.Require(t)
	ctx := t.Context()
	t.Cleanup(func() {
		if c := ib.SetDefault(nil); assert.NotNil(t, c) {
			assert.NoError(t, c.Close())
		}
	})
	s := sim.Must(ib.RegisterInform(ctx, ib.Inform{Trap: sa.TrapGroupCreated}))(t)
	m := sim.Must(ib.Join(ctx, sim.Creatable(1)))(t)
	r := sim.Must(ib.RegisterService(ctx, ib.Service{ID: 0x1000, Name: "metadata"}))(t)
	require.Equal(t, [3]int{1, 1, 1}, labRecords(t, 0))
	require.DirExists(t, ib.DefaultRunDir)
	require.Len(t, labReadUntil(t, s, labNews{Trap: sa.TrapGroupCreated, Subject: sim.MGID(1)}), 1)

	require.NoError(t, errors.Join(ib.Leave(ctx, m), ib.UnregisterService(ctx, r), ib.UnregisterInform(ctx, s)))
	labAwaitEntries(t, sim.Must(ib.Default(ctx))(t), 0)
	require.Zero(t, labRecords(t, 0))
}

func TestLabCloseLeavesNoRecordDescriptorOrGoroutine(t *testing.T) {
	lab.Require(t)
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // finalizers would close leaked files
	descriptors := func() (open []string) {
		for _, entry := range sim.Must(os.ReadDir("/proc/self/fd"))(t) {
			if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
				open = append(open, target)
			}
		}
		return open
	}
	require.Empty(t, labGroups(t)) // also has the runtime open its poller
	before, goroutines := descriptors(), goleak.IgnoreCurrent()

	// The second client is a member of the first one's agent, and then takes it over.
	opts := []ib.Option{ib.WithPort(lab.Port(labNode)), ib.WithRunDir(t.TempDir())}
	clients := []*ib.Client{sim.Must(ib.Open(t.Context(), opts...))(t), sim.Must(ib.Open(t.Context(), opts...))(t)}
	for _, c := range clients {
		sim.HoldTrio(t, c)
		sim.Must(c.Paths().ByGID(t.Context(), lab.GID(labPeer), mad.DefaultPKey))(t)
	}
	require.Greater(t, len(descriptors()), len(before))
	require.NoError(t, clients[0].Close())
	require.Equal(t, [3]int{1, 1, 1}, labRecords(t, labNode))
	require.NoError(t, clients[1].Close())

	assert.ElementsMatch(t, before, descriptors())
	assert.NoError(t, goleak.Find(goroutines))
	assert.Zero(t, labRecords(t, labNode))
}
