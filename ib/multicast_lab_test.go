package ib_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// labParams leaves nothing at its default.
var labParams = ib.GroupParams{QKey: 0x1234, SL: 2, TClass: 8, FlowLabel: 0x54321, HopLimit: 3, MTU: sa.MTU1024, Rate: sa.Rate10}

// labGroupInfo returns a node's membership as saquery shows it.
func labGroupInfo(t *testing.T, node int, group ib.GID) ib.GroupInfo {
	t.Helper()
	for _, m := range lab.Members(t, group) {
		if m.PortGID != lab.GID(node) {
			continue
		}
		const belowSelector = 0x3f
		field := func(name string) uint8 { return uint8(m.Record.Uint(t, name)) }
		return ib.GroupInfo{
			MGID: m.MGID, MLID: m.MLID, QKey: m.QKey, PKey: ib.PKey(m.Record.Uint(t, "pkey")), SL: field("SL"),
			TClass: field("TClass"), FlowLabel: uint32(m.Record.Uint(t, "FlowLabel")), HopLimit: field("HopLimit"),
			MTU: ib.MTU(field("mtu") & belowSelector), Rate: ib.Rate(field("rate") & belowSelector),
			PacketLifeTime: field("pkt_life") & belowSelector,
		}
	}
	require.FailNow(t, "not a member", "node %d of %v", node, group)
	return ib.GroupInfo{}
}

// The subnet has only about a thousand MLIDs, so leaking one a round would also make the last rounds fail.
func TestLabField11TwoKindsOfFullMemberLeaveInEitherOrder(t *testing.T) {
	c, judge := labOpen(t, labNode), labOpen(t, labBystander, ib.WithSMKey(1)).SA()
	states := [2]ib.JoinState{ib.FullMember, ib.SendOnlyFullMember}
	for round := range 1100 {
		group := sim.Creatable(round)
		var held [2]*ib.Membership
		for _, i := range [2]int{round & 1, 1 - round&1} {
			group.State = states[i]
			held[i] = sim.Must(c.Join(t.Context(), group))(t)
		}
		first := round >> 1 & 1
		require.NoError(t, held[first].Close())

		// saquery is too slow for every round, so it judges each of the four orders at the start and at the end.
		record := sa.MCMemberRecord{MGID: group.MGID, PortGID: lab.GID(labNode)}
		require.NoError(t, judge.Get(t.Context(), &record), "round %d: the port was dropped early", round)
		require.NotZero(t, record.JoinState&states[1-first], "round %d", round)
		if round < 4 || round >= 1096 {
			require.NotZero(t, lab.JoinState(t, labNode, group.MGID)&uint8(states[1-first]), "round %d", round)
		}
		require.NoError(t, held[1-first].Close())
	}
	labAwaitEntries(t, c, 0)
	require.Empty(t, labGroups(t))
}

func TestLabIPoIBKeepsItsBroadcastGroup(t *testing.T) {
	c, broadcast := labOpen(t, labNode), ib.MustParseGID("ff12:401b:ffff::ffff:ffff")
	// With no neighbour entry, the ping needs node 1 to hear a broadcast.
	ping := func(seconds string) error {
		return exec.Command("ip", "netns", "exec", "node2", "sh", "-c", "ip neigh flush dev ib2 && ping -c 1 -w "+seconds+" 192.0.2.2").Run()
	}
	require.NoError(t, sim.Must(c.Join(t.Context(), ib.Group{MGID: broadcast}))(t).Close())
	require.NoError(t, c.Close())
	require.EqualValues(t, ib.FullMember, lab.JoinState(t, labNode, broadcast))
	require.NoError(t, ping("30"))

	// A real leave does break it, so the ping above proves something.
	t.Cleanup(func() {
		lab.Event(t, labNode, "client_reregister")
		labAwaitSlowly(t, "IPoIB to rejoin", func() bool { return lab.JoinState(t, labNode, broadcast) != 0 })
	})
	c = labOpen(t, labNode)
	sim.Must(c.Join(t.Context(), ib.Group{MGID: broadcast, LeaveIPoIB: true}))(t)
	require.NoError(t, c.Close())
	require.Zero(t, lab.JoinState(t, labNode, broadcast))
	labAwaitSlowly(t, "ping to fail", func() bool { return ping("1") != nil })
}

