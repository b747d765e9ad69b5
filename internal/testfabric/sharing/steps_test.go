package sharing

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// A play is a stretch of the protocol. It calls doom where its victim's steps start to count. A witness holds items
// 0, 1 and 2 throughout.
type play func(r *rig, victim *actor, doom func()) (witness *actor)

var plays = map[string]play{
	"first owner": func(r *rig, victim *actor, doom func()) *actor {
		doom()
		victim.open()
		victim.take(0, 2, 3, 4, 5)
		return r.start(0, 1, 2)
	},
	"owner": func(r *rig, victim *actor, doom func()) *actor {
		victim.open()
		victim.take(0, 1, 2)
		doom()
		witness := r.start(0, 1, 2, 6, 7, 8)
		r.fenced.Store(true)
		victim.take(3, 4, 5)
		witness.release(6, 7, 8)
		victim.release(0, 3)
		r.start(9).die()
		r.notify(2)
		time.Sleep(10 * time.Millisecond)
		victim.exit()
		return witness
	},
	"owner with an early member": func(r *rig, victim *actor, doom func()) *actor {
		victim.open()
		witness := r.start(0, 1)
		doom()
		witness.take(2)
		return witness
	},
	"member": func(r *rig, victim *actor, doom func()) *actor {
		witness := r.start(0, 1, 2)
		doom()
		victim.open()
		victim.take(0, 1, 2, 3, 4, 5)
		victim.release(0, 3)
		victim.exit()
		return witness
	},
	"successor": func(r *rig, victim *actor, doom func()) *actor {
		first := r.start(0, 1, 2, 6, 7, 8)
		victim.open()
		victim.take(0, 3, 4, 5)
		witness := r.start(0, 1, 2)
		witness.freeze() // so that it loses the election
		r.unfenced.Store(true)
		doom()
		first.die()
		time.Sleep(10 * time.Millisecond)
		witness.thaw()
		time.Sleep(100 * time.Millisecond)
		return witness
	},
	"usurper": func(r *rig, victim *actor, doom func()) *actor {
		witness := r.start(0, 1, 2)
		doom()
		victim.open(ib.WithOwnership())
		victim.take(0, 3)
		return witness
	},
	"owner in recovery": func(r *rig, victim *actor, doom func()) *actor {
		victim.open()
		victim.take(0, 3, 4, 5)
		witness := r.start(0, 1, 2)
		doom()
		r.RestartSM()
		r.await(longEnough, "recovery", func() bool { return slices.Equal(r.wanted(), r.registered()) })
		return witness
	},
}

// crashAt returns the step at which the victim died, or nothing if the play has fewer than n.
func crashAt(t *testing.T, p play, n int) (step string) {
	inBubble(t, func(t *testing.T, r *rig) {
		victim := r.newActor()
		witness := p(r, victim, func() { victim.doom(n, (*actor).die) })
		step = victim.reprieve()
		if step == "" {
			return
		}
		defer func() {
			if t.Failed() {
				t.Logf("killed ahead of step %d, %q", n, step)
			}
		}()
		r.awaitExactSA(time.Second)
		sim.Pass(30 * time.Second)
		r.awaitExactSA(0)
		sim.WaitingEvents(t, witness.subscription(2))
		r.notify(2)
		require.Len(t, sim.WaitingEvents(t, witness.subscription(2)), 1)

		witness.exit()
		r.start().exit()
		require.Zero(t, r.Totals())
		require.Len(t, r.files(), 3, "just the last epoch's lock, journal and socket")
	})
	return step
}

func TestCrashAtAnyStepLeavesOthersTheirsAndLeaksNothing(t *testing.T) {
	for name, p := range plays {
		t.Run(name, func(t *testing.T) {
			n := 1
			for crashAt(t, p, n) != "" {
				n++
			}
			require.Greater(t, n, 8)
			t.Logf("%d steps", n-1)
		})
	}
}

// hearsNotices raises notices until s gets one.
func hearsNotices(r *rig, s *ib.Subscription) {
	r.await(longEnough, "a notice arrives", func() bool {
		r.notify(2)
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		for e, err := range s.Events(ctx) {
			if err == nil && !e.Gap {
				return true
			}
		}
		return false
	})
}

