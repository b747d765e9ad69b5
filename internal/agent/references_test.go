package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

var (
	plainMGID  = mad.MustParseGID("ff12:1234:ffff::1")
	likeRDMACM = sa.MCMemberRecord{QKey: kernelref.UDPQKey}
	plainRef   = kernelref.Ref{MGID: plainMGID}
	ipMGID     = mad.MustParseGID("ff12:401b:ffff::101")
)

func TestPortLeavesAfterTheLastHolderOfEitherSide(t *testing.T) {
	for _, mgid := range []mad.GID{plainMGID, ipMGID} {
		onHost(t, func(h *host) {
			params, ref := likeRDMACM, kernelref.Ref{MGID: mgid}
			if mgid == ipMGID {
				params = sa.MCMemberRecord{}
			}
			h.join(1, mgid, kind.FullMember, params)
			require.Equal(t, table.Protection{Referenced: true}, h.agent.Rows()[0].Protection)
			require.NoError(t, h.kernel.join(h.kernel.theirs, ref))
			h.release(1)
			require.Equal(t, kind.FullMember, h.parts(mgid))

			h.join(2, mgid, kind.FullMember, params)
			h.kernel.leave(h.kernel.theirs, ref)
			require.Equal(t, kind.FullMember, h.parts(mgid))
			h.release(2)
			require.Zero(t, h.parts(mgid))
			h.pass(20 * time.Second)
			require.Zero(t, h.agent.Stats().Entries)
		})
	}
}

func TestPartsThatTheKernelStripsAreSetAgainUnnoticed(t *testing.T) {
	onHost(t, func(h *host) {
		require.Equal(t, table.Held, h.join(1, plainMGID, 0xf, likeRDMACM).Status)
		require.EqualValues(t, 0xf, h.parts(plainMGID))
		h.pass(time.Minute)
		require.Equal(t, 2, h.kernel.takes)
		for _, s := range h.client.heard(1) {
			require.Equal(t, table.Held, s.Status)
		}
		h.release(1)
		require.Empty(t, h.Members(plainMGID))
	})
}

func TestGroupsWaitForIPoIBAtTheCostOfOne(t *testing.T) {
	onHost(t, func(h *host) {
		const groups = 50
		h.kernel.with(func() { h.kernel.noIPoIB = true })
		for n := range byte(groups) {
			h.join(uint64(n), mad.GID{0xff, 0x12, 15: n + 1}, kind.FullMember, likeRDMACM)
		}
		h.pass(time.Minute)
		h.ResetLog()
		h.kernel.with(func() { h.kernel.looks = 0 })
		h.pass(time.Minute)
		require.Empty(t, h.Log())
		require.Equal(t, "no IPoIB", h.agent.Rows()[0].Protection.WhyNot)
		h.kernel.with(func() {
			require.InDelta(t, 10, h.kernel.looks, 1)
			h.kernel.noIPoIB = false
		})
		h.pass(table.ReferenceBackoff.Max + time.Second)
		h.kernel.with(func() { require.Len(t, h.kernel.ours, groups) })
	})
}

func TestUnfitGroupCostsNothingMore(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, sa.MCMemberRecord{QKey: 7})
		h.pass(time.Hour)
		h.ResetLog()
		h.release(1)
		require.Len(t, h.Log(), 2, "a Delete and its answer")
		require.Zero(t, h.parts(plainMGID))
		require.Zero(t, h.kernel.takes)
	})
}

func TestEndedReferenceIsTakenAgainAfterOurOwnSet(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		h.Forget(1, testfabric.MembershipRecords)
		h.kernel.with(func() { clear(h.kernel.ours) })
		h.kernel.ended(plainMGID)
		h.pass(2 * time.Second)
		require.Equal(t, kind.FullMember, h.parts(plainMGID))
		require.False(t, h.kernel.Holds(plainRef), "IPoIB is not back")

		_, err := h.kernel.send(mad.MethodSet, testfabric.BroadcastMGID, kind.FullMember)
		require.NoError(t, err)
		h.pass(table.ReferenceBackoff.Max)
		require.True(t, h.kernel.Holds(plainRef))
	})
}

