package sa_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

const labSMKey = 1

func closeAtEnd(t *testing.T, c interface{ Close() error }) {
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
}

func labPort(t *testing.T) mad.Port {
	lab.Require(t)
	p, err := umad.Open(lab.Port(1))
	require.NoError(t, err)
	closeAtEnd(t, p)
	return p
}

func labClient(t *testing.T, cfg sa.Config) *sa.Client {
	c, err := sa.Dial(labPort(t), cfg)
	require.NoError(t, err)
	closeAtEnd(t, c)
	return c
}

func saquery(t *testing.T, args ...string) []row {
	return diagRows(t, "saquery", append([]string{"--smkey", fmt.Sprint(labSMKey)}, args...)...)
}

func tableRows[R any, P interface {
	*R
	sa.Record
}](t *testing.T, c *sa.Client, filter P, packed ...string) (rows []row) {
	for rec, err := range sa.GetTable(t.Context(), c, filter) {
		require.NoError(t, err)
		rows = append(rows, rowOf(P(&rec), packed...))
	}
	return rows
}

func assertSameRows(t *testing.T, count int, theirs, ours []row) {
	t.Helper()
	assert.Len(t, ours, count)
	slices.SortFunc(theirs, slices.Compare)
	slices.SortFunc(ours, slices.Compare)
	assert.Equal(t, theirs, ours)
}

func labSwitch(t *testing.T, c *sa.Client) mad.LID {
	node := sa.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: mad.NodeSwitch}}
	require.NoError(t, c.Get(t.Context(), &node))
	return node.LID
}

func TestLabNodeTableOf31NodesEqualsSaquerys(t *testing.T) {
	c := labClient(t, sa.Config{})
	assertSameRows(t, 31+1, saquery(t, "NR"), tableRows(t, c, &sa.NodeRecord{}))
	assertSameRows(t, 1, saquery(t, "NR", fmt.Sprint(lab.LID(t, 17))), tableRows(t, c, &sa.NodeRecord{NodeDescription: "vhca17"}))
	assert.Len(t, tableRows(t, c, &sa.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: mad.NodeCA}}), 31)
	assert.Empty(t, tableRows(t, c, &sa.NodeRecord{LID: 0x999}))
}

func TestLabTopologyTablesEqualSaquerys(t *testing.T) {
	c := labClient(t, sa.Config{SMKey: labSMKey})
	lid := lab.LID(t, 5)
	assertSameRows(t, 31+32, saquery(t, "PIR"), tableRows(t, c, &sa.PortInfoRecord{}))
	assertSameRows(t, 1, saquery(t, "PIR", fmt.Sprint(lid)), tableRows(t, c, &sa.PortInfoRecord{EndportLID: lid}))
	assertSameRows(t, 2*31, saquery(t, "LR"), tableRows(t, c, &sa.LinkRecord{}))
	assertSameRows(t, 1, saquery(t, "LR", fmt.Sprint(lid)), tableRows(t, c, &sa.LinkRecord{FromLID: lid}))
	assertSameRows(t, 31+1, saquery(t, "GIR"), tableRows(t, c, &sa.GUIDInfoRecord{}))

	switches := tableRows(t, c, &sa.SwitchInfoRecord{}, "PortStateChange", "OptimizedSLtoVLMappingProgramming",
		"OutboundEnforcementCap", "FilterRawInboundCap", "FilterRawOutboundCap", "EnhancedPort0")
	assertSameRows(t, 1, saquery(t, "SWIR"), switches)

	pkeys := tableRows(t, c, &sa.PKeyTableRecord{LID: lid})
	for _, r := range pkeys {
		r[1], r[2] = r[2], r[1] // saquery has the port before the block
	}
	assertSameRows(t, 1, saquery(t, "PKTR", fmt.Sprint(lid)), pkeys)

	before := saquery(t, "SMIR")
	sms := tableRows(t, c, &sa.SMInfoRecord{})
	require.Len(t, sms, 1)
	assertBetween(t, before[0], sms[0], saquery(t, "SMIR")[0])
}

// assertBetween compares rows of numbers, some of which count upwards.
func assertBetween(t *testing.T, before, ours, after row) {
	t.Helper()
	require.Len(t, ours, len(before))
	for i := range ours {
		var n [3]uint64
		for j, r := range []row{before, ours, after} {
			var err error
			n[j], err = strconv.ParseUint(r[i], 10, 64)
			require.NoError(t, err)
		}
		assert.True(t, slices.IsSorted(n[:]), "field %d: %v", i, n)
	}
}

func TestLabPKeyTablesNeedTheSMKey(t *testing.T) {
	_, err := collect(sa.GetTable[sa.PKeyTableRecord](t.Context(), labClient(t, sa.Config{}), nil))
	require.ErrorIs(t, err, sa.StatusInvalid)
	assert.ErrorContains(t, err, "SM_Key")
}

