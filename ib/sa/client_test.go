package sa_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// onFabric runs a test in simulated time, with a client on node 1.
func onFabric(t *testing.T, fabric testfabric.Config, cfg sa.Config, test func(*testing.T, *testfabric.Fabric, *sa.Client)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(fabric)
		defer func() { require.NoError(t, f.Close()) }()
		c, err := sa.Dial(f.Port(1), cfg)
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()
		test(t, f, c)
	})
}

func onDefaultFabric(t *testing.T, test func(*testing.T, *testfabric.Fabric, *sa.Client)) {
	onFabric(t, testfabric.Config{}, sa.Config{}, test)
}

func collect[R any](table iter.Seq2[R, error]) (records []R, err error) {
	for rec, err := range table {
		if err != nil {
			return records, err
		}
		records = append(records, rec)
	}
	return records, nil
}

func getPath(t *testing.T, f *testfabric.Fabric, c *sa.Client) error {
	return c.Get(t.Context(), &sa.PathRecord{SGID: f.GID(1), DGID: f.GID(2)})
}

func TestSetGetAndDeleteReplaceTheRecordWithTheReply(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		mgid := mad.MustParseGID("ff12:1234:ffff::42")
		group := sa.MCMemberRecord{MGID: mgid, PortGID: f.GID(1), JoinState: sa.FullMember, QKey: 7, PKey: mad.DefaultPKey}
		asked := group
		err := c.Set(t.Context(), &group)
		require.ErrorIs(t, err, sa.StatusInsufficientComponents)
		assert.Equal(t, asked, group)

		require.NoError(t, c.Set(t.Context(), &group, &group.SL, &group.TClass, &group.FlowLabel))
		assert.True(t, group.MLID.IsMulticast())

		found := sa.MCMemberRecord{MGID: mgid}
		require.NoError(t, c.Get(t.Context(), &found))
		assert.Equal(t, group.MLID, found.MLID)

		require.NoError(t, c.Delete(t.Context(), &sa.MCMemberRecord{MGID: mgid, PortGID: f.GID(1), JoinState: sa.FullMember}))
		assert.Empty(t, f.Members(mgid))
	})
}

func TestRefusalsAreInWordsAndKeepTheirStatus(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		err := c.Get(t.Context(), &sa.NodeRecord{LID: 0x999})
		require.EqualError(t, err, "SA Get NodeRecord on "+f.Port(1).Name()+": no record matches (SA status 0x0300)")
		require.ErrorIs(t, err, sa.StatusNoRecords)
		require.NotErrorIs(t, err, sa.StatusNoResources)
		var status mad.Status
		require.ErrorAs(t, err, &status)
		assert.Equal(t, sa.StatusNoRecords, status)

		assert.ErrorContains(t, c.Get(t.Context(), &sa.NodeRecord{}), "more than one record matches")
	})
}

func TestBadRequestsAreRefusedUnsent(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		ctx := t.Context()
		require.ErrorContains(t, c.Get(ctx, nil), "the record is nil")
		require.ErrorContains(t, c.Set(ctx, (*sa.PathRecord)(nil)), "the record is nil")
		require.ErrorContains(t, c.Get(ctx, &sa.PathRecord{SL: 16}), "PathRecord.SL is 16")
		require.ErrorContains(t, c.Get(ctx, &sa.PathRecord{}, new(uint8)), "not a pointer to a field")
		require.ErrorContains(t, c.Do(ctx, &sa.Request{Method: mad.MethodGet, Data: make([]byte, 201)}, new(sa.Reply)), "at most 200")
		assert.Empty(t, f.Log())
	})
}