func TestSuccessorSetsAgainOnlyWhereTheReferenceHasDied(t *testing.T) {
	for _, died := range []bool{false, true} {
		onHost(t, func(h *host) {
			h.join(1, plainMGID, kind.FullMember, likeRDMACM)
			lines := h.stopAgent()
			if died {
				require.NoError(t, h.kernel.Drop(plainRef))
			}
			h.ResetLog()
			h.startAgent(lines)
			h.session.Hold(1, lines[0].Wish, table.State{Status: table.Held})
			h.pass(instant)
			require.Equal(t, kind.FullMember, h.parts(plainMGID))
			require.True(t, h.kernel.Holds(plainRef))
			require.Equal(t, died, h.Count(mad.MethodSet, sa.AttrMCMemberRecord) > 0)
		})
	}
}

func TestAdoptedReferenceThatNobodyHoldsIsDropped(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		h.stopAgent()
		h.startAgent(nil)
		h.agent.Adopted([]mad.GID{plainMGID})
		h.pass(instant)
		require.Zero(t, h.parts(plainMGID))
	})
}

// parametersOf returns what a kernel asks for when it joins an IPoIB group.
func parametersOf(r sa.MCMemberRecord) []any {
	return []any{r.QKey, r.SL, r.TClass, r.FlowLabel, r.MTU, r.Rate, r.HopLimit}
}

func TestField17IPoIBGroupTakesItsBroadcastGroupsParametersOrIsRefused(t *testing.T) {
	onHost(t, func(h *host) {
		broadcast, _ := h.Group(testfabric.BroadcastMGID)
		for serial, mgid := range []mad.GID{ipMGID, mad.MustParseGID("ff12:601b:ffff::2")} {
			got := kind.GroupRecord(h.join(uint64(serial), mgid, kind.FullMember, sa.MCMemberRecord{QKey: broadcast.QKey}).Record)
			require.Equal(t, parametersOf(broadcast), parametersOf(got))
		}
		for field, params := range map[string]sa.MCMemberRecord{
			"QKey": {QKey: 1}, "MTU": {MTU: sa.MTU256}, "Rate": {Rate: sa.Rate40}, "SL": {SL: 1}, "TClass": {TClass: 1},
			"FlowLabel": {FlowLabel: 1}, "HopLimit": {HopLimit: 1}, "PKey": {PKey: 0x8001},
		} {
			clear(h.client.states)
			refusal := h.join(9, mad.MustParseGID("ff12:401b:ffff::102"), kind.FullMember, params).Fault
			require.ErrorIs(t, refusal, kind.ErrConflict)
			require.ErrorContains(t, refusal, "broadcast group's "+field)
		}
		refusal := h.join(10, mad.MustParseGID("ff12:401b:8001::1"), kind.FullMember, sa.MCMemberRecord{}).Fault
		require.ErrorContains(t, refusal, "ff12:401b:8001::ffff:ffff, which does not exist")
		require.Len(t, h.Groups(), 3)
	})
}

func TestIPoIBGroupAsksForItsEarlierMLID(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, sa.MCMemberRecord{QKey: 7})
		before := kind.GroupRecord(h.join(2, ipMGID, kind.FullMember, sa.MCMemberRecord{}).Record).MLID
		h.release(1) // so that a lower one is free
		h.RestartSM()
		h.pass(time.Minute)
		group, _ := h.Group(ipMGID)
		require.Equal(t, before, group.MLID)
	})
}

