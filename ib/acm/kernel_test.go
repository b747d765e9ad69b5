package acm

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mdlayher/netlink"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// A fakeKernel is the other end of a kernelLink.
type fakeKernel struct {
	requests, replies chan netlink.Message
	errs              chan error
	left              atomic.Bool
}

func newFakeKernel() *fakeKernel {
	const room = 2 * maxKernelWaits
	return &fakeKernel{requests: make(chan netlink.Message, room), replies: make(chan netlink.Message, room), errs: make(chan error, 1)}
}

func (k *fakeKernel) Read(p []byte) (int, error) {
	select {
	case m := <-k.requests:
		m.Data = append(m.Data, make([]byte, -len(m.Data)&3)...)
		m.Header.Length = uint32(16 + len(m.Data))
		b, err := m.MarshalBinary()
		return copy(p, b), err
	case err := <-k.errs:
		return 0, err
	}
}

func (k *fakeKernel) Write(p []byte) (int, error) {
	var m netlink.Message
	err := m.UnmarshalBinary(slices.Clone(p))
	k.replies <- m
	return len(p), err
}

func (k *fakeKernel) leaveGroup() error { k.left.Store(true); return nil }
func (k *fakeKernel) Close() error      { return nil }

func (k *fakeKernel) SetReadDeadline(at time.Time) error {
	time.AfterFunc(time.Until(at), func() { k.errs <- os.ErrDeadlineExceeded })
	return nil
}

func (k *fakeKernel) send(kind netlink.HeaderType, request []byte) {
	k.requests <- netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request, Sequence: 77}, Data: request}
}

// answer returns the LID in the next reply, or 0 for "failure".
func (k *fakeKernel) answer(t *testing.T) mad.LID {
	reply := <-k.replies
	require.EqualValues(t, 77, reply.Header.Sequence)
	if reply.Header.Flags != 0 {
		require.EqualValues(t, 0x100, reply.Header.Flags)
		require.Empty(t, reply.Data)
		return 0
	}
	require.Len(t, reply.Data, 76)
	require.EqualValues(t, 0x2b, binary.NativeEndian.Uint32(reply.Data[4:]))
	var path sa.PathRecord
	require.NoError(t, path.Decode(reply.Data[12:]))
	return path.DLID
}

func kernelRequest(device string, use byte, from, to mad.GID, more func(*netlink.AttributeEncoder)) []byte {
	b := make([]byte, resolveHeaderSize)
	copy(b, device)
	b[64], b[65] = 1, use
	a := netlink.NewAttributeEncoder()
	a.Bytes(0x2004, to[:])
	a.Bytes(0x2005, from[:])
	a.Uint16(0x2007, 0xffff)
	if more != nil {
		more(a)
	}
	attributes, _ := a.Encode()
	return append(b, attributes...)
}

// tcpService is port 7000 in RDMA_PS_TCP.
const tcpService = 0x0106_1b58

func (w *world) device() string {
	device, _, _ := strings.Cut(w.client.Port().Name(), ":")
	return device
}

// request is the lookup for a connection of rdma_cm. more can add attributes, or give the service ID another value.
func (w *world) request(to mad.GID, more func(*netlink.AttributeEncoder)) []byte {
	return kernelRequest(w.device(), useAll, w.GID(near), to, func(a *netlink.AttributeEncoder) {
		a.Uint64(0x2003, tcpService)
		if more != nil {
			more(a)
		}
	})
}

func (w *world) askKernel(request []byte) mad.LID {
	w.kernel.send(kernelResolve, request)
	return w.kernel.answer(w.t)
}

func TestAllOfTheKernelsQuestionIsRead(t *testing.T) {
	from, to := mad.MustParseGID("fe80::1"), mad.MustParseGID("fe80::2")
	lookup, err := parseKernelLookup(kernelRequest("mlx5_0", useOneWay, from, to, func(a *netlink.AttributeEncoder) {
		a.Uint64(0x2003, 0x1061b58)
		a.Uint8(0x2006, 0)
		a.Uint16(0x2008, 32)
		a.Uint32(0x0063, 1) // unknown, and not mandatory
	}))
	require.NoError(t, err)
	assert.Equal(t, kernelLookup{"mlx5_0", 1, sa.PathQuery{
		DGID: to, SGID: from, PKey: 0xffff, ServiceID: 0x1061b58, HasTClass: true, QoSClass: 32, HasQoSClass: true, OneWay: true,
	}}, lookup)
}

