package mad

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func assertNoTIDs(t *testing.T, c *Client) {
	t.Helper()
	assert.Zero(t, c.byTID.slots)
	assert.Empty(t, c.byTID.overflow)
}

func TestTIDTableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var table tidTable
	want := map[uint32]*call{}
	for range 10_000 {
		tid := random.Uint32N(100)
		require.Same(t, want[tid], table.find(tid))
		if want[tid] == nil {
			want[tid] = new(call)
			table.add(tid, want[tid])
		} else {
			delete(want, tid)
			table.remove(tid)
		}
	}
}
