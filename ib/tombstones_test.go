package ib_test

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
)

func TestSetThatWentUnansweredIsUndoneHoweverBrieflyLaterAgentsRun(t *testing.T) {
	for how, depart := range departures {
		t.Run(how, func(t *testing.T) {
			underEachProfile(t, func(t *testing.T, w *world) {
				first := w.start(1)
				w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				defer cancel()
				_, err := first.RegisterService(ctx, lasting("late"))
				require.ErrorIs(t, err, context.DeadlineExceeded)
				w.SetFaults(testfabric.Faults{})
				pass(3 * time.Second)
				depart(first)

				runBriefly := func() { require.NoError(t, w.start(1).Close()) }
				runBriefly()
				runBriefly()
				pass(3 * time.Second)
				require.Len(t, w.Services(), 1, "the Set has arrived after every Delete")

				for range 3 { // too close together for one of them to wait the matter out
					pass(4 * time.Second)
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
	for how, depart := range departures {
		t.Run(how, func(t *testing.T) {
			underEachProfile(t, func(t *testing.T, w *world) {
				first := w.start(1)
				var lostSet, lostDelete atomic.Bool
				w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool {
					return e.Is(mad.MethodSet, sa.AttrServiceRecord) && lostSet.CompareAndSwap(false, true) ||
						e.Is(mad.MethodDelete, sa.AttrServiceRecord) && lostDelete.CompareAndSwap(false, true)
				}})
				require.NoError(t, must(first.RegisterService(t.Context(), lasting("ours")))(t).Close())
				pass(4 * time.Second)
				depart(first)
				require.Empty(t, w.Services())

				pass(time.Hour)
				requireStrangerIsSpared(t, w)
			})
		})
	}
}

func lasting(name string) ib.Service { return ib.Service{ID: 7, Name: name, Lease: ib.LeaseForever} }

// ours is one service with different values. Only its name shows whose it is.
func ours(load int) ib.Service {
	s := lasting("ours")
	s.Data8[0] = uint8(load)
	return s
}

func TestLateSetOfReplacedValuesIsUndoneOnALaterDay(t *testing.T) {
	for _, standby := range []bool{false, true} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			c := w.start(1)
			w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
			time.AfterFunc(time.Millisecond, func() { w.SetFaults(testfabric.Faults{}) })
			require.NoError(t, must(c.RegisterService(t.Context(), ours(1)))(t).Replace(t.Context(), ours(2)))
			require.NoError(t, c.Close())
			pass(time.Hour)
			require.Len(t, w.Services(), 1, "the first Set has arrived after the Delete")
			if standby {
				w.HandOver(2)
				require.NoError(t, w.start(1).Close())
				w.HandOver(0)
			}
			require.NoError(t, w.start(1).Close())
			require.Empty(t, w.Services(), "standby %t", standby)
		})
	}
}

func TestReplacementThatAnSMTookAsItSteppedDownIsNotRevived(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), ours(1)))(t)
		w.SetFaults(testfabric.Faults{Delay: 10 * time.Millisecond})
		time.AfterFunc(15*time.Millisecond, func() { w.HandOver(2) }) // between the Set and its answer
		require.NoError(t, r.Replace(t.Context(), ours(2)))
		pass(time.Minute)
		require.NoError(t, r.Close())
		pass(time.Minute)
		w.HandOver(0)
		require.Len(t, w.Services(), 1, "revived")
		pass(time.Minute)
		require.Empty(t, w.Services())
	})
}

func TestRenewalUnderWayAtAHandOverDoesNotCostAnotherProgramItsService(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "ours"}))(t)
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
		pass(time.Minute)
		require.NoError(t, c.Close())
		w.HandOver(0)
		requireStrangerIsSpared(t, w)
	})
}

func TestRefusedReplacementDoesNotCostAnotherProgramItsService(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := must(host.Start(t.Context(), forbiddingPort{w.Port(1)}, w.folders[1].Process()))(t)
		require.Error(t, must(c.RegisterService(t.Context(), lasting("ours")))(t).Replace(t.Context(), lasting(forbidden)))
		w.HandOver(2)
		pass(time.Minute)
		require.NoError(t, c.Close())
		w.HandOver(0)
		requireStrangerIsSpared(t, w)
	})
}

func TestValuesThatOnlyTheNextSMGotDoNotCostAnotherProgramItsService(t *testing.T) {
	for how, depart := range departures {
		t.Run(how, func(t *testing.T) {
			simulate(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *world) {
				c := w.start(1)
				r := must(c.RegisterService(t.Context(), ours(1)))(t)
				w.HandOver(2)
				require.NoError(t, r.Close())
				must(c.RegisterService(t.Context(), ours(2)))(t)
				depart(c)
				require.NoError(t, w.start(1).Close())
				w.HandOver(0)
				requireStrangerIsSpared(t, w)
			})
		})
	}
}

// requireStrangerIsSpared has another program take the service's ID before the next agent comes.
func requireStrangerIsSpared(t *testing.T, w *world) {
	t.Helper()
	stranger := w.start(1, ib.WithoutSharing(), ib.WithProbeInterval(0))
	must(stranger.RegisterService(t.Context(), lasting("theirs")))(t)
	require.NoError(t, w.start(1).Close())
	require.Len(t, w.Services(), 1)
}

