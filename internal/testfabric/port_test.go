package testfabric_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestCloseEndsEverythingThatWaits(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		expect(p, 0, set, 0x17, with(p.service(1), func(r *svc) { r.Lease = 60 }))
		events := p.watch()
		time.AfterFunc(time.Second, func() { assert.NoError(t, f.Close()) })
		_, err := events.Next(t.Context())
		require.ErrorIs(t, err, mad.ErrClosed)
		require.ErrorIs(t, p.agent.Recv(t.Context(), new(mad.Packet)), mad.ErrClosed)
		_, err = f.Port(2).Attr()
		require.ErrorIs(t, err, mad.ErrClosed)
		time.Sleep(time.Hour)
		require.Len(t, f.Services(), 1, "no timer runs")
	})
}

func TestClosingOneHandleSparesTheOthers(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		dying, other := newPeer(t, f.Port(1), mad.MethodReport), newPeer(t, f.Port(1))
		dying.register()
		require.NoError(t, dying.port.Close())
		require.Equal(t, allRecords, other.probe())
		newPeer(t, other.port, mad.MethodReport)
	})
}

func TestCancelledRecvLosesNothingAndBadSendsAreRefused(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		packet := p.packet(get, mad.AttrClassPortInfo, 0, new(mad.ClassPortInfo))
		require.NoError(t, p.agent.Send(t.Context(), packet))
		require.ErrorContains(t, p.agent.Send(t.Context(), packet), "still waiting")
		time.Sleep(time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.Equal(t, context.Canceled, p.agent.Recv(ctx, new(mad.Packet)))
		require.NotNil(t, receive(t, p.agent, silence))
		for _, size := range []int{mad.HeaderSize - 1, mad.Size + 1} {
			require.ErrorIs(t, p.agent.Send(t.Context(), &mad.Packet{Data: make([]byte, size)}), mad.ErrMalformed)
		}
	})
}

func TestPortWithNoEventSourceSaysSo(t *testing.T) {
	simulate(t, testfabric.Config{NoEvents: true}, func(t *testing.T, f *testfabric.Fabric) {
		_, err := f.Port(1).Watch()
		require.ErrorIs(t, err, errors.ErrUnsupported)
		f.SetEventSource(1, true)
		events := newPeer(t, f.Port(1)).watch()
		f.Event(1, mad.EventSMChange)
		require.Equal(t, []mad.Event{mad.EventSMChange}, pendingEvents(t, events))
	})
}

func TestFurtherQPChecksItsQKeyAndAnswers(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		qp, err := f.QP(2, 23, 0x1234)
		require.NoError(t, err)
		_, err = f.QP(2, 23, 0)
		require.Error(t, err)
		p := newPeer(t, f.Port(1))
		p.sa = mad.Addr{LID: f.LID(2), QPN: 23}
		p.send(get, 0, new(mad.ClassPortInfo))
		require.Nil(t, receive(t, qp, silence))
		p.sa.QKey = 0x1234
		p.send(get, 0, new(mad.ClassPortInfo))
		m := receive(t, qp, silence)
		m.data[3] = byte(mad.MethodGetResp)
		require.NoError(t, qp.Send(t.Context(), &mad.Packet{Addr: m.from, Data: m.data}))
		require.EqualValues(t, 23, receive(t, p.agent, silence).from.QPN)
	})
}

func dialSA(t *testing.T, port mad.Port) *sa.Client {
	c, err := sa.Dial(port, sa.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func TestSAThatNeedsAGRHIgnoresOtherRequests(t *testing.T) {
	simulate(t, testfabric.Config{GRHRequired: true}, func(t *testing.T, f *testfabric.Fabric) {
		require.Empty(t, newPeer(t, f.Port(1)).burst(1))
		require.NoError(t, dialSA(t, f.Port(1)).Get(t.Context(), new(mad.ClassPortInfo)))
	})
}

func TestRedirectingSAServesAtItsTarget(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.RedirectSA(&testfabric.Redirect{Node: 3, QPN: 23})
		rec := p.service(1)
		require.NoError(t, dialSA(t, f.Port(1)).Set(t.Context(), &rec))
		log := f.Log()
		require.Len(t, log, 4)
		require.Equal(t, []any{mad.StatusRedirect, 3, uint32(23)}, []any{log[1].Status, log[3].From, log[3].FromQPN})
		require.Len(t, f.Services(), 1)

		f.RedirectSA(&testfabric.Redirect{Node: 2, ByGID: true})
		var info mad.ClassPortInfo
		p.call(get, 0x7, &rec).into(t, &info)
		require.Zero(t, info.RedirectLID)
		require.Equal(t, f.LID(2), expect(p, 0, get, 0xc, path{SGID: p.gid, DGID: info.RedirectGID}).DLID)
		p.sa = mad.Addr{LID: f.LID(3), QPN: 23}
		require.Empty(t, p.burst(1), "the old target is dead")
	})
}

