package sharing

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func (r *rig) deletes() int {
	return r.Count(mad.MethodDelete, sa.AttrMCMemberRecord) + r.Count(mad.MethodDelete, sa.AttrServiceRecord)
}

func (a *actor) status(i sim.Item) ib.Update {
	switch h := a.held[i].(type) {
	case *ib.Membership:
		return h.State().Update
	case *ib.Registration:
		return h.State()
	}
	return a.subscription(i).State()
}

// heard gives an N for each buffered notice and a G for each Gap.
func (a *actor) heard(i sim.Item) (events string) {
	for _, e := range sim.WaitingEvents(a.rig.t, a.subscription(i)) {
		events += map[bool]string{false: "N", true: "G"}[e.Gap]
	}
	return events
}

// stranger opens a client that does not see the rig's folder.
func (r *rig) stranger(opts ...ib.Option) *actor {
	a := r.newActor()
	a.view = new(rundir.Memory).Process()
	a.open(opts...)
	return a
}

func TestMembersSeeJustWhatOwnersDo(t *testing.T) {
	failing := func(prepare func(*rig), i sim.Item) func(*rig, *actor) string {
		return func(r *rig, a *actor) string {
			prepare(r)
			_, err := i.Take(r.t.Context(), a.Client)
			return sim.DescribeFailure(err)
		}
	}
	following := func(changes ...func(*rig)) func(*rig, *actor) string {
		return func(r *rig, a *actor) (seen string) {
			a.take(0, 1, 2)
			for _, change := range changes {
				change(r)
				sim.Pass(90 * time.Second)
				r.notify(2)
				for i := range sim.Item(3) {
					seen += fmt.Sprintln(a.status(i).Status, sim.DescribeFailure(a.status(i).Err))
				}
				seen += a.heard(2) + "\n"
			}
			return seen
		}
	}
	linkDown := func(r *rig) { r.SetLink(sharedNode, false) }
	unplug := func(r *rig) { r.Unplug(sharedNode) }
	for name, c := range map[string]struct {
		story func(*rig, *actor) string
		want  string
	}{
		"no group": {func(r *rig, a *actor) string {
			_, err := a.Join(r.t.Context(), ib.Group{MGID: sim.MGID(9)})
			return sim.DescribeFailure(err)
		}, "[no such group]"},
		"another Q_Key": {func(r *rig, a *actor) string {
			r.start(0)
			_, err := a.Join(r.t.Context(), ib.Group{MGID: sim.MGID(0), Create: &ib.GroupParams{QKey: 7}})
			return sim.DescribeFailure(err)
		}, "{QKey"},
		"another service": {func(r *rig, a *actor) string {
			r.start(1)
			_, err := a.RegisterService(r.t.Context(), ib.Service{ID: 1, Name: "other", Lease: ib.LeaseForever})
			return sim.DescribeFailure(err)
		}, "{Name"},
		"Reports taken": {failing(func(r *rig) {
			sim.Must(r.Port(sharedNode).Register(mad.Agent{Class: mad.ClassSA, ClassVersion: 2, Methods: []mad.Method{mad.MethodReport}}))(r.t)
		}, 2), "[" + ib.ErrReportsTaken.Error()},
		"no link":   {failing(func(r *rig) { linkDown(r); sim.Pass(2 * time.Second) }, 0), "[" + ib.ErrPortDown.Error()},
		"no SM":     {failing((*rig).StopSM, 1), "[" + ib.ErrNoSA.Error()},
		"full disk": {failing(func(r *rig) { r.folder.SetFull(true) }, 0), "[" + syscall.ENOSPC.Error()},
		"restart":   {following(func(r *rig) { r.RestartSM() }), "restored <nil>\nGN\n"},
		"link flap": {following(linkDown, func(r *rig) { r.SetLink(sharedNode, true) }), "restored <nil>\nGN\n"},
		"replug":    {following(unplug, func(r *rig) { r.Plug(sharedNode) }), "restored <nil>\nGN\n"},
		"slow consumer": {func(r *rig, a *actor) string {
			a.held[2] = sim.Must(a.RegisterInform(r.t.Context(), ib.Inform{Trap: sim.Item(2).Trap(), Buffer: 3}))(r.t)
			for range 9 {
				r.notify(2)
			}
			sim.Pass(time.Second)
			return a.heard(2)
		}, "NNNG"},
	} {
		t.Run(name, func(t *testing.T) {
			var seen [2]string
			for role := range seen {
				inBubble(t, func(t *testing.T, r *rig) {
					a := []*actor{r.start(), r.start()}[role]
					require.Equal(t, role == 0, a.Stats().Owner)
					seen[role] = c.story(r, a)
				})
			}
			require.Contains(t, seen[0], c.want)
			require.Equal(t, seen[0], seen[1])
		})
	}
}