func TestField17BroadcastGroupIsMadeOnlyFromAFullDescription(t *testing.T) {
	onHost(t, func(h *host) {
		h.SetPKeys(1, mad.DefaultPKey, 0x8001)
		h.pass(time.Minute)
		mgid := mad.MustParseGID("ff12:401b:8001::ffff:ffff")
		full := sa.MCMemberRecord{QKey: 0xb1b, PKey: 0x8001, MTU: sa.MTU2048, Rate: sa.Rate10, SL: 2, TClass: 3, FlowLabel: 4}
		noQKey, noPKey, noMTU, noRate := full, full, full, full
		noQKey.QKey, noPKey.PKey, noMTU.MTU, noRate.Rate = 0, 0, 0, 0
		for serial, params := range []sa.MCMemberRecord{noQKey, noPKey, noMTU, noRate} {
			require.ErrorIs(t, h.join(uint64(serial), mgid, kind.FullMember, params).Fault, kind.ErrNoGroup)
		}
		require.Equal(t, table.Held, h.join(10, testfabric.BroadcastMGID, kind.FullMember, sa.MCMemberRecord{}).Status, "one that exists")
		require.Equal(t, table.Held, h.join(11, mgid, kind.FullMember, full).Status)

		for serial, mgid := range []string{"ff12:4001:8001::1", "ff12:6001:8001::1"} {
			got := kind.GroupRecord(h.join(uint64(20+serial), mad.MustParseGID(mgid), kind.FullMember, sa.MCMemberRecord{}).Record)
			require.Equal(t, []any{full.SL, full.TClass, full.FlowLabel}, []any{got.SL, got.TClass, got.FlowLabel}, "rdma_cm's groups follow it")
			require.EqualValues(t, kernelref.UDPQKey, got.QKey)
			require.Equal(t, full.PKey, got.PKey)
		}
		stated := kind.GroupRecord(h.join(30, mad.MustParseGID("ff12:4001:8001::2"), kind.FullMember, sa.MCMemberRecord{QKey: 7}).Record)
		require.EqualValues(t, 7, stated.QKey)
	})
}

func TestIPoIBGroupWithAReferenceLosesItsOtherPartsToo(t *testing.T) {
	for _, order := range [][]uint64{{1, 2}, {2, 1}} {
		onHost(t, func(h *host) {
			h.join(1, ipMGID, kind.FullMember, sa.MCMemberRecord{})
			h.join(2, ipMGID, kind.NonMember, sa.MCMemberRecord{})
			otherSA, err := sa.Dial(h.Port(0), sa.Config{})
			require.NoError(t, err)
			defer otherSA.Close()
			_, err = (&fakeKernel{sa: otherSA, gid: h.GID(0)}).send(mad.MethodSet, ipMGID, kind.FullMember) // or the group would go
			require.NoError(t, err)
			for _, serial := range order {
				h.release(serial)
			}
			require.Zero(t, h.parts(ipMGID), order)
		})
	}
}

func TestAgentThatTakesNoReferencesDropsThoseThatItInherits(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		lines := h.stopAgent()
		h.whyNoReferences = "turned off"
		h.startAgent(lines)
		h.session.Hold(1, lines[0].Wish, table.State{Status: table.Held})
		h.pass(instant)
		require.Equal(t, table.Protection{Referenced: true}, h.agent.Rows()[0].Protection)
		h.release(1)
		require.False(t, h.kernel.Holds(plainRef), "the kernel would tell its next joiner that the port is a member")
		require.Zero(t, h.parts(plainMGID))

		h.join(2, plainMGID, kind.FullMember, likeRDMACM)
		h.pass(time.Minute)
		require.Equal(t, table.Protection{WhyNot: "turned off"}, h.agent.Rows()[0].Protection)
		h.release(2)
		require.Zero(t, h.parts(plainMGID))
		require.Equal(t, 1, h.kernel.takes)
	})
}

func TestGroupsShareOneReadingOfTheBroadcastGroup(t *testing.T) {
	onHost(t, func(h *host) {
		const groups = 100
		h.kernel.leave(h.kernel.theirs, kernelref.Ref{MGID: testfabric.BroadcastMGID})
		h.ResetLog()
		for n := range byte(groups) {
			w, err := kind.GroupWish(mad.GID{0xff, 0x12, 15: n + 1}, sa.FullMember, kind.Create, &likeRDMACM)
			require.NoError(t, err)
			h.session.Hold(uint64(n), w, table.State{})
		}
		h.pass(instant)
		require.Contains(t, h.agent.Rows()[0].Protection.WhyNot, "IPoIB has not joined")
		require.Equal(t, 1, h.Count(mad.MethodGet, sa.AttrMCMemberRecord))

		require.NoError(t, h.kernel.join(h.kernel.theirs, kernelref.Ref{MGID: testfabric.BroadcastMGID}))
		h.pass(table.ReferenceBackoff.First)
		h.kernel.with(func() { require.Len(t, h.kernel.ours, groups) })
		require.Equal(t, 2, h.Count(mad.MethodGet, sa.AttrMCMemberRecord))
	})
}

