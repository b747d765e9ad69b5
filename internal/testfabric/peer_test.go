package testfabric_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// simulate runs a test on a new fabric, in simulated time.
func simulate(t *testing.T, cfg testfabric.Config, test func(*testing.T, *testfabric.Fabric)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(cfg)
		t.Cleanup(func() { require.NoError(t, f.Close()) })
		test(t, f)
	})
}

const (
	// patience is how long a MAD that must come may take, on a busy host too.
	patience = 30 * time.Second
	// silence is how long a MAD that must not come is waited for.
	silence = 700 * time.Millisecond

	joinMask   = 0x10003
	createMask = 0x130c7
)

// A peer speaks to the SA with bare MADs, so that neither a client's retries nor its masks come between.
type peer struct {
	t     *testing.T
	port  mad.Port
	agent mad.Transport
	gid   mad.GID
	lid   mad.LID
	sa    mad.Addr
	smKey uint64
	tid   uint64
}

func newPeer(t *testing.T, port mad.Port, methods ...mad.Method) *peer {
	t.Helper()
	t.Cleanup(func() { require.NoError(t, port.Close()) })
	attr, err := port.Attr()
	require.NoError(t, err)
	agent, err := port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: methods})
	require.NoError(t, err)
	return &peer{t: t, port: port, agent: agent, gid: attr.GID(), lid: attr.LID, sa: mad.Addr{LID: attr.SMLID}}
}

// A message is an SA MAD that arrived.
type message struct {
	mad.Header
	sa   sa.Header
	from mad.Addr
	data []byte
}

func (m *message) into(t *testing.T, rec sa.Record) {
	t.Helper()
	require.NoError(t, rec.Decode(m.data[sa.DataOffset:]))
}

func (p *peer) packet(method mad.Method, attr mad.AttrID, mask uint64, rec sa.Record) *mad.Packet {
	p.t.Helper()
	p.tid++
	data := make([]byte, mad.Size)
	h := mad.Header{BaseVersion: 1, Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Method: method, TID: p.tid, Attr: attr}
	require.NoError(p.t, errors.Join(
		h.Encode(data),
		(&sa.Header{SMKey: p.smKey, ComponentMask: mask}).Encode(data[mad.HeaderSize:]),
		rec.Encode(data[sa.DataOffset:]),
	))
	return &mad.Packet{Addr: p.sa, Data: data, ReplyWithin: patience}
}

func (p *peer) send(method mad.Method, mask uint64, rec sa.Record) {
	p.t.Helper()
	require.NoError(p.t, p.agent.Send(context.Background(), p.packet(method, rec.Attr(), mask, rec)))
}

// receive returns nil if nothing comes in time.
func receive(t *testing.T, from mad.Transport, within time.Duration) *message {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	var packet mad.Packet
	err := from.Recv(ctx, &packet)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	require.NoError(t, err)
	m := &message{from: packet.Addr, data: packet.Data}
	require.NoError(t, errors.Join(m.Decode(m.data), m.sa.Decode(m.data[mad.HeaderSize:])))
	return m
}

func (p *peer) call(method mad.Method, mask uint64, rec sa.Record) *message {
	p.t.Helper()
	p.send(method, mask, rec)
	m := receive(p.t, p.agent, patience)
	require.NotNil(p.t, m, "no reply")
	require.Equal(p.t, uint32(p.tid), uint32(m.TID))
	return m
}

// expect requires a status, and returns the reply's record.
func expect[T any, R interface {
	*T
	sa.Record
}](p *peer, status mad.Status, method mad.Method, mask uint64, rec T) (reply T) {
	p.t.Helper()
	m := p.call(method, mask, R(&rec))
	require.Equal(p.t, status, m.Status, "method %#x, mask %#x, %+v", uint8(method), mask, rec)
	m.into(p.t, R(&reply))
	return reply
}

func table[T any, R interface {
	*T
	sa.Record
}](p *peer, mask uint64, filter T) (recs []T) {
	p.t.Helper()
	m := p.call(mad.MethodGetTable, mask, R(&filter))
	require.Zero(p.t, m.Status)
	size := 8 * int(m.sa.AttributeOffset)
	for rest := m.data[sa.DataOffset:]; size > 0 && len(rest) >= size; rest = rest[size:] {
		var rec T
		require.NoError(p.t, R(&rec).Decode(rest))
		recs = append(recs, rec)
	}
	return recs
}

func mgid(n byte) mad.GID { return mad.GID{0xff, 0x12, 0x12, 0x34, 0xff, 0xff, 15: n} }

func (p *peer) member(group mad.GID, state sa.JoinState) sa.MCMemberRecord {
	return sa.MCMemberRecord{MGID: group, PortGID: p.gid, JoinState: state, QKey: 0x1234, PKey: mad.DefaultPKey}
}

func (p *peer) join(group mad.GID, state sa.JoinState) sa.MCMemberRecord {
	p.t.Helper()
	return expect(p, 0, mad.MethodSet, createMask, p.member(group, state))
}

func (p *peer) leave(group mad.GID, state sa.JoinState) sa.MCMemberRecord {
	p.t.Helper()
	return expect(p, 0, mad.MethodDelete, joinMask, p.member(group, state))
}

func (p *peer) service(id uint64) sa.ServiceRecord {
	return sa.ServiceRecord{ID: id, GID: p.gid, PKey: mad.DefaultPKey, Name: "name"}
}

func inform(trap uint16) sa.InformInfo {
	return sa.InformInfo{
		LIDRangeBegin: 0xffff, IsGeneric: true, Subscribe: true, Type: 0xffff, TrapNumber: trap, QPN: 1, ProducerType: 0xffffff,
	}
}

func unsubscribing(info sa.InformInfo) sa.InformInfo {
	info.Subscribe = false
	return info
}

// register gives the peer one record of each kind.
func (p *peer) register() {
	p.t.Helper()
	p.join(mgid(1), sa.FullMember)
	expect(p, 0, mad.MethodSet, 0x7, p.service(1))
	expect(p, 0, mad.MethodSet, 0, inform(sa.TrapPortChanged))
}

// probe says which of register's records the SA has.
func (p *peer) probe() (held testfabric.Records) {
	p.t.Helper()
	member, service := p.member(mgid(1), 0), p.service(1)
	for kind, m := range map[testfabric.Records]*message{
		testfabric.MembershipRecords:   p.call(mad.MethodGet, 0x3, &member),
		testfabric.ServiceRecords:      p.call(mad.MethodGet, 0x7, &service),
		testfabric.SubscriptionRecords: p.call(mad.MethodGet, 0x1, &sa.InformInfoRecord{SubscriberGID: p.gid}),
	} {
		if m.Status != sa.StatusNoRecords {
			require.Zero(p.t, m.Status)
			held |= kind
		}
	}
	return held
}

const allRecords = testfabric.MembershipRecords | testfabric.ServiceRecords | testfabric.SubscriptionRecords
