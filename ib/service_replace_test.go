package ib_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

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

func holdPair(w *sim.World, opts ...ib.Option) pair {
	p := pair{owner: w.Start(1, opts...), member: w.Start(1, opts...)}
	p.ofOwner = sim.Must(p.owner.RegisterService(w.T.Context(), sim.Store))(w.T)
	p.ofMember = sim.Must(p.member.RegisterService(w.T.Context(), sim.Store))(w.T)
	return p
}

func TestReplaceTakesOneSetAndEveryHolderIsTold(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		p := holdPair(w)
		twin := sim.Must(p.member.RegisterService(t.Context(), sim.Store))(t)
		var told []ib.Service
		var following sync.WaitGroup
		following.Go(func() {
			for u, err := range p.ofOwner.Updates(sim.ContextOf(t, time.Second)) {
				if err == nil && assert.Equal(t, ib.Update{Status: ib.Held}, u) {
					told = append(told, p.ofOwner.Service())
				}
			}
		})
		sim.Pass(0)
		w.ResetLog()
		next := ib.Service{ID: sim.Store.ID, Name: "renamed", PKey: sim.Store.PKey, Lease: 4 * time.Second, Data64: [2]uint64{1: 9}}
		require.NoError(t, p.ofMember.Replace(t.Context(), next))
		require.Equal(t, next, twin.Service())
		following.Wait()
		require.Equal(t, []ib.Service{sim.Store, next}, told)
		require.Len(t, w.SentBy(1), 1)
		require.Equal(t, ib.Held, twin.State().Status, "a replacement is no restoration")

		for _, c := range []*host.Process{p.owner, p.member, w.Start(1)} {
			_, err := c.RegisterService(t.Context(), sim.Store)
			require.ErrorIs(t, err, ib.ErrConflict)
			sim.Must(c.RegisterService(t.Context(), next))(t)
		}
		for range 100 {
			sim.Pass(time.Second)
			require.Equal(t, []ib.Provider{{GID: w.GID(1), Service: next}}, sim.Must(p.owner.ServicesByID(t.Context(), sim.Store.ID))(t))
		}
	})
}

func TestLatestReplaceOutlivesRenewalRestartAndHandOver(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		p := holdPair(w)
		for load := range uint32(10) {
			require.NoError(t, []*ib.Registration{p.ofMember, p.ofOwner}[load%2].Replace(t.Context(), sim.Loaded(load)))
			require.Equal(t, load, loadAt(t, w.Fabric))
		}
		for _, upset := range []func(){func() {}, func() { w.RestartSM() }, p.owner.Kill, func() { w.RestartSM(testfabric.Silent) }} {
			upset()
			sim.Pass(10 * time.Minute)
			require.EqualValues(t, 9, loadAt(t, w.Fabric))
			require.Equal(t, sim.Loaded(9), p.ofMember.Service())
		}
		require.NoError(t, p.member.Close())
		require.Zero(t, w.Totals())
		require.ErrorIs(t, p.ofMember.Replace(t.Context(), sim.Store), ib.ErrClosed)
		require.ErrorIs(t, new(ib.Registration).Replace(t.Context(), sim.Store), ib.ErrClosed)
	})
}

func TestRapidReplacementsCoalesce(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		p := holdPair(w)
		w.SetFaults(testfabric.Faults{Delay: 50 * time.Millisecond})
		w.ResetLog()
		var calls sync.WaitGroup
		for load := range uint32(1000) {
			calls.Go(func() {
				began := time.Now()
				assert.NoError(t, []*ib.Registration{p.ofMember, p.ofOwner}[load%2].Replace(t.Context(), sim.Loaded(load)))
				assert.LessOrEqual(t, time.Since(began), 200*time.Millisecond, "later calls do not keep this one waiting")
			})
			sim.Pass(time.Millisecond)
		}
		calls.Wait()
		require.EqualValues(t, 999, loadAt(t, w.Fabric))
		require.LessOrEqual(t, len(w.SentBy(1)), 12)
	})
}

