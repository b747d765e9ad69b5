package umad

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A rig is a transport whose descriptor is a socket, with the test in the kernel's place.
type rig struct {
	*fakeHost
	*transport
	kernel int
}

func newRig(t testing.TB, class mad.Class, changes files) *rig {
	h := newFakeHost(t)
	h.add("hca", 1, 1, changes)
	p := h.mustOpen("")
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(fds[0], true))
	tr, err := newTransport(p, p.bound, class, os.NewFile(uintptr(fds[0]), "umad"))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = tr.Close() // a socket has no agent to unregister
		_ = unix.Close(fds[1])
	})
	return &rig{h, tr.(*transport), fds[1]}
}

func packet(class mad.Class, size int, to mad.Addr) *mad.Packet {
	p := &mad.Packet{Addr: to, Data: make([]byte, size)}
	p.Data[1] = byte(class)
	return p
}

// written sends p and returns what the kernel got.
func (r *rig) written(p *mad.Packet) []byte {
	r.t.Helper()
	require.NoError(r.t, r.Send(r.t.Context(), p))
	buf := make([]byte, 4096)
	n, err := unix.Read(r.kernel, buf)
	require.NoError(r.t, err)
	return buf[:n]
}

func (r *rig) indexFor(key mad.PKey) uint16 {
	r.t.Helper()
	return (*header)(r.written(packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1, PKey: key}))).pkeyIndex()
}

func (r *rig) inject(frame []byte) {
	_, err := unix.Write(r.kernel, frame)
	assert.NoError(r.t, err)
}

func TestField05PKeyIsFoundAtAnyIndexAndMembership(t *testing.T) {
	r := newRig(t, mad.ClassSA, files{"pkeys/0": "0x8001", "pkeys/1": "0x0000", "pkeys/2": "0x7fff", "pkeys/3": "0x0002", "pkeys/4": "0x8002"})
	for key, want := range map[mad.PKey]uint16{0: 2, 0xffff: 2, 0x7fff: 2, 0x0001: 0, 0x0002: 4, 0x8002: 4} {
		assert.Equal(t, want, r.indexFor(key), "%v", key)
	}
	for _, key := range []mad.PKey{0x8000, 0x8003} {
		assert.ErrorContains(t, r.Send(t.Context(), packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1, PKey: key})), "not in partition")
	}
}

func TestField05PKeyTableIsReadAgainOnlyWithReason(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	first, second := files{"pkeys/0": "0xffff", "pkeys/1": "0x8001"}, files{"pkeys/0": "0x8001", "pkeys/1": "0xffff"}
	require.EqualValues(t, 0, r.indexFor(0))
	r.set("hca", 1, second)
	assert.EqualValues(t, 0, r.indexFor(0), "cached")
	assert.EqualValues(t, 0, r.indexFor(0x8001), "a miss")
	assert.EqualValues(t, 1, r.indexFor(0))

	r.set("hca", 1, first)
	keys, err := r.port.PKeys()
	require.NoError(t, err)
	assert.Equal(t, []mad.PKey{0xffff, 0x8001}, keys)
	assert.EqualValues(t, 0, r.indexFor(0), "after PKeys")

	r.set("hca", 1, second)
	timeOut := make([]byte, headerSize+mad.HeaderSize)
	binary.NativeEndian.PutUint32(timeOut[offStatus:], uint32(unix.ETIMEDOUT))
	r.inject(timeOut)
	r.inject(make([]byte, frameSize))
	var p mad.Packet
	require.NoError(t, r.Recv(t.Context(), &p))
	assert.Len(t, p.Data, mad.Size, "the time-out is not delivered")
	assert.EqualValues(t, 1, r.indexFor(0), "after a time-out")
}

