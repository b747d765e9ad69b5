package testfabric_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

type svc = sa.ServiceRecord

var serviceCases = []conformanceCase{
	{"ServiceIdentityIsRawAndADuplicateReplaces", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, invalid, set, 0x1, p.service(1))
		expect(p, 0, set, 0x7, p.service(1))
		expect(p, 0, set, 0x7, with(p.service(1), func(r *svc) { r.PKey = 0x7fff }))
		second := with(p.service(1), func(r *svc) { r.Name, r.Lease, r.Data8[15], r.Data64[1] = "other", 5, 8, 64 })
		expect(p, 0, set, 0x7, second)
		second.Lease = sa.LeaseForever
		require.Equal(t, second, expect(p, 0, get, 0x7, p.service(1)), "unmasked fields are kept, but for the lease")
		expect(p, sa.StatusTooManyRecords, get, 0x1, p.service(1))
		for _, bit := range []int{6, 22, 36} { // the name, Data8[15], Data64[1]
			require.Equal(t, []svc{second}, table(p, 1<<bit, second))
		}
		require.Equal(t, second, expect(p, 0, del, 0, p.service(1)))
		expect(p, sa.StatusNoRecords, del, 0x7, p.service(1))
	}},
	{"UnmaskedServicePKeyIsStoredButMisreported", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		sent := with(p.service(1), func(r *svc) { r.PKey = 0 })
		answered := expect(p, 0, set, 0x3, sent)
		require.Equal(t, mad.DefaultPKey, answered.PKey)
		expect(p, sa.StatusNoRecords, del, 0x7, answered)
		expect(p, 0, del, 0x3, sent)
	}},
	{"ServiceNeedsAKnownPortAndPartition", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, invalid, set, 0x7, with(p.service(1), func(r *svc) { r.PKey = 0x8777 }))
		expect(p, invalid, set, 0x7, with(p.service(1), func(r *svc) { r.GID[15] = 0x77 }))
		expect(p, 0, set, 0x7, with(p.service(1), func(r *svc) { r.GID = mgid(1) }))
	}},
	{"ServiceKeyProtectsNothing", func(t *testing.T, s subnet) {
		p, other := on(t, s, 1), on(t, s, 2)
		keyed := with(p.service(1), func(r *svc) { r.Key[0] = 1 })
		expect(p, 0, set, 0x27, keyed)
		require.Zero(t, expect(other, 0, get, 0x20, keyed).Key)
		expect(other, sa.StatusNoRecords, get, 0x20, p.service(1))
		expect(other, 0, del, 0x7, p.service(1))
	}},
	{"LeaseEndsUnlessRenewed", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		leased := func(id uint64, seconds uint32) svc { return with(p.service(id), func(r *svc) { r.Lease = seconds }) }
		for id, seconds := range []uint32{0, 2, 2} {
			expect(p, 0, set, 0x17, leased(uint64(id), seconds))
		}
		expect(p, 0, set, 0x17, leased(2, 1000))
		eventually(t, "two have expired", func() bool { return len(table(p, 0, svc{})) == 1 })
		require.Equal(t, leased(2, 1000), expect(p, 0, get, 0, svc{}))
	}},
}

// A listener is a subscriber with a Report agent.
type listener struct {
	*peer
	reports mad.Transport
}

func listen(t *testing.T, port mad.Port, subscriptions ...sa.InformInfo) listener {
	t.Helper()
	p := newPeer(t, port)
	reports, err := port.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}})
	require.NoError(t, err)
	for _, info := range subscriptions {
		require.Equal(t, info, expect(p, 0, set, 0, info))
	}
	return listener{p, reports}
}

// notices answers Reports until want different ones have come, and then silence. It leaves out trap 144, which the
// start of an SM may raise late, and copies, which a busy host causes.
func (l listener) notices(want int) (notices []sa.Notice) {
	l.t.Helper()
	seen := map[uint64]bool{}
	for {
		wait := patience
		if len(notices) >= want {
			wait = silence
		}
		m := receive(l.t, l.reports, wait)
		if m == nil {
			require.Len(l.t, notices, want)
			return notices
		}
		var n sa.Notice
		m.into(l.t, &n)
		if !seen[m.TID] && n.Trap != sa.TrapPortChanged {
			seen[m.TID], notices = true, append(notices, n)
		}
		m.data[3] = byte(mad.MethodReportResp)
		require.NoError(l.t, l.reports.Send(l.t.Context(), &mad.Packet{Addr: m.from, Data: m.data}))
	}
}