// freezeAt stops the victim at a step, lets a newcomer take what the victim was releasing, and wakes the victim.
func freezeAt(t *testing.T, p play, n int) {
	r := newRig(t)
	victim := r.newActor()
	frozen, played := make(chan struct{}), make(chan struct{})
	var witness *actor
	var fenced bool
	go func() {
		defer close(played)
		witness = p(r, victim, func() {
			victim.doom(n, func(a *actor) {
				fenced = r.fenced.Load()
				a.freeze()
				close(frozen)
			})
		})
	}()
	select {
	case <-frozen:
	case <-played:
	}
	step := victim.reprieve()
	if step == "" {
		return // the order of steps, and so their number, varies a little
	}
	<-frozen
	t.Logf("stopped ahead of %q", step)
	newcomer := r.start(0, 1, 3, 4, 5, 6, 7, 8, 12)
	newcomer.release(12)
	if fenced { // on a busy host the newcomer may have gone ahead of the witness
		r.await(longEnough, "the witness frees the Reports", func() bool { return newcomer.subscription(5).State().Status.Active() })
	}
	if r.unfenced.Load() {
		r.excused.Store(victim.sending.Load())
	}
	victim.thaw()
	<-played

	r.await(longEnough, "all follow one agent", func() bool {
		epoch := newcomer.Stats().Agent.Epoch
		return witness.Stats().Agent.Epoch == epoch && (!victim.Stats().Attached || victim.Stats().Agent.Epoch == epoch)
	})
	r.awaitExactSA(longEnough)
	hearsNotices(r, witness.subscription(2))
	for _, a := range []*actor{victim, newcomer, witness} {
		a.exit()
	}
	r.start().exit()
	r.awaitExactSA(longEnough)
}

// A goroutine that stops with a mutex would stall a bubble, so these run in real time, all at once.
func TestFreezeAtAnyStepIsSurvivedAndNothingStaleIsSent(t *testing.T) {
	var runs sync.WaitGroup
	for name, p := range plays {
		for n := 1; crashAt(t, p, n) != ""; n++ {
			runs.Go(func() { t.Run(fmt.Sprint(name, " ", n), func(t *testing.T) { freezeAt(t, p, n) }) })
		}
	}
	runs.Wait()
}

func TestChaosNeverLeavesEarlyAndLeavesNothing(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) { chaos(t, r, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func chaos(t *testing.T, r *rig, random *rand.Rand) {
	actors := make([]*actor, 8)
	var story []string
	defer func() {
		if t.Failed() {
			t.Log(strings.Join(story[max(0, len(story)-30):], "\n"))
		}
	}()
	for range 400 {
		n, i := random.IntN(len(actors)), sim.Item(random.IntN(12))
		if actors[n] == nil {
			actors[n] = r.start()
		} else if actors[n].alive.Err() != nil {
			actors[n].Kill()
			actors[n] = r.start()
		}
		a, roll := actors[n], random.IntN(100)
		if roll%2 == 0 { // the owner's fate matters most
			if owner := slices.IndexFunc(actors, func(a *actor) bool { return a != nil && a.alive.Err() == nil && a.Stats().Owner }); owner >= 0 {
				n, a = owner, actors[owner]
			}
		}
		story = append(story, fmt.Sprintf("%s: roll %d, actor %d, item %d, %v", time.Now().Format("04:05.000"), roll, n, i, r.files()))
		switch {
		case roll < 60 && a.held[i] == nil:
			a.take(i)
		case roll < 60:
			a.release(i)
		case roll < 70:
			a.die()
		case roll < 78:
			a.doom(1+random.IntN(20), (*actor).die)
		case roll < 84:
			a.exit()
			a.die()
		case roll < 92:
			a.freezeWhenIdle()
			if other := actors[(n+1)%len(actors)]; other != nil && other.held[i] == nil {
				other.take(i)
			}
			sim.Pass(time.Duration(random.IntN(6000)) * time.Millisecond)
			a.thaw()
		case roll < 96:
			r.RestartSM()
		default:
			// Only the owner's memory outlives the folder, so nobody dies until it is written down again.
			for _, a := range r.actors {
				a.reprieve()
			}
			if actors[n].alive.Err() != nil {
				continue
			}
			sim.Pass(5 * time.Second)
			r.folder.Wipe()
			a.release(slices.Sorted(maps.Keys(a.held))...)
			sim.Pass(2 * time.Second)
		}
		time.Sleep(time.Duration(random.IntN(3)) * 20 * time.Millisecond)
	}
	for _, a := range r.actors {
		a.reprieve()
	}
	last := r.start()
	r.awaitExactSA(time.Minute)
	for _, a := range r.actors {
		if a != last {
			a.die()
		}
	}
	r.awaitExactSA(6 * time.Second)
	require.Zero(t, r.Totals())
}