func TestField06AddressHasTheKernelsLayout(t *testing.T) {
	r := newRig(t, mad.ClassSA, files{"pkeys/1": "0x8001"})
	to := mad.Addr{
		LID: 0x1234, QPN: 0x56789a, SL: 5, PKey: 0x8001, PathBits: 3,
		GID: mad.MustParseGID("fe80::2"), GIDIndex: 4, HopLimit: 6, TClass: 7, FlowLabel: 0xbcdef,
	}
	p := packet(mad.ClassSA, mad.Size, to)
	p.ReplyWithin = 257*time.Millisecond + 1
	timeout, index, mark := "02010000", "0100", "4c47444d"
	if binary.NativeEndian.Uint16([]byte{0, 1}) == 1 {
		timeout, index, mark = "00000102", "0001", "4d44474c"
	}
	frame := r.written(p)
	assert.Equal(t, strings.Join([]string{
		"00000000", "00000000", timeout, "00000000", "00000000", // id, status, timeout_ms, retries, length
		"0056789a", "00000000", "1234", "05", "03", // qpn, qkey, lid, sl, path_bits
		"01", "04", "06", "07", "fe800000000000000000000000000002", "000bcdef", index, "0000", mark,
	}, ""), hex.EncodeToString(frame[:headerSize]))

	r.inject(frame)
	require.NoError(t, r.Recv(t.Context(), p))
	assert.Equal(t, to, p.Addr)
	assert.Zero(t, p.ReplyWithin)
}

func TestShortMADIsPaddedUnlessItIsATable(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	dirty := packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1})
	dirty.Data[200] = 0xff
	r.written(dirty)
	p := packet(mad.ClassSA, 100, mad.Addr{LID: 1})
	assert.Equal(t, slices.Concat(p.Data, make([]byte, 156)), r.written(p)[headerSize:])
	p.Data[offRMPPFlags] = rmppActive
	assert.Equal(t, p.Data, r.written(p)[headerSize:])
}

func TestSMPNeedsNoPartition(t *testing.T) {
	r := newRig(t, mad.ClassSMP, files{"pkeys/0": "0x0000"})
	assert.Equal(t, mad.Addr{LID: 1}, (*header)(r.written(packet(mad.ClassSMP, mad.Size, mad.Addr{LID: 1}))).source())
}

func TestSendRefusesWhatTheKernelWouldMangle(t *testing.T) {
	r := newRig(t, mad.ClassPerf, nil)
	to := func(a mad.Addr) *mad.Packet { return packet(mad.ClassPerf, mad.Size, a) }
	for want, p := range map[string]*mad.Packet{
		"a header takes 24":   packet(mad.ClassPerf, 23, mad.Addr{LID: 1}),
		"at most 256":         packet(mad.ClassPerf, 257, mad.Addr{LID: 1}),
		"64 MiB":              packet(mad.ClassPerf, MaxMessage+1, mad.Addr{LID: 1}),
		"the agent of class":  packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1}),
		"no LID":              to(mad.Addr{}),
		"SL 16":               to(mad.Addr{LID: 1, SL: 16}),
		"path bits 128":       to(mad.Addr{LID: 1, PathBits: 128}),
		"QPN 0x1000000":       to(mad.Addr{LID: 1, QPN: 1 << 24}),
		"flow label 0x100000": to(mad.Addr{LID: 1, FlowLabel: 1 << 20}),
	} {
		assert.ErrorContains(t, r.Send(t.Context(), p), want)
	}
	err := r.Send(t.Context(), to(mad.Addr{LID: 1, QKey: 0x1234}))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "send on hca:1")
	assert.Len(t, r.written(to(mad.Addr{LID: 1, QKey: mad.GSIQKey})), frameSize)
}

func TestRegistrationSetsQPMethodsAndRMPP(t *testing.T) {
	r, err := newRegistration(mad.Agent{Class: 0x30, ClassVersion: 1, OUI: 0x123456, Methods: []mad.Method{1, 0x7f}})
	require.NoError(t, err)
	assert.Equal(t, registration{qpn: 1, class: 0x30, classVersion: 1, methods: [2]uint64{2, 1 << 63}, oui: 0x123456, rmppVersion: 1}, r)
	r, err = newRegistration(mad.Agent{Class: mad.ClassDirectedSMP, ClassVersion: 1})
	require.NoError(t, err)
	assert.Equal(t, registration{class: 0x81, classVersion: 1}, r)
	for _, a := range []mad.Agent{{}, {Class: 0x50}, {Class: 0x30}, {Class: 0x30, OUI: 1 << 24}, {Class: 3, Methods: []mad.Method{0x81}}} {
		_, err := newRegistration(a)
		assert.Error(t, err, "%+v", a)
	}
}

