package share

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

func namedService(t testing.TB, name string) kind.Wish {
	t.Helper()
	w, err := kind.ServiceWish(sa.ServiceRecord{ID: 0x1000, Name: name, PKey: 0xffff, Lease: 300})
	require.NoError(t, err)
	return w
}

func rename(t *testing.T, h *Handle, name string) error {
	t.Helper()
	call, err := h.Replace(func(string) (string, error) { return namedService(t, name).Record, nil })
	require.NoError(t, err)
	return call.Await(t.Context())
}

func replacingFrames() []frame {
	return []frame{
		{verb: verbHold, serial: 7, wish: kind.InformWish(64), state: table.State{Status: table.Held, Revision: 5}},
		{verb: verbChanged, serial: 7, state: table.State{Status: table.Held, Record: "record", Revision: 5}, expires: 9},
		{verb: verbReplace, serial: 7, proposal: table.Proposal{Revision: 6, Record: "next"}},
		{verb: verbReplaced, serial: 7, proposal: table.Proposal{Revision: 6}, state: table.State{Fault: &kind.Fault{Text: "no"}}},
	}
}

func TestProtocol2IsReadAndWrittenAsStored(t *testing.T) {
	stored := sample(t, "protocol2.hex")
	require.Len(t, stored, len(replacingFrames())+1)
	for i, want := range replacingFrames() {
		var got frame
		require.NoError(t, got.parse(stored[i][2:]))
		require.Equal(t, want, got)
		require.Equal(t, stored[i], want.appendTo(nil))
	}
	requireStored(t, storedLine{renews: true, Line: table.Line{
		Op: table.OpResidue, Wish: kind.InformWish(64), Standing: table.Standing{Revision: 5, Proposal: table.Proposal{Revision: 6, Record: "next"}},
	}}, stored[len(stored)-1])
}

func TestBadProposalIsRefusedAndCostsNothing(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		s.join()
		r := s.greet()
		for serial, w := range []kind.Wish{namedService(t, "first"), groupWish(t, 1)} {
			r.send(frame{verb: verbHold, serial: uint64(serial), wish: w, state: table.State{Revision: table.FirstRevision}})
			require.Equal(t, table.Held, r.await(verbChanged).state.Status)
		}
		for serial := range uint64(3) {
			r.send(frame{verb: verbReplace, serial: serial, proposal: table.Proposal{Revision: 9, Record: "no record"}})
			require.NotNil(t, r.await(verbReplaced).state.Fault)
		}
		require.Equal(t, "first", s.Services()[0].Name)
	})
}

func TestJournalCutAnywhereInAReplacementKeepsTheHold(t *testing.T) {
	var whole []byte
	var before int
	stage(t, func(t *testing.T, s *scene) {
		h := acquire(t, s.join(), namedService(t, "first"))
		pass(2 * beatInterval)
		before = len(s.read("journal.1"))
		require.NoError(t, rename(t, h, "second"))
		whole = slices.Clone(s.read("journal.1"))
	})
	var names []string
	for end := before; end <= len(whole); end += 20 {
		stage(t, func(t *testing.T, s *scene) {
			s.write("journal.1", whole[:end]) // with no lock file, its client counts as alive
			s.join()
			pass(time.Minute)
			require.Len(t, s.Services(), 1)
			names = append(names, s.Services()[0].Name)
		})
	}
	require.Equal(t, []string{"first", "second"}, slices.Compact(names))
}
