package share

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// In these tests the journal's clients have no lock files, and so count as alive.

// registerAsStranger makes a record for node 1 that no agent knows of.
func (s *scene) registerAsStranger(record sa.Record, zeroes ...any) {
	client, err := sa.Dial(s.Port(1), sa.Config{})
	require.NoError(s.t, err)
	defer client.Close()
	require.NoError(s.t, client.Set(s.t.Context(), record, zeroes...))
}

func (s *scene) joinAsStranger(n int, state sa.JoinState) {
	r := &sa.MCMemberRecord{MGID: groupWish(s.t, n).Key.ID, PortGID: s.GID(1), JoinState: state, QKey: 0x1234, PKey: mad.DefaultPKey}
	s.registerAsStranger(r, &r.SL, &r.TClass, &r.FlowLabel)
}

func TestJournalOf349a02eOpensWhole(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		s.joinAsStranger(2, sa.FullMember|sa.SendOnlyFullMember)
		s.write("journal.1", slices.Concat(sample(t, "journal1.hex")...))
		m := s.join()
		pass(time.Minute)
		require.Empty(t, m.Stats().Warning)
		require.Equal(t, testfabric.Totals{Services: 1, Subscriptions: 1}, s.Totals(), "what was held is there, and what was released is gone")
		require.Equal(t, "metadata", s.Services()[0].Name)
	})
}

// The sample's comments tell what its owner did.
func TestJournalOfFfced86OpensWhole(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		s.registerAsStranger(&sa.ServiceRecord{ID: 0x2000, GID: s.GID(1), PKey: mad.DefaultPKey, Name: "standby", Lease: sa.LeaseForever})
		s.HandOver(2)
		s.joinAsStranger(2, sa.FullMember)
		pass(time.Hour)
		s.write("journal.1", slices.Concat(sample(t, "journal-ffced86.hex")...))
		m := s.join()
		for _, sm := range []int{2, 0} {
			s.HandOver(sm)
			pass(time.Minute)
			require.Empty(t, m.Stats().Warning)
			require.Equal(t, testfabric.Totals{Groups: 1, Memberships: 1, Services: 2, Subscriptions: 1}, s.Totals(), "SM on node %d", sm)
			require.Equal(t, sa.FullMember, s.JoinState(1, groupWish(t, 1).Key.ID))
			require.ElementsMatch(t, []string{"second", "proposed"}, []string{s.Services()[0].Name, s.Services()[1].Name})
		}
	})
}