// whenWaiting runs f each time that Recv finds nothing to read, just before it waits.
func (r *rig) whenWaiting(f func()) {
	read := r.read
	r.read = func(fd uintptr) bool {
		done := read(fd)
		if !done {
			f()
		}
		return done
	}
}

func TestCancellingAWaitLosesNothingAndDisturbsNoLaterOne(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	var action func()
	r.whenWaiting(func() {
		if action != nil {
			action()
			action = nil
		}
	})
	arrive := func() { r.inject(make([]byte, frameSize)) }
	var p mad.Packet
	for round := range 300 {
		ctx, cancel := context.WithCancel(t.Context())
		for range round % 3 { // a context is new, seen once, or kept
			action = arrive
			require.NoError(t, r.Recv(ctx, &p))
		}
		action = cancel
		if round%2 == 0 {
			cancel() // between waits
		}
		require.Equal(t, context.Canceled, r.Recv(ctx, &p))
		action = arrive
		require.NoError(t, r.Recv(context.Background(), &p))
		cancel()
	}
}

func TestCloseEndsAWaitAndLaterCalls(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	r.whenWaiting(func() { go r.Close() })
	assert.ErrorIs(t, r.Recv(t.Context(), new(mad.Packet)), mad.ErrClosed)
	assert.ErrorIs(t, r.Send(t.Context(), packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1})), mad.ErrClosed)
}

func TestWaitingUnderOneContextAllocatesNothing(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	require.NoError(t, unix.SetNonblock(r.kernel, true))
	buf := make([]byte, frameSize)
	r.whenWaiting(func() {
		if n, _ := unix.Read(r.kernel, buf); n > 0 {
			r.inject(buf[:n])
		}
	})
	p := packet(mad.ClassSA, mad.Size, mad.Addr{LID: 1})
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if err := errors.Join(r.Send(t.Context(), p), r.Recv(t.Context(), p)); err != nil {
			t.Fatal(err)
		}
	}))
}

// queue makes reads behave as the kernel's do with a message of this size first in the queue.
func (r *rig) queue(size int) {
	read := r.read
	r.read = func(uintptr) bool {
		in := &r.in
		binary.NativeEndian.PutUint32(in.buf[offLength:], uint32(headerSize+size))
		in.buf[headerSize+8] = 0x42 // of the TID
		in.errno = unix.ENOSPC
		if len(in.buf) >= headerSize+size {
			in.n, in.errno, r.read = headerSize+size, 0, read
		}
		return true
	}
}

func TestMessageOverTheLimitFailsAloneAndKeepsItsHeader(t *testing.T) {
	r := newRig(t, mad.ClassSA, nil)
	var p mad.Packet
	r.queue(MaxMessage + 1)
	require.ErrorIs(t, r.Recv(t.Context(), &p), ErrTooLarge)
	require.Len(t, p.Data, mad.HeaderSize)
	assert.EqualValues(t, 0x42, p.Data[8])
	r.queue(MaxMessage)
	require.NoError(t, r.Recv(t.Context(), &p))
	assert.Len(t, p.Data, MaxMessage)
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(strings.Repeat("\x01", headerSize)))
	f.Fuzz(func(t *testing.T, b []byte) {
		var h, again header
		copy(h[:], b)
		a := h.source()
		again.encode(&a, a.QPN, h.pkeyIndex(), 0)
		if a.GID.IsZero() {
			a.GIDIndex, a.HopLimit, a.TClass, a.FlowLabel = 0, 0, 0, 0
		}
		require.Equal(t, a, again.source())
		require.Equal(t, h.pkeyIndex(), again.pkeyIndex())
		require.GreaterOrEqual(t, h.length(), 0)
	})
}
