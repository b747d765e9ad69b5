package share

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

func TestJournalTornAtAnyByteKeepsEveryWholeLine(t *testing.T) {
	lines := sampleLines(t)
	data, whole := journalOf(lines...), 0
	for end := len(journalOf()); end <= len(data); end++ {
		if end == len(journalOf(lines[:whole+1]...)) {
			whole++
		}
		h, err := parseJournal(data[:end])
		require.NoError(t, err)
		require.True(t, slices.Equal(lines[:whole], h.lines), "cut at %d", end)
		require.False(t, h.damaged, "cut at %d", end)
	}
}

func TestDamageToAnyByteCostsOneLineAndIsNoticed(t *testing.T) {
	lines := sampleLines(t)
	lastLine := len(journalOf(lines[:len(lines)-1]...))
	for i := range journalOf(lines...) {
		data := journalOf(lines...)
		data[i] ^= 0x10
		h, err := parseJournal(data)
		if i >= len(journalMagic) && i < len(journalOf()) {
			require.ErrorIs(t, err, errors.ErrUnsupported, "another version")
			continue
		}
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(h.lines), len(lines)-1, "byte %d", i)
		require.Subset(t, lines, h.lines)
		// A last line whose length has grown looks just like one that was being written.
		require.True(t, h.damaged || i == lastLine+1, "byte %d", i)
	}
}

func TestJournalStaysProportionalToWhatIsHeld(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		m := s.join()
		for n := range 10 {
			acquire(t, m, groupWish(t, n))
		}
		for n := range 3 * journalSlack {
			acquire(t, m, groupWish(t, 10+n)).Release(t.Context())
			if n%100 == 0 {
				h, err := parseJournal(s.read("journal.1"))
				require.NoError(t, err)
				require.Less(t, len(h.lines), journalSlack+50)
			}
		}
		require.NoError(t, m.Close(t.Context(), 0))
		require.Equal(t, journalOf(), s.read("journal.1"))
	})
}

func TestDamagedJournalIsKeptAndReportedAndDeletesWait(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		data := journalOf(sampleLines(t)...)
		data[len(journalOf())+10]++
		s.write("journal.4", data)
		m := s.join()
		require.Equal(t, data, s.read("damaged.4"))
		require.Contains(t, m.Stats().Warning, "damaged")
		pass(blindTime - time.Millisecond)
		require.Zero(t, s.Count(mad.MethodDelete, sa.AttrMCMemberRecord), "a lost line may have been a holder's")
		pass(time.Second)
		require.NotZero(t, s.Count(mad.MethodDelete, sa.AttrMCMemberRecord))
	})
}

func TestJournalOfANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		data := []byte(journalMagic + "\x00\x02 anything")
		s.write("journal.4", data)
		err := s.join().Acquire(t.Context(), groupWish(t, 1), new(Handle), nil)
		require.ErrorIs(t, err, kind.ErrRunDir)
		require.ErrorContains(t, err, "upgrade")
		require.Equal(t, data, s.read("journal.4"))
	})
}

func TestLinesOfANewerVersionAreHandedOnWithTheProofOfTheirClientsDeath(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		foreign := appendLine(nil, table.Line{Op: table.OpHold, Client: 7, Serial: 1, Wish: kind.Wish{Key: kind.Key{Kind: 200}}})
		foreign = append(foreign, sealed([]byte{99})...)
		s.write("journal.1", append(journalOf(), foreign...))
		s.write(clientFile(7), nil)
		for range 2 {
			m := s.join()
			acquire(t, m, groupWish(t, 1))
			pass(2 * beatInterval)
			require.NoError(t, m.Close(t.Context(), 0))
		}
		require.Equal(t, append(journalOf(), foreign...), s.read("journal.3"))
		require.Empty(t, s.read(clientFile(7)))
	})
}
