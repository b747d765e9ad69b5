package share

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestDeletionAndProtectionKeepTheirFormat(t *testing.T) {
	deleted := frame{verb: verbDeleted, deletion: &deletion{kind.Key{Kind: kind.Multicast, ID: [16]byte{0xff}}, 9, 5}}
	require.Equal(t, []byte{0, 27, 7, 1, 0xff, 20: 9, 28: 5}, deleted.appendTo(nil))
	row := frame{verb: verbRow, wish: groupWish(t, 1), protection: table.Protection{WhyNot: "x"}}
	require.True(t, bytes.HasSuffix(row.appendTo(nil), []byte{10, 0, 4, 0, 0, 1, 'x'}))
	for _, want := range []frame{deleted, row} {
		var got frame
		require.NoError(t, got.parse(want.appendTo(nil)[2:]))
		require.Equal(t, want, got)
	}
}

func TestDeletionReachesTheAgentFromEitherRole(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		owner, member := s.join(), s.join()
		w := groupWish(t, 1)
		acquire(t, member, w)
		for _, witness := range []*Member{owner, member} {
			pass(time.Second)
			s.Forget(1, testfabric.MembershipRecords)
			require.NoError(t, witness.Deleted(t.Context(), agent.Deletion{Key: w.Key, Parts: w.Parts, At: time.Now()}))
			pass(10 * time.Millisecond)
			require.Equal(t, sa.JoinState(w.Parts), s.JoinState(1, w.Key.ID))
		}
		require.NoError(t, member.Close(t.Context(), 0))
		require.ErrorIs(t, member.Deleted(t.Context(), agent.Deletion{}), mad.ErrClosed)
	})
}

func TestMemberTakesOverOnceIfItAloneSeesIPoIB(t *testing.T) {
	held := func(qkey uint32) table.State {
		w, err := kind.GroupWish(mad.GID{0xff}, sa.FullMember, kind.Create, &sa.MCMemberRecord{QKey: qkey})
		require.NoError(t, err)
		return table.State{Status: table.Held, Record: w.Record}
	}
	const rdmaCM = 0x01234567
	for name, c := range map[string]struct {
		owners  uint64
		reaches bool
		qkey    uint32
		want    bool
	}{
		"it alone does":                 {2, true, rdmaCM, true},
		"the owner does too":            {1, true, rdmaCM, false},
		"the owner takes no references": {0, true, rdmaCM, false},
		"it does not":                   {2, false, rdmaCM, false},
		"the group is not the kernel's": {2, true, 7, false},
	} {
		v := vantage{ours: 1, owners: c.owners, reaches: func(mad.PKey) bool { return c.reaches }}
		require.Equal(t, c.want, v.callsForTakeover(held(c.qkey)), name)
		require.False(t, v.callsForTakeover(held(c.qkey)), name)
	}
}
