package testfabric_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const (
	full, non, sendOnly, sendOnlyFull = sa.FullMember, sa.NonMember, sa.SendOnlyNonMember, sa.SendOnlyFullMember

	invalid = sa.StatusInvalid
)

// state asks the SA for the peer's bits in a group.
func (p *peer) state(group mad.GID) sa.JoinState {
	p.smKey = testfabric.SMKey
	defer func() { p.smKey = 0 }()
	for _, rec := range table(p, 0x3, p.member(group, 0)) {
		return rec.JoinState
	}
	return 0
}

func (p *peer) groupExists(group mad.GID) bool {
	return len(table(p, 0x1, sa.MCMemberRecord{MGID: group})) > 0
}

// with returns rec after change.
func with[T any](rec T, change func(*T)) T {
	change(&rec)
	return rec
}

type mc = sa.MCMemberRecord

var multicastCases = []conformanceCase{
	{"CreatingNeedsEveryComponentAndAFullMember", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		for bit := uint64(1); bit <= createMask; bit <<= 1 {
			if bit&createMask != 0 {
				expect(p, sa.StatusInsufficientComponents, set, createMask&^bit, p.member(mgid(1), full))
			}
		}
		expect(p, sa.StatusInsufficientComponents, set, joinMask, p.member(mgid(1), sendOnlyFull))
		expect(p, sa.StatusInsufficientComponents, del, 0x3, p.member(mgid(1), full))
		for _, state := range []sa.JoinState{0, non, sendOnly} {
			expect(p, invalid, set, joinMask, p.member(mgid(1), state))
			expect(p, invalid, set, createMask, p.member(mgid(1), state))
		}
		p.join(mgid(1), sendOnlyFull)
	}},
	{"CreatedGroupHasTheBestMTUAndRate", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		own := expect(p, 0, get, 0xc, sa.PathRecord{SGID: p.gid, DGID: p.gid})
		require.Equal(t, with(p.member(mgid(1), full), func(r *mc) {
			r.MLID, r.MTU, r.Rate = 0xc001, own.MTU, own.Rate
			r.MTUSelector, r.RateSelector, r.PacketLifeTimeSelector = sa.Exactly, sa.Exactly, sa.Exactly
		}), p.join(mgid(1), full))
		slow := expect(p, 0, set, createMask|0x330, with(p.member(mgid(2), full), func(r *mc) {
			r.MTUSelector, r.MTU, r.RateSelector, r.Rate = sa.LessThan, sa.MTU1024, sa.Exactly, sa.Rate2_5
		}))
		require.Equal(t, []any{sa.MTU512, sa.Rate2_5}, []any{slow.MTU, slow.Rate})
	}},
	{"ImpossibleGroupsAreRefused", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		ipoib := mad.MustParseGID("ff12:401b:ffff::7")
		for _, change := range []func(*mc){
			func(r *mc) { r.MTUSelector, r.MTU = sa.GreaterThan, sa.MTU4096 },
			func(r *mc) { r.RateSelector, r.Rate = sa.Exactly, sa.Rate600 },
			func(r *mc) { r.PKey = 0 },
			func(r *mc) { r.PKey = 0x8777 },
			func(r *mc) { r.MGID = p.gid },
			func(r *mc) { r.MGID[1] = 0x32 },
			func(r *mc) { r.MGID = ipoib },
			func(r *mc) { r.PortGID[15] = 0x77 },
		} {
			rec := with(p.member(mgid(1), full), func(r *mc) { r.MTUSelector, r.RateSelector = sa.Best, sa.Best })
			expect(p, invalid, set, createMask|0x330, with(rec, change))
		}
		expect(p, sa.StatusInvalidGID, set, createMask, with(p.member(mgid(1), full), func(r *mc) { r.PortGID[7] = 9 }))
		expect(p, 0, set, createMask, with(p.member(ipoib, full), func(r *mc) { r.QKey = 0xb1b }))
	}},
	{"AssignedMGIDsAreNewEachTimeAndCannotBeNamedAgain", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		first, second := p.join(mad.GID{}, full).MGID, p.join(mad.GID{}, full).MGID
		require.Equal(t, mad.MustParseGID("ff12:a01b:fe80::"), first)
		require.NotEqual(t, first, second)
		p.leave(first, full)
		expect(p, invalid, set, createMask, p.member(first, full))
	}},
	{"LimitedPKeyCreatesButCannotRepeat", func(t *testing.T, s subnet) {
		s.partition(t)
		p := on(t, s, 3)
		limited := with(p.member(mgid(1), full), func(r *mc) { r.PKey = 0x7fff })
		expect(p, 0, set, createMask, limited)
		expect(p, invalid, set, createMask, limited)
		p.join(mgid(2), full)
		limited.MGID = mgid(2)
		require.Equal(t, mad.DefaultPKey, expect(p, 0, set, createMask, limited).PKey)

		expect(on(t, s, 1), 0, set, createMask, with(on(t, s, 1).member(mgid(3), full), func(r *mc) { r.PKey = 0x8123 }))
		expect(p, invalid, set, joinMask, p.member(mgid(3), full))
		require.False(t, p.groupExists(mgid(3)))
	}},
	{"LowestMLIDIsReusedAndAWishIsHonoured", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		first := p.join(mgid(1), full).MLID
		p.join(mgid(2), full)
		p.leave(mgid(1), full)
		require.Equal(t, first, p.join(mgid(3), full).MLID)
		wish := with(p.member(mgid(4), full), func(r *mc) { r.MLID = 0xc042 })
		require.Equal(t, wish.MLID, expect(p, 0, set, createMask, wish).MLID)
		wish.MGID = mgid(5)
		require.Equal(t, first+2, expect(p, 0, set, createMask, wish).MLID)
	}},
	{"MLIDsRunOut", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		for range labMLIDs - 1 {
			p.join(mad.GID{}, full)
		}
		expect(p, sa.StatusNoResources, set, createMask, p.member(mgid(1), full))
	}},
	{"JoiningChecksMaskedParameters", func(t *testing.T, s subnet) {
		group, p := on(t, s, 1).join(mgid(1), full), on(t, s, 2)
		other := mc{
			MGID: mgid(1), PortGID: p.gid, JoinState: non, QKey: 9, MLID: 0xc099, MTUSelector: sa.Exactly, MTU: sa.MTU256,
			TClass: 1, PKey: 0x8001, RateSelector: sa.Exactly, Rate: sa.Rate2_5, PacketLifeTimeSelector: sa.Exactly,
			PacketLifeTime: 3, SL: 1, FlowLabel: 1, HopLimit: 1, Scope: 5,
		}
		for _, bit := range []int{2, 4, 6, 7, 8, 12, 13, 14} {
			expect(p, invalid, set, joinMask|1<<bit, other)
		}
		const ignored = 1<<3 | 1<<5 | 1<<9 | 1<<10 | 1<<11 | 1<<15
		group.PortGID, group.JoinState = p.gid, non
		require.Equal(t, group, expect(p, 0, set, joinMask|ignored, other))
		require.Equal(t, non|sendOnly, p.join(mgid(1), sendOnly).JoinState)
	}},
	{"LeavingCountsNothingAndRefusesWhatIsNotHeld", func(t *testing.T, s subnet) {
		p, other := on(t, s, 1), on(t, s, 2)
		p.join(mgid(1), full)
		p.join(mgid(1), full)
		for _, rec := range []mc{p.member(mgid(2), full), p.member(mgid(1), 0), p.member(mgid(1), full|non), other.member(mgid(1), full)} {
			expect(p, invalid, del, joinMask, rec)
		}
		expect(other, invalid, del, joinMask, p.member(mgid(1), full))
		require.Equal(t, with(p.member(mgid(1), 0), func(r *mc) {
			r.MTUSelector, r.RateSelector, r.PacketLifeTimeSelector = sa.Exactly, sa.Exactly, sa.Exactly
		}), p.leave(mgid(1), full))
		require.False(t, p.groupExists(mgid(1)))
	}},
	{"ProxyJoinCanBeUndoneByOthers", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(on(t, s, 2), 0, set, createMask, p.member(mgid(1), full))
		require.Equal(t, full, p.state(mgid(1)))
		expect(on(t, s, 3), 0, del, joinMask, p.member(mgid(1), full))
	}},
	{"LastFullMemberEvictsTheRest", func(t *testing.T, s subnet) {
		p, listener := on(t, s, 1), on(t, s, 2)
		for _, group := range []mad.GID{mgid(1), testfabric.BroadcastMGID} {
			rec := p.member(group, full)
			rec.QKey = 0xb1b
			expect(p, 0, set, createMask, rec)
			expect(listener, 0, set, joinMask, listener.member(group, non))
			p.leave(group, full)
			require.Zero(t, listener.state(group))
			require.Equal(t, group == testfabric.BroadcastMGID, p.groupExists(group))
		}
		require.Equal(t, mc{
			MGID: testfabric.BroadcastMGID, QKey: 0xb1b, MLID: 0xc000, PKey: 0xffff, Scope: 2, MTUSelector: sa.Exactly,
			MTU: sa.MTU2048, RateSelector: sa.Exactly, Rate: sa.Rate10, PacketLifeTimeSelector: sa.Exactly, PacketLifeTime: 18,
		}, expect(p, 0, get, 0, mc{}))
	}},
	{"PartialLeaveByTheOnlyFullMember", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		for i, c := range []struct {
			held, left, answered, kept sa.JoinState
			exists                     bool
		}{
			{0x9, 0x8, 0x1, 0x1, true}, {0x3, 0x2, 0x1, 0x1, true}, {0xa, 0x2, 0x8, 0x8, true}, {0xc, 0x4, 0x8, 0x8, true},
			{0x3, 0x1, 0, 0, false}, {0x5, 0x1, 0, 0, false}, {0xa, 0x8, 0x2, 0, false}, {0x9, 0x9, 0, 0, false},
			{0x9, 0x1, 0, 0, true}, {0xf, 0x1, 0, 0, true},
		} {
			group := mgid(byte(i))
			p.join(group, c.held)
			assert.Equal(t, []any{c.answered, c.kept, c.exists},
				[]any{p.leave(group, c.left).JoinState, p.state(group), p.groupExists(group)}, "%+v", c)
		}
		p.join(mgid(8), full)
		p.leave(mgid(8), full)
		require.True(t, p.groupExists(mgid(8)), "a leaked group stays")

		on(t, s, 2).join(mgid(99), full)
		p.join(mgid(99), 0x9)
		require.Equal(t, sendOnlyFull, p.leave(mgid(99), full).JoinState, "beside another full member")
	}},
	{"MembershipProbe", func(t *testing.T, s subnet) {
		p, other := on(t, s, 1), on(t, s, 2)
		group := p.join(mgid(1), full|non)
		group.PortGID, group.JoinState = mad.GID{}, 0
		require.Equal(t, group, expect(p, 0, get, 0x3, p.member(mgid(1), 0)))
		expect(p, 0, get, joinMask, p.member(mgid(1), full|non))
		expect(p, sa.StatusNoRecords, get, joinMask, p.member(mgid(1), full))
		expect(other, sa.StatusNoRecords, get, 0x3, other.member(mgid(1), 0))
		other.join(mgid(1), non)
		require.Len(t, table(p, 0x1, group), 1)
		p.smKey = testfabric.SMKey
		require.Len(t, table(p, 0x1, group), 2)
	}},
}