var packedInPaths = []string{"FlowLabel", "HopLimit", "NumbPath", "MTU", "Rate", "PacketLifeTime"}

func TestLabPathsEqualSaquerys(t *testing.T) {
	c := labClient(t, sa.Config{})
	here := lab.LID(t, 1)
	assertSameRows(t, 31+1, saquery(t, "PR", "--slid", fmt.Sprint(here)), tableRows(t, c, &sa.PathRecord{SLID: here}, packedInPaths...))
}

func TestLabSelectorsDoWhatTheySay(t *testing.T) {
	c := labClient(t, sa.Config{})
	path := sa.PathRecord{SGID: lab.GID(1), DGID: lab.GID(2), MTU: sa.MTU1024}
	greater := path
	require.NoError(t, c.Get(t.Context(), &path))
	assert.Equal(t, sa.MTU1024, path.MTU)
	require.NoError(t, c.Get(t.Context(), &greater, &greater.MTUSelector))
	assert.Equal(t, sa.MTU4096, greater.MTU)

	fast := sa.PathRecord{SGID: lab.GID(1), DGID: lab.GID(2), Rate: sa.Rate400}
	require.ErrorIs(t, c.Get(t.Context(), &fast), sa.StatusNoRecords)

	askForTheBest(t, c, lab.GID(1), lab.GID(2))
}

func TestLabRegistrationTablesEqualSaquerys(t *testing.T) {
	c, ctx := labClient(t, sa.Config{SMKey: labSMKey}), t.Context()
	group := sa.MCMemberRecord{
		MGID: mad.MustParseGID("ff15:1234:ffff::42"), PortGID: lab.GID(1), QKey: 0x1234, MTU: sa.MTU1024, TClass: 9,
		PKey: mad.DefaultPKey, Rate: sa.Rate10, SL: 3, FlowLabel: 0xabcde, HopLimit: 7, JoinState: sa.FullMember | sa.NonMember,
	}
	require.NoError(t, c.Set(ctx, &group))
	assert.Equal(t, []any{sa.MTU1024, sa.Rate10}, []any{group.MTU, group.Rate})
	assertSameRows(t, 1, saquery(t, "MCMR", "--mgid", group.MGID.String()),
		tableRows(t, c, &sa.MCMemberRecord{MGID: group.MGID}, "MTU", "Rate", "PacketLifeTime"))
	require.NoError(t, c.Delete(ctx, &sa.MCMemberRecord{MGID: group.MGID, PortGID: group.PortGID, JoinState: group.JoinState}))
	assert.Empty(t, lab.Members(t, group.MGID))

	service := sa.ServiceRecord{
		ID: 0x1122334455667788, GID: lab.GID(1), PKey: mad.DefaultPKey, Lease: 3600, Name: "metadata",
		Data8: [16]uint8{1, 2, 15: 3}, Data16: [8]uint16{0x405, 7: 0x607}, Data32: [4]uint32{0x8090a0b, 3: 12}, Data64: [2]uint64{13, 14 << 56},
	}
	require.NoError(t, c.Set(ctx, &service))
	assertSameRows(t, 1, saquery(t, "SR"), tableRows(t, c, &sa.ServiceRecord{Name: "metadata", Data32: [4]uint32{3: 12}}))
	assert.Empty(t, tableRows(t, c, &sa.ServiceRecord{Data32: [4]uint32{2: 12}}))
	require.NoError(t, c.Delete(ctx, &service))
	assert.Empty(t, lab.Services(t, 1))

	inform := sa.InformInfo{
		LIDRangeBegin: 0xffff, IsGeneric: true, Subscribe: true, Type: 3, TrapNumber: 66, QPN: 1, RespTimeValue: 18, ProducerType: 4,
	}
	require.NoError(t, c.Set(ctx, &inform))
	assertSameRows(t, 1, saquery(t, "-K", "IIR"), tableRows(t, c, &sa.InformInfoRecord{SubscriberGID: lab.GID(1)}))
	inform.Subscribe = false
	require.NoError(t, c.Set(ctx, &inform))
	assert.Empty(t, lab.Subscriptions(t, 1))
}