func TestFrozenOwnerIsReplacedInTimeAndWakesAsAMember(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		sleeper, member := r.start(0, 1, 2), r.start(2)
		sleeper.freezeWhenIdle()
		start := time.Now()
		member.take(3)
		require.Less(t, time.Since(start), 4*time.Second)
		sim.Pass(time.Second)
		r.notify(2)
		require.Equal(t, "GN", member.heard(2))

		sim.Pass(time.Minute)
		r.ResetLog()
		sleeper.thaw()
		sim.Pass(time.Second)
		require.Zero(t, r.deletes()+r.Count(mad.MethodSet, sa.AttrMCMemberRecord))
		require.False(t, sleeper.Stats().Owner)
		r.awaitExactSA(0)
		for i := range sim.Item(3) {
			require.Equal(t, ib.Update{Status: ib.Held}, sleeper.status(i))
		}
		r.notify(2)
		require.Equal(t, "GN", sleeper.heard(2))
	})
}

func TestNewcomerAmongFrozenProcessesWorksWithSubscriptionsBlocked(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		sleeper := r.start(0, 2)
		sleeper.freezeWhenIdle()
		start := time.Now()
		newcomer := r.start(3, 5)
		require.Less(t, time.Since(start), 5*time.Second)
		require.Equal(t, ib.Blocked, newcomer.status(5).Status)
		require.ErrorContains(t, newcomer.status(5).Err, "stopped process")
		require.Contains(t, newcomer.Stats().Agent.Warning, "stopped")

		sleeper.thaw()
		sim.Pass(5 * time.Second)
		r.awaitExactSA(0)
		require.Empty(t, newcomer.Stats().Agent.Warning)
		r.notify(5)
		require.Equal(t, "GN", newcomer.heard(5))
	})
}

func TestStoppedMemberDelaysNobodyAndLosesNoHold(t *testing.T) {
	// The second burst is more than the agent keeps for one member.
	for notices, want := range map[int]string{100: "^N{100}$", 20000: "^N+G$"} {
		inBubble(t, func(t *testing.T, r *rig) {
			owner, stopped := r.start(), r.start(0, 1)
			for _, a := range []*actor{owner, stopped} {
				a.held[2] = sim.Must(a.RegisterInform(t.Context(), ib.Inform{Trap: sim.Item(2).Trap(), Buffer: notices}))(t)
			}
			stopped.freezeWhenIdle()
			for n := range notices {
				r.notify(2)
				if n%50 == 0 {
					sim.Pass(0)
				}
			}
			require.Equal(t, strings.Repeat("N", notices), owner.heard(2))
			start := time.Now()
			r.start(0, 3).exit()
			require.Zero(t, time.Since(start))

			sim.Pass(time.Minute)
			stopped.thaw()
			sim.Pass(time.Second)
			r.awaitExactSA(0)
			require.Regexp(t, want, stopped.heard(2))
			require.True(t, owner.Stats().Owner)
		})
	}
}

func TestServiceReplacedDuringATakeoverDoesNotConflictWithItself(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		sleeper, member := r.start(), r.start(1)
		sleeper.freezeWhenIdle()
		member.release(1)
		sim.Must(member.RegisterService(t.Context(), ib.Service{ID: 1, Name: "renamed"}))(t)
		require.Equal(t, "renamed", r.Services()[0].Name)
	})
}

