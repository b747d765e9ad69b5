package agent

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// A fakeKernel counts holders as Linux does: it joins for the first, deletes the bits that it has no holder of, and
// leaves after the last.
type fakeKernel struct {
	sa  *sa.Client
	gid mad.GID

	mu           sync.Mutex
	ours, theirs map[kernelref.Ref]bool
	noIPoIB      bool
	takes, looks int
	ended        func(mad.GID)
}

func (k *fakeKernel) with(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

func (k *fakeKernel) counted(mgid mad.GID) (parts kind.Parts) {
	k.with(func() {
		for _, r := range []kernelref.Ref{{MGID: mgid}, {MGID: mgid, SendOnly: true}} {
			if k.ours[r] || k.theirs[r] {
				parts |= partOf(r)
			}
		}
	})
	return parts
}

func (k *fakeKernel) send(method mad.Method, mgid mad.GID, parts kind.Parts) (have kind.Parts, err error) {
	request, err := sa.NewRequest(method, &sa.MCMemberRecord{MGID: mgid, PortGID: k.gid, JoinState: sa.JoinState(parts)})
	if err != nil {
		return 0, err
	}
	var reply sa.Reply
	request.Attempts = 1
	err = k.sa.Do(context.Background(), &request, &reply)
	return kind.Parts(kind.GroupRecord(string(reply.Data)).JoinState), err
}

func partOf(r kernelref.Ref) kind.Parts {
	if r.SendOnly {
		return kind.SendOnlyFull
	}
	return kind.FullMember
}

func (k *fakeKernel) join(holders map[kernelref.Ref]bool, r kernelref.Ref) error {
	var have kind.Parts
	if !k.counted(r.MGID).Has(partOf(r)) {
		var err error
		have, err = k.send(mad.MethodSet, r.MGID, partOf(r))
		if err != nil {
			return err
		}
	}
	k.with(func() { holders[r] = true })
	if strange := have &^ k.counted(r.MGID); strange != 0 {
		_, _ = k.send(mad.MethodDelete, r.MGID, strange)
	}
	return nil
}

func (k *fakeKernel) leave(holders map[kernelref.Ref]bool, r kernelref.Ref) {
	before := k.counted(r.MGID)
	k.with(func() { delete(holders, r) })
	if gone := before &^ k.counted(r.MGID); gone != 0 {
		_, _ = k.send(mad.MethodDelete, r.MGID, gone)
	}
}

func (k *fakeKernel) Broadcast(mad.PKey) (mgid mad.GID, err error) {
	k.with(func() {
		k.looks++
		if k.noIPoIB {
			err = errors.New("no IPoIB")
		}
	})
	return testfabric.BroadcastMGID, err
}

func (k *fakeKernel) Take(_ context.Context, r kernelref.Ref, _ mad.PKey, _ uint32) error {
	k.with(func() { k.takes++ })
	return k.join(k.ours, r)
}

func (k *fakeKernel) Drop(r kernelref.Ref) error {
	k.leave(k.ours, r)
	return nil
}

func (k *fakeKernel) Holds(r kernelref.Ref) (holds bool) {
	k.with(func() { holds = k.ours[r] })
	return holds
}

func (k *fakeKernel) Notify(ended func(mad.GID)) { k.ended = ended }

// A host is an agent on a simulated port that has IPoIB, and one client of it.
type host struct {
	*testfabric.Fabric
	t       *testing.T
	kernel  *fakeKernel
	agent   *Agent
	session *Session
	client  *recorder
	// whyNoReferences is for the next agent.
	whyNoReferences string
}

type recorder struct {
	table.Listener

	mu     sync.Mutex
	states map[uint64][]table.State
}

func (k *recorder) Released(uint64) {}

func (k *recorder) Changed(serial uint64, s table.State) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.states[serial] = append(k.states[serial], s)
}

func (k *recorder) heard(serial uint64) []table.State {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.states[serial])
}

func onHost(t *testing.T, story func(h *host)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &host{Fabric: testfabric.New(testfabric.Config{Nodes: 2}), t: t}
		kernelSA, err := sa.Dial(h.Port(1), sa.Config{})
		require.NoError(t, err)
		h.kernel = &fakeKernel{sa: kernelSA, gid: h.GID(1), ours: map[kernelref.Ref]bool{}, theirs: map[kernelref.Ref]bool{}}
		require.NoError(t, h.kernel.join(h.kernel.theirs, kernelref.Ref{MGID: testfabric.BroadcastMGID}))
		h.startAgent(nil)
		defer func() {
			h.agent.Close()
			require.NoError(t, errors.Join(kernelSA.Close(), h.Close()))
		}()
		story(h)
	})
}

func (h *host) startAgent(inherit []table.Line) {
	var err error
	h.agent, err = New(h.Port(1), Config{References: h.kernel, WhyNoReferences: h.whyNoReferences, ProbeInterval: -1, Inherit: inherit})
	require.NoError(h.t, err)
	h.client = &recorder{states: map[uint64][]table.State{}}
	h.session = h.agent.Attach(1, h.client)
}

// stopAgent returns what a successor would read.
func (h *host) stopAgent() (lines []table.Line) {
	h.agent.Close()
	require.NoError(h.t, h.agent.Checkpoint(func(all iter.Seq[table.Line]) error {
		lines = slices.Collect(all)
		return nil
	}))
	return lines
}

func (h *host) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

const instant = 50 * time.Millisecond

func (h *host) join(serial uint64, mgid mad.GID, parts kind.Parts, params sa.MCMemberRecord) table.State {
	var flags kind.Flags
	if parts&kind.FullParts != 0 {
		flags = kind.Create
	}
	w, err := kind.GroupWish(mgid, sa.JoinState(parts), flags, &params)
	require.NoError(h.t, err)
	h.session.Hold(serial, w, table.State{})
	h.pass(instant)
	return h.client.heard(serial)[0]
}

func (h *host) release(serial uint64) {
	h.session.Release(serial)
	h.pass(instant)
}

func (h *host) parts(mgid mad.GID) kind.Parts { return kind.Parts(h.JoinState(1, mgid)) }
