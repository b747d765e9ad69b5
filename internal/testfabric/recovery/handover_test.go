package recovery

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// wishAtRandom has two clients join and leave with random flags, and returns all that they and the SA could see. Between
// some steps the owner, which holds nothing, departs.
func wishAtRandom(t *testing.T, seed uint64, depart func(*host.Process)) (seen []string) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		random := rand.New(rand.NewPCG(seed, 0))
		owner, clients := w.Start(1), []*host.Process{w.Start(1), w.Start(1)}
		mgids := []ib.GID{testfabric.BroadcastMGID, sim.MGID(1)}
		var held []*ib.Membership
		for range 25 {
			var outcome any
			switch roll := random.IntN(10); {
			case roll < 5:
				g := ib.Group{MGID: mgids[random.IntN(2)], LeaveIPoIB: random.IntN(3) == 0}
				g.State = []ib.JoinState{ib.FullMember, ib.SendOnlyFullMember}[random.IntN(2)]
				if qkey := []uint32{0, 0, 0xb1b, 0x77}[random.IntN(4)]; qkey != 0 {
					g.Create = &ib.GroupParams{QKey: qkey}
				}
				m, err := clients[random.IntN(2)].Join(t.Context(), g)
				if err == nil {
					held = append(held, m)
				}
				outcome = sim.DescribeFailure(err)
			case roll < 9 && len(held) > 0:
				i := random.IntN(len(held))
				outcome = held[i].Close()
				held = slices.Delete(held, i, i+1)
			default:
				w.RestartSM() // shows whether a group may be created again
			}
			sim.Pass(2 * time.Second)
			if moves := random.IntN(2) == 0; moves && depart != nil {
				depart(owner)
				sim.Pass(time.Second)
				owner = w.Start(1, ib.WithOwnership())
			}
			sim.Pass(20 * time.Second)
			var state strings.Builder
			for _, m := range held {
				fmt.Fprint(&state, m.State().Status, " ")
			}
			seen = append(seen, fmt.Sprint(outcome, w.JoinState(1, mgids[0]), w.JoinState(1, mgids[1]), state.String()))
		}
	})
	return seen
}

func TestLiveAgentReplayAndHandOverReachTheSameState(t *testing.T) {
	for seed := range uint64(25) {
		live := wishAtRandom(t, seed, nil)
		for how, depart := range sim.Departures {
			require.Equal(t, live, wishAtRandom(t, seed, depart), "seed %d, %s", seed, how)
		}
	}
}

func TestOnlyAGrantedLeaveIPoIBLetsThePortLeave(t *testing.T) {
	for _, how := range []string{"stay", "exit", "kill"} {
		for qkey, want := range map[uint32]ib.JoinState{0x77: ib.FullMember, 0xb1b: 0} {
			for _, state := range []ib.JoinState{ib.FullMember, ib.SendOnlyFullMember} {
				sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
					owner, a, b := w.Start(1), w.Start(1), w.Start(1)
					m := sim.Must(a.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID}))(t)
					other, err := b.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID, State: state, LeaveIPoIB: true, Create: &ib.GroupParams{QKey: qkey}})
					require.Equal(t, want == 0, err == nil, "%v", err)
					require.NoError(t, ib.Leave(t.Context(), other))
					if depart := sim.Departures[how]; depart != nil {
						depart(owner)
					}
					sim.Pass(time.Minute)
					require.NoError(t, m.Close())
					require.Equal(t, want, w.JoinState(1, testfabric.BroadcastMGID), "%s, Q_Key %#x, %v", how, qkey, state)
				})
			}
		}
	}
}

func TestHandOverCostsAFewMADsHoweverMuchIsHeld(t *testing.T) {
	for how, depart := range sim.Departures {
		for _, idle := range []time.Duration{0, time.Minute} {
			sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
				owner, member := w.HoldMany(500)
				sim.Pass(idle)
				w.ResetLog()
				depart(owner)
				sim.Pass(15 * time.Second)
				require.True(t, member.Stats().Owner)
				require.LessOrEqual(t, len(w.SentBy(1)), 3+1, "%s: a witness of each kind, and the last grant", how)
				require.Zero(t, member.Stats().Agent.Recoveries)
				require.Equal(t, ib.Held, sim.Must(member.AgentStatus(t.Context()))(t).Entries[0].Status)
			})
		}
	}
}

