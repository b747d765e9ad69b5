package snoop

import (
	"context"
	"encoding/binary"
	"io"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// fakeKernel keeps two rings as bpf/snoop.c does.
type fakeKernel struct {
	wake chan struct{}

	mu      sync.Mutex // guards the rest
	records [rings][][]byte
	losses  [rings]uint64
	clock   uint64
	waits   int
	deaf    error
}

const fakeRingSize = 4

func newFake() (*fakeKernel, *Snooper) {
	k := &fakeKernel{wake: make(chan struct{}, 1)}
	s := newSnooper(&Config{})
	s.src, s.boot = k, time.Now()
	s.locals.sys = fstest.MapFS{
		"class/infiniband/hca0/ports/1/lid":     {Data: []byte("0x10\n")},
		"class/infiniband/hca0/ports/1/pkeys/0": {Data: []byte("0x8001\n")},
	}
	return k, s
}

func rawRecord(kind Kind, wire []byte) []byte {
	b := make([]byte, recordSize)
	b[28], b[31] = byte(kind), 1
	copy(b[40:], "hca0")
	copy(b[recordSize-mad.Size:], wire)
	return b
}

func (k *fakeKernel) emit(kind Kind, wire ...byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ring := failureRing
	if kind == Sent || kind == Received {
		ring = trafficRing
	}
	if len(k.records[ring]) == fakeRingSize {
		k.losses[ring]++
		return
	}
	k.clock++
	b := rawRecord(kind, wire)
	binary.LittleEndian.PutUint64(b, k.clock)
	binary.LittleEndian.PutUint64(b[8:], k.losses[ring])
	k.records[ring] = append(k.records[ring], b)
	k.interrupt()
}

func (k *fakeKernel) next(ring int) (b []byte, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.records[ring]) > 0 {
		b, k.records[ring] = k.records[ring][0], k.records[ring][1:]
	}
	return b, nil
}

func (k *fakeKernel) lost(ring int) uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.losses[ring]
}

func (k *fakeKernel) wait(deadline time.Time) error {
	k.waits++ // only the reader calls this
	select {
	case <-k.wake:
	case <-time.After(time.Until(deadline)):
	}
	return nil
}

func (k *fakeKernel) interrupt() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *fakeKernel) goDeaf(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.deaf = err
}

func (k *fakeKernel) check() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.deaf
}

func (*fakeKernel) detach() error { return nil }
func (*fakeKernel) close() error  { return nil }

func mustRead(t *testing.T, s *Snooper) (e Event) {
	t.Helper()
	require.NoError(t, s.Read(t.Context(), &e))
	return e
}

func TestGapsStandWhereRecordsWereLost(t *testing.T) {
	k, s := newFake()
	for id := range byte(6) {
		k.emit(Sent, id)
	}
	k.emit(TimedOut, 6)
	require.Equal(t, Sent, mustRead(t, s).Kind)
	k.emit(Received, 7)
	k.emit(Received, 8)
	s.Stop()

	var got [][3]int
	var e Event
	for s.Read(t.Context(), &e) == nil {
		got = append(got, [3]int{int(e.Kind), int(e.MAD[0]), int(e.Lost)})
	}
	sent, gap := int(Sent), int(Gap)
	assert.Equal(t, [][3]int{
		{sent, 1, 0}, {sent, 2, 0}, {sent, 3, 0}, {int(TimedOut), 6, 0}, {gap, 0, 2}, {int(Received), 7, 0}, {gap, 0, 1},
	}, got)
	assert.Equal(t, io.EOF, s.Read(t.Context(), &e))
	assert.Equal(t, Stats{Read: 6, LostTraffic: 3}, s.Stats())
}

func TestSteadyTrafficIsReadInBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, s := newFake()
		const n = 100
		go func() {
			for range n {
				time.Sleep(batchDelay / 3)
				k.emit(Sent)
			}
		}()
		wakes := map[time.Time]bool{}
		for range n {
			require.Equal(t, Sent, mustRead(t, s).Kind)
			wakes[time.Now()] = true
		}
		assert.InDelta(t, n/3, len(wakes), 2)
	})
}

func TestIdleSnooperWakesOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, s := newFake()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute-time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.Read(ctx, new(Event)), context.DeadlineExceeded)
		assert.Equal(t, 60, k.waits)
	})
}

func TestDeafSnooperGivesWhatItHasAndThenSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, s := newFake()
		k.emit(TimedOut)
		k.goDeaf(ErrDetached)
		time.Sleep(checkEvery)
		assert.Equal(t, TimedOut, mustRead(t, s).Kind)
		for range 2 {
			require.ErrorIs(t, s.Read(t.Context(), new(Event)), ErrDetached)
		}
	})
}

func TestStopDoesNotHideThatTheSnooperWasDeaf(t *testing.T) {
	k, s := newFake()
	k.goDeaf(ErrDetached)
	s.Stop()
	require.ErrorIs(t, s.Read(t.Context(), new(Event)), ErrDetached)
}

func TestCancelledReadLosesNothingAndCloseEndsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, s := newFake()
		k.emit(Sent, 42)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, s.Read(ctx, new(Event)), context.Canceled)
		assert.EqualValues(t, 42, mustRead(t, s).MAD[0])

		time.AfterFunc(time.Hour/7, func() { assert.NoError(t, s.Close()) })
		start := time.Now()
		require.ErrorIs(t, s.Read(t.Context(), new(Event)), mad.ErrClosed)
		assert.Equal(t, time.Hour/7, time.Since(start))
		assert.NoError(t, s.Close())
	})
}

func TestReadAllocatesNothing(t *testing.T) {
	k, s := newFake()
	for range 102 {
		k.records[trafficRing] = append(k.records[trafficRing], rawRecord(Sent, []byte{1, byte(mad.ClassSA)}))
	}
	e := mustRead(t, s)
	assert.Equal(t, []any{"hca0:1", mad.LID(16), mad.PKey(0x8001)}, []any{e.Port, e.Route.SLID, e.Route.PKey})
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = s.Read(context.Background(), &e) }))
}

func TestField06LocalLIDHasItsPathBits(t *testing.T) {
	r := record{kind: Received, remoteLID: 9, remoteQPN: 77, pathBits: 3, mad: &[mad.Size]byte{1, byte(mad.ClassSA)}}
	assert.Equal(t, Route{SLID: 9, DLID: 19, SrcQPN: 77, DestQPN: 1, QKey: mad.GSIQKey, PKey: 0xffff}, r.route(16, 0xffff))
}

func TestBadConfigIsRefused(t *testing.T) {
	_, err := Open(t.Context(), Config{})
	require.ErrorContains(t, err, "nothing to watch")
	_, err = Open(t.Context(), Config{Traffic: true, BufferSize: maxBufferSize + 1})
	require.ErrorContains(t, err, "limits")
	_, err = OpenCM(t.Context(), "")
	require.ErrorContains(t, err, "name one port")
	_, err = FeedPathCache(t.Context(), nil)
	require.ErrorContains(t, err, "no path cache")
}

func FuzzRingRecord(f *testing.F) {
	f.Add(rawRecord(Sent, []byte{1, 3}))
	f.Add(rawRecord(Received, []byte{1, 0x81}))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, b []byte) {
		k, s := newFake()
		s.showKeys = true
		k.records[trafficRing] = [][]byte{append([]byte{}, b...)}
		var e Event
		err := s.Read(t.Context(), &e)
		if e.Kind == Gap {
			err = s.Read(t.Context(), &e)
		}
		if err != nil {
			require.ErrorIs(t, err, errLayout)
			return
		}
		assert.Equal(t, b[len(b)-mad.Size:], e.MAD[:])
		assert.True(t, Sent <= e.Kind && e.Kind <= Retried)
	})
}