func TestAValueWithoutASelectorMeansExactly(t *testing.T) {
	const mtuBits, rateBits, lifeBits = 0x3 << 16, 0x3 << 18, 0x3 << 20
	sent := func(path *sa.PathRecord, zeroes ...any) (sa.PathRecord, uint64) {
		before := *path
		req, err := sa.NewRequest(mad.MethodGet, path, zeroes...)
		require.NoError(t, err)
		assert.Equal(t, before, *path)
		var onWire sa.PathRecord
		require.NoError(t, onWire.Decode(req.Data))
		return onWire, req.Mask
	}

	path := &sa.PathRecord{MTU: sa.MTU1024, Rate: sa.Rate40, RateSelector: sa.LessThan}
	onWire, mask := sent(path, &path.PacketLifeTime)
	assert.Equal(t, uint64(mtuBits|rateBits|lifeBits), mask)
	assert.Equal(t, []sa.Selector{sa.Exactly, sa.LessThan, sa.Exactly},
		[]sa.Selector{onWire.MTUSelector, onWire.RateSelector, onWire.PacketLifeTimeSelector})

	path = &sa.PathRecord{MTU: sa.MTU1024, RateSelector: sa.Best}
	onWire, mask = sent(path, &path.MTUSelector)
	assert.Equal(t, uint64(mtuBits|rateBits), mask)
	assert.Equal(t, sa.GreaterThan, onWire.MTUSelector)

	req, err := sa.NewRequest(mad.MethodSet, &sa.MCMemberRecord{Rate: sa.Rate10})
	require.NoError(t, err)
	assert.Equal(t, uint64(0x300), req.Mask)
	assert.Equal(t, byte(0x83), req.Data[42])
}

func TestBestNeedsNoValueBesideIt(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) { askForTheBest(t, c, f.GID(1), f.GID(2)) })
}

// askForTheBest expects of Best what the SA gives when it is left to choose.
func askForTheBest(t *testing.T, c *sa.Client, here, there mad.GID) {
	plain := sa.PathRecord{SGID: here, DGID: there}
	best := plain
	best.MTUSelector, best.RateSelector, best.PacketLifeTimeSelector = sa.Best, sa.Best, sa.Best
	require.NoError(t, c.Get(t.Context(), &plain))
	require.NoError(t, c.Get(t.Context(), &best))
	assert.Equal(t, plain, best)

	member := sa.MCMemberRecord{MGID: mad.MustParseGID("ff15:1234:ffff::be57"), PortGID: here, JoinState: sa.FullMember}
	group := member
	group.QKey, group.PKey, group.MTUSelector, group.RateSelector = 1, mad.DefaultPKey, sa.Best, sa.Best
	require.NoError(t, c.Set(t.Context(), &group, &group.TClass, &group.SL, &group.FlowLabel))
	assert.Equal(t, []any{plain.MTU, plain.Rate}, []any{group.MTU, group.Rate})
	require.NoError(t, c.Delete(t.Context(), &member))
}

func TestTablesAreFilteredAndMayBeEmpty(t *testing.T) {
	onFabric(t, testfabric.Config{Nodes: 20}, sa.Config{}, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		all, err := collect(sa.GetTable[sa.NodeRecord](t.Context(), c, nil))
		require.NoError(t, err)
		assert.Greater(t, len(all), 20)

		adapters, err := collect(sa.GetTable(t.Context(), c, &sa.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: mad.NodeCA}}))
		require.NoError(t, err)
		assert.Len(t, adapters, 20)

		none, err := collect(sa.GetTable(t.Context(), c, &sa.ServiceRecord{Name: "absent"}))
		require.NoError(t, err)
		assert.Empty(t, none)

		for range sa.GetTable[sa.NodeRecord](t.Context(), c, nil) {
			break
		}
		assert.Equal(t, 3, f.Count(mad.MethodGetTable, sa.AttrNodeRecord))
	})
}

func TestOpenSMsTablesYieldEveryRecord(t *testing.T) {
	for _, v := range loadVectors(t) {
		if v.Records == nil {
			continue
		}
		var h mad.Header
		require.NoError(t, h.Decode(v.wire))
		var rep sa.Reply
		require.NoError(t, dialCanned(t, v.wire).Do(t.Context(), &sa.Request{Method: mad.MethodGetTable, Attr: h.Attr}, &rep))
		assert.Len(t, rep.Data, len(v.Records)*rep.RecordSize, v.Name)
		assert.Equal(t, string(v.wire[sa.DataOffset:]), string(rep.Data), v.Name)
	}
}

// tableReply returns a GetTable reply with so many bytes of records.
func tableReply(t testing.TB, h sa.Header, bytes int) []byte {
	wire := make([]byte, sa.DataOffset+bytes)
	require.NoError(t, h.Encode(wire[mad.HeaderSize:]))
	return wire
}

