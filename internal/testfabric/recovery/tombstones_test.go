package recovery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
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

func TestSetThatWentUnansweredIsUndoneHoweverBrieflyLaterAgentsRun(t *testing.T) {
	for how, depart := range sim.Departures {
		t.Run(how, func(t *testing.T) {
			sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
				first := w.Start(1)
				w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				defer cancel()
				_, err := first.RegisterService(ctx, sim.Lasting("late"))
				require.ErrorIs(t, err, context.DeadlineExceeded)
				w.SetFaults(testfabric.Faults{})
				sim.Pass(3 * time.Second)
				depart(first)

				runBriefly := func() { require.NoError(t, w.Start(1).Close()) }
				runBriefly()
				runBriefly()
				sim.Pass(3 * time.Second)
				require.Len(t, w.Services(), 1, "the Set has arrived after every Delete")

				for range 3 { // too close together for one of them to wait the matter out
					sim.Pass(4 * time.Second)
					runBriefly()
				}
				require.Empty(t, w.Services())
				sent := len(w.Log())
				runBriefly()
				require.Len(t, w.Log(), sent, "the matter is closed")
			})
		})
	}
}

func TestOldDoubtAboutASetSparesAnotherProgramsService(t *testing.T) {
	for how, depart := range sim.Departures {
		t.Run(how, func(t *testing.T) {
			sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
				first := w.Start(1)
				var lostSet, lostDelete atomic.Bool
				w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
					return e.Is(mad.MethodSet, sa.AttrServiceRecord) && lostSet.CompareAndSwap(false, true) ||
						e.Is(mad.MethodDelete, sa.AttrServiceRecord) && lostDelete.CompareAndSwap(false, true)
				}})
				require.NoError(t, sim.Must(first.RegisterService(t.Context(), sim.Lasting("ours")))(t).Close())
				sim.Pass(4 * time.Second)
				depart(first)
				require.Empty(t, w.Services())

				sim.Pass(time.Hour)
				requireStrangerIsSpared(t, w)
			})
		})
	}
}

// ours is one service with different values. Only its name shows whose it is.
func ours(load int) ib.Service {
	s := sim.Lasting("ours")
	s.Data8[0] = uint8(load)
	return s
}

func TestLateSetOfReplacedValuesIsUndoneOnALaterDay(t *testing.T) {
	for _, standby := range []bool{false, true} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
			time.AfterFunc(time.Millisecond, func() { w.SetFaults(testfabric.Faults{}) })
			require.NoError(t, sim.Must(c.RegisterService(t.Context(), ours(1)))(t).Replace(t.Context(), ours(2)))
			require.NoError(t, c.Close())
			sim.Pass(time.Hour)
			require.Len(t, w.Services(), 1, "the first Set has arrived after the Delete")
			if standby {
				w.HandOver(2)
				require.NoError(t, w.Start(1).Close())
				w.HandOver(0)
			}
			require.NoError(t, w.Start(1).Close())
			require.Empty(t, w.Services(), "standby %t", standby)
		})
	}
}

func TestReplacementThatAnSMTookAsItSteppedDownIsNotRevived(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), ours(1)))(t)
		w.SetFaults(testfabric.Faults{Delay: 10 * time.Millisecond})
		time.AfterFunc(15*time.Millisecond, func() { w.HandOver(2) }) // between the Set and its answer
		require.NoError(t, r.Replace(t.Context(), ours(2)))
		sim.Pass(time.Minute)
		require.NoError(t, r.Close())
		sim.Pass(time.Minute)
		w.HandOver(0)
		require.Len(t, w.Services(), 1, "revived")
		sim.Pass(time.Minute)
		require.Empty(t, w.Services())
	})
}

func TestRenewalUnderWayAtAHandOverDoesNotCostAnotherProgramItsService(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "ours"}))(t)
		renewing := make(chan struct{})
		signal := sync.OnceFunc(func() { close(renewing) })
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
			if !e.Is(mad.MethodSet, sa.AttrServiceRecord) {
				return false
			}
			signal()
			return true
		}})
		<-renewing
		w.SetFaults(testfabric.Faults{})
		w.HandOver(2)
		sim.Pass(time.Minute)
		require.NoError(t, c.Close())
		w.HandOver(0)
		requireStrangerIsSpared(t, w)
	})
}

func TestRefusedReplacementDoesNotCostAnotherProgramItsService(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := sim.Must(host.Start(t.Context(), sim.ForbiddingPort{Port: w.Port(1)}, w.Folders[1].Process()))(t)
		require.Error(t, sim.Must(c.RegisterService(t.Context(), sim.Lasting("ours")))(t).Replace(t.Context(), sim.Lasting(sim.Forbidden)))
		w.HandOver(2)
		sim.Pass(time.Minute)
		require.NoError(t, c.Close())
		w.HandOver(0)
		requireStrangerIsSpared(t, w)
	})
}

