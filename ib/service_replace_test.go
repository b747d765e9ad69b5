package ib_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

func loaded(load uint32) ib.Service {
	s := store
	s.Data32[0] = load
	return s
}

// loadAt returns the load in the SA's one service.
func loadAt(t *testing.T, f *testfabric.Fabric) uint32 {
	t.Helper()
	require.Len(t, f.Services(), 1)
	return f.Services()[0].Data32[0]
}

// A pair is two processes on node 1 that hold the store.
type pair struct {
	owner, member     *host.Process
	ofOwner, ofMember *ib.Registration
}

func (w *world) holdPair(opts ...ib.Option) pair {
	p := pair{owner: w.start(1, opts...), member: w.start(1, opts...)}
	p.ofOwner = must(p.owner.RegisterService(w.t.Context(), store))(w.t)
	p.ofMember = must(p.member.RegisterService(w.t.Context(), store))(w.t)
	return p
}

func TestReplaceTakesOneSetAndEveryHolderIsTold(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		p := w.holdPair()
		twin := must(p.member.RegisterService(t.Context(), store))(t)
		var told []ib.Service
		var following sync.WaitGroup
		following.Go(func() {
			for u, err := range p.ofOwner.Updates(contextOf(t, time.Second)) {
				if err == nil && assert.Equal(t, ib.Update{Status: ib.Held}, u) {
					told = append(told, p.ofOwner.Service())
				}
			}
		})
		pass(0)
		w.ResetLog()
		next := ib.Service{ID: store.ID, Name: "renamed", PKey: store.PKey, Lease: 4 * time.Second, Data64: [2]uint64{1: 9}}
		require.NoError(t, p.ofMember.Replace(t.Context(), next))
		require.Equal(t, next, twin.Service())
		following.Wait()
		require.Equal(t, []ib.Service{store, next}, told)
		require.Len(t, w.sentBy(1), 1)
		require.Equal(t, ib.Held, twin.State().Status, "a replacement is no restoration")

		for _, c := range []*host.Process{p.owner, p.member, w.start(1)} {
			_, err := c.RegisterService(t.Context(), store)
			require.ErrorIs(t, err, ib.ErrConflict)
			must(c.RegisterService(t.Context(), next))(t)
		}
		for range 100 {
			pass(time.Second)
			require.Equal(t, []ib.Provider{{GID: w.GID(1), Service: next}}, must(p.owner.ServicesByID(t.Context(), store.ID))(t))
		}
	})
}

func TestLatestReplaceOutlivesRenewalRestartAndHandOver(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		p := w.holdPair()
		for load := range uint32(10) {
			require.NoError(t, []*ib.Registration{p.ofMember, p.ofOwner}[load%2].Replace(t.Context(), loaded(load)))
			require.Equal(t, load, loadAt(t, w.Fabric))
		}
		for _, upset := range []func(){func() {}, func() { w.RestartSM() }, p.owner.Kill, func() { w.RestartSM(testfabric.Silent) }} {
			upset()
			pass(10 * time.Minute)
			require.EqualValues(t, 9, loadAt(t, w.Fabric))
			require.Equal(t, loaded(9), p.ofMember.Service())
		}
		require.NoError(t, p.member.Close())
		require.Zero(t, w.Totals())
		require.ErrorIs(t, p.ofMember.Replace(t.Context(), store), ib.ErrClosed)
		require.ErrorIs(t, new(ib.Registration).Replace(t.Context(), store), ib.ErrClosed)
	})
}

func TestRapidReplacementsCoalesce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		p := w.holdPair()
		w.SetFaults(testfabric.Faults{Delay: 50 * time.Millisecond})
		w.ResetLog()
		var calls sync.WaitGroup
		for load := range uint32(1000) {
			calls.Go(func() {
				began := time.Now()
				assert.NoError(t, []*ib.Registration{p.ofMember, p.ofOwner}[load%2].Replace(t.Context(), loaded(load)))
				assert.LessOrEqual(t, time.Since(began), 200*time.Millisecond, "later calls do not keep this one waiting")
			})
			pass(time.Millisecond)
		}
		calls.Wait()
		require.EqualValues(t, 999, loadAt(t, w.Fabric))
		require.LessOrEqual(t, len(w.sentBy(1)), 12)
	})
}

const forbidden = "forbidden"

// A forbiddingPort has the SA refuse a name, as one does whose ServiceKey is wrong, by sending it in a foreign partition.
type forbiddingPort struct{ mad.Port }

type forbiddingTransport struct{ mad.Transport }

func (p forbiddingPort) Register(agent mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(agent)
	return &forbiddingTransport{t}, err
}