func TestPartOfATableIsAnErrorAndYieldsNoRecord(t *testing.T) {
	ibsim := sa.Header{RMPPFlags: 1, AttributeOffset: 1}
	firstSegment := sa.Header{RMPPVersion: 1, RMPPFlags: 3, AttributeOffset: 1}
	onlySegment := sa.Header{RMPPVersion: 1, RMPPFlags: 7, AttributeOffset: 1}
	for name, c := range map[string]struct {
		reply   []byte
		records int
		err     error
	}{
		"ibsim, with room to spare":    {tableReply(t, ibsim, 192), 24, nil},
		"ibsim, full":                  {tableReply(t, ibsim, 200), 0, sa.ErrTruncated},
		"one full segment":             {tableReply(t, onlySegment, 200), 25, nil},
		"the first segment of several": {tableReply(t, firstSegment, 200), 0, sa.ErrTruncated},
		"several segments":             {tableReply(t, firstSegment, 400), 50, nil},
		"half a record":                {tableReply(t, firstSegment, 404), 0, sa.ErrTruncated},
		"empty and padded":             {tableReply(t, sa.Header{}, 200), 0, nil},
	} {
		links, err := collect(sa.GetTable[sa.LinkRecord](t.Context(), dialCanned(t, c.reply), nil))
		require.ErrorIs(t, err, c.err, name)
		assert.Len(t, links, c.records, name)
	}

	paths, err := collect(sa.GetTable[sa.PathRecord](t.Context(), dialCanned(t, tableReply(t, onlySegment, 64)), nil))
	require.ErrorIs(t, err, mad.ErrMalformed, "records shorter than their type")
	assert.Empty(t, paths)
}

func FuzzReplies(f *testing.F) {
	for _, v := range loadVectors(f) {
		f.Add(v.wire[mad.HeaderSize:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		synctest.Test(t, func(t *testing.T) {
			c := dialCanned(t, slices.Concat(make([]byte, mad.HeaderSize), body))
			nodes, err := collect(sa.GetTable[sa.NodeRecord](t.Context(), c, nil))
			require.False(t, err != nil && len(nodes) > 0, "part of a table")
			require.LessOrEqual(t, len(nodes)*108, len(body))
			if c.Get(t.Context(), new(sa.PathRecord)) == nil {
				require.GreaterOrEqual(t, len(body), 32+64)
			}
		})
	})
}

func TestDoAllocatesNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	c := dialCanned(t, wireOf(t, "path-get-response"))
	req, err := sa.NewRequest(mad.MethodGet, &sa.PathRecord{DLID: 3})
	require.NoError(t, err)
	var rep sa.Reply
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() { err = errors.Join(err, c.Do(ctx, &req, &rep)) }))
	require.NoError(t, err)
	assert.Equal(t, sa.Reply{Data: wireOf(t, "path-get-response")[sa.DataOffset:], RecordSize: 200, Sent: 1, RoundTrip: rep.RoundTrip}, rep)
}

func TestGetAllocatesNothing(t *testing.T) {
	if raceEnabled {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	c, ctx := dialCanned(t, wireOf(t, "path-get-response")), t.Context()
	var path sa.PathRecord
	var err error
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		path = sa.PathRecord{DLID: 3}
		err = errors.Join(err, c.Get(ctx, &path))
	}))
	require.NoError(t, err)
	assert.NotZero(t, path.SLID)
}

func TestDoCountsCopiesAndStopsWhenBeforeSendSaysSo(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		f.PauseSM()
		req := sa.Request{Method: mad.MethodGet, Attr: mad.AttrClassPortInfo, AttrMod: 7, Attempts: 3}
		var rep sa.Reply
		require.ErrorIs(t, c.Do(t.Context(), &req, &rep), mad.ErrTimeout)
		assert.Equal(t, []int{3, 3}, []int{rep.Sent, rep.Unanswered})
		assert.Equal(t, uint32(7), f.Log()[2].AttrMod)

		stop := errors.New("stop")
		req.BeforeSend = func() error { return stop }
		require.ErrorIs(t, c.Do(t.Context(), &req, &rep), stop)
		assert.Zero(t, rep.Sent)
	})
}

