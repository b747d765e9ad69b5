package sa_test

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A queryRig is a cacheRig whose SA also has a ClassPortInfo, and remembers the last path query.
type queryRig struct {
	cacheRig
	qos, ignoresInfo atomic.Bool
	infoQueries      atomic.Int64
	lastMask         atomic.Uint64
}

func (r *queryRig) answer(wire []byte) []byte {
	if mad.AttrID(binary.BigEndian.Uint16(wire[16:])) == sa.AttrPathRecord {
		r.lastMask.Store(binary.BigEndian.Uint64(wire[sa.DataOffset-8:]))
		return r.pathSA.answer(wire)
	}
	r.infoQueries.Add(1)
	var info mad.ClassPortInfo
	if r.qos.Load() {
		info.CapabilityMask2 = 2
	}
	if r.silent.Load() || r.ignoresInfo.Load() || info.Encode(wire[sa.DataOffset:]) != nil {
		return nil
	}
	return wire
}

func newQueryRig(t testing.TB, cfg sa.PathCacheConfig) *queryRig {
	r := &queryRig{cacheRig: cacheRig{t: t}}
	r.PathCache = sa.NewPathCache(dialStub(t, r.answer), cfg)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func withQueries(t *testing.T, test func(*testing.T, *queryRig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newQueryRig(t, sa.PathCacheConfig{})) })
}

func (r *queryRig) try(q sa.PathQuery) (sa.PathRecord, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return r.Resolve(ctx, q)
}

func (r *queryRig) resolve(q sa.PathQuery) sa.PathRecord {
	path, err := r.try(q)
	require.NoError(r.t, err)
	return path
}

func service(port int, id uint64) sa.PathQuery { return sa.PathQuery{DGID: gidOf(port), ServiceID: id} }

func TestEachPartOfAQueryIsAskedAndKeptApart(t *testing.T) {
	const serviceID, tclass, reversible, qosClass = 3, 1 << 10, 1 << 11, 1 << 14
	const plain = 1<<2 | 1<<3 | reversible | 1<<12 | 1<<13
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.qos.Store(true)
		cases := []struct {
			query sa.PathQuery
			mask  uint64
		}{
			{sa.PathQuery{}, plain},
			{sa.PathQuery{PKey: 0x7fff}, plain},
			{sa.PathQuery{SGID: gidOf(77)}, plain},
			{sa.PathQuery{OneWay: true}, plain &^ reversible},
			{sa.PathQuery{HasTClass: true}, plain | tclass},
			{sa.PathQuery{TClass: 8}, plain | tclass},
			{sa.PathQuery{HasQoSClass: true}, plain | qosClass},
			{sa.PathQuery{QoSClass: 8}, plain | qosClass},
			{sa.PathQuery{ServiceID: 1}, plain | serviceID},
			{sa.PathQuery{ServiceID: 2}, plain | serviceID},
		}
		for round := range 2 {
			for _, c := range cases {
				q := c.query
				q.DGID = gidOf(5)
				path := r.resolve(q) // the stub's answer repeats the question
				assert.Equal(t, []any{q.TClass, q.QoSClass, q.SGID == gidOf(77), q.PKey == 0x7fff},
					[]any{path.TClass, path.QoSClass, path.SGID == gidOf(77), path.PKey == 0x7fff})
				if round == 0 {
					assert.Equal(t, c.mask, r.lastMask.Load(), "%+v", c.query)
				}
			}
			assert.EqualValues(t, len(cases), r.queries.Load())
		}
		r.path(5)
		assert.EqualValues(t, len(cases), r.queries.Load(), "ByGID shares the plain entry")
		assert.Equal(t, len(cases), r.Invalidate(sa.PathMatch{DLID: 5}))
	})
}

func TestServicesShareAPathUntilQoSIsOn(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		for id := range uint64(100) {
			assert.Equal(t, id+1, r.resolve(service(5, id+1)).ServiceID)
		}
		assert.Equal(t, []int64{1, 1}, []int64{r.queries.Load(), r.infoQueries.Load()})
		r.qos.Store(true)
		r.MarkStale()
		for id := range uint64(100) {
			r.resolve(service(5, id+1))
		}
		assert.Equal(t, []int64{101, 2}, []int64{r.queries.Load(), r.infoQueries.Load()})

		r.qos.Store(false)
		pass(time.Hour)
		assert.EqualValues(t, 2, r.infoQueries.Load(), "an idle cache does not ask")
		on, err := r.QoS(t.Context())
		require.NoError(t, err)
		assert.False(t, on, "the belief has aged")
	})
}