func TestReleaseThatReachesTheNextSMBeforeTheAgentKnowsOfItIsNotRevived(t *testing.T) {
	for _, registerAgain := range []bool{false, true} {
		for wait := time.Duration(0); wait < 3*time.Second; wait += 250 * time.Millisecond { // wherever the port's next reading falls
			simulate(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *world) {
				c := w.start(1)
				holdTrio(t, c.Client)
				r := must(c.RegisterService(t.Context(), ours(1)))(t)
				pass(wait)
				w.HandOver(2)
				if registerAgain {
					require.NoError(t, r.Close())
					must(c.RegisterService(t.Context(), ours(2)))(t)
				}
				require.NoError(t, c.Close())
				w.HandOver(0)
				require.NoError(t, w.start(1).Close())
				require.Zero(t, w.Totals(), "after %v, registering again %t", wait, registerAgain)
			})
		}
	}
}

func TestServiceIsNotRevivedAfterAHandOverThatOnlyARequestHasSeen(t *testing.T) {
	for name, next := range map[string]func(*testing.T, *world, *host.Process, *ib.Registration){
		"it is replaced there": func(t *testing.T, _ *world, _ *host.Process, r *ib.Registration) {
			require.NoError(t, r.Replace(t.Context(), ours(2)))
		},
		"the owner is killed with a Set still to send": func(t *testing.T, w *world, c *host.Process, r *ib.Registration) {
			w.SetFaults(testfabric.Faults{Delay: 20 * time.Millisecond})
			require.NoError(t, ib.UnregisterService(contextOf(t, time.Millisecond), r))
			time.AfterFunc(time.Millisecond, c.Kill)
			_, err := c.RegisterService(t.Context(), ours(1))
			require.Error(t, err)
			w.SetFaults(testfabric.Faults{})
		},
		"the first SM is back at once": func(t *testing.T, w *world, c *host.Process, _ *ib.Registration) {
			w.HandOver(0)
			pass(5 * time.Second)
			must(c.RegisterService(t.Context(), store))(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testfabric.Config{NoEvents: true}, func(t *testing.T, w *world) {
				c := w.start(1)
				r := must(c.RegisterService(t.Context(), ours(1)))(t)
				w.HandOver(2)
				must(c.Join(t.Context(), creatable(1)))(t)
				next(t, w, c, r)
				w.HandOver(3)
				pass(time.Minute)
				_ = c.Close() // it may have been killed
				require.NoError(t, w.start(1).Close())
				w.HandOver(0)
				require.NoError(t, w.start(1).Close())
				require.Empty(t, w.Services())
			})
		})
	}
}

func TestThirdLastMasterIsRememberedThoughADeleteReachesItFirst(t *testing.T) {
	simulate(t, testfabric.Config{NoEvents: true, Nodes: 5}, func(t *testing.T, w *world) {
		c := w.start(1)
		early := must(c.RegisterService(t.Context(), lasting("early")))(t)
		late := must(c.RegisterService(t.Context(), store))(t)
		for sm := 2; sm < w.Nodes(); sm++ {
			w.HandOver(sm)
			pass(time.Minute)
			require.NoError(t, early.Close())
		}
		w.HandOver(0)
		require.NoError(t, late.Close())
		pass(time.Minute)
		require.Empty(t, w.Services())
	})
}

func TestOwnServiceIsNeverTakenForAnotherPrograms(t *testing.T) {
	for seed := range uint64(300) {
		simulate(t, testfabric.Config{Nodes: 3}, func(t *testing.T, w *world) {
			story := changeValuesAmidLateSets(t, w, rand.New(rand.NewPCG(seed, 0)))
			pass(time.Hour)
			w.start(1)
			for _, sm := range []int{0, 2, 0} {
				w.HandOver(sm)
				pass(time.Minute)
				require.Empty(t, w.Services(), "seed %d, SM on node %d: %q", seed, sm, story)
			}
		})
	}
}

// changeValuesAmidLateSets has one process after another register, replace and release a service while two SMs take
// turns, and says what they did.
func changeValuesAmidLateSets(t *testing.T, w *world, random *rand.Rand) (story []string) {
	var loseDelete atomic.Bool
	faults := testfabric.Faults{Drop: func(e testfabric.Entry) bool {
		return e.Is(mad.MethodDelete, sa.AttrServiceRecord) && loseDelete.Swap(false)
	}}
	w.SetFaults(faults)
	sm := 0
	for range 3 {
		c := w.start(1)
		var held *ib.Registration
		for range random.IntN(4) {
			s := ours(random.IntN(2))
			slow, patience := faults, []time.Duration{2 * time.Millisecond, 2 * time.Second}[random.IntN(2)]
			slow.Delay = time.Duration(random.IntN(2)) * 8 * time.Second
			w.SetFaults(slow)
			time.AfterFunc(time.Millisecond, func() { w.SetFaults(faults) })
			ctx, what := contextOf(t, patience), "register"
			switch {
			case held == nil:
				held, _ = c.RegisterService(ctx, s)
			case random.IntN(2) == 0:
				what, _ = "replace", held.Replace(ctx, s)
			default:
				what, held, _ = "release", nil, ib.UnregisterService(ctx, held)
			}
			story = append(story, fmt.Sprint(what, " ", s.Data8[0], " within ", patience, ", delayed by ", slow.Delay))
			pass(2 * time.Millisecond)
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
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			c := w.start(1)
			must(c.RegisterService(t.Context(), ib.Service{ID: 7, Name: "ours"}))(t)
			pass(time.Hour) // through many renewals
			c.Kill()
			pass(24 * time.Hour)
			require.Empty(t, w.Services(), "the lease has ended")
			must(w.start(1, ib.WithoutSharing()).RegisterService(t.Context(), lasting(name)))(t)
			w.ResetLog()
			require.NoError(t, w.start(1).Close())
			require.Empty(t, w.Log())
		})
	}
}

