//go:build linux

package acm_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// Node here has the path service, and node bare has only its kernel. Both talk to node moved, through the same faults.
const bare = steady

var bothNodes = []int{bare, here}

// hasRightRoute reports whether rdma_cm gives a node the path that the subnet has now.
func hasRightRoute(t *testing.T, node int) (answered, right bool) {
	p := start(t, probe(t, "route", gid(node), gid(moved))...)
	if p.Wait() != nil {
		return false, false
	}
	return true, number(t, p.Output(), "slid") == int(lab.LID(t, node)) && number(t, p.Output(), "dlid") == int(lab.LID(t, moved))
}

// bothRecover waits until IPoIB and rdma_cm work on the bare node, and then demands the same of the served node.
func bothRecover(t *testing.T) {
	began := time.Now()
	for _, node := range bothNodes {
		lab.Await(t, fmt.Sprint("IP on node ", node), func() bool {
			return start(t, inNode(node, "ping", "-c", "1", "-w", "1", ip(moved))...).Wait() == nil
		})
		lab.Await(t, fmt.Sprint("a route on node ", node), func() bool { _, right := hasRightRoute(t, node); return right })
		t.Logf("node %d works after %v", node, time.Since(began).Round(100*time.Millisecond))
	}
}

// restartIPoIB makes both nodes' IPoIB forget its paths.
func restartIPoIB(t *testing.T) {
	for _, node := range bothNodes {
		name := fmt.Sprintf("ib%d", node)
		run(t, inNode(node, "ip", "link", "set", name, "down")...)
		run(t, inNode(node, "ip", "link", "set", name, "up")...)
		lab.Await(t, name, func() bool { return strings.Contains(run(t, inNode(node, "ip", "link", "show", name)...), "LOWER_UP") })
	}
}

func TestLabIPoIBAndRDMACMRecoverWheneverTheBareKernelDoes(t *testing.T) {
	lab.Require(t)
	t.Run("a LID changes unannounced, and nothing heals the cache", func(t *testing.T) {
		agent := startAgentWithoutEBPF(t, "--serve-paths", "--port", lab.Port(here))
		bothRecover(t)
		lab.MoveLID(t, moved, 20)
		restartIPoIB(t)
		bothRecover(t)
		stop(t, agent)
	})

	agent := startAgentHere(t, "--serve-paths")
	for name, lids := range map[string]map[int]mad.LID{
		"the SM restarts with another LID for the peer, and loses path queries": {moved: 30},
		"the SM restarts with another LID for the host, and loses path queries": {here: 31, bare: 32},
	} {
		t.Run(name, func(t *testing.T) {
			bothRecover(t)
			for _, node := range bothNodes {
				start(t, inNode(node, "ping", "-q", "-i", "0.5", ip(moved))...) // so that IPoIB asks during the fault
				lab.SetFaults(t, node, lab.Faults{Class: mad.ClassSA, Attr: sa.AttrPathRecord, DropTx: 100})
			}
			lab.Renumber(t, lids)
			answered, right := hasRightRoute(t, here) // which takes longer than the service waits for the SA
			assert.False(t, answered && !right, "the service gave a path from before the restart")
			for _, node := range bothNodes {
				lab.SetFaults(t, node, lab.Faults{})
			}
			bothRecover(t)
		})
	}
	counts := portStats(t, here).Kernel
	require.Positive(t, counts.Hits+counts.Misses, "the service answered rdma_cm")
	require.Positive(t, counts.Declined, "IPoIB asked the service")
	stop(t, agent)
}