func (t *forbiddingTransport) Send(ctx context.Context, p *mad.Packet) error {
	if strings.Contains(string(p.Data), forbidden) {
		const pkeyOffset = 24
		p.Data[sa.DataOffset+pkeyOffset] = 0x81
	}
	return t.Transport.Send(ctx, p)
}

func TestReplaceThatIsInvalidOrRefusedLeavesTheOldRecord(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := must(host.Start(t.Context(), forbiddingPort{w.Port(1)}, w.folders[1].Process()))(t)
		defer c.Close()
		r := must(c.RegisterService(t.Context(), loaded(1)))(t)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		err := r.Replace(ended, loaded(2))
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, ib.ErrPending)
		for _, s := range []ib.Service{{ID: 1}, {ID: store.ID, PKey: 0x8001}, {ID: store.ID, Lease: time.Second}, {ID: store.ID, Name: strings.Repeat("x", 65)}} {
			require.ErrorIs(t, r.Replace(t.Context(), s), ib.ErrInvalid)
		}
		w.folders[1].SetFull(true)
		require.ErrorIs(t, r.Replace(t.Context(), loaded(2)), ib.ErrRunDir)
		w.folders[1].SetFull(false)
		pass(time.Second)
		require.Len(t, w.sentBy(1), 1)

		refused := ib.Service{ID: store.ID, Name: forbidden}
		require.ErrorIs(t, r.Replace(t.Context(), refused), sa.StatusInvalid)
		require.Equal(t, ib.Update{Status: ib.Held}, r.State())

		w.StopSM()
		require.ErrorIs(t, r.Replace(contextOf(t, time.Minute), refused), ib.ErrPending)
		w.RestartSM()
		pass(10 * time.Minute)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
		require.Equal(t, loaded(1), r.Service())
		require.Equal(t, ib.Restored, r.State().Status)
		require.ErrorIs(t, r.State().Err, sa.StatusInvalid, "a refusal that no call was left to hear")
		require.NoError(t, r.Replace(t.Context(), loaded(3)))
		require.NoError(t, r.State().Err)
	})
}

func TestReplaceKeepsTheKeyThatIsNeverReadBack(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		keyed := store
		keyed.Key[0] = 7
		r := must(w.start(1, ib.WithoutSharing()).RegisterService(t.Context(), keyed))(t)
		s := r.Service()
		require.Zero(t, s.Key)
		s.Name = "renamed"
		require.NoError(t, r.Replace(t.Context(), s))
		var sent sa.ServiceRecord
		require.NoError(t, sent.Decode(w.sentBy(1)[1].Record()))
		require.Equal(t, keyed.Key, sent.Key)
	})
}

func TestReplaceInAnOutageGoesAheadEvenIfItsCallerDies(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		p := w.holdPair()
		w.StopSM()
		began := time.Now()
		err := p.ofMember.Replace(t.Context(), loaded(1))
		require.ErrorIs(t, err, ib.ErrPending)
		require.ErrorIs(t, err, ib.ErrNoSA)
		require.Equal(t, 30*time.Second, time.Since(began))
		err = p.ofOwner.Replace(contextOf(t, time.Second), loaded(2))
		require.ErrorIs(t, err, ib.ErrPending)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, store, p.ofMember.Service())

		p.owner.Kill()
		pass(time.Minute)
		w.RestartSM()
		w.ResetLog()
		pass(20 * time.Second)
		require.EqualValues(t, 2, loadAt(t, w.Fabric), "the member's repeat of its earlier call does not win")
		require.Equal(t, loaded(2), p.ofMember.Service())
		require.Equal(t, ib.Update{Status: ib.Restored}, p.ofMember.State())
	})
}

func TestSlowSAIsGivenTimeToAnswerAReplacementOfAShortLease(t *testing.T) {
	for _, pause := range []time.Duration{0, 300 * time.Millisecond, 700 * time.Millisecond} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			s := loaded(1)
			s.Lease = 3 * time.Second
			w.SetFaults(testfabric.Faults{Delay: 600 * time.Millisecond}) // each way, so a round trip is two fifths of the lease
			r := must(w.start(1).RegisterService(t.Context(), s))(t)
			pass(10*time.Second + pause)
			s.Data32[0] = 2
			require.NoError(t, r.Replace(t.Context(), s))
			require.EqualValues(t, 2, loadAt(t, w.Fabric))
		})
	}
}

