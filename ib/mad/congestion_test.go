package mad

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var stormClients = flag.Int("storm-clients", 500, "clients in the overload tests; the server's speed is scaled to match")

// overloadedServer serves one request at a time, and silently drops those that would wait too long.
type overloadedServer struct {
	cost, maxWait time.Duration

	mu     sync.Mutex // guards freeAt
	freeAt time.Time
}

func (s *overloadedServer) onSend(w *wire, p Packet) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if wait := max(time.Until(s.freeAt), 0); wait <= s.maxWait {
		s.freeAt = time.Now().Add(wait + s.cost)
		w.putAfter(wait+s.cost, replyTo(p, 0))
	}
	return nil
}

// storm starts clients within a second, each with ten requests at once, against a server that needs floor to answer
// each request once. A request that fails is made again, as an agent would.
func storm(t *testing.T, cfg ClientConfig, floor, maxWait time.Duration) (took time.Duration, sendsPerRequest float64) {
	t.Helper()
	const each = 10
	requests := *stormClients * each
	server := &overloadedServer{cost: floor / time.Duration(requests), maxWait: maxWait}
	began := time.Now()
	var sent, failed atomic.Uint64
	var wg sync.WaitGroup
	for i := range *stormClients {
		wg.Go(func() {
			time.Sleep(time.Second * time.Duration(i) / time.Duration(*stormClients))
			c := NewClient(newWire(server.onSend), perfAgent, cfg)
			defer c.Close()
			for left := each; left > 0; {
				left = len(together(context.Background(), c, left, get(1)))
				failed.Add(uint64(left))
			}
			sent.Add(c.Stats().Sent)
		})
	}
	wg.Wait()
	took, sendsPerRequest = time.Since(began), float64(sent.Load())/float64(requests)
	t.Logf("%d clients: %v, %.2f sends per request, %d calls failed", *stormClients, took, sendsPerRequest, failed.Load())
	return took, sendsPerRequest
}

var queueLimits = []time.Duration{10 * time.Second, time.Second, 200 * time.Millisecond}

func TestField12StormIsServedNearTheFloor(t *testing.T) {
	for _, maxWait := range queueLimits {
		bubble(t, fmt.Sprint("drops after ", maxWait), func(t *testing.T) {
			took, sends := storm(t, ClientConfig{}, 10*time.Second, maxWait)
			assert.LessOrEqual(t, took, 14*time.Second)
			assert.LessOrEqual(t, sends, 1.4)
		})
	}
}

func TestField12TenTimesSlowerServerDoesNotCollapse(t *testing.T) {
	for _, maxWait := range queueLimits {
		bubble(t, fmt.Sprint("drops after ", maxWait), func(t *testing.T) {
			took, sends := storm(t, ClientConfig{}, 100*time.Second, maxWait)
			assert.LessOrEqual(t, took, 150*time.Second)
			assert.LessOrEqual(t, sends, 3.5)
		})
	}
}

func TestFixedClientsFloodAnOverloadedServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, sends := storm(t, ClientConfig{Fixed: true}, 10*time.Second, time.Second)
		assert.Greater(t, sends, 3.0)
	})
}

func lossy(seed uint64) func(*wire, Packet) error {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	return func(w *wire, p Packet) error {
		mu.Lock()
		defer mu.Unlock()
		if there, back := rng.Float64(), rng.Float64(); there >= 0.3 && back >= 0.3 {
			w.putAfter(time.Millisecond, replyTo(p, 0))
		}
		return nil
	}
}

func TestLossWithoutQueueingIsNotCongestion(t *testing.T) {
	bubble(t, "one at a time", func(t *testing.T) {
		c, _ := newTestClient(t, ClientConfig{}, lossy(1))
		var took []time.Duration
		failed := 0
		for range 2000 {
			began := time.Now()
			if c.Do(t.Context(), get(1), new(Reply)) != nil {
				failed++
			}
			took = append(took, time.Since(began))
		}
		slices.Sort(took)
		t.Logf("median %v, 99%% %v, longest %v, %d failed", took[1000], took[1980], took[1999], failed)
		assert.Less(t, took[1980], 4*time.Second)
		assert.LessOrEqual(t, failed, 6)
	})
	bubble(t, "a hundred at once", func(t *testing.T) {
		c, _ := newTestClient(t, ClientConfig{}, lossy(2))
		began := time.Now()
		assert.Empty(t, together(t.Context(), c, 100, get(1)))
		t.Log(time.Since(began))
		assert.Less(t, time.Since(began), 9*time.Second)
	})
}

func TestWindowOpensInFourQuickRoundTripsAndNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newTestClient(t, ClientConfig{}, echoAfter(time.Millisecond))
		go together(t.Context(), c, 63, get(1))
		assert.Equal(t, []int{1, 2, 4, 8, 16, 16, 16}, sendsPerPeriod(w, time.Millisecond, 7))

		time.Sleep(5 * time.Second)
		go together(t.Context(), c, 3, get(1))
		assert.Equal(t, []int{1, 2}, sendsPerPeriod(w, time.Millisecond, 2), "after a rest the window is earned anew")
	})
}

