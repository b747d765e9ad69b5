//go:build linux

package umad_test

import (
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

var (
	saClient    = mad.Agent{Class: mad.ClassSA, ClassVersion: 2}
	saListener  = mad.Agent{Class: mad.ClassSA, ClassVersion: 2, Methods: []mad.Method{mad.MethodReport}}
	vendorAgent = mad.Agent{Class: 0x30, ClassVersion: 1, OUI: 0x123456, Methods: []mad.Method{mad.MethodGet}}

	lastTID atomic.Uint64
)

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	return ctx
}

func open(t testing.TB, node int) *umad.Port {
	t.Helper()
	lab.Require(t)
	p, err := umad.Open(lab.Port(node))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func register(t testing.TB, p mad.Port, a mad.Agent) mad.Transport {
	t.Helper()
	tr, err := p.Register(a)
	require.NoError(t, err)
	return tr
}

func attr(t testing.TB, p mad.Port) mad.PortAttr {
	t.Helper()
	a, err := p.Attr()
	require.NoError(t, err)
	return a
}

// request returns a MAD for an agent's class, with a fresh TID.
func request(a mad.Agent, method mad.Method, id mad.AttrID, to mad.Addr) *mad.Packet {
	data := make([]byte, mad.Size)
	h := mad.Header{BaseVersion: 1, Class: a.Class, ClassVersion: a.ClassVersion, Method: method, TID: lastTID.Add(1), Attr: id}
	_ = h.Encode(data)
	binary.BigEndian.PutUint32(data[36:], a.OUI)
	return &mad.Packet{Addr: to, Data: data, ReplyWithin: lab.Patience}
}

func classPortInfo(t testing.TB, p mad.Port) *mad.Packet {
	return request(saClient, mad.MethodGet, mad.AttrClassPortInfo, mad.Addr{LID: attr(t, p).SMLID})
}

func recv(t testing.TB, tr mad.Transport) *mad.Packet {
	t.Helper()
	var p mad.Packet
	require.NoError(t, tr.Recv(patient(t), &p))
	return &p
}

// exchange sends a request and returns its successful reply.
func exchange(t testing.TB, tr mad.Transport, req *mad.Packet) *mad.Packet {
	t.Helper()
	require.NoError(t, tr.Send(t.Context(), req))
	reply := recv(t, tr)
	require.Equal(t, req.Data[12:16], reply.Data[12:16], "TID")
	require.Zero(t, binary.BigEndian.Uint16(reply.Data[4:])&0x7fff, "status")
	return reply
}

func awaitEvent(t *testing.T, w mad.Watcher, want mad.Event) {
	t.Helper()
	for ctx := patient(t); ; {
		e, err := w.Next(ctx)
		require.NoError(t, err)
		if e == want {
			return
		}
	}
}

func TestLabTableOfSeveralSegmentsEqualsSaquerys(t *testing.T) {
	p := open(t, 1)
	const nodeRecord, dataOffset, recordSize = 0x11, 56, 112
	reply := exchange(t, register(t, p, saClient), request(saClient, mad.MethodGetTable, nodeRecord, mad.Addr{LID: attr(t, p).SMLID}))
	require.Greater(t, len(reply.Data), mad.Size)
	var got, want []uint64
	for r := reply.Data[dataOffset:]; len(r) > 0; r = r[recordSize:] {
		got = append(got, binary.BigEndian.Uint64(r[24:]))
	}
	for _, r := range lab.SAQuery(t, "NR") {
		want = append(want, r.Uint(t, "port_guid"))
	}
	assert.ElementsMatch(t, want, got)
	assert.Equal(t, mad.Addr{LID: lab.LID(t, 0), QPN: 1, PKey: mad.DefaultPKey}, reply.Addr)
}

func TestLabEventsAreThisPortsOnly(t *testing.T) {
	w, err := open(t, 1).Watch()
	require.NoError(t, err)
	lab.Event(t, 2, "port_err")
	// The kernel passes gid_change on only if a GID did change.
	for name, want := range map[string]mad.Event{
		"port_active": mad.EventPortActive, "port_err": mad.EventPortError, "lid_change": mad.EventLIDChange,
		"pkey_change": mad.EventPKeyChange, "sm_change": mad.EventSMChange,
		"client_reregister": mad.EventClientReregister,
	} {
		lab.Event(t, 1, name)
		got, err := w.Next(patient(t))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	lab.RestartSM(t)
	awaitEvent(t, w, mad.EventClientReregister)
}

func TestLabUnansweredRequestYieldsNothing(t *testing.T) {
	p := open(t, 1)
	tr := register(t, p, saClient)
	lab.SetFaults(t, 1, lab.Faults{Class: mad.ClassSA, DropTx: 100})
	lost := classPortInfo(t, p)
	lost.ReplyWithin = 20 * time.Millisecond
	require.NoError(t, tr.Send(t.Context(), lost))
	// The kernel refuses the TID until it has queued the time-out.
	lab.Await(t, "the time-out", func() bool { return tr.Send(t.Context(), lost) == nil })
	lab.SetFaults(t, 1, lab.Faults{})
	exchange(t, tr, classPortInfo(t, p))
}

func TestLabLongMessageCrossesInSegments(t *testing.T) {
	ask, answer := register(t, open(t, 1), vendorAgent), register(t, open(t, 2), vendorAgent)
	for _, size := range []int{257, 100_000} {
		req := request(vendorAgent, mad.MethodGet, 1, mad.Addr{LID: lab.LID(t, 2)})
		for len(req.Data) < size {
			req.Data = append(req.Data, byte(len(req.Data)%251))
		}
		require.NoError(t, ask.Send(t.Context(), req))
		assert.Equal(t, req.Data[40:], recv(t, answer).Data[40:])
	}
}

func roundTripper(t testing.TB) func() {
	p := open(t, 1)
	ctx, tr, req := patient(t), register(t, p, saClient), classPortInfo(t, p)
	var reply mad.Packet
	return func() {
		binary.BigEndian.PutUint64(req.Data[8:], lastTID.Add(1))
		if err := errors.Join(tr.Send(ctx, req), tr.Recv(ctx, &reply)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLabRoundTripAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, roundTripper(t)))
}

func BenchmarkLabRoundTrip(b *testing.B) {
	roundTrip := roundTripper(b)
	for b.Loop() {
		roundTrip()
	}
}

func BenchmarkLabAttr(b *testing.B) {
	p := open(b, 1)
	for b.Loop() {
		if _, err := p.Attr(); err != nil {
			b.Fatal(err)
		}
	}
}