func TestReplacementThatTheSAIgnoresShowsAsLostOnceTheLeaseIsOver(t *testing.T) {
	isIgnored := func(e testfabric.Entry) bool { return strings.Contains(string(e.Data), "ignored") }
	for _, lease := range []time.Duration{3 * time.Second, ib.DefaultLease} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			s := loaded(1)
			s.Lease = lease
			r := must(w.start(1).RegisterService(t.Context(), s))(t)
			w.SetFaults(testfabric.Faults{Drop: isIgnored})
			require.ErrorIs(t, r.Replace(t.Context(), ib.Service{ID: store.ID, Name: "ignored"}), ib.ErrPending)
			pass(lease)
			require.Empty(t, w.Services())
			require.Equal(t, ib.Lost, r.State().Status)
			require.ErrorIs(t, r.State().Err, sa.ErrIgnored)

			require.NoError(t, r.Replace(contextOf(t, 3*time.Minute), s), "a later call takes its place")
			require.Equal(t, ib.Update{Status: ib.Restored}, r.State())
			require.EqualValues(t, 1, loadAt(t, w.Fabric))
		})
	}
}

func TestLateSetDoesNotUndoAReplaceForGood(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		r := must(w.start(1).RegisterService(t.Context(), store))(t)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
		time.AfterFunc(time.Millisecond, func() { w.SetFaults(testfabric.Faults{}) })
		require.NoError(t, r.Replace(t.Context(), loaded(1)))
		require.NoError(t, r.Replace(t.Context(), loaded(2)))
		pass(6 * time.Second)
		require.EqualValues(t, 1, loadAt(t, w.Fabric), "the first copy has arrived")
		pass(6 * time.Second)
		require.EqualValues(t, 2, loadAt(t, w.Fabric))
	})
}

func TestReplaceUnderWayDoesNotPassToTheNextHolder(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		c := w.start(1)
		r := must(c.RegisterService(t.Context(), loaded(1)))(t)
		w.SetFaults(testfabric.Faults{Delay: 100 * time.Millisecond})
		require.ErrorIs(t, r.Replace(contextOf(t, time.Millisecond), loaded(2)), ib.ErrPending)
		require.NoError(t, ib.UnregisterService(contextOf(t, time.Millisecond), r))
		r = must(c.RegisterService(t.Context(), loaded(1)))(t)
		pass(time.Second)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
		require.Equal(t, loaded(1), r.Service())
	})
}

func (a *actor) offer() *ib.Registration {
	return must(a.RegisterService(a.alive, store))(a.rig.t)
}

func TestMemberThatWasStoppedDuringAReplaceDoesNotUndoIt(t *testing.T) {
	for _, role := range []string{"member", "successor"} {
		inBubble(t, func(t *testing.T, r *rig) {
			first, second, sleeper := r.start(), r.start(), r.start()
			ofSecond, ofSleeper := second.offer(), sleeper.offer()
			sleeper.freezeWhenIdle()
			first.die() // so that the sleeper has no connection on which the news could wait
			pass(time.Second)
			require.NoError(t, ofSecond.Replace(t.Context(), loaded(1)))
			if role == "successor" {
				second.die()
			} else {
				require.NoError(t, ofSecond.Close())
			}
			r.ResetLog()
			sleeper.thaw()
			pass(10 * time.Minute)
			require.Equal(t, loaded(1), ofSleeper.Service())
			require.True(t, ofSleeper.State().Status.Active())
			require.Equal(t, []uint32{1}, slices.Compact(loadsSent(t, r.Fabric)))
		})
	}
}

func loadsSent(t *testing.T, f *testfabric.Fabric) (loads []uint32) {
	for _, e := range f.Log() {
		var record sa.ServiceRecord
		if e.Is(mad.MethodSet, sa.AttrServiceRecord) {
			require.NoError(t, record.Decode(e.Record()))
			loads = append(loads, record.Data32[0])
		}
	}
	return loads
}

func TestOwnerThatDiesAtAnyStepOfAReplaceNeitherLosesNorUndoesIt(t *testing.T) {
	steps := 0
	for struck := true; struck; steps++ {
		inBubble(t, func(t *testing.T, r *rig) {
			owner, caller, bystander := r.start(), r.start(), r.start()
			owner.offer()
			ofCaller, ofBystander := caller.offer(), bystander.offer()
			pass(0)
			owner.doom(steps+1, (*actor).die)
			require.NoError(t, ofCaller.Replace(t.Context(), loaded(1)))
			require.NoError(t, ofBystander.Replace(t.Context(), loaded(2)))
			struck = owner.reprieve() != ""
			pass(time.Minute)
			require.Equal(t, []uint32{0, 1, 2}, slices.Compact(loadsSent(t, r.Fabric)))
			require.Zero(t, r.Count(mad.MethodDelete, sa.AttrServiceRecord))
			require.Equal(t, loaded(2), ofCaller.Service())
		})
	}
	require.Greater(t, steps, 10)
}