func TestDeletedFolderIsRebuiltWithAllThatItKnew(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		owner, stopped, doomed := r.start(0), r.start(3, 4), r.start(6, 7)
		stopped.freezeWhenIdle()
		r.folder.Wipe()
		doomed.die()
		newcomer := r.start(3)
		newcomer.release(3)
		r.awaitExactSA(2 * time.Second)
		require.True(t, owner.Stats().Owner)

		owner.die()
		sim.Pass(time.Minute)
		r.awaitExactSA(0)
		status := sim.Must(newcomer.AgentStatus(t.Context()))(t)
		require.Len(t, status.Clients, 2)
		require.True(t, status.Clients[1].LockMissing)

		stopped.thaw()
		sim.Pass(time.Second)
		stopped.die()
		r.awaitExactSA(time.Second)
		require.Zero(t, r.Totals())
	})
}

func TestAnyOneFileCanBeDeleted(t *testing.T) {
	for n := range 5 {
		inBubble(t, func(t *testing.T, r *rig) {
			owner, member := r.start(0, 1), r.start(0, 4)
			require.NoError(t, r.folder.Process().Remove(r.files()[n]))
			sim.Pass(2 * time.Second)
			require.Len(t, r.files(), 5)
			owner.die()
			member.die()
			r.start().exit()
			require.Zero(t, r.Totals())
		})
	}
}

func TestFullDiskRefusesNewHoldsAndLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		first, second, third := r.start(0, 1), r.start(3, 4), r.start(6, 7, 9)
		r.folder.SetFull(true)
		_, err := third.Join(t.Context(), sim.Creatable(12))
		require.ErrorIs(t, err, ib.ErrRunDir)
		require.ErrorContains(t, err, "free some space")
		third.release(9)
		for _, a := range []*actor{first, second} {
			a.die()
			sim.Pass(20 * time.Second)
			r.awaitExactSA(0)
		}
		require.Contains(t, third.Stats().Agent.Warning, "no space")

		r.folder.SetFull(false)
		sim.Pass(2 * time.Second)
		require.Empty(t, third.Stats().Agent.Warning)
		third.take(12)
		third.die()
		r.start().exit()
		require.Zero(t, r.Totals())
		require.Len(t, r.files(), 3)
	})
}

func TestSecondRunDirectoryIsRefusedUntilTheFirstIsUnused(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		first, second := r.start(0), r.stranger()
		_, err := second.Join(t.Context(), sim.Creatable(0))
		require.ErrorIs(t, err, ib.ErrForeignAgent)
		require.NoError(t, second.SA().Get(t.Context(), &sa.NodeRecord{LID: r.LID(0)}), "queries need no agent")
		sim.Pass(time.Minute)
		require.Zero(t, r.deletes())

		first.exit()
		second.take(0)
		r.awaitExactSA(0)
		second.release(0)
		require.Zero(t, r.Totals())
	})
}

func TestWithoutSharingNeedsNeitherFolderNorGuard(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		alone := r.newActor()
		alone.open(ib.WithoutSharing())
		alone.take(0, 1, 2)
		require.Empty(t, r.files())
		r.start(3)
		r.RestartSM()
		r.awaitExactSA(2 * time.Second)
		alone.exit()
		require.Equal(t, []sim.Item{3}, r.registered())
	})
}

func TestWithOwnershipTakesOverAtOnceAndOnlyOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		first := r.start(0, 1, 2)
		start := time.Now()
		services := []*actor{r.newActor(), r.newActor()}
		for _, s := range services {
			s.open(ib.WithOwnership())
			require.True(t, s.Stats().Owner)
		}
		require.Less(t, time.Since(start), time.Second)
		sim.Pass(time.Minute)
		require.True(t, services[1].Stats().Owner)
		require.EqualValues(t, 3, first.Stats().Agent.Epoch)
		require.Zero(t, r.deletes())
		r.notify(2)
		require.Equal(t, "GN", first.heard(2))
	})
}