func TestLabSMPsEqualSmpquerys(t *testing.T) {
	c, err := mad.DialSMP(labPort(t), mad.SMPConfig{})
	require.NoError(t, err)
	closeAtEnd(t, c)
	ctx, switchLID := t.Context(), labSwitch(t, labClient(t, sa.Config{}))
	for lid, port := range map[mad.LID]uint8{lab.LID(t, 1): 1, lab.LID(t, 9): 0, switchLID: 7} {
		node, err := c.NodeInfo(ctx, lid)
		require.NoError(t, err)
		assertSameRows(t, 1, diagRows(t, "smpquery", "nodeinfo", fmt.Sprint(lid)), []row{rowOf(&node)})

		name, err := c.NodeDescription(ctx, lid)
		require.NoError(t, err)
		assertSameRows(t, 1, diagRows(t, "smpquery", "nodedesc", fmt.Sprint(lid)), []row{{name}})

		info, err := c.PortInfo(ctx, lid, port)
		require.NoError(t, err)
		assertSameRows(t, 1, diagRows(t, "smpquery", "portinfo", fmt.Sprint(lid), fmt.Sprint(port)), []row{rowOf(&info)})
	}
	info, err := c.SwitchInfo(ctx, switchLID)
	require.NoError(t, err)
	assertSameRows(t, 1, diagRows(t, "smpquery", "switchinfo", fmt.Sprint(switchLID)), []row{rowOf(&info)})
}

func TestLabCountersEqualPerfquerys(t *testing.T) {
	c, err := mad.DialPerf(labPort(t), mad.ClientConfig{})
	require.NoError(t, err)
	closeAtEnd(t, c)
	switchLID := labSwitch(t, labClient(t, sa.Config{}))
	for _, target := range []mad.PerfTarget{{LID: lab.LID(t, 1), Port: 1}, {LID: lab.LID(t, 9), Port: 1}, {LID: switchLID, Port: 7}} {
		perfquery := func(flags ...string) row {
			return diagRows(t, "perfquery", append(flags, fmt.Sprint(target.LID), fmt.Sprint(target.Port))...)[0]
		}
		before := perfquery()
		plain, err := c.Counters(t.Context(), target)
		require.NoError(t, err)
		assertBetween(t, before, rowOf(&plain), perfquery())
		assert.NotZero(t, plain.PortRcvPkts)

		before = perfquery("-x")
		extended, err := c.ExtendedCounters(t.Context(), target)
		require.NoError(t, err)
		// These adapters have only the four traffic counters, and perfquery then leaves out CounterSelect2.
		assertBetween(t, before, slices.Delete(rowOf(&extended), 2, 3)[:6], perfquery("-x"))
	}

	var targets []mad.PerfTarget
	for node := range 31 {
		targets = append(targets, mad.PerfTarget{LID: lab.LID(t, node), Port: 1}, mad.PerfTarget{LID: switchLID, Port: uint8(node + 1)})
	}
	targets = append(targets, mad.PerfTarget{LID: switchLID, Port: 99})
	readings := slices.Collect(c.ExtendedCountersOf(t.Context(), targets))
	require.Len(t, readings, 63)
	for i, r := range readings[:62] {
		require.NoError(t, r.Err)
		assert.Equal(t, targets[i].Port, r.Counters.PortSelect)
		assert.NotZero(t, r.Counters.PortXmitPkts)
	}
	assert.ErrorIs(t, readings[62].Err, mad.StatusInvalidField)
}

func TestLabField13CachedPathsEqualSaquerysAndOutliveTheSA(t *testing.T) {
	c := labClient(t, sa.Config{MAD: mad.ClientConfig{Timeout: 500 * time.Millisecond}})
	cache := sa.NewPathCache(c, sa.PathCacheConfig{})
	closeAtEnd(t, cache)
	ctx, lid := t.Context(), lab.LID(t, 9)
	byGID, err := cache.ByGID(ctx, lab.GID(9), 0)
	require.NoError(t, err)
	byLID, err := cache.ByLID(ctx, lid, 0x7fff)
	require.NoError(t, err)
	assert.Equal(t, byGID, byLID)
	assertSameRows(t, 1, saquery(t, "PR", "--slid", fmt.Sprint(lab.LID(t, 1)), "--dlid", fmt.Sprint(lid)), []row{rowOf(&byGID, packedInPaths...)})

	_, err = cache.ByLID(ctx, 0x999, 0)
	require.ErrorIs(t, err, sa.StatusNoRecords)
	_, err = cache.ByLID(ctx, lid, 0x8123)
	require.ErrorIs(t, err, sa.StatusNoRecords)

	broadcast, err := cache.ByGID(ctx, mad.MustParseGID("ff12:401b:ffff::ffff:ffff"), 0)
	assert.ErrorIs(t, err, sa.StatusNoRecords, "not a member: %v", broadcast)

	resume := lab.PauseSM(t)
	cache.MarkStale()
	lab.Await(t, "a refresh to time out", func() bool {
		path, err := cache.ByGID(ctx, lab.GID(9), 0)
		require.NoError(t, err)
		require.Equal(t, byGID, path)
		return cache.Stats().SATimeouts > 0
	})
	resume()

	lab.LinkDown(t, 9)
	lab.Await(t, "a recheck to find the path gone", func() bool {
		cache.Recheck(sa.PathMatch{DLID: lid})
		_, err = cache.ByGID(ctx, lab.GID(9), 0)
		return err != nil
	})
	assert.ErrorIs(t, err, sa.StatusNoRecords)
}