func TestValuesThatOnlyTheNextSMGotDoNotCostAnotherProgramItsService(t *testing.T) {
	for how, depart := range sim.Departures {
		t.Run(how, func(t *testing.T) {
			sim.Run(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				r := sim.Must(c.RegisterService(t.Context(), ours(1)))(t)
				w.HandOver(2)
				require.NoError(t, r.Close())
				sim.Must(c.RegisterService(t.Context(), ours(2)))(t)
				depart(c)
				require.NoError(t, w.Start(1).Close())
				w.HandOver(0)
				requireStrangerIsSpared(t, w)
			})
		})
	}
}

// requireStrangerIsSpared has another program take the service's ID before the next agent comes.
func requireStrangerIsSpared(t *testing.T, w *sim.World) {
	t.Helper()
	stranger := w.Start(1, ib.WithoutSharing(), ib.WithProbeInterval(0))
	sim.Must(stranger.RegisterService(t.Context(), sim.Lasting("theirs")))(t)
	require.NoError(t, w.Start(1).Close())
	require.Len(t, w.Services(), 1)
}

func TestReleaseThatReachesTheNextSMBeforeTheAgentKnowsOfItIsNotRevived(t *testing.T) {
	for _, registerAgain := range []bool{false, true} {
		for wait := time.Duration(0); wait < 3*time.Second; wait += 250 * time.Millisecond { // wherever the port's next reading falls
			sim.Run(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				sim.HoldTrio(t, c.Client)
				r := sim.Must(c.RegisterService(t.Context(), ours(1)))(t)
				sim.Pass(wait)
				w.HandOver(2)
				if registerAgain {
					require.NoError(t, r.Close())
					sim.Must(c.RegisterService(t.Context(), ours(2)))(t)
				}
				require.NoError(t, c.Close())
				w.HandOver(0)
				require.NoError(t, w.Start(1).Close())
				require.Zero(t, w.Totals(), "after %v, registering again %t", wait, registerAgain)
			})
		}
	}
}

func TestServiceIsNotRevivedAfterAHandOverThatOnlyARequestHasSeen(t *testing.T) {
	for name, next := range map[string]func(*testing.T, *sim.World, *host.Process, *ib.Registration){
		"it is replaced there": func(t *testing.T, _ *sim.World, _ *host.Process, r *ib.Registration) {
			require.NoError(t, r.Replace(t.Context(), ours(2)))
		},
		"the owner is killed with a Set still to send": func(t *testing.T, w *sim.World, c *host.Process, r *ib.Registration) {
			w.SetFaults(testfabric.Faults{Delay: 20 * time.Millisecond})
			require.NoError(t, ib.UnregisterService(sim.ContextOf(t, time.Millisecond), r))
			time.AfterFunc(time.Millisecond, c.Kill)
			_, err := c.RegisterService(t.Context(), ours(1))
			require.Error(t, err)
			w.SetFaults(testfabric.Faults{})
		},
		"the first SM is back at once": func(t *testing.T, w *sim.World, c *host.Process, _ *ib.Registration) {
			w.HandOver(0)
			sim.Pass(5 * time.Second)
			sim.Must(c.RegisterService(t.Context(), sim.Store))(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				r := sim.Must(c.RegisterService(t.Context(), ours(1)))(t)
				w.HandOver(2)
				sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
				next(t, w, c, r)
				w.HandOver(3)
				sim.Pass(time.Minute)
				_ = c.Close() // it may have been killed
				require.NoError(t, w.Start(1).Close())
				w.HandOver(0)
				require.NoError(t, w.Start(1).Close())
				require.Empty(t, w.Services())
			})
		})
	}
}

func TestThirdLastMasterIsRememberedThoughADeleteReachesItFirst(t *testing.T) {
	sim.Run(t, testfabric.Config{NoEvents: true, Nodes: 5}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		early := sim.Must(c.RegisterService(t.Context(), sim.Lasting("early")))(t)
		late := sim.Must(c.RegisterService(t.Context(), sim.Store))(t)
		for sm := 2; sm < w.Nodes(); sm++ {
			w.HandOver(sm)
			sim.Pass(time.Minute)
			require.NoError(t, early.Close())
		}
		w.HandOver(0)
		require.NoError(t, late.Close())
		sim.Pass(time.Minute)
		require.Empty(t, w.Services())
	})
}