func TestReplaceThatIsInvalidOrRefusedLeavesTheOldRecord(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := sim.Must(host.Start(t.Context(), sim.ForbiddingPort{Port: w.Port(1)}, w.Folders[1].Process()))(t)
		defer c.Close()
		r := sim.Must(c.RegisterService(t.Context(), sim.Loaded(1)))(t)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		err := r.Replace(ended, sim.Loaded(2))
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, ib.ErrPending)
		for _, s := range []ib.Service{{ID: 1}, {ID: sim.Store.ID, PKey: 0x8001}, {ID: sim.Store.ID, Lease: time.Second}, {ID: sim.Store.ID, Name: strings.Repeat("x", 65)}} {
			require.ErrorIs(t, r.Replace(t.Context(), s), ib.ErrInvalid)
		}
		w.Folders[1].SetFull(true)
		require.ErrorIs(t, r.Replace(t.Context(), sim.Loaded(2)), ib.ErrRunDir)
		w.Folders[1].SetFull(false)
		sim.Pass(time.Second)
		require.Len(t, w.SentBy(1), 1)

		refused := ib.Service{ID: sim.Store.ID, Name: sim.Forbidden}
		require.ErrorIs(t, r.Replace(t.Context(), refused), sa.StatusInvalid)
		require.Equal(t, ib.Update{Status: ib.Held}, r.State())

		w.StopSM()
		require.ErrorIs(t, r.Replace(sim.ContextOf(t, time.Minute), refused), ib.ErrPending)
		w.RestartSM()
		sim.Pass(10 * time.Minute)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
		require.Equal(t, sim.Loaded(1), r.Service())
		require.Equal(t, ib.Restored, r.State().Status)
		require.ErrorIs(t, r.State().Err, sa.StatusInvalid, "a refusal that no call was left to hear")
		require.NoError(t, r.Replace(t.Context(), sim.Loaded(3)))
		require.NoError(t, r.State().Err)
	})
}

func TestReplaceKeepsTheKeyThatIsNeverReadBack(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		keyed := sim.Store
		keyed.Key[0] = 7
		r := sim.Must(w.Start(1, ib.WithoutSharing()).RegisterService(t.Context(), keyed))(t)
		s := r.Service()
		require.Zero(t, s.Key)
		s.Name = "renamed"
		require.NoError(t, r.Replace(t.Context(), s))
		var sent sa.ServiceRecord
		require.NoError(t, sent.Decode(w.SentBy(1)[1].Record()))
		require.Equal(t, keyed.Key, sent.Key)
	})
}

func TestReplaceInAnOutageGoesAheadEvenIfItsCallerDies(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		p := holdPair(w)
		w.StopSM()
		began := time.Now()
		err := p.ofMember.Replace(t.Context(), sim.Loaded(1))
		require.ErrorIs(t, err, ib.ErrPending)
		require.ErrorIs(t, err, ib.ErrNoSA)
		require.Equal(t, 30*time.Second, time.Since(began))
		err = p.ofOwner.Replace(sim.ContextOf(t, time.Second), sim.Loaded(2))
		require.ErrorIs(t, err, ib.ErrPending)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, sim.Store, p.ofMember.Service())

		p.owner.Kill()
		sim.Pass(time.Minute)
		w.RestartSM()
		w.ResetLog()
		sim.Pass(20 * time.Second)
		require.EqualValues(t, 2, loadAt(t, w.Fabric), "the member's repeat of its earlier call does not win")
		require.Equal(t, sim.Loaded(2), p.ofMember.Service())
		require.Equal(t, ib.Update{Status: ib.Restored}, p.ofMember.State())
	})
}

func TestSlowSAIsGivenTimeToAnswerAReplacementOfAShortLease(t *testing.T) {
	for _, pause := range []time.Duration{0, 300 * time.Millisecond, 700 * time.Millisecond} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			s := sim.Loaded(1)
			s.Lease = 3 * time.Second
			w.SetFaults(testfabric.Faults{Delay: 600 * time.Millisecond}) // each way, so a round trip is two fifths of the lease
			r := sim.Must(w.Start(1).RegisterService(t.Context(), s))(t)
			sim.Pass(10*time.Second + pause)
			s.Data32[0] = 2
			require.NoError(t, r.Replace(t.Context(), s))
			require.EqualValues(t, 2, loadAt(t, w.Fabric))
		})
	}
}