func TestDeadClientsServiceIsDeletedOnlyIfItStillHasOurName(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		must(c.RegisterService(t.Context(), ours(1)))(t)
		c.Kill()
		requireStrangerIsSpared(t, w)
	})
}

func TestDeadClientsMembershipIsNotDeletedUnderAnotherSM(t *testing.T) {
	for _, lived := range []time.Duration{0, time.Minute} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			c := w.start(1)
			must(c.Join(t.Context(), creatable(1)))(t)
			pass(lived)
			c.Kill()
			w.StartSM(2)
			pass(24 * time.Hour)
			must(w.start(1, ib.WithoutSharing(), ib.WithProbeInterval(0)).Join(t.Context(), creatable(1)))(t)
			require.NoError(t, w.start(1).Close())
			require.Equal(t, ib.FullMember, w.JoinState(1, mgid(1)))
		})
	}
}

func TestSetOnItsWayAtAKillIsUndoneThoughTheSuccessorClosesAtOnce(t *testing.T) {
	for i := range item(3) {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			c := w.start(1)
			w.SetFaults(testfabric.Faults{Delay: 2 * time.Second})
			go i.take(contextOf(t, time.Minute), c.Client) //nolint:errcheck // its process is killed
			pass(time.Millisecond)
			w.SetFaults(testfabric.Faults{})
			c.Kill()
			require.NoError(t, w.start(1).Close())
			pass(time.Hour)
			require.NotZero(t, w.Totals(), "the Set has arrived after the Delete")
			require.NoError(t, w.start(1).Close())
			require.Zero(t, w.Totals())
		})
	}
}

// The Get that looks for the service's name overtakes the Set, so it must not end the matter.
func TestSetThatWaitsInTheSAsQueueAtAKillIsUndone(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		w.SetSAWriteCapacity(1)
		for n := range 30 {
			go w.start(2, ib.WithoutSharing()).Join(contextOf(t, time.Millisecond), creatable(n)) //nolint:errcheck // only its Set matters
		}
		pass(0)
		c := w.start(1)
		go c.RegisterService(contextOf(t, time.Minute), ours(1)) //nolint:errcheck // its process is killed
		pass(time.Millisecond)
		c.Kill()
		w.start(1)
		pass(time.Hour)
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
		for i := range item(2) {
			simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
				port := spoilingPort{w.Port(1), new(atomic.Pointer[func(*mad.Packet)])}
				client := must(host.Start(t.Context(), port, w.folders[1].Process()))(t)
				held := must(i.take(t.Context(), client.Client))(t)
				port.spoil.Store(&c.spoil)
				require.NoError(t, held.Close())
				pass(10 * time.Minute)
				require.Less(t, len(w.sentBy(1)), 150, name)
				require.Equal(t, ib.Released, must(client.AgentStatus(t.Context()))(t).Entries[0].Status, name)
				require.ErrorIs(t, client.Close(), c.want, name)

				require.NotZero(t, w.Totals(), name)
				require.NoError(t, w.start(1).Close())
				require.Zero(t, w.Totals(), name)
			})
		}
	}
}

func TestOwnReleaseWithoutAnAgentDoesNotConflictLater(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		daemon, app, other := w.start(1), w.start(1), w.start(2)
		o := must(ib.OfferService(t.Context(), ib.Service{ID: 1, Name: "old"}, app.Client, other.Client))(t)
		r := must(app.RegisterService(t.Context(), ib.Service{ID: 2, Name: "old"}))(t)
		w.Unplug(1)
		_ = daemon.Close() // as ibsa agent does when its port goes
		pass(5 * time.Second)
		require.NoError(t, errors.Join(o.Close(), r.Close()))

		defer must(ib.OfferService(t.Context(), ib.Service{ID: 1, Name: "new"}, app.Client, other.Client))(t).Close()
		time.AfterFunc(10*time.Second, func() { w.Plug(1) })
		must(app.RegisterService(t.Context(), ib.Service{ID: 2, Name: "new"}))(t)
		pass(time.Hour)
		require.Len(t, w.Services(), 3)
		for _, s := range w.Services() {
			require.Equal(t, "new", s.Name)
		}
	})
}