func TestOwnServiceIsNeverTakenForAnotherPrograms(t *testing.T) {
	for seed := range uint64(300) {
		sim.Run(t, testfabric.Config{Nodes: 3}, func(t *testing.T, w *sim.World) {
			story := changeValuesAmidLateSets(t, w, rand.New(rand.NewPCG(seed, 0)))
			sim.Pass(time.Hour)
			w.Start(1)
			for _, sm := range []int{0, 2, 0} {
				w.HandOver(sm)
				sim.Pass(time.Minute)
				require.Empty(t, w.Services(), "seed %d, SM on node %d: %q", seed, sm, story)
			}
		})
	}
}

// changeValuesAmidLateSets has one process after another register, replace and release a service while two SMs take
// turns, and says what they did.
func changeValuesAmidLateSets(t *testing.T, w *sim.World, random *rand.Rand) (story []string) {
	var loseDelete atomic.Bool
	faults := testfabric.Faults{Drop: func(e testfabric.Entry) bool {
		return e.Is(mad.MethodDelete, sa.AttrServiceRecord) && loseDelete.Swap(false)
	}}
	w.SetFaults(faults)
	sm := 0
	for range 3 {
		c := w.Start(1)
		var held *ib.Registration
		for range random.IntN(4) {
			s := ours(random.IntN(2))
			slow, patience := faults, []time.Duration{2 * time.Millisecond, 2 * time.Second}[random.IntN(2)]
			slow.Delay = time.Duration(random.IntN(2)) * 8 * time.Second
			w.SetFaults(slow)
			time.AfterFunc(time.Millisecond, func() { w.SetFaults(faults) })
			ctx, what := sim.ContextOf(t, patience), "register"
			switch {
			case held == nil:
				held, _ = c.RegisterService(ctx, s)
			case random.IntN(2) == 0:
				what, _ = "replace", held.Replace(ctx, s)
			default:
				what, held, _ = "release", nil, ib.UnregisterService(ctx, held)
			}
			story = append(story, fmt.Sprint(what, " ", s.Data8[0], " within ", patience, ", delayed by ", slow.Delay))
			sim.Pass(2 * time.Millisecond)
			if random.IntN(4) == 0 {
				sm = 2 - sm
				story = append(story, "hand-over")
				w.HandOver(sm)
			}
		}
		if random.IntN(2) == 0 {
			story = append(story, "kill")
			c.Kill()
			loseDelete.Store(random.IntN(2) == 0)
		} else {
			story = append(story, fmt.Sprint("close: ", c.Close()))
		}
	}
	return story
}

func TestDeadClientsServiceIsNotDeletedOnceItsLeaseIsOver(t *testing.T) {
	for _, name := range []string{"theirs", "ours"} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "ours"}))(t)
			sim.Pass(time.Hour) // through many renewals
			c.Kill()
			sim.Pass(24 * time.Hour)
			require.Empty(t, w.Services(), "the lease has ended")
			sim.Must(w.Start(1, ib.WithoutSharing()).RegisterService(t.Context(), sim.Lasting(name)))(t)
			w.ResetLog()
			require.NoError(t, w.Start(1).Close())
			require.Empty(t, w.Log())
		})
	}
}

func TestDeadClientsServiceIsDeletedOnlyIfItStillHasOurName(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.RegisterService(t.Context(), ours(1)))(t)
		c.Kill()
		requireStrangerIsSpared(t, w)
	})
}

func TestDeadClientsMembershipIsNotDeletedUnderAnotherSM(t *testing.T) {
	for _, lived := range []time.Duration{0, time.Minute} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
			sim.Pass(lived)
			c.Kill()
			w.StartSM(2)
			sim.Pass(24 * time.Hour)
			sim.Must(w.Start(1, ib.WithoutSharing(), ib.WithProbeInterval(0)).Join(t.Context(), sim.Creatable(1)))(t)
			require.NoError(t, w.Start(1).Close())
			require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1)))
		})
	}
}

func TestSetOnItsWayAtAKillIsUndoneThoughTheSuccessorClosesAtOnce(t *testing.T) {
	for i := range sim.Item(3) {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			w.SetFaults(testfabric.Faults{Delay: 2 * time.Second})
			go i.Take(sim.ContextOf(t, time.Minute), c.Client) //nolint:errcheck // its process is killed
			sim.Pass(time.Millisecond)
			w.SetFaults(testfabric.Faults{})
			c.Kill()
			require.NoError(t, w.Start(1).Close())
			sim.Pass(time.Hour)
			require.NotZero(t, w.Totals(), "the Set has arrived after the Delete")
			require.NoError(t, w.Start(1).Close())
			require.Zero(t, w.Totals())
		})
	}
}