func traps(notices []sa.Notice) (numbers []uint16) {
	for _, n := range notices {
		numbers = append(numbers, n.Trap)
	}
	return numbers
}

var reportCases = []conformanceCase{
	{"UnsubscribeMustRepeatEveryField", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, 0, set, 0, with(inform(66), func(i *sa.InformInfo) { i.QPN = 77 }))
		expect(p, 0, set, 0, inform(66))
		require.Equal(t, sa.InformInfoRecord{SubscriberGID: p.gid, InformInfo: with(inform(66), func(i *sa.InformInfo) { i.QPN = 0 })},
			expect(p, 0, get, 0x1, sa.InformInfoRecord{SubscriberGID: p.gid}))
		off := unsubscribing(inform(66))
		for _, change := range []func(*sa.InformInfo){
			func(i *sa.InformInfo) { i.QPN = 77 },
			func(i *sa.InformInfo) { i.RespTimeValue = 1 },
			func(i *sa.InformInfo) { i.Type = 3 },
			func(i *sa.InformInfo) { i.TrapNumber = 0xffff },
			func(i *sa.InformInfo) { i.ProducerType = 4 },
			func(i *sa.InformInfo) { i.LIDRangeEnd = 1 },
		} {
			expect(p, invalid, set, 0, with(off, change))
		}
		expect(on(t, s, 2), invalid, set, 0, off)
		expect(on(t, s, 1), 0, set, 0, off) // another process on the port
		expect(p, invalid, set, 0, off)
	}},
	{"SubscriptionBelongsToTheAddressItCameFrom", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, 0, set, 0, inform(66))
		p.sa.SL = 1
		expect(p, invalid, set, 0, unsubscribing(inform(66)))
		expect(p, 0, set, 0, inform(66))
		expect(p, sa.StatusTooManyRecords, get, 0x1, sa.InformInfoRecord{SubscriberGID: p.gid})
	}},
	{"SomeSubscriptionsAreRefused", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, invalid, set, 0, inform(256))
		expect(p, invalid, set, 0, inform(259))
		expect(p, invalid, set, 0, with(inform(66), func(i *sa.InformInfo) { i.GID = mgid(1) }))
		p.smKey = testfabric.SMKey
		expect(p, 0, set, 0, inform(256))
	}},
	{"EachMatchingSubscriptionGetsAReport", func(t *testing.T, s subnet) {
		sm, creator := on(t, s, 0), on(t, s, 2)
		variant := func(change func(*sa.InformInfo)) sa.InformInfo { return with(inform(66), change) }
		l := listen(t, s.port(t, 1), inform(66), inform(0xffff),
			variant(func(i *sa.InformInfo) { i.RespTimeValue = 20 }),
			variant(func(i *sa.InformInfo) { i.GID = sm.gid }),
			variant(func(i *sa.InformInfo) { i.LIDRangeBegin, i.LIDRangeEnd = sm.lid, sm.lid }),
			variant(func(i *sa.InformInfo) { i.Type, i.ProducerType = 3, 4 }),
			// These match nothing.
			variant(func(i *sa.InformInfo) { i.GID = creator.gid }),
			variant(func(i *sa.InformInfo) { i.LIDRangeBegin = sm.lid }),
			variant(func(i *sa.InformInfo) { i.Type = 4 }),
			variant(func(i *sa.InformInfo) { i.ProducerType = 1 }),
			inform(67))
		creator.join(mgid(1), full)
		for _, n := range l.notices(6) {
			subject, _ := n.SubjectGID()
			require.Equal(t, []any{uint16(66), mgid(1), sm.lid, sm.gid}, []any{n.Trap, subject, n.IssuerLID, n.IssuerGID})
		}
	}},
	{"GroupTrapsFollowFullMembers", func(t *testing.T, s subnet) {
		l, p := listen(t, s.port(t, 1), inform(0xffff)), on(t, s, 2)
		expect(p, 0, set, joinMask, p.member(testfabric.BroadcastMGID, full))
		expect(l.peer, 0, set, joinMask, l.member(testfabric.BroadcastMGID, full))
		p.leave(testfabric.BroadcastMGID, full)
		l.leave(testfabric.BroadcastMGID, full)
		p.join(mgid(1), 0x9)
		p.leave(mgid(1), full)
		require.Equal(t, []uint16{66, 67, 66}, traps(l.notices(3)))
	}},
	{"UnansweredReportComesFourTimes", func(t *testing.T, s subnet) {
		l := listen(t, s.port(t, 1), inform(66))
		start := time.Now()
		l.join(mgid(1), full)
		var tids []uint64
		for range testfabric.ReportAttempts {
			m := receive(t, l.reports, patience)
			require.NotNil(t, m)
			tids = append(tids, m.TID)
		}
		require.Len(t, slices.Compact(tids), 1)
		require.Greater(t, time.Since(start), 5*testfabric.ReportInterval/2)
		require.Nil(t, receive(t, l.reports, silence))
		expect(l.peer, 0, get, 0x1, sa.InformInfoRecord{SubscriberGID: l.gid})
	}},
	{"LinkTraps", func(t *testing.T, s subnet) {
		p := on(t, s, 2)
		p.join(mgid(1), full)
		l := listen(t, s.port(t, 1), inform(0xffff))
		up := s.linkDown(t, 2)
		down := l.notices(3)
		require.Equal(t, []uint16{128, 65, 67}, traps(down))
		subject, _ := down[0].SubjectLID()
		at := expect(l.peer, 0, get, 0, sa.SwitchInfoRecord{}).LID
		require.Equal(t, []any{at, at, uint8(1), uint32(2)}, []any{subject, down[0].IssuerLID, down[0].Type, down[0].ProducerType})
		up()
		require.Equal(t, []uint16{128, 64}, traps(l.notices(2)))
	}},
	{"LimitedMembersHearNothingOfEachOther", func(t *testing.T, s subnet) {
		s.partition(t)
		fullMember, limited := listen(t, s.port(t, 1), inform(65)), listen(t, s.port(t, 2), inform(65))
		s.linkDown(t, 3)
		fullMember.notices(1)
		limited.notices(0)
	}},
}

