package testfabric_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func pendingEvents(t *testing.T, w mad.Watcher) (events []mad.Event) {
	for e := nextEvent(t, w, time.Nanosecond); e != 0; e = nextEvent(t, w, time.Nanosecond) {
		events = append(events, e)
	}
	return events
}

func TestReregisterComesWhileThePortIsStillInInit(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		events := p.watch()
		f.SetLink(1, false)
		f.SetLink(1, true)
		require.Equal(t, []mad.Event{mad.EventPortError, mad.EventClientReregister}, pendingEvents(t, events))
		require.Equal(t, mad.PortInit, f.Attr(1).State)
		require.Zero(t, f.Attr(1).SMLID)
		require.Empty(t, p.burst(1))
		require.Equal(t, []mad.Event{mad.EventPortActive}, pendingEvents(t, events))
		require.Len(t, p.burst(1), 1)
	})
}

func TestPortStaysInInitUntilAnSMWorks(t *testing.T) {
	for name, outage := range map[string]func(*testfabric.Fabric) (end func()){
		"stopped": func(f *testfabric.Fabric) func() { f.StopSM(); return func() { f.RestartSM() } },
		"paused":  func(f *testfabric.Fabric) func() { f.PauseSM(); return f.ResumeSM },
		"cut off": func(f *testfabric.Fabric) func() { f.SetLink(0, false); return func() { f.SetLink(0, true) } },
	} {
		simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
			newPeer(t, f.Port(1)).join(mgid(1), full)
			end := outage(f)
			f.SetLink(1, false)
			f.SetLink(1, true)
			time.Sleep(time.Minute)
			require.Equal(t, mad.PortInit, f.Attr(1).State, name)
			end()
			time.Sleep(time.Second)
			require.Zero(t, newPeer(t, f.Port(1)).probe(), name)
		})
	}
}

func TestFailoverCanHideSMChangeAndShuffleMLIDs(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		events, last := p.watch(), p.join(mgid(1), full).MLID
		for _, home := range []int{2, 3} {
			f.StartSM(home, testfabric.NoSMChange, testfabric.ShuffleMLIDs)
			require.Equal(t, []mad.Event{mad.EventClientReregister}, pendingEvents(t, events))
			mlid := newPeer(t, f.Port(1)).join(mgid(1), full).MLID
			require.NotEqual(t, last, mlid)
			last = mlid
		}
	})
}

func TestSubscriptionUnderAnEarlierLIDStaysAndIsDeaf(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		l := listen(t, f.Port(1), inform(66))
		events := l.watch()
		require.ErrorContains(t, f.SetLID(1, f.LID(2)), "belongs to")
		require.NoError(t, f.SetLID(1, 77))
		require.Equal(t, []mad.Event{mad.EventLIDChange}, pendingEvents(t, events))
		expect(l.peer, invalid, set, 0, unsubscribing(inform(66)))
		require.NoError(t, f.RaiseTrap(testfabric.SubjectNotice(66, mgid(1))))
		l.notices(0)
		expect(l.peer, 0, set, 0, inform(66))
		require.NoError(t, f.RaiseTrap(testfabric.SubjectNotice(66, mgid(1))))
		l.notices(1)
		require.Equal(t, []testfabric.Subscription{
			{Node: 1, LID: l.lid, InformInfo: inform(66)}, {Node: 1, LID: 77, InformInfo: inform(66)},
		}, f.Subscriptions())
		require.Zero(t, f.ReportResends())
	})
}

func TestOldPrefixIsRefused(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		f.SetPrefix(0xfec0 << 48)
		p := newPeer(t, f.Port(1))
		events := p.watch()
		p.join(mgid(1), full)
		f.SetPrefix(0xfec1 << 48)
		require.Equal(t, []mad.Event{mad.EventGIDChange}, pendingEvents(t, events))
		expect(p, sa.StatusInvalidGID, set, createMask, p.member(mgid(2), full))
	})
}

func TestSendsUseTheOldPKeyIndexUntilTheTableIsRead(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		events := p.watch()
		require.Len(t, p.burst(1), 1)
		f.SetPKeys(1, 0x8001, 0x7fff)
		require.Equal(t, []mad.Event{mad.EventPKeyChange}, pendingEvents(t, events))
		require.Empty(t, p.burst(1))
		_, err := p.port.PKeys()
		require.NoError(t, err)
		require.Len(t, p.burst(1), 1)
		p.sa.PKey = 0x8002
		require.ErrorContains(t, p.agent.Send(t.Context(), p.packet(get, 1, 0, new(mad.ClassPortInfo))), "not in partition 0x8002")
	})
}

func TestUnplugEndsTransportsForGoodButNotThePort(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1), mad.MethodReport)
		events := p.watch()
		time.AfterFunc(time.Second, func() { f.Unplug(1) })
		require.ErrorIs(t, p.agent.Recv(t.Context(), new(mad.Packet)), mad.ErrPortGone)
		_, err := p.port.Attr()
		require.ErrorIs(t, err, mad.ErrPortGone)
		f.Plug(1)
		time.Sleep(time.Second)
		_, err = events.Next(t.Context())
		require.ErrorIs(t, err, mad.ErrPortGone)
		require.ErrorIs(t, p.agent.Send(t.Context(), p.packet(get, 1, 0, new(mad.ClassPortInfo))), mad.ErrPortGone)
		require.Len(t, newPeer(t, p.port, mad.MethodReport).burst(1), 1)
	})
}

func TestForgetDropsOneKindOfOneNode(t *testing.T) {
	for _, kind := range []testfabric.Records{testfabric.MembershipRecords, testfabric.ServiceRecords, testfabric.SubscriptionRecords} {
		simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
			p, other := newPeer(t, f.Port(1)), newPeer(t, f.Port(2))
			p.register()
			other.register()
			require.Equal(t, []testfabric.Member{{Node: 1, JoinState: full}, {Node: 2, JoinState: full}}, f.Members(mgid(1)))
			f.Forget(1, kind)
			require.Equal(t, allRecords&^kind, p.probe())
			require.Equal(t, allRecords, other.probe())
		})
	}
}

func TestLeaseCanEndAlmostASecondEarly(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		time.Sleep(900 * time.Millisecond)
		expect(p, 0, set, 0x17, with(p.service(1), func(r *svc) { r.Lease = 2 }))
		time.Sleep(1099 * time.Millisecond)
		_, held := f.Service(1, p.gid, mad.DefaultPKey)
		require.True(t, held)
		time.Sleep(2 * time.Millisecond)
		require.Empty(t, f.Services())
	})
}