func TestHandOverMissesNoChangeOfTheSubnet(t *testing.T) {
	for name, disrupt := range map[string]func(w *sim.World, member *host.Process){
		"a silent restart": func(w *sim.World, _ *host.Process) { w.RestartSM(testfabric.Silent) },
		"a silent restart that later registrations hide": func(w *sim.World, member *host.Process) {
			w.RestartSM(testfabric.Silent)
			for i := range sim.Item(3) {
				sim.Must((600 + i).Take(w.T.Context(), member.Client))(w.T)
			}
		},
		"a restart whose event only the owner acts on": func(w *sim.World, _ *host.Process) { w.RestartSM() },
		"a recovery that is half done": func(w *sim.World, _ *host.Process) {
			w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
			w.RestartSM()
			for w.Totals().Memberships < 20 {
				sim.Pass(time.Millisecond)
			}
		},
		"a new LID":          func(w *sim.World, _ *host.Process) { require.NoError(w.T, w.SetLID(1, 77)) },
		"one kind forgotten": func(w *sim.World, _ *host.Process) { w.Forget(1, testfabric.ServiceRecords) },
	} {
		for how, depart := range sim.Departures {
			t.Run(name+"/"+how, func(t *testing.T) {
				sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
					owner, member := w.HoldMany(28)
					sim.Pass(3 * time.Second)
					disrupt(w, member)
					depart(owner)
					sim.Pass(15 * time.Second) // less than any probe's interval
					here := slices.DeleteFunc(w.Subscriptions(), func(s testfabric.Subscription) bool { return s.LID != w.LID(1) })
					totals := w.Totals()
					require.Equal(t, member.Stats().Holds, totals.Memberships+totals.Services+len(here))
				})
			})
		}
	}
}

func TestRecordOfADeadClientIsNotTakenForPresentByTheNextOpen(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		w.LeaveBehind(1, func() { sim.Pass(time.Minute) })
		w.RestartSM(testfabric.Silent)
		w.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		sim.Must(w.Start(1).Join(t.Context(), sim.Creatable(1000)))(t)
		require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1000)))
	})
}

func TestSMThatHandsOverAndBackRevivesNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(w *sim.World, c *host.Process){
		"the agent stays":       func(*sim.World, *host.Process) {},
		"the agent moves":       func(w *sim.World, _ *host.Process) { w.Start(1, ib.WithOwnership()).Kill() },
		"the last process ends": func(_ *sim.World, c *host.Process) { _ = c.Close() },
		"a third SM is master":  func(w *sim.World, _ *host.Process) { w.HandOver(3) },
	} {
		t.Run(name, func(t *testing.T) {
			sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				held := sim.HoldTrio(t, c.Client)
				all := sim.Must(c.RegisterInform(t.Context(), ib.Inform{Trap: ib.AllTraps}))(t)
				sim.Pass(time.Second)
				w.HandOver(2)
				sim.Pass(2 * time.Second)
				require.NoError(t, all.Close())
				require.NoError(t, held.Service.Close())
				meanwhile(w, c)
				sim.Pass(20 * time.Second)

				w.SetFaults(testfabric.Faults{Delay: time.Millisecond}) // else the agent's Delete races with the next look
				w.HandOver(0)
				require.Len(t, w.Services(), 1, "revived")
				w.SetFaults(testfabric.Faults{})
				w.Start(1)
				sim.Pass(2 * time.Second)
				require.Empty(t, w.Services())
				if held.Subscription.State().Status == ib.Released {
					require.Zero(t, w.Totals())
					return
				}
				require.Len(t, w.Subscriptions(), 1)
				sim.WaitingEvents(t, held.Subscription)
				sim.RaiseDistinct(t, w.Fabric, 64, 1)
				require.Equal(t, sim.Heard{Notices: 1, Distinct: 1}, sim.Tally(t, held.Subscription))
			})
		})
	}
}

// What the SM once had says nothing of a record that was sent to it before the agent knew of its return.
func TestServiceSentToAnSMThatCameBackUnnoticedIsDeleted(t *testing.T) {
	sim.Run(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "earlier"}))(t)
		w.HandOver(2)
		sim.Pass(10 * time.Second)
		require.NoError(t, r.Close())

		r = sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "later"}))(t)
		later := w.Services()[0]
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Method == mad.MethodDelete }})
		require.NoError(t, r.Close())
		w.HandOver(0)
		late := sim.Must(sa.Dial(w.Port(1), sa.Config{}))(t) // stands for a repeat of the Set, which follows the SM by itself
		defer late.Close()
		require.NoError(t, late.Set(t.Context(), &later))
		sim.Pass(10 * time.Second)
		w.SetFaults(testfabric.Faults{})
		sim.Pass(time.Minute)
		require.Empty(t, w.Services())
	})
}