func TestTheKernelsLookupsShareAQuery(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for id := range uint64(10) {
			assert.Equal(t, w.LID(far), w.askKernel(w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint64(0x2003, tcpService+id) })))
		}
		assert.Equal(t, 1, w.pathQueries())
		assert.Equal(t, Lookups{Hits: 9, Misses: 1}, w.counts().Kernel)

		require.NoError(t, w.SetLID(far, 99))
		w.Event(near, mad.EventClientReregister)
		pass(time.Millisecond)
		assert.EqualValues(t, 99, w.askKernel(w.request(w.GID(far), nil)), "a stale path is not served")
	})
}

func TestAskersThatWouldKeepAWrongPathAreLeftToTheSA(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		forService := func(id uint64) []byte {
			return w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint64(0x2003, id) })
		}
		require.Equal(t, w.LID(far), w.askKernel(forService(tcpService)), "a connection")
		ipoib := kernelRequest(w.device(), useOneWay, w.GID(near), w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint8(0x2006, 0) })
		const inUDP, inIPoIB, inIB = 0x0111_1b58, 0x0002_1b58, 0x013f_1b58 // the port spaces that have datagram users
		began := time.Now()
		for _, request := range [][]byte{ipoib, forService(inUDP), forService(inIPoIB), forService(inIB)} {
			assert.Zero(t, w.askKernel(request))
		}
		assert.Zero(t, time.Since(began))
		assert.Equal(t, 1, w.pathQueries())
		assert.Equal(t, Lookups{Misses: 1, Declined: 4}, w.counts().Kernel)
	})
}

func TestNobodyGetsAPathFromBeforeAPortEvent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		request, c := w.request(w.GID(far), nil), w.dial(tool)
		require.NotZero(t, w.askKernel(request))
		w.SetFaults(testfabric.Faults{Loss: 1, Class: mad.ClassSA, Attr: sa.AttrPathRecord})
		require.NoError(t, w.SetLID(far, 99))
		w.Event(near, mad.EventClientReregister)
		pass(time.Millisecond)
		for range 20 {
			require.Zero(t, w.askKernel(request))
			require.NotZero(t, c.status(w.byGID(far)))
		}
		w.SetFaults(testfabric.Faults{})
		pass(time.Minute)
		assert.EqualValues(t, 99, w.askKernel(request))
	})
}

func TestNoLookupGivesAPathFromALIDThatThePortHasLost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		paths := w.client.Paths()
		lookups := map[string]func() (sa.PathRecord, error){
			"ByGID":   func() (sa.PathRecord, error) { return paths.ByGID(t.Context(), w.GID(far), 0) },
			"ByLID":   func() (sa.PathRecord, error) { return paths.ByLID(t.Context(), w.LID(far), 0) },
			"Resolve": func() (sa.PathRecord, error) { return paths.Resolve(t.Context(), sa.PathQuery{DGID: w.GID(3)}) },
		}
		w.SetFaults(testfabric.Faults{Delay: 600 * time.Millisecond})
		for _, lid := range []mad.LID{98, 99} {
			require.NoError(t, w.SetLID(near, lid))
			pass(time.Second)
			for name, lookUp := range lookups {
				path, err := lookUp()
				require.NoError(t, err, name)
				assert.Equal(t, lid, path.SLID, name)
			}
		}
	})
}

func TestWithoutHealingAWrongPathLastsFiveSeconds(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var whyNot error
		w.server.Add(w.client, func() error { return whyNot })
		request, c := w.request(w.GID(far), nil), w.dial(tool)
		old := w.askKernel(request)
		require.NoError(t, w.SetLID(far, 98))
		pass(30 * time.Second)
		require.Equal(t, old, w.askKernel(request), "healing would correct it")

		whyNot = errors.New("no eBPF")
		assert.EqualValues(t, 98, w.askKernel(request))
		require.NoError(t, w.SetLID(far, 99))
		pass(4 * time.Second)
		assert.EqualValues(t, 98, w.askKernel(request), "a burst of connections still shares a query")
		pass(2 * time.Second)
		path, _, _ := c.resolve(w.byGID(far))
		assert.EqualValues(t, 99, path.DLID)
	})
}

// A host that has taken over the destination's LID rejects the REQ, so no connection stalls.
func TestAWrongPathThatHealingMissesLastsAMinute(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		request, c := w.request(w.GID(far), nil), w.dial(tool)
		old := w.askKernel(request)
		require.Zero(t, c.status(w.byGID(far)))
		require.NoError(t, w.SetLID(far, 99))
		require.NoError(t, w.SetLID(3, old))
		pass(61 * time.Second)
		assert.EqualValues(t, 99, w.askKernel(request))
		path, _, _ := c.resolve(w.byGID(far))
		assert.EqualValues(t, 99, path.DLID)

		before := w.pathQueries()
		for range 610 {
			pass(time.Second)
			w.askKernel(request)
		}
		assert.Equal(t, 10, w.pathQueries()-before, "a destination in steady use costs one query a minute")

		w.PauseSM()
		pass(5 * time.Minute)
		assert.EqualValues(t, 99, w.askKernel(request), "a known destination resolves while the SM is away")
	})
}

func TestAnyDoubtIsAFailureAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		good := w.request(w.GID(far), nil)
		unknownUse, otherPort := slices.Clone(good), slices.Clone(good)
		unknownUse[65], otherPort[64] = 9, 2
		began := time.Now()
		for name, request := range map[string][]byte{
			"empty": nil, "no attributes": good[:resolveHeaderSize], "cut": good[:len(good)-12], "use": unknownUse, "port": otherPort,
			"device":       kernelRequest("other0", useAll, w.GID(near), w.GID(far), nil),
			"no such path": w.request(mad.MustParseGID("fe80::dead"), nil),
			"mandatory":    w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint8(0x2063, 1) }),
			"size":         w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint32(0x2006, 1) }),
			"wide class":   w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint16(0x2008, 0x1000) }),
			"service 0":    w.request(w.GID(far), func(a *netlink.AttributeEncoder) { a.Uint64(0x2003, 0) }),
		} {
			assert.Zero(t, w.askKernel(request), name)
		}
		w.kernel.send(kernelResolveIP, make([]byte, 12))
		assert.Zero(t, w.kernel.answer(t))
		w.server.Remove(w.client)
		assert.Zero(t, w.askKernel(good))
		assert.Zero(t, time.Since(began))
	})
}

func TestASilentSAHoldsUpOnlyTheMisses(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.askKernel(w.request(w.GID(far), nil))
		synctest.Wait() // it gives up its place only after answering
		w.PauseSM()
		began := time.Now()
		for range maxKernelWaits {
			w.kernel.send(kernelResolve, w.request(w.GID(3), nil))
		}
		assert.Equal(t, w.LID(far), w.askKernel(w.request(w.GID(far), nil)))
		assert.Zero(t, w.askKernel(w.request(w.GID(0), nil)), "there is no room for another to wait")
		assert.Zero(t, time.Since(began))
		for range maxKernelWaits {
			require.Zero(t, w.kernel.answer(t))
		}
		assert.Equal(t, time.Second, time.Since(began))
	})
}

func TestCloseHandsLookupsBackToTheKernel(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.PauseSM()
		w.kernel.send(kernelResolve, w.request(w.GID(far), nil))
		pass(time.Millisecond)
		require.NoError(t, w.server.Close())
		assert.True(t, w.kernel.left.Load())
		require.Len(t, w.kernel.replies, 1)
		assert.Zero(t, w.kernel.answer(t))
	})
}

func TestTheListenerOutlastsNoiseAndLeavesIfItCannotRead(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		request := w.request(w.GID(far), nil)
		w.kernel.requests <- netlink.Message{Header: netlink.Header{Type: kernelResolve}, Data: request} // another listener's reply
		w.kernel.requests <- netlink.Message{Header: netlink.Header{Type: netlink.Error}, Data: make([]byte, 20)}
		w.kernel.errs <- os.NewSyscallError("read", syscall.ENOBUFS)
		pass(time.Second)
		require.Empty(t, w.kernel.replies)
		assert.Equal(t, w.LID(far), w.askKernel(request))

		w.kernel.errs <- errors.New("broken")
		pass(time.Second)
		assert.True(t, w.kernel.left.Load())
		assert.Contains(t, w.server.Stats().Warnings[0], "broken")
	})
}

func TestAnotherListenerIsFoundInTheSocketTable(t *testing.T) {
	const table = "sk               Eth Pid        Groups   Rmem\n" +
		"0000000000000001 0   17         00000004 0\n0000000000000002 20  0          00000000 0\n" +
		"0000000000000003 20  18         00000008 0\n0000000000000004 20  19         00000004 0\n"
	assert.False(t, hasOtherListener(table, 19))
	assert.True(t, hasOtherListener(table, 18))
}

func FuzzKernelLookup(f *testing.F) {
	gid := mad.MustParseGID("fe80::1")
	f.Add(kernelRequest("mlx5_0", useAll, gid, gid, func(a *netlink.AttributeEncoder) { a.Uint64(0x2003, 1) }))
	f.Fuzz(func(t *testing.T, request []byte) {
		lookup, err := parseKernelLookup(request)
		if err == nil {
			assert.Contains(t, string(request), string(lookup.query.DGID[:]))
			assert.False(t, lookup.query.DGID.IsZero() || lookup.query.SGID.IsZero())
			assert.LessOrEqual(t, len(lookup.device), deviceNameSize)
		}
	})
}