func TestOfferIsOnEveryPortAndOneThatIsDownHoldsUpNoOther(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		w.SetLink(1, false)
		began := time.Now()
		o := must(ib.OfferService(t.Context(), store, w.start(1).Client, w.start(2).Client, w.start(3).Client))(t)
		require.Equal(t, 2*time.Second, time.Since(began))
		w.SetLink(2, false)
		require.NoError(t, o.Replace(t.Context(), loaded(1)))
		require.ErrorIs(t, o.Replace(t.Context(), ib.Service{ID: 1}), ib.ErrInvalid)
		pass(time.Minute)
		states := o.States()
		require.Equal(t, []ib.Status{ib.Pending, ib.Lost, ib.Held}, []ib.Status{states[0].Status, states[1].Status, states[2].Status})
		require.ErrorIs(t, states[0].Err, ib.ErrPortDown)

		require.NoError(t, o.Replace(t.Context(), loaded(2)))
		w.SetLink(1, true)
		w.SetLink(2, true)
		pass(afterSpread)
		require.Len(t, w.Services(), 3)
		for _, s := range w.Services() {
			require.EqualValues(t, 2, s.Data32[0])
		}
		require.NoError(t, o.Close())
		require.Zero(t, w.Totals())
		require.ErrorIs(t, o.Replace(t.Context(), store), ib.ErrClosed)
	})
}

func TestReplaceThatWasRefusedDoesNotCostAnOfferItsLatePort(t *testing.T) {
	for _, want := range []error{sa.StatusInvalid, ib.ErrPending} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			var clients []*ib.Client
			for _, node := range []int{1, 2} {
				c := must(host.Start(t.Context(), forbiddingPort{w.Port(node)}, w.folders[node].Process()))(t)
				defer c.Close()
				clients = append(clients, c.Client)
			}
			w.SetLink(2, false)
			o := must(ib.OfferService(t.Context(), store, clients...))(t)
			defer o.Close()
			keyed := loaded(1)
			keyed.Key[0] = 7
			require.NoError(t, o.Replace(t.Context(), keyed))
			w.SetLink(1, !errors.Is(want, ib.ErrPending))
			require.ErrorIs(t, o.Replace(t.Context(), ib.Service{ID: store.ID, Name: forbidden}), want)
			pass(time.Minute)
			w.SetLink(1, true)
			w.SetLink(2, true)
			pass(time.Minute)
			found := must(clients[0].ServicesByID(t.Context(), store.ID))(t)
			require.ElementsMatch(t, []ib.Provider{{GID: w.GID(1), Service: loaded(1)}, {GID: w.GID(2), Service: loaded(1)}}, found)
			must(clients[1].RegisterService(t.Context(), keyed))(t) // another Key would conflict
		})
	}
}

func TestOffersReplaceSaysWhatIsInItsWay(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		o := must(ib.OfferService(t.Context(), store, w.start(1).Client))(t)
		defer o.Close()
		w.SetLink(1, false)
		for _, ctx := range []context.Context{contextOf(t, time.Second), t.Context()} {
			err := o.Replace(ctx, loaded(1))
			require.ErrorIs(t, err, ib.ErrPending)
			require.ErrorIs(t, err, ib.ErrPortDown)
			require.NotErrorIs(t, err, ib.ErrNoSA)
		}
	})
}

func TestOffersReplaceBlamesASilentSAAndNotAnotherPortsTrouble(t *testing.T) {
	for _, other := range []string{"never up", "refused", "down"} {
		simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
			c := must(host.Start(t.Context(), forbiddingPort{w.Port(2)}, w.folders[2].Process()))(t)
			defer c.Close()
			s := store
			if other == "refused" {
				s.Name = forbidden
			}
			w.SetLink(2, other == "down")
			o := must(ib.OfferService(t.Context(), s, w.start(1).Client, c.Client))(t)
			defer o.Close()
			w.SetLink(2, other == "refused")
			pass(time.Minute)
			w.PauseSM()
			err := o.Replace(t.Context(), loaded(1))
			assert.ErrorIs(t, err, ib.ErrPending, other)
			assert.ErrorIs(t, err, ib.ErrNoSA, other)
			assert.NotErrorIs(t, err, sa.StatusInvalid, "nobody has refused these values")
			w.ResumeSM()
		})
	}
}

func TestOfferThatFailsLeavesNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		a, b := w.start(1).Client, w.start(2).Client
		_, err := ib.OfferService(t.Context(), store)
		require.ErrorIs(t, err, ib.ErrInvalid)

		must(b.RegisterService(t.Context(), loaded(1)))(t)
		_, err = ib.OfferService(t.Context(), store, a, b)
		require.ErrorIs(t, err, ib.ErrConflict)
		pass(0)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))

		w.SetLink(1, false)
		for _, ctx := range []context.Context{contextOf(t, time.Second), t.Context()} {
			_, err = ib.OfferService(ctx, store, a)
			require.ErrorIs(t, err, ib.ErrPortDown)
		}
		w.SetLink(1, true)
		pass(time.Minute)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
	})
}