// sendsPerPeriod counts the sends at this instant and after each of the next periods, and waits out one more.
func sendsPerPeriod(w *wire, period time.Duration, n int) (counts []int) {
	for range n {
		synctest.Wait()
		w.change(func() { counts, w.sent = append(counts, len(w.sent)), nil })
		time.Sleep(period)
	}
	synctest.Wait()
	return counts
}

func TestWindowShrinksWhenRoundTripsShowAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay atomic.Int64
		c, w := newTestClient(t, ClientConfig{}, func(w *wire, p Packet) error { return echoAfter(time.Duration(delay.Load()))(w, p) })
		require.Empty(t, together(t.Context(), c, 20, get(1)))
		w.change(func() { w.sent = nil })
		delay.Store(int64(100 * time.Millisecond))
		go together(t.Context(), c, 32, get(1))
		assert.Equal(t, []int{16, 8, 4, 2, 1, 1}, sendsPerPeriod(w, 100*time.Millisecond, 6))
	})
}

func TestSilentPeerFailsAllItsCallsInAboutTwelveSeconds(t *testing.T) {
	for _, calls := range []int{1, 500} {
		bubble(t, fmt.Sprint(calls, " calls"), func(t *testing.T) {
			c, w := newTestClient(t, ClientConfig{}, nil)
			began := time.Now()
			errs := together(t.Context(), c, calls, get(1))
			require.Len(t, errs, calls)
			assert.False(t, slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, ErrTimeout) }))
			assert.InDelta(t, 12.5, time.Since(began).Seconds(), 0.5)
			assert.InDelta(t, 7, len(w.log()), 2)
		})
	}
}

func TestLongQueueForAnAnsweringPeerDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newTestClient(t, ClientConfig{Window: 1}, echoAfter(100*time.Millisecond))
		time.AfterFunc(11950*time.Millisecond, c.Reset)
		assert.Empty(t, together(t.Context(), c, 600, get(1)))
		assert.Len(t, w.log(), 600)
	})
}

func TestDeadLIDsDoNotSlowOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newTestClient(t, ClientConfig{}, func(w *wire, p Packet) error {
			if p.Addr.LID == 1 {
				w.put(replyTo(p, 0))
			}
			return nil
		})
		for i := range LID(100) {
			start(t.Context(), c, get(2+i%20))
		}
		time.Sleep(5 * time.Second)
		began := time.Now()
		assert.Empty(t, together(t.Context(), c, 100, get(1)))
		assert.Zero(t, time.Since(began))
	})
}

func TestIgnoredRequestDoesNotShutOutOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newTestClient(t, ClientConfig{}, func(w *wire, p Packet) error {
			if headerOf(p).Method == MethodGet {
				w.put(replyTo(p, 0))
			}
			return nil
		})
		start(t.Context(), c, &Request{To: Addr{LID: 1}, Method: MethodDelete})
		began := time.Now()
		require.NoError(t, c.Do(t.Context(), get(1), new(Reply)))
		assert.LessOrEqual(t, time.Since(began), 1250*time.Millisecond)
	})
}

func TestSlowTableIsNotAskedForAtTheQuickPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWire(func(w *wire, p Packet) error {
			if headerOf(p).Method == MethodGetTable {
				return echoAfter(700*time.Millisecond)(w, p)
			}
			return echoAfter(0)(w, p)
		})
		c := NewClient(w, Agent{Class: ClassSA, ClassVersion: 2}, ClientConfig{})
		defer c.Close()
		var reply Reply
		require.NoError(t, c.Do(t.Context(), get(1), &reply))
		require.NoError(t, c.Do(t.Context(), &Request{To: Addr{LID: 1}, Method: MethodGetTable}, &reply))
		assert.Equal(t, 1, reply.Sent)
	})
}

func TestFixedClientKeepsItsWindowAndTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newTestClient(t, ClientConfig{Fixed: true, Window: 4, Attempts: 3, Timeout: 200 * time.Millisecond}, nil)
		go together(t.Context(), c, 8, get(1))
		assert.Equal(t, []int{4, 4, 4, 4, 4, 4, 0}, sendsPerPeriod(w, 200*time.Millisecond, 7))
	})
}

func TestResetEndsTheBackOffOfACallUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var up atomic.Bool
		c, _ := newTestClient(t, ClientConfig{}, func(w *wire, p Packet) error {
			if up.Load() {
				w.put(replyTo(p, 0))
			}
			return nil
		})
		for range 3 {
			require.ErrorIs(t, c.Do(t.Context(), get(1), new(Reply)), ErrTimeout)
		}
		done := start(t.Context(), c, get(1))
		time.Sleep(2 * time.Second)
		up.Store(true)
		synctest.Wait()
		require.Empty(t, done)
		c.Reset()
		synctest.Wait()
		require.Len(t, done, 1)
		require.NoError(t, <-done)
	})
}

func TestStateIsBoundedHoweverManyDestinations(t *testing.T) {
	c, _ := newTestClient(t, ClientConfig{}, func(w *wire, p Packet) error { w.put(replyTo(p, 0)); return nil })
	for lid := range LID(3 * maxIdlePeers) {
		require.NoError(t, c.Do(t.Context(), get(lid+1), new(Reply)))
	}
	assert.LessOrEqual(t, len(c.peers.byDestination), maxIdlePeers)
	assertNoTIDs(t, c)
}