func TestAgentStatusIsTheSameInEveryProcess(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		owner, member := r.start(0, 1), r.start(0, 2)
		require.EqualValues(t, 1, member.Stats().Agent.Epoch)
		r.start(3).die()
		sim.Pass(time.Minute)
		status := sim.Must(member.AgentStatus(t.Context()))(t)
		require.Equal(t, sim.Must(owner.AgentStatus(t.Context()))(t), status)
		require.Equal(t, os.Getpid(), status.Owner.PID)
		require.EqualValues(t, 1, status.Stats.DeadClients)
		require.Len(t, status.Entries, 3)
		require.ElementsMatch(t, status.Clients, status.Entries[0].Holders)
		require.Equal(t, status.Clients[:1], status.Entries[1].Holders)

		owner.freezeWhenIdle()
		after := sim.Must(member.AgentStatus(t.Context()))(t)
		require.Equal(t, status.Clients[1].ID, after.Owner.ID)
		require.False(t, after.Clients[1].Connected)
	})
}

func TestCloseEndsInEveryStateAndSomeoneFinishesItsWork(t *testing.T) {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	closers := map[string]func(*actor) error{
		"Close":     func(a *actor) error { return a.Close() },
		"cancelled": func(a *actor) error { return a.Shutdown(cancelled) },
	}
	for state, upset := range map[string]func(r *rig, other *actor){
		"at rest":      func(*rig, *actor) {},
		"other dying":  func(_ *rig, other *actor) { other.die() },
		"other frozen": func(_ *rig, other *actor) { other.freezeWhenIdle() },
		"SM paused":    func(r *rig, _ *actor) { r.PauseSM() },
		"link down":    func(r *rig, _ *actor) { r.SetLink(sharedNode, false) },
		"unplugged":    func(r *rig, _ *actor) { r.Unplug(sharedNode) },
		"disk full":    func(r *rig, _ *actor) { r.folder.SetFull(true) },
		"folder gone":  func(r *rig, _ *actor) { r.folder.Wipe() },
	} {
		for how, closeClient := range closers {
			for role, name := range []string{"owner", "member"} {
				t.Run(state+"/"+how+"/"+name, func(t *testing.T) {
					inBubble(t, func(t *testing.T, r *rig) {
						both := []*actor{r.start(0), r.start(0)}
						a, other := both[role], both[1-role]
						a.take(3, 4, 5)
						subscription := a.subscription(5)
						upset(r, other)
						r.mu.Lock()
						clear(a.held)
						r.mu.Unlock()
						start := time.Now()
						err := closeClient(a)
						require.LessOrEqual(t, time.Since(start), map[string]time.Duration{"Close": 6 * time.Second}[how])
						require.Equal(t, fmt.Sprint(err), fmt.Sprint(a.Close()))
						require.Equal(t, ib.Released, subscription.State().Status)
						_, err = a.AgentStatus(t.Context())
						require.ErrorIs(t, err, ib.ErrClosed)

						other.thaw()
						r.ResumeSM()
						r.Plug(sharedNode)
						r.SetLink(sharedNode, true)
						r.folder.SetFull(false)
						r.start()
						sim.Pass(time.Minute)
						r.awaitExactSA(0)
					})
				})
			}
		}
	}
}

func TestLastCloseSaysWhatItLeftAndASecondShutdownCutsItShort(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		a := r.start()
		sim.Must(a.Join(t.Context(), sim.Creatable(0)))(t)
		r.SetFaults(testfabric.Faults{Loss: 1})
		first := make(chan error)
		go func() { first <- a.Shutdown(context.Background()) }()
		sim.Pass(0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		start := time.Now()
		require.ErrorContains(t, a.Shutdown(ctx), "ibsa gc")
		require.ErrorIs(t, <-first, context.Canceled)
		require.Equal(t, time.Millisecond, time.Since(start))

		r.SetFaults(testfabric.Faults{})
		r.start().exit()
		require.Zero(t, r.Totals())
	})
}

func TestLockFileOfAClientThatNeverConnectedIsRemoved(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.start()
		const name = "client.0000000000000001"
		sim.Must(r.folder.Process().Lock(name, nil))(t).Close()
		sim.Pass(2 * time.Second)
		require.False(t, slices.Contains(r.files(), name))
	})
}