func TestProgramThatDeletesEachTimeCausesNoStorm(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		h.ResetLog()
		for start := time.Now(); time.Since(start) < time.Minute; h.pass(10 * time.Millisecond) {
			if h.parts(plainMGID) != 0 {
				_, err := h.kernel.send(mad.MethodDelete, plainMGID, kind.FullMember)
				require.NoError(t, err)
				h.session.Deleted(Deletion{kind.Key{Kind: kind.Multicast, ID: plainMGID}, kind.FullMember, time.Now()})
			}
		}
		require.InDelta(t, 16+30, h.Count(mad.MethodSet, sa.AttrMCMemberRecord), 1)
		h.pass(2 * time.Second)
		require.Equal(t, kind.FullMember, h.parts(plainMGID))
	})
}

func TestDeleteSeenDuringASetCountsOnlyIfItCameLater(t *testing.T) {
	for offset, sets := range map[time.Duration]int{-time.Millisecond: 1, time.Millisecond: 2} {
		onHost(t, func(h *host) {
			h.PauseSM()
			w, err := kind.GroupWish(plainMGID, sa.FullMember, kind.Create, &sa.MCMemberRecord{QKey: 1})
			require.NoError(t, err)
			h.session.Hold(1, w, table.State{})
			at := time.Now().Add(offset)
			h.pass(10 * time.Millisecond)
			h.session.Deleted(Deletion{kind.Key{Kind: kind.Multicast, ID: plainMGID}, kind.FullMember, at})
			before := h.Count(mad.MethodSet, sa.AttrMCMemberRecord)
			h.ResumeSM()
			h.pass(instant)
			require.Equal(t, sets, 1+h.Count(mad.MethodSet, sa.AttrMCMemberRecord)-before)
		})
	}
}

func (h *host) joinOnBehalf(s *Session, serial uint64) {
	w, err := kind.GroupWish(plainMGID, sa.FullMember, kind.Create|kind.OnBehalf, &likeRDMACM)
	require.NoError(h.t, err)
	s.Hold(serial, w, table.State{})
	h.pass(instant)
}

func TestNoReferenceIsTakenWhileAnOutsiderReliesOnTheGroup(t *testing.T) {
	onHost(t, func(h *host) {
		h.joinOnBehalf(h.session, 1)
		h.join(2, plainMGID, kind.FullMember, likeRDMACM)
		h.pass(time.Minute)
		require.Zero(t, h.kernel.takes)
		h.release(1)
		require.True(t, h.kernel.Holds(plainRef))
	})
}

func TestEarlierReferenceIsKeptForAnOutsider(t *testing.T) {
	onHost(t, func(h *host) {
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		h.joinOnBehalf(h.session, 2)
		h.ResetLog()
		h.release(1)
		h.pass(time.Minute)
		require.Empty(t, h.Log())
		h.release(2)
		require.Zero(t, h.parts(plainMGID))
		require.False(t, h.kernel.Holds(plainRef))
	})
}

func TestGroupLeftToAnOutsiderIsOursAgainOnceThatHasDeletedIt(t *testing.T) {
	onHost(t, func(h *host) {
		h.joinOnBehalf(h.agent.Attach(2, &recorder{states: map[uint64][]table.State{}}), 1)
		h.join(1, plainMGID, kind.FullMember, likeRDMACM)
		h.agent.Drop(2)
		_, err := h.kernel.send(mad.MethodDelete, plainMGID, kind.FullMember)
		require.NoError(t, err)
		h.session.Deleted(Deletion{Key: kind.Key{Kind: kind.Multicast, ID: plainMGID}, Parts: kind.FullMember, At: time.Now()})
		h.pass(instant)
		require.Equal(t, kind.FullMember, h.parts(plainMGID))
		h.release(1)
		require.Zero(t, h.parts(plainMGID))
	})
}