func TestWithoutWordOfQoSTheWholeQuestionIsAsked(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.ignoresInfo.Store(true)
		_, err := r.QoS(t.Context())
		require.ErrorIs(t, err, mad.ErrTimeout)
		pass(5 * time.Second)
		for range 2 {
			r.resolve(service(5, 1))
			r.resolve(service(5, 2))
		}
		assert.Equal(t, 2, r.Stats().Entries)
		assert.EqualValues(t, 2, r.queries.Load())
	})
}

func TestResolveAsksAgainBeforeItServesAStalePath(t *testing.T) {
	for name, spoil := range map[string]func(*queryRig){
		"event":   func(r *queryRig) { r.MarkStale() },
		"age":     func(*queryRig) { pass(15*time.Minute + time.Second) },
		"recheck": func(r *queryRig) { r.SATimedOut(); r.Recheck(sa.PathMatch{DLID: 5}) },
	} {
		t.Run(name, func(t *testing.T) {
			withQueries(t, func(t *testing.T, r *queryRig) {
				q := sa.PathQuery{DGID: gidOf(5), OneWay: true}
				r.resolve(q)
				r.sl.Store(3)
				spoil(r)
				assert.EqualValues(t, 3, r.resolve(q).SL)
				pass(time.Minute)
				assert.EqualValues(t, 2, r.queries.Load())
			})
		})
	}
}

func TestAPathInDoubtIsNeverResolvedWithoutTheSA(t *testing.T) {
	for name, doubt := range map[string]func(*queryRig){
		"event":   func(r *queryRig) { r.MarkStale() },
		"recheck": func(r *queryRig) { r.Recheck(sa.PathMatch{DLID: 5}) },
	} {
		t.Run(name, func(t *testing.T) {
			withQueries(t, func(t *testing.T, r *queryRig) {
				r.resolve(service(5, 1))
				r.silent.Store(true)
				doubt(r)
				for id := range uint64(30) { // for longer than a query takes to time out
					_, err := r.try(service(5, id))
					require.Error(t, err)
				}
				assert.EqualValues(t, 5, r.path(5).DLID, "ByGID serves it meanwhile")
			})
		})
	}
}

func TestMaxAgeHoldsWhetherOrNotTheSAAnswers(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		q := sa.PathQuery{DGID: gidOf(5), MaxAge: 5 * time.Second}
		r.resolve(q)
		r.sl.Store(3)
		pass(5 * time.Second)
		assert.Zero(t, r.resolve(q).SL)
		pass(time.Millisecond)
		assert.EqualValues(t, 3, r.resolve(q).SL)
		pass(6 * time.Second)
		r.silent.Store(true)
		_, err := r.try(q)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualValues(t, 3, r.resolve(service(5, 0)).SL, "a query without MaxAge shares the entry")
	})
}

func TestALookupUnderWayAtAnEventAsksAgain(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.before = func(sa.PathRecord) {
			if r.sl.Swap(3) == 0 {
				r.MarkStale()
			}
		}
		assert.EqualValues(t, 3, r.resolve(service(5, 0)).SL)
		r.sl.Store(0)
		assert.EqualValues(t, 3, r.path(6).SL)
	})
}

func TestAnOldPathIsServedOnlyWhileTheSAIsSilent(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.resolve(service(5, 1))
		pass(10*time.Minute - time.Second)
		r.SATimedOut() // which keeps the path from being dropped, wherever in its range it goes stale
		pass(5*time.Minute + 2*time.Second)
		r.silent.Store(true)
		for id := range uint64(30) { // for longer than a query takes to time out
			began := time.Now()
			assert.EqualValues(t, 5, r.resolve(service(5, id+1)).DLID)
			assert.LessOrEqual(t, time.Since(began), time.Second)
			assert.EqualValues(t, 5, r.resolve(service(5, 0)).DLID)
		}
		assert.EqualValues(t, 60, r.Stats().ServedStale)
		_, err := r.try(service(6, 1))
		require.ErrorIs(t, err, context.DeadlineExceeded)

		pass(time.Minute)
		r.silent.Store(false)
		r.status.Store(uint32(sa.StatusNoRecords))
		_, err = r.try(service(5, 1))
		require.ErrorIs(t, err, sa.StatusNoRecords, "the SA's word is final")
	})
}