func TestReplacementThatTheSAIgnoresShowsAsLostOnceTheLeaseIsOver(t *testing.T) {
	isIgnored := func(e testfabric.Entry) bool { return strings.Contains(string(e.Data), "ignored") }
	for _, lease := range []time.Duration{3 * time.Second, ib.DefaultLease} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			s := sim.Loaded(1)
			s.Lease = lease
			r := sim.Must(w.Start(1).RegisterService(t.Context(), s))(t)
			w.SetFaults(testfabric.Faults{Drop: isIgnored})
			require.ErrorIs(t, r.Replace(t.Context(), ib.Service{ID: sim.Store.ID, Name: "ignored"}), ib.ErrPending)
			sim.Pass(lease)
			require.Empty(t, w.Services())
			require.Equal(t, ib.Lost, r.State().Status)
			require.ErrorIs(t, r.State().Err, sa.ErrIgnored)

			require.NoError(t, r.Replace(sim.ContextOf(t, 3*time.Minute), s), "a later call takes its place")
			require.Equal(t, ib.Update{Status: ib.Restored}, r.State())
			require.EqualValues(t, 1, loadAt(t, w.Fabric))
		})
	}
}

func TestLateSetDoesNotUndoAReplaceForGood(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		r := sim.Must(w.Start(1).RegisterService(t.Context(), sim.Store))(t)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
		time.AfterFunc(time.Millisecond, func() { w.SetFaults(testfabric.Faults{}) })
		require.NoError(t, r.Replace(t.Context(), sim.Loaded(1)))
		require.NoError(t, r.Replace(t.Context(), sim.Loaded(2)))
		sim.Pass(6 * time.Second)
		require.EqualValues(t, 1, loadAt(t, w.Fabric), "the first copy has arrived")
		sim.Pass(6 * time.Second)
		require.EqualValues(t, 2, loadAt(t, w.Fabric))
	})
}

func TestReplaceUnderWayDoesNotPassToTheNextHolder(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		r := sim.Must(c.RegisterService(t.Context(), sim.Loaded(1)))(t)
		w.SetFaults(testfabric.Faults{Delay: 100 * time.Millisecond})
		require.ErrorIs(t, r.Replace(sim.ContextOf(t, time.Millisecond), sim.Loaded(2)), ib.ErrPending)
		require.NoError(t, ib.UnregisterService(sim.ContextOf(t, time.Millisecond), r))
		r = sim.Must(c.RegisterService(t.Context(), sim.Loaded(1)))(t)
		sim.Pass(time.Second)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
		require.Equal(t, sim.Loaded(1), r.Service())
	})
}

func TestOfferIsOnEveryPortAndOneThatIsDownHoldsUpNoOther(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		w.SetLink(1, false)
		began := time.Now()
		o := sim.Must(ib.OfferService(t.Context(), sim.Store, w.Start(1).Client, w.Start(2).Client, w.Start(3).Client))(t)
		require.Equal(t, 2*time.Second, time.Since(began))
		w.SetLink(2, false)
		require.NoError(t, o.Replace(t.Context(), sim.Loaded(1)))
		require.ErrorIs(t, o.Replace(t.Context(), ib.Service{ID: 1}), ib.ErrInvalid)
		sim.Pass(time.Minute)
		states := o.States()
		require.Equal(t, []ib.Status{ib.Pending, ib.Lost, ib.Held}, []ib.Status{states[0].Status, states[1].Status, states[2].Status})
		require.ErrorIs(t, states[0].Err, ib.ErrPortDown)

		require.NoError(t, o.Replace(t.Context(), sim.Loaded(2)))
		w.SetLink(1, true)
		w.SetLink(2, true)
		sim.Pass(sim.AfterSpread)
		require.Len(t, w.Services(), 3)
		for _, s := range w.Services() {
			require.EqualValues(t, 2, s.Data32[0])
		}
		require.NoError(t, o.Close())
		require.Zero(t, w.Totals())
		require.ErrorIs(t, o.Replace(t.Context(), sim.Store), ib.ErrClosed)
	})
}

