package snoop

import (
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	simhost "github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

type fakeProcess struct {
	ended chan struct{}
	once  sync.Once
}

func (*fakeProcess) command() string { return "feed" }
func (p *fakeProcess) wait()         { <-p.ended }
func (p *fakeProcess) close()        { p.once.Do(func() { close(p.ended) }) }

// A nursery is wards on a simulated port, where the test plays the outsiders.
type nursery struct {
	*testfabric.Fabric
	t         *testing.T
	wards     *wards
	outsiders *sa.Client
	processes map[int]*fakeProcess
}

const (
	deadPID = 100 + iota
	unreachablePID
)

func inNursery(t *testing.T, story func(n *nursery)) {
	synctest.Test(t, func(t *testing.T) {
		n := &nursery{Fabric: testfabric.New(testfabric.Config{Nodes: 2}), t: t, processes: map[int]*fakeProcess{}}
		defer n.Close()
		agent, err := simhost.Start(t.Context(), n.Port(1), new(rundir.Memory).Process())
		require.NoError(t, err)
		n.outsiders, err = sa.Dial(n.Port(1), sa.Config{})
		require.NoError(t, err)
		defer n.outsiders.Close()
		n.wards = newWards(agent.Client, n.follow)
		defer func() { require.NoError(t, n.wards.close()) }()
		story(n)
	})
}

func (n *nursery) follow(pid int) (process, error) {
	switch pid {
	case deadPID:
		return nil, os.ErrProcessDone
	case unreachablePID:
		return nil, os.ErrPermission
	}
	n.processes[pid] = &fakeProcess{ended: make(chan struct{})}
	return n.processes[pid], nil
}

func groupGID(group int) mad.GID { return mad.GID{0xff, 0x12, 14: byte(group >> 8), byte(group)} }

// join does as a program on libibumad does, and shows the wards that.
func (n *nursery) join(pid, group int, state ib.JoinState) sa.MCMemberRecord {
	r := sa.MCMemberRecord{
		MGID: groupGID(group), PortGID: n.GID(1), JoinState: state, QKey: 7, PKey: mad.DefaultPKey, SL: 1, TClass: 2, FlowLabel: 3, Scope: 2,
	}
	request, err := sa.NewRequest(mad.MethodSet, &r)
	require.NoError(n.t, err)
	var reply sa.Reply
	require.NoError(n.t, n.outsiders.Do(n.t.Context(), &request, &reply))
	require.NoError(n.t, r.Decode(reply.Data))
	r.JoinState = state
	n.wards.apply(move{pid, false, r})
	return r
}

func (n *nursery) leave(pid, group int, state ib.JoinState) {
	n.wards.apply(move{pid, true, sa.MCMemberRecord{MGID: groupGID(group), JoinState: state}})
}

func (n *nursery) requireState(group int, want ib.JoinState) {
	n.t.Helper()
	time.Sleep(time.Second)
	require.Equal(n.t, want, n.JoinState(1, groupGID(group)))
}

func TestGroupIsHeldUntilItsLastProcessLeavesOrEnds(t *testing.T) {
	inNursery(t, func(n *nursery) {
		n.join(1, 1, ib.FullMember|ib.NonMember)
		n.join(2, 1, ib.FullMember)
		n.join(2, 1, ib.FullMember) // the SA does not count, so one leave undoes both
		n.requireState(1, ib.FullMember|ib.NonMember)
		require.Equal(n.t, []Adoption{
			{1, "feed", groupGID(1), ib.FullMember, false}, {1, "feed", groupGID(1), ib.NonMember, false}, {2, "feed", groupGID(1), ib.FullMember, false},
		}, n.wards.status().Adoptions)

		n.leave(3, 1, ib.FullMember)
		n.leave(2, 1, ib.FullMember)
		n.leave(1, 1, ib.NonMember)
		n.requireState(1, ib.FullMember)
		n.processes[1].close()
		n.requireState(1, 0)
		require.Equal(n.t, AdopterStatus{}, n.wards.status())
		require.Zero(n.t, n.wards.count)
	})
}

func TestAdoptedGroupComesBackAsItWas(t *testing.T) {
	inNursery(t, func(n *nursery) {
		n.join(deadPID, 1, ib.FullMember) // so that the lowest MLID is free later
		before := n.join(1, 2, ib.SendOnlyFullMember)
		n.requireState(2, ib.SendOnlyFullMember)
		n.Forget(1, testfabric.MembershipRecords)
		time.Sleep(time.Minute)
		n.requireState(2, ib.SendOnlyFullMember)
		require.Equal(n.t, before, n.join(1, 2, ib.SendOnlyFullMember))
	})
}

func TestProcessThatEndsBeforeItsAdoptionLeavesNothing(t *testing.T) {
	inNursery(t, func(n *nursery) {
		n.join(deadPID, 1, ib.FullMember)
		n.join(1, 2, ib.FullMember)
		n.processes[1].close()
		n.requireState(1, 0)
		n.requireState(2, 0)

		n.wards.apply(move{deadPID, false, sa.MCMemberRecord{MGID: groupGID(3), JoinState: ib.NonMember}}) // its group has gone
		time.Sleep(grantPatience + time.Second)
		require.Zero(n.t, n.wards.client.Stats().Holds)
	})
}

func TestCloseLeavesThePortInAdoptedGroups(t *testing.T) {
	inNursery(t, func(n *nursery) {
		n.join(1, 1, ib.FullMember)
		n.requireState(1, ib.FullMember)
		n.join(1, 2, ib.FullMember) // which is not granted yet
		require.NoError(n.t, n.wards.close())
		n.requireState(1, ib.FullMember)
		n.requireState(2, ib.FullMember)
	})
}

func TestJoinThatCannotBeAdoptedIsCountedAndLeftAlone(t *testing.T) {
	inNursery(t, func(n *nursery) {
		n.join(unreachablePID, 1, ib.FullMember)
		n.requireState(1, ib.FullMember)
		require.Equal(n.t, AdopterStatus{Skipped: 1, WhySkipped: "group ff12::1 of process 101: permission denied"}, n.wards.status())

		n.wards.apply(move{1, false, sa.MCMemberRecord{MGID: groupGID(1), JoinState: ib.FullMember, QKey: 8}})
		n.requireState(1, ib.FullMember)
		require.Contains(n.t, n.wards.status().WhySkipped, "QKey")
		require.Empty(n.t, n.wards.byPID)
	})
}

func TestAdoptionsAreBounded(t *testing.T) {
	inNursery(t, func(n *nursery) {
		join := func(pid, group int) {
			n.wards.apply(move{pid, false, sa.MCMemberRecord{MGID: groupGID(group), JoinState: ib.NonMember}})
		}
		for pid := range MaxAdoptions / MaxAdoptionsPerProcess {
			for group := range MaxAdoptionsPerProcess + 1 {
				join(pid, group)
			}
			require.EqualValues(n.t, pid+1, n.wards.status().Skipped)
		}
		join(9, 0)
		require.Contains(n.t, n.wards.status().WhySkipped, "at most 4096 adoptions on one port")
		n.leave(0, 0, ib.NonMember)
		join(9, 0)
		require.Len(n.t, n.wards.status().Adoptions, MaxAdoptions)
		require.Contains(n.t, n.wards.byPID, 9)
	})
}