// The Get that looks for the service's name overtakes the Set, so it must not end the matter.
func TestSetThatWaitsInTheSAsQueueAtAKillIsUndone(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		w.SetSAWriteCapacity(1)
		for n := range 30 {
			go w.Start(2, ib.WithoutSharing()).Join(sim.ContextOf(t, time.Millisecond), sim.Creatable(n)) //nolint:errcheck // only its Set matters
		}
		sim.Pass(0)
		c := w.Start(1)
		go c.RegisterService(sim.ContextOf(t, time.Minute), ours(1)) //nolint:errcheck // its process is killed
		sim.Pass(time.Millisecond)
		c.Kill()
		w.Start(1)
		sim.Pass(time.Hour)
		require.Empty(t, w.Services())
	})
}

// A spoilingPort changes the answers to Deletes, which it keeps from the SA.
type spoilingPort struct {
	mad.Port
	spoil *atomic.Pointer[func(answer *mad.Packet)]
}

type spoilingTransport struct {
	mad.Transport
	port spoilingPort
}

func (p spoilingPort) Register(agent mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(agent)
	return &spoilingTransport{t, p}, err
}

const methodOffset = 3

func (t *spoilingTransport) Send(ctx context.Context, p *mad.Packet) error {
	if t.port.spoil.Load() != nil && mad.Method(p.Data[methodOffset]) == mad.MethodDelete {
		other := *p
		other.Data = slices.Clone(p.Data)
		other.Data[sa.DataOffset+7]++ // another record's
		p = &other
	}
	return t.Transport.Send(ctx, p)
}

func (t *spoilingTransport) Recv(ctx context.Context, p *mad.Packet) error {
	err := t.Transport.Recv(ctx, p)
	if spoil := t.port.spoil.Load(); err == nil && spoil != nil && mad.Method(p.Data[methodOffset]) == mad.MethodDelete.Response() {
		(*spoil)(p)
	}
	return err
}

func TestDeleteThatIsRefusedOrGarbledDoesNotCountAsDone(t *testing.T) {
	const statusOffset, denied = 4, 7
	for name, c := range map[string]struct {
		spoil func(*mad.Packet)
		want  error
	}{
		"refused": {func(p *mad.Packet) { p.Data[statusOffset] = denied }, mad.Status(denied << 8)},
		"garbled": {func(p *mad.Packet) { p.Data[statusOffset], p.Data = 0, p.Data[:mad.HeaderSize+1] }, ib.ErrNoSA},
	} {
		for i := range sim.Item(2) {
			sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
				port := spoilingPort{w.Port(1), new(atomic.Pointer[func(*mad.Packet)])}
				client := sim.Must(host.Start(t.Context(), port, w.Folders[1].Process()))(t)
				held := sim.Must(i.Take(t.Context(), client.Client))(t)
				port.spoil.Store(&c.spoil)
				require.NoError(t, held.Close())
				sim.Pass(10 * time.Minute)
				require.Less(t, len(w.SentBy(1)), 150, name)
				require.Equal(t, ib.Released, sim.Must(client.AgentStatus(t.Context()))(t).Entries[0].Status, name)
				require.ErrorIs(t, client.Close(), c.want, name)

				require.NotZero(t, w.Totals(), name)
				require.NoError(t, w.Start(1).Close())
				require.Zero(t, w.Totals(), name)
			})
		}
	}
}

func TestOwnReleaseWithoutAnAgentDoesNotConflictLater(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		daemon, app, other := w.Start(1), w.Start(1), w.Start(2)
		o := sim.Must(ib.OfferService(t.Context(), ib.Service{ID: 1, Name: "old"}, app.Client, other.Client))(t)
		r := sim.Must(app.RegisterService(t.Context(), ib.Service{ID: 2, Name: "old"}))(t)
		w.Unplug(1)
		_ = daemon.Close() // as ibsa agent does when its port goes
		sim.Pass(5 * time.Second)
		require.NoError(t, errors.Join(o.Close(), r.Close()))

		defer sim.Must(ib.OfferService(t.Context(), ib.Service{ID: 1, Name: "new"}, app.Client, other.Client))(t).Close()
		time.AfterFunc(10*time.Second, func() { w.Plug(1) })
		sim.Must(app.RegisterService(t.Context(), ib.Service{ID: 2, Name: "new"}))(t)
		sim.Pass(time.Hour)
		require.Len(t, w.Services(), 3)
		for _, s := range w.Services() {
			require.Equal(t, "new", s.Name)
		}
	})
}