func TestResolveJoinsNoQueryFromBeforeAnEvent(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.silent.Store(true)
		_, err := r.try(service(5, 0))
		require.Error(t, err)
		r.silent.Store(false)
		r.MarkStale()
		_, _ = r.try(service(5, 0))
		assert.Zero(t, r.Stats().Joined)
	})
}

func TestACancelledResolveOnlyLooks(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		look := func() error { _, err := r.Resolve(cancelled, service(5, 1)); return err }
		require.ErrorIs(t, look(), context.Canceled)
		pass(time.Second)
		assert.Zero(t, r.queries.Load()+r.infoQueries.Load())
		r.resolve(service(5, 1))
		require.NoError(t, look())
		assert.Zero(t, testing.AllocsPerRun(10, func() { _ = look() }))
		r.MarkStale()
		require.ErrorIs(t, look(), context.Canceled)
	})
}

func TestResolveRefusesWhatItCannotAsk(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		for _, q := range []sa.PathQuery{{}, {DGID: gidOf(5), DLID: 5}, {DLID: 5, QoSClass: 0x1000}} {
			_, err := r.try(q)
			require.Error(t, err)
		}
		assert.Zero(t, r.queries.Load())
		require.NoError(t, r.Close())
		_, err := r.try(service(5, 1))
		require.ErrorIs(t, err, mad.ErrClosed)
	})
}

func TestDetailedEntriesAgreeWithAModel(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		random := rand.New(rand.NewPCG(1, 2))
		held := map[sa.PathQuery]int{} // the port of each
		for range 3000 {
			port := 1 + random.IntN(5)
			q := []sa.PathQuery{{DGID: gidOf(port)}, {DLID: mad.LID(port)}}[random.IntN(2)]
			if random.IntN(8) == 0 {
				before := len(held)
				for other, to := range held {
					if to == port {
						delete(held, other)
					}
				}
				require.Equal(t, before-len(held), r.Invalidate(sa.PathMatch{DGID: q.DGID, DLID: q.DLID}))
				continue
			}
			q.TClass = uint8(random.IntN(6))
			before := r.queries.Load()
			require.EqualValues(t, port, r.resolve(q).DLID)
			require.Equal(t, held[q] != 0, r.queries.Load() == before)
			held[q] = port
		}
	})
}

func TestNotifyDropsOnlyThePathsOfItsSubject(t *testing.T) {
	withQueries(t, func(t *testing.T, r *queryRig) {
		r.use(3)
		for trap, left := range map[uint16]int{sa.TrapLinkChanged: 3, sa.TrapPortUp: 2, sa.TrapPortDown: 2} {
			notice, subject := sa.Notice{IsGeneric: true, Trap: trap}, gidOf(2)
			copy(notice.Details[6:], subject[:])
			r.Notify(&notice)
			assert.Equal(t, left, r.Stats().Entries)
			r.use(3)
		}
	})
}

// BenchmarkPathCacheServices fills a cache with many services of one port, and with one service each of many.
func BenchmarkPathCacheServices(b *testing.B) {
	const paths = 100_000
	for name, ports := range map[string]int{"one-port": 1, "all-ports": paths} {
		b.Run(name, func(b *testing.B) {
			var held int64
			for b.Loop() {
				r := newQueryRig(b, sa.PathCacheConfig{})
				r.qos.Store(true)
				before := heapInUse()
				for n := range paths {
					r.resolve(service(n%ports+1, uint64(n+1)))
				}
				held += heapInUse() - before
				for n := range ports {
					r.Invalidate(sa.PathMatch{DGID: gidOf(n + 1)})
				}
			}
			b.ReportMetric(float64(held)/float64(b.N*paths), "B/path")
		})
	}
}