func TestRevivedServiceThatAnotherProgramHasReplacedIsLeftAlone(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "ours", Lease: ib.LeaseForever}))(t)
		w.HandOver(2)
		sim.Pass(2 * time.Second)
		require.NoError(t, r.Close())
		require.NoError(t, c.Close())
		w.HandOver(0)

		stranger := sim.Must(sa.Dial(w.Port(1), sa.Config{}))(t)
		defer stranger.Close()
		for _, id := range []uint64{7, 8} {
			require.NoError(t, stranger.Set(t.Context(), &sa.ServiceRecord{ID: id, GID: w.GID(1), PKey: mad.DefaultPKey, Name: "theirs"}))
		}
		require.NoError(t, w.Start(1).Close())
		require.Len(t, w.Services(), 2)
	})
}

func TestLeaveIPoIBEndsWithItsHoldThoughTheDeleteIsStillToCome(t *testing.T) {
	leaving := ib.Group{MGID: testfabric.BroadcastMGID, LeaveIPoIB: true}
	for name, ask := range map[string]func(t *testing.T, c *ib.Client){
		"cancelled": func(t *testing.T, c *ib.Client) {
			_, err := c.Join(sim.ContextOf(t, time.Millisecond), leaving)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		},
		"released": func(t *testing.T, c *ib.Client) {
			go sim.Must(c.Join(t.Context(), leaving))(t).Close()
		},
	} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			plain, leaver := w.Start(1), w.Start(1)
			w.SetFaults(testfabric.Faults{Delay: 5 * time.Millisecond})
			ask(t, leaver.Client)
			sim.Pass(time.Millisecond)
			m := sim.Must(plain.Join(t.Context(), ib.Group{MGID: testfabric.BroadcastMGID}))(t)
			sim.Pass(time.Minute)
			require.NoError(t, m.Close())
			sim.Pass(time.Second)
			require.Equal(t, ib.FullMember, w.JoinState(1, testfabric.BroadcastMGID), name)
		})
	}
}

func TestEvictedWitnessesDoNotMakeAHandOverSetEverything(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		owner, member, creator := w.Start(1), w.Start(1), w.Start(2)
		for n := range 3 {
			sim.Must(creator.Join(t.Context(), sim.Creatable(5000+n)))(t)
			sim.Must(member.Join(t.Context(), ib.Group{MGID: sim.MGID(5000 + n), State: ib.NonMember}))(t)
		}
		for n := range 200 {
			sim.Must(member.Join(t.Context(), sim.Creatable(n)))(t)
		}
		sim.Pass(3 * time.Second)
		require.NoError(t, creator.Close())
		w.ResetLog()
		owner.Kill()
		sim.Pass(time.Second)
		require.LessOrEqual(t, len(w.SentBy(1)), 12)
	})
}

func TestSuccessorThatHasMissedAMoveOfTheSMStillDeletesWhatTheDeadHeld(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		owner := w.Start(1)
		w.Start(1)
		w.StartSM(3, testfabric.Silent, testfabric.NoSMChange)
		sim.Must(owner.Join(t.Context(), sim.Creatable(1)))(t) // only the owner reads the port again
		owner.Kill()
		sim.Pass(time.Minute)
		require.Zero(t, w.JoinState(1, sim.MGID(1)))
	})
}

func TestJoinThatOutlastsAKillAndTwoHandOversIsUndone(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		owner := w.Start(1)
		w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 2 * time.Second})
		_, err := owner.Join(sim.ContextOf(t, time.Millisecond), sim.Creatable(1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		w.SetFaults(testfabric.Faults{})
		w.HandOver(2)
		owner.Kill()
		sim.Pass(500 * time.Millisecond)
		w.HandOver(0)
		sim.Pass(2 * time.Second)
		require.NotZero(t, w.JoinState(1, sim.MGID(1)), "the Set has reached the SM that it was sent to")
		sim.Pass(time.Minute)
		require.Zero(t, w.JoinState(1, sim.MGID(1)))
	})
}