func TestReplaceThatWasRefusedDoesNotCostAnOfferItsLatePort(t *testing.T) {
	for _, want := range []error{sa.StatusInvalid, ib.ErrPending} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			var clients []*ib.Client
			for _, node := range []int{1, 2} {
				c := sim.Must(host.Start(t.Context(), sim.ForbiddingPort{Port: w.Port(node)}, w.Folders[node].Process()))(t)
				defer c.Close()
				clients = append(clients, c.Client)
			}
			w.SetLink(2, false)
			o := sim.Must(ib.OfferService(t.Context(), sim.Store, clients...))(t)
			defer o.Close()
			keyed := sim.Loaded(1)
			keyed.Key[0] = 7
			require.NoError(t, o.Replace(t.Context(), keyed))
			w.SetLink(1, !errors.Is(want, ib.ErrPending))
			require.ErrorIs(t, o.Replace(t.Context(), ib.Service{ID: sim.Store.ID, Name: sim.Forbidden}), want)
			sim.Pass(time.Minute)
			w.SetLink(1, true)
			w.SetLink(2, true)
			sim.Pass(time.Minute)
			found := sim.Must(clients[0].ServicesByID(t.Context(), sim.Store.ID))(t)
			require.ElementsMatch(t, []ib.Provider{{GID: w.GID(1), Service: sim.Loaded(1)}, {GID: w.GID(2), Service: sim.Loaded(1)}}, found)
			sim.Must(clients[1].RegisterService(t.Context(), keyed))(t) // another Key would conflict
		})
	}
}

func TestOffersReplaceSaysWhatIsInItsWay(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		o := sim.Must(ib.OfferService(t.Context(), sim.Store, w.Start(1).Client))(t)
		defer o.Close()
		w.SetLink(1, false)
		for _, ctx := range []context.Context{sim.ContextOf(t, time.Second), t.Context()} {
			err := o.Replace(ctx, sim.Loaded(1))
			require.ErrorIs(t, err, ib.ErrPending)
			require.ErrorIs(t, err, ib.ErrPortDown)
			require.NotErrorIs(t, err, ib.ErrNoSA)
		}
	})
}

func TestOffersReplaceBlamesASilentSAAndNotAnotherPortsTrouble(t *testing.T) {
	for _, other := range []string{"never up", "refused", "down"} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := sim.Must(host.Start(t.Context(), sim.ForbiddingPort{Port: w.Port(2)}, w.Folders[2].Process()))(t)
			defer c.Close()
			s := sim.Store
			if other == "refused" {
				s.Name = sim.Forbidden
			}
			w.SetLink(2, other == "down")
			o := sim.Must(ib.OfferService(t.Context(), s, w.Start(1).Client, c.Client))(t)
			defer o.Close()
			w.SetLink(2, other == "refused")
			sim.Pass(time.Minute)
			w.PauseSM()
			err := o.Replace(t.Context(), sim.Loaded(1))
			assert.ErrorIs(t, err, ib.ErrPending, other)
			assert.ErrorIs(t, err, ib.ErrNoSA, other)
			assert.NotErrorIs(t, err, sa.StatusInvalid, "nobody has refused these values")
			w.ResumeSM()
		})
	}
}

func TestOfferThatFailsLeavesNothing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		a, b := w.Start(1).Client, w.Start(2).Client
		_, err := ib.OfferService(t.Context(), sim.Store)
		require.ErrorIs(t, err, ib.ErrInvalid)

		sim.Must(b.RegisterService(t.Context(), sim.Loaded(1)))(t)
		_, err = ib.OfferService(t.Context(), sim.Store, a, b)
		require.ErrorIs(t, err, ib.ErrConflict)
		sim.Pass(0)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))

		w.SetLink(1, false)
		for _, ctx := range []context.Context{sim.ContextOf(t, time.Second), t.Context()} {
			_, err = ib.OfferService(ctx, sim.Store, a)
			require.ErrorIs(t, err, ib.ErrPortDown)
		}
		w.SetLink(1, true)
		sim.Pass(time.Minute)
		require.EqualValues(t, 1, loadAt(t, w.Fabric))
	})
}