func TestLabConflictingJoinNamesTheField(t *testing.T) {
	creator := labOpen(t, labPeer)
	sim.Must(creator.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &labParams}))(t)
	// The creator's own agent knows the group. The other node's has to learn why the SA refused.
	for _, c := range []*ib.Client{creator, labOpen(t, labNode)} {
		for field, params := range map[string]ib.GroupParams{
			"QKey": {QKey: 1}, "PKey": {PKey: 0x8123}, "SL": {SL: 1}, "TClass": {TClass: 4}, "FlowLabel": {FlowLabel: 1},
			"HopLimit": {HopLimit: 1}, "MTU": {MTU: sa.MTU2048}, "Rate": {Rate: sa.Rate40},
		} {
			_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &params})
			var conflict *ib.ConflictError
			require.ErrorAs(t, err, &conflict, field)
			assert.Equal(t, field, conflict.Field)
			assert.ErrorContains(t, err, field)
		}
	}
	members := lab.Members(t, sim.MGID(1))
	require.Len(t, members, 1)
	require.Equal(t, lab.GID(labPeer), members[0].PortGID)
}

func TestLabJoinOfAMissingGroupSaysSoInWords(t *testing.T) {
	c := labOpen(t, labNode)
	for _, state := range []ib.JoinState{ib.FullMember, ib.NonMember, ib.SendOnlyNonMember, ib.SendOnlyFullMember} {
		_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), State: state})
		require.ErrorIs(t, err, ib.ErrNoGroup, state)
		assert.Regexp(t, "no such group.*Create would make it", err.Error())
		assert.NotContains(t, err.Error(), "0x0")
	}
	require.Empty(t, labGroups(t))
}

func TestLabCreateAcceptsAnExistingGroupWhereItsFieldsAreUnset(t *testing.T) {
	made := sim.Must(labOpen(t, labPeer).Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &labParams}))(t).State().GroupInfo
	got := ib.GroupParams{
		QKey: made.QKey, SL: made.SL, TClass: made.TClass, FlowLabel: made.FlowLabel, HopLimit: made.HopLimit, MTU: made.MTU, Rate: made.Rate,
	}
	require.Equal(t, labParams, got)
	c := labOpen(t, labNode)
	_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &ib.GroupParams{QKey: labParams.QKey, Exact: true}})
	require.ErrorIs(t, err, ib.ErrConflict, "zeroes that are meant")

	m := sim.Must(c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &ib.GroupParams{}}))(t)
	assert.Equal(t, made, m.State().GroupInfo)
	assert.Equal(t, made, labGroupInfo(t, labNode, sim.MGID(1)))
}

func TestLabJoinWithoutAnMGIDMakesANewGroupEachTime(t *testing.T) {
	c, unnamed := labOpen(t, labNode), ib.Group{Create: &ib.GroupParams{QKey: 7}}
	a, b := sim.Must(c.Join(t.Context(), unnamed))(t).State(), sim.Must(c.Join(t.Context(), unnamed))(t).State()
	require.ElementsMatch(t, []ib.GID{a.MGID, b.MGID}, labGroups(t))
	require.Equal(t, labGroupInfo(t, labNode, a.MGID), a.GroupInfo)
	require.NoError(t, c.Close())
	require.Empty(t, labGroups(t))

	// Unlike an MGID that OpenSM assigns, it can be created again, as recovery needs.
	unnamed.MGID = a.MGID
	sim.Must(labOpen(t, labNode).Join(t.Context(), unnamed))(t)
}