func TestSMKeyIsSentAndAWrongOneIsSuspected(t *testing.T) {
	onFabric(t, testfabric.Config{}, sa.Config{SMKey: testfabric.SMKey}, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		var h sa.Header
		require.NoError(t, h.Decode(f.Log()[0].Data[mad.HeaderSize:]))
		assert.Equal(t, testfabric.SMKey, h.SMKey)
	})
	onFabric(t, testfabric.Config{}, sa.Config{SMKey: 0xbad}, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		err := getPath(t, f, c)
		require.ErrorIs(t, err, mad.ErrTimeout)
		assert.ErrorContains(t, err, "SM_Key is wrong")
	})
}

func TestARefusedPKeyTableMentionsTheSMKey(t *testing.T) {
	c := dialStub(t, func(wire []byte) []byte {
		wire[4] = byte(sa.StatusInvalid >> 8)
		return wire
	})
	_, err := collect(sa.GetTable[sa.PKeyTableRecord](t.Context(), c, nil))
	require.ErrorIs(t, err, sa.StatusInvalid)
	assert.ErrorContains(t, err, "only to a client with its SM_Key")
}

func TestField06RequestsCarryAGRHWhereRequired(t *testing.T) {
	onFabric(t, testfabric.Config{GRHRequired: true}, sa.Config{}, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		assert.Equal(t, "fe80::200:0:0:2", f.Log()[0].Addr.GID.String())
	})
}

func TestField07QueriesFollowAnSMThatMovedUnannounced(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		f.StartSM(3, testfabric.Silent)
		require.NoError(t, getPath(t, f, c), "the old host answers 0x000c")

		f.SetLink(3, false)
		f.StartSM(0, testfabric.Silent)
		require.NoError(t, getPath(t, f, c), "the old host is silent")

		f.StartSM(2, testfabric.Silent)
		service := sa.ServiceRecord{ID: 1, GID: f.GID(1), PKey: mad.DefaultPKey}
		require.ErrorContains(t, c.Set(t.Context(), &service), "no SA is running", "an update is its caller's to repeat")
		require.NoError(t, c.Set(t.Context(), &service))
	})
}

func TestField07ACallUnderWayFollowsTheSMAtItsNextSend(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		f.SetLink(0, false)
		f.StartSM(3, testfabric.Silent)
		req, err := sa.NewRequest(mad.MethodSet, &sa.ServiceRecord{ID: 1, GID: f.GID(1), PKey: mad.DefaultPKey})
		require.NoError(t, err)
		checks := 0
		req.Attempts, req.BeforeSend = 2, func() error { checks++; return nil }
		var rep sa.Reply
		require.NoError(t, c.Do(t.Context(), &req, &rep))
		assert.Equal(t, []int{2, 2, 1}, []int{checks, rep.Sent, rep.Unanswered})
		assert.Len(t, f.Services(), 1)
	})
}

func TestField08APortWithoutAnSMFailsAtOnceAndRecovers(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		f.SetLink(1, false)
		err := getPath(t, f, c)
		require.ErrorIs(t, err, mad.ErrPortDown)
		require.ErrorContains(t, err, "no link")

		f.SetLink(1, true)
		err = getPath(t, f, c)
		require.ErrorIs(t, err, mad.ErrPortDown)
		require.ErrorContains(t, err, "no subnet manager")
		assert.Zero(t, c.Stats().Sent)

		pass(testfabric.ActivationTime)
		require.NoError(t, getPath(t, f, c))
	})
}

func TestTheFirstQueryAfterTheLinkDropsSaysSo(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		f.SetLink(1, false)
		err := getPath(t, f, c)
		require.ErrorIs(t, err, mad.ErrPortDown)
		require.ErrorIs(t, err, mad.ErrTimeout, "the request may have been carried out")
	})
}

