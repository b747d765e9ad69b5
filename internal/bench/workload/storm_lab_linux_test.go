package workload

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

var (
	labWriteRate = flag.Int("lab.writes", 10, "the Sets a second that OpenSM serves in the lab's storm")
	labPairs     = flag.Int("lab.pairs", 2, "how many groups, and how many services, each port holds in the lab's storm")
)

// Every node but the SM's holds registrations, and OpenSM restarts as one that is slow over each Set. Thirty ports at 10
// Sets a second wait as long for their answers as 10,000 ports do at OpenSM's own speed.
func TestLabStormOnASlowOpenSM(t *testing.T) {
	lab.Require(t)
	ports := lab.Nodes() - 1
	var restored []func() bool
	for node := 1; node <= ports; node++ {
		c := open(t, ib.WithPort(lab.Port(node)))
		for n := range *labPairs {
			m, r := join(t, c, group(n)), register(t, c, service(n))
			restored = append(restored, func() bool { return m.State().Status == ib.Restored && r.State().Status == ib.Restored })
		}
	}
	pairs := len(restored)
	floor := time.Duration(2*pairs) * time.Second / time.Duration(*labWriteRate)

	served := lab.SlowSM(t, *labWriteRate)
	began := time.Now()
	for len(restored) > 0 && time.Since(began) < 2*floor+lab.Patience {
		time.Sleep(250 * time.Millisecond)
		restored = slices.DeleteFunc(restored, func(isRestored func() bool) bool { return isRestored() })
	}
	took, sets := time.Since(began), served()
	t.Logf("%d of %d registrations restored after %v (floor %v), with %d Sets", 2*(pairs-len(restored)), 2*pairs, took, floor, sets)
	require.Empty(t, restored)
	assert.LessOrEqual(t, sets, 2*2*pairs)
	if os.Getenv("LAB_STRICT") != "" {
		assert.LessOrEqual(t, took, 2*floor)
	}

	assert.Len(t, lab.SAQuery(t, "SR"), pairs)
	for n := range *labPairs {
		assert.Len(t, lab.Members(t, group(n).MGID), ports)
	}
}
