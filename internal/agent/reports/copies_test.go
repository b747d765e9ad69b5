package reports

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRepeatsBeyondWhatIsRememberedGiveAGapAndNeverACopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rs Repeats
		const reports = 2*generationSize + 1
		for tid := range uint64(reports) {
			if rs.Sift(Report{TID: 1 + tid}) != Deliver {
				t.Fatalf("Report %d is new", tid)
			}
		}
		require.Equal(t, Drop, rs.Sift(Report{TID: reports}))
		require.Equal(t, Drop, rs.Sift(Report{TID: generationSize + 1}))
		require.Equal(t, DropWithGap, rs.Sift(Report{TID: 1}))
		require.Equal(t, Deliver, rs.Sift(Report{TID: reports, Notice: [NoticeSize]byte{1}}))
		time.Sleep(3 * generationTime)
		require.Equal(t, Deliver, rs.Sift(Report{TID: 1}))
	})
}

func TestSecondOfTwoEqualNoticesInAnOverlapGivesAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pairs twins
		notice := func(n int) Report { return Report{Notice: [NoticeSize]byte{byte(n), byte(n >> 8), byte(n >> 16)}} }
		for n := range generationSize {
			pairs.sift(notice(n), 64, true)
		}
		require.Equal(t, DropWithGap, pairs.sift(notice(generationSize), 64, true), "there is no room to remember it")
		require.Equal(t, DropWithGap, pairs.sift(notice(0), 64, true))
		require.Equal(t, Deliver, pairs.sift(notice(0), 64, true), "a third is a new event")
		time.Sleep(twinsApart)
		require.Equal(t, DropWithGap, pairs.sift(notice(2), 64, true))
		time.Sleep(twinsApart)
		require.Equal(t, Deliver, pairs.sift(notice(3), 64, true), "it is too late to be a twin")
		require.Equal(t, Deliver, pairs.sift(notice(1), 64, false))
		require.Empty(t, pairs.unpaired)
	})
}
