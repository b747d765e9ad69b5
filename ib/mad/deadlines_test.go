package mad

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSoonestDeadlineIsAlwaysFirst(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var d deadlines
	var live []*call
	for range 5000 {
		switch step := random.IntN(8); {
		case step < 2 || len(live) < 2:
			live = append(live, new(call))
			d.add(live[len(live)-1])
		case step < 4:
			i := random.IntN(len(live))
			d.remove(live[i])
			live = slices.Delete(live, i, i+1)
		default:
			d.move(live[random.IntN(len(live))], time.Duration(random.IntN(1000)))
		}
		require.Len(t, d.calls, len(live))
		for _, k := range live {
			require.Same(t, k, d.calls[k.deadlineSlot])
		}
		soonest := slices.MinFunc(live, func(a, b *call) int { return cmp.Compare(a.deadline, b.deadline) })
		require.Equal(t, soonest.deadline, d.calls[0].deadline)
	}
}