type path = sa.PathRecord

var pathCases = []conformanceCase{
	{"TheForwardingTableLeadsToEachPortsCable", func(t *testing.T, s subnet) {
		const lidAndBlock, fromLID = 0x3, 0x1
		p := on(t, s, 1)
		cable := expect(p, 0, get, fromLID, sa.LinkRecord{FromLID: p.lid})
		table := expect(p, 0, get, lidAndBlock, sa.LinearForwardingTableRecord{LID: cable.ToLID}).Table
		assert.Equal(t, []uint8{cable.ToPort, 0, mad.NoRoute}, []uint8{table.Port(p.lid), table.Port(cable.ToLID), table.Port(63)})
		expect(p, sa.StatusNoRecords, get, lidAndBlock, sa.LinearForwardingTableRecord{LID: cable.ToLID, BlockNum: 700})
		expect(p, sa.StatusNoRecords, get, lidAndBlock, sa.LinearForwardingTableRecord{LID: p.lid})
	}},
	{"PathByGIDOrLID", func(t *testing.T, s subnet) {
		p, to := on(t, s, 1), on(t, s, 2)
		best := p.join(mgid(1), full)
		want := path{
			SGID: p.gid, DGID: to.gid, SLID: p.lid, DLID: to.lid, Reversible: true, PKey: 0xffff, MTUSelector: sa.Exactly,
			MTU: best.MTU, RateSelector: sa.Exactly, Rate: best.Rate, PacketLifeTimeSelector: sa.Exactly, PacketLifeTime: 18,
		}
		assert.Equal(t, want, expect(p, 0, get, 0xc, path{SGID: p.gid, DGID: to.gid}))
		assert.Equal(t, want, expect(p, 0, get, 0x30, path{SLID: p.lid, DLID: to.lid}))
		assert.Zero(t, expect(p, 0, get, 0x30, path{SLID: p.lid, DLID: p.lid}).PacketLifeTime)
		assert.NotEqual(t, p.lid, expect(p, 0, get, 0x4, want).SLID, "without a source, the first port's path")
		expect(p, 0, get, 0, path{})
		assert.Len(t, table(p, 0x1008, path{SGID: p.gid, NumbPath: 1}), 5)
		expect(p, sa.StatusInsufficientComponents, get, 0xd, want)
	}},
	{"PathThatCannotBe", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		base := path{SGID: p.gid, DGID: on(t, s, 2).gid, PKey: 0xffff, MTUSelector: sa.Best, RateSelector: sa.Best, NumbPath: 1}
		const mask = 0xf300c
		expect(p, invalid, get, 0x3000c, base)
		expect(p, invalid, get, 0xc000c, base)
		base.MTU, base.Rate = sa.MTU256, sa.Rate10
		for _, change := range []func(*path){
			func(r *path) { r.DGID[15] = 0x77 },
			func(r *path) { r.DGID[0] = 0x20 },
			func(r *path) { r.PKey = 0x8777 },
			func(r *path) { r.MTUSelector, r.MTU = sa.GreaterThan, sa.MTU4096 },
			func(r *path) { r.RateSelector, r.Rate = sa.Exactly, sa.Rate2_5 },
		} {
			expect(p, sa.StatusNoRecords, get, mask, with(base, change))
			require.Empty(t, table(p, mask, with(base, change)))
		}
		expect(p, 0, get, mask, with(base, func(r *path) { r.DGID[7] = 9 })) // still link-local
		got := expect(p, 0, get, mask|0x8000, with(base, func(r *path) { r.MTUSelector, r.MTU, r.SL = sa.Exactly, sa.MTU512, 3 }))
		require.Equal(t, []any{sa.MTU512, uint8(3)}, []any{got.MTU, got.SL})
	}},
	{"PathDoesNotPreferTheDefaultPartition", func(t *testing.T, s subnet) {
		s.partition(t)
		p, limited := on(t, s, 1), on(t, s, 2)
		ask := path{SGID: p.gid, DGID: limited.gid, PKey: 0xffff}
		require.Equal(t, mad.PKey(0x8123), expect(p, 0, get, 0xc, ask).PKey)
		require.Equal(t, mad.PKey(0xffff), expect(p, 0, get, 0x200c, ask).PKey)
		expect(limited, sa.StatusNoRecords, get, 0xc, path{SGID: limited.gid, DGID: on(t, s, 3).gid})
	}},
	{"PathsAndRepliesWithLMC", func(t *testing.T, s subnet) {
		s.useLMC2(t)
		p, to := on(t, s, 1), newPeer(t, s.port(t, 2), get)
		ask := path{SGID: p.gid, DGID: to.gid, SLID: p.lid + 1, DLID: to.lid + 3, NumbPath: 127}
		got := expect(p, 0, get, 0x30, ask)
		assert.Equal(t, []mad.LID{ask.SLID, ask.DLID}, []mad.LID{got.SLID, got.DLID})
		expect(p, 0, get, 0xc, ask)
		assert.Len(t, table(p, 0x100c, ask), 16)

		p.sa = mad.Addr{LID: ask.DLID, PathBits: 1}
		p.send(get, 0, &ask)
		m := receive(t, to.agent, patience)
		require.NotNil(t, m)
		assert.Equal(t, mad.Addr{LID: ask.SLID, QPN: 1, PKey: mad.DefaultPKey, PathBits: 3}, m.from)
	}},
	{"PathToAGroup", func(t *testing.T, s subnet) {
		p, stranger := on(t, s, 1), on(t, s, 2)
		group := p.join(mgid(1), full)
		require.Equal(t, group.MLID, expect(p, 0, get, 0xc, path{SGID: p.gid, DGID: mgid(1)}).DLID)
		expect(stranger, 0, get, 0x4, path{DGID: mgid(1)})
		expect(stranger, sa.StatusNoRecords, get, 0xc, path{SGID: stranger.gid, DGID: mgid(1)})
	}},
}