func TestAPathCacheResolvesATargetNamedByGID(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		paths := sa.NewPathCache(c, sa.PathCacheConfig{})
		defer paths.Close()
		class := mad.Agent{Class: 0x31, ClassVersion: 1, OUI: 0x020001}
		client, err := mad.Dial(f.Port(1), class, mad.ClientConfig{
			Resolve: func(ctx context.Context, gid mad.GID, pkey mad.PKey) (mad.Addr, error) {
				path, err := paths.ByGID(ctx, gid, pkey)
				return path.Addr(), err
			},
		})
		require.NoError(t, err)
		defer client.Close()

		class.Methods = []mad.Method{mad.MethodGet}
		front, err := f.Port(2).Register(class)
		require.NoError(t, err)
		back, err := f.QP(3, 23, mad.GSIQKey)
		require.NoError(t, err)
		server := mad.NewServer(class, mad.ServerConfig{
			Handlers: map[mad.HandlerKey]mad.Handler{
				{Method: mad.MethodGet, Attr: 0x10}: func(context.Context, *mad.ServerRequest, []byte) mad.Status { return 0 },
			},
			Redirect: func(*mad.ServerRequest) (mad.Addr, bool) { return mad.Addr{GID: f.GID(3), QPN: 23}, true },
		})
		go func() { _ = server.Serve(t.Context(), front) }()
		go func() { _ = server.ServeTarget(t.Context(), back) }()

		for range 2 {
			var reply mad.Reply
			require.NoError(t, client.Do(t.Context(), &mad.Request{To: mad.Addr{LID: f.LID(2)}, Method: mad.MethodGet, Attr: 0x10}, &reply))
			assert.Equal(t, f.LID(3), reply.From.LID)
			assert.EqualValues(t, 23, reply.From.QPN)
			client.ClearRedirects()
		}
		assert.EqualValues(t, 2, client.Stats().Redirects)
		assert.EqualValues(t, 1, c.Stats().Sent, "the second redirection is resolved from the cache")
	})
}

func TestField14ARedirectedSAIsFollowedUntilResetOrANewSM(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		redirectsAfterQuery := func() uint64 {
			require.NoError(t, getPath(t, f, c))
			return c.Stats().Redirects
		}
		f.RedirectSA(&testfabric.Redirect{Node: 3, QPN: 9})
		assert.EqualValues(t, 1, redirectsAfterQuery())
		assert.EqualValues(t, 1, redirectsAfterQuery())
		c.Reset()
		assert.EqualValues(t, 2, redirectsAfterQuery())

		// The SM moves away and back. Each move is noticed through a request that fails.
		for _, node := range []int{2, 0} {
			before := c.Stats().Redirects
			f.StartSM(node, testfabric.Silent)
			require.ErrorIs(t, c.Do(t.Context(), &sa.Request{Method: mad.MethodGet, BeforeSend: func() error { return mad.ErrTimeout }},
				new(sa.Reply)), mad.ErrTimeout)
			assert.Equal(t, before+1, redirectsAfterQuery())
		}
	})
}

func TestField14AnSARedirectedByGIDIsFoundWithOnePathQuery(t *testing.T) {
	for _, needsGRH := range []bool{false, true} {
		onFabric(t, testfabric.Config{GRHRequired: needsGRH}, sa.Config{}, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
			f.RedirectSA(&testfabric.Redirect{Node: 3, QPN: 9, ByGID: true})
			for range 3 {
				node := sa.NodeRecord{LID: f.LID(2)}
				require.NoError(t, c.Get(t.Context(), &node))
				assert.Equal(t, f.GID(2).GUID(), node.NodeInfo.PortGUID)
			}
			assert.EqualValues(t, 1, c.Stats().Redirects)
			assert.Equal(t, 1, f.Count(mad.MethodGet, sa.AttrPathRecord))
		})
	}
}

func TestField14NoPathToARedirectedSAIsNoEmptyTable(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		f.RedirectSA(&testfabric.Redirect{Node: 3, ByGID: true})
		f.SetLink(3, false)
		pass(testfabric.ActivationTime)
		_, err := collect(sa.GetTable[sa.NodeRecord](t.Context(), c, nil))
		require.ErrorIs(t, err, mad.StatusRedirect)
		require.ErrorContains(t, err, "look up its path: no record matches")
		assert.NotErrorIs(t, err, sa.StatusNoRecords)
	})
}

func TestClientSurvivesUnplugAndEndsAtClose(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		require.NoError(t, getPath(t, f, c))
		f.Unplug(1)
		require.ErrorIs(t, getPath(t, f, c), mad.ErrPortGone)
		f.Plug(1)
		pass(testfabric.ActivationTime)
		require.NoError(t, getPath(t, f, c))

		require.NoError(t, c.Close())
		require.ErrorIs(t, getPath(t, f, c), mad.ErrClosed)
	})
}