// getAttr gets an SMP or PMA attribute, starting from what attr holds.
func getAttr(t *testing.T, port mad.Port, class mad.Class, lid mad.LID, mod uint32, attr interface {
	Attr() mad.AttrID
	Encode([]byte) error
	Decode([]byte) error
},
) error {
	const gap = 64 - mad.HeaderSize
	c, err := mad.Dial(port, mad.Agent{Class: class, ClassVersion: 1}, mad.ClientConfig{})
	require.NoError(t, err)
	defer c.Close()
	request := mad.Request{To: mad.Addr{LID: lid}, Method: get, Attr: attr.Attr(), AttrMod: mod, Data: make([]byte, mad.Size-mad.HeaderSize)}
	require.NoError(t, attr.Encode(request.Data[gap:]))
	var reply mad.Reply
	if err := c.Do(t.Context(), &request, &reply); err != nil {
		return err
	}
	return attr.Decode(reply.Data[gap:])
}

func TestNodesDescribeThemselvesAndCountTraffic(t *testing.T) {
	const leaf, old mad.LID = 20, 8
	simulate(t, testfabric.Config{Topology: parse(t, sample(t))}, func(t *testing.T, f *testfabric.Fabric) {
		newPeer(t, f.Port(2)).burst(10)
		port := f.Port(1)

		var name mad.NodeDescription
		var node mad.NodeInfo
		var cabled, empty mad.PortInfo
		require.NoError(t, errors.Join(
			getAttr(t, port, mad.ClassSMP, old, 0, &name), getAttr(t, port, mad.ClassSMP, f.LID(1), 0, &node),
			getAttr(t, port, mad.ClassSMP, leaf, 2, &cabled), getAttr(t, port, mad.ClassSMP, leaf, 3, &empty)))
		assert.Equal(t, f.Description(2), name.Text)
		assert.Equal(t, []any{mad.GUID(0x200000000000102), uint8(2)}, []any{node.PortGUID, node.LocalPortNum})
		assert.Equal(t, []any{mad.PortActive, uint8(2), uint8(1), mad.PortDown},
			[]any{cabled.PortState, cabled.LinkWidthActive, cabled.LinkSpeedExtActive, empty.PortState}, "4x FDR, and no cable")
		require.ErrorIs(t, getAttr(t, port, mad.ClassSMP, leaf, 9, &empty), mad.StatusInvalidField)

		f.SetLink(2, false)
		plain, extended := mad.PortCounters{PortSelect: 2}, mad.PortCountersExtended{PortSelect: 2}
		require.NoError(t, errors.Join(getAttr(t, port, mad.ClassPerf, leaf, 0, &plain), getAttr(t, port, mad.ClassPerf, leaf, 0, &extended)))
		assert.Equal(t, mad.PortCounters{
			PortSelect: 2, LinkDownedCounter: 1, PortXmitPkts: 11, PortRcvPkts: 11, PortXmitData: 11 * 72, PortRcvData: 11 * 72,
		}, plain)
		assert.EqualValues(t, 11, extended.PortRcvPkts)
		require.ErrorIs(t, getAttr(t, port, mad.ClassSMP, old, 0, &name), mad.ErrTimeout)
	})
}

// Whatever arrives, the SA and the adapters neither panic nor leave the SA's books out of step.
func FuzzMAD(f *testing.F) {
	for _, attr := range []byte{0x01, 0x03, 0x11, 0x12, 0x20, 0x31, 0x33, 0x35, 0x38, 0xf3} {
		for _, method := range []mad.Method{get, set, del, mad.MethodGetTable} {
			seed := []byte{1, 3, 2, byte(method), 17: attr, 53: 0x01, 0x30, 0xc7, 255: 0}
			member := (&peer{gid: mad.MakeGID(testfabric.DefaultPrefix, 0x0200000000000301)}).member(mgid(1), full)
			require.NoError(f, member.Encode(seed[sa.DataOffset:]))
			f.Add(seed)
		}
	}
	f.Add([]byte{1, 1, 1, 1, 17: 0x15, 255: 0})
	f.Add([]byte{1, 4, 1, 1, 17: 0x12, 255: 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) < mad.HeaderSize || len(data) > mad.Size {
			return
		}
		simulate(t, testfabric.Config{MLIDs: 8}, func(t *testing.T, f *testfabric.Fabric) {
			p := newPeer(t, f.Port(1))
			p.register()
			agent, err := p.port.Register(mad.Agent{Class: mad.Class(data[1]), OUI: 1})
			require.NoError(t, err)
			require.NoError(t, agent.Send(t.Context(), &mad.Packet{Addr: p.sa, Data: data}))
			members := 0
			for _, g := range f.Groups() {
				members += len(f.Members(g.MGID))
			}
			require.Equal(t, members, f.Totals().Memberships)
		})
	})
}
