//go:build linux

package acm_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

const moved, steady = 2, 3

// learnQoS has the service hear that QoS is off. On a busy host its first lookup may not wait for that, and is then kept
// under its service ID, where no later lookup looks.
func learnQoS(t *testing.T) { routedLID(t, here) }

// stallAfterMove connects, gives the destination another LID, and starts a connection that goes to the old one.
func stallAfterMove(t *testing.T) (stalled *lab.Process, trace *saTrace) {
	listen(t, moved)
	listen(t, steady)
	run(t, probe(t, "-n", "2", "connect", gid(here), gid(moved), gid(steady))...)
	old := lab.LID(t, moved)
	lab.MoveLID(t, moved, old+40)
	trace = traceSA(t)
	stalled = start(t, probe(t, "connect", gid(here), gid(moved))...)
	require.EqualValues(t, old, number(t, stalled.Expect("path"), "dlid"), "no local event told of the change")
	return stalled, trace
}

// healingBound allows for a busy host, as the recovery tests do, unless LAB_STRICT is set.
func healingBound() time.Duration {
	if os.Getenv("LAB_STRICT") != "" {
		return 10 * time.Second
	}
	return 20 * time.Second
}

func routedLID(t *testing.T, node int) int {
	return number(t, run(t, probe(t, "route", gid(here), gid(node))...), "dlid")
}

func TestLabAStalledConnectionHealsThePath(t *testing.T) {
	lab.Require(t)
	for name, flags := range map[string][]string{"kernel": {"--serve-paths"}, "socket": {"--serve-paths", "--acm-socket"}} {
		t.Run(name, func(t *testing.T) {
			agent := startAgentHere(t, flags...)
			learnQoS(t)
			stalled, trace := stallAfterMove(t)
			began := time.Now()
			lab.Await(t, "the path to heal", func() bool { return portStats(t, here).Cache.Changed == 1 })
			out := run(t, probe(t, "connect", gid(here), gid(moved))...)
			took := time.Since(began)
			t.Logf("a new attempt had connected %v after the stalled one began", took.Round(100*time.Millisecond))
			assert.Less(t, took, healingBound())
			assert.EqualValues(t, lab.LID(t, moved), number(t, out, "dlid"))
			assert.NotContains(t, stalled.Output(), "turns=", "the first attempt still waits")

			run(t, probe(t, "connect", gid(here), gid(steady))...)
			assert.Equal(t, 1, trace.take()[sa.AttrPathRecord], "no other path was asked for again")
			s := portStats(t, here)
			assert.Equal(t, name == "socket", s.Kernel == acm.Lookups{}, "%+v", s)
			stop(t, agent)
		})
	}
}

func TestLabAPathToALIDThatAnotherHostHasTakenLastsAMinute(t *testing.T) {
	lab.Require(t)
	agent := startAgentHere(t, "--serve-paths")
	learnQoS(t)
	listen(t, moved)
	connect := probe(t, "connect", gid(here), gid(moved))
	run(t, connect...)
	aged := time.After(time.Minute)
	swapped := map[int]mad.LID{moved: lab.LID(t, steady), steady: lab.LID(t, moved)}
	lab.Renumber(t, swapped, lab.SMOptions(t, "no_clients_rereg TRUE")...)
	require.Contains(t, fail(t, connect...), "REJECTED")
	require.Zero(t, portStats(t, here).Cache.Rechecked, "healing saw nothing")
	<-aged
	assert.EqualValues(t, swapped[moved], number(t, run(t, connect...), "dlid"))
	stop(t, agent)
}

func TestLabIbacmKeepsTheDeadPath(t *testing.T) {
	lab.Require(t)
	startIbacm(t, false)
	old := lab.LID(t, moved)
	_, trace := stallAfterMove(t)
	time.Sleep(12 * time.Second) // two retries of the REQ
	assert.EqualValues(t, old, routedLID(t, moved))
	assert.Zero(t, trace.take()[sa.AttrPathRecord])

	t.Log("the agent says that it is not alone, and takes no socket that is in use")
	agent := startAgentWithoutEBPF(t, "--serve-paths", "--port", lab.Port(here))
	assert.Contains(t, agent.Output(), "ibacm or another program also listens")
	assert.Contains(t, run(t, lab.Program(t, "ibsa"), "status", "--port", lab.Port(here)), "ibacm or another program also listens")
	stop(t, agent)
	assert.Contains(t, fail(t, agentCommand(t, "--acm-socket")...), "another path service is running at /run/ibacm-unix.sock")
}

func TestLabAThousandConnectionsCostThreeQueriesAndIdlenessNone(t *testing.T) {
	lab.Require(t)
	hosts := []string{gid(0), gid(2), gid(3)}
	for _, node := range []int{0, 2, 3} {
		listen(t, node, "-P", "10")
	}
	connect := func(count string) string {
		return run(t, append(probe(t, "-q", "-n", count, "-P", "10", "connect", gid(here)), hosts...)...)
	}
	trace := traceSA(t)
	connect("30")
	require.Equal(t, 30, trace.take()[sa.AttrPathRecord], "with no service, each connection asks")

	// The sockets are where librdmacm does not look, so that it asks the kernel.
	agent := startAgent(t, "--all-ports", "--serve-paths", "--acm-socket", "--acm-dir", "/tmp", "--probe-interval", "100ms")
	assert.Empty(t, stats(t).Warnings)
	learnQoS(t)
	trace.take()
	began := time.Now()
	assert.Equal(t, 1000, number(t, connect("1000"), "turns"))
	minutes, queries := int(time.Since(began)/time.Minute), uint64(trace.take()[sa.AttrPathRecord])
	assert.InDelta(t, 3, queries, float64(3*minutes), "one query for each host, and another after each whole minute")
	want := acm.Lookups{Hits: 1000 - queries, Misses: 1 + queries}
	assert.Equal(t, want, portStats(t, here).Kernel)
	assert.Contains(t, run(t, lab.Program(t, "ibsa"), "status", "--port", lab.Port(here)),
		fmt.Sprintf("kernel   hits %d, misses %d, failures 0", want.Hits, want.Misses))

	t.Log("idle, it sends the SA nothing")
	trace.take()
	time.Sleep(7 * time.Second) // every periodic job of the agent has run
	assert.Empty(t, trace.take())

	t.Log("with the SM paused, known destinations still connect, until a port event puts them in doubt")
	resume := lab.PauseSM(t)
	connect("3")
	lab.Event(t, here, "pkey_change")
	lab.Await(t, "a lookup to be left to the kernel", func() bool {
		return start(t, probe(t, "route", gid(here), gid(2))...).Wait() != nil
	})
	assert.EqualValues(t, 1, portStats(t, here).Kernel.Failures)
	resume()
	stop(t, agent)
}

func TestLabNoLookupFailsWhenTheAgentDies(t *testing.T) {
	lab.Require(t)
	var askers []*lab.Process
	for _, node := range []int{moved, steady} {
		askers = append(askers, start(t, probe(t, "-q", "-n", "0", "route", gid(here), gid(node))...))
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		agent := startAgentWithoutEBPF(t, "--serve-paths", "--port", lab.Port(here))
		lab.Await(t, "lookups", func() bool { return portStats(t, here).Kernel.Hits > 50 })
		agent.Signal(signal)
		if signal == syscall.SIGSTOP { // it dies with requests unread
			time.Sleep(500 * time.Millisecond)
			agent.Signal(syscall.SIGKILL)
		}
		assert.Equal(t, signal == syscall.SIGTERM, agent.Wait() == nil)
	}
	for _, asker := range askers {
		require.NoError(t, asker.Stdin.Close())
		require.NoError(t, asker.Wait(), asker.Output())
		t.Log(asker.Output())
		assert.Zero(t, number(t, asker.Output(), "failures"))
		assert.Greater(t, number(t, asker.Output(), "slowest_ms"), 1500, "one lookup waited for the kernel to give up")
	}
}

func TestLabItListensOnlyWhereItMayAnswer(t *testing.T) {
	lab.Require(t)
	agent := agentCommand(t, "--all-ports", "--serve-paths")
	assert.Contains(t, fail(t, append([]string{"setpriv", "--bounding-set=-net_admin"}, agent...)...), "CAP_NET_ADMIN")
	assert.Contains(t, fail(t, append([]string{"unshare", "--net"}, agent...)...), "the host's network namespace")
	first := startAgentWithoutEBPF(t, "--serve-paths", "--port", lab.Port(here))
	assert.Contains(t, fail(t, agent...), "another path service is running")

	t.Log("what it cannot answer, the kernel asks the SA at once")
	out := run(t, probe(t, "-n", "3", "route", gid(steady), gid(moved))...)
	assert.Less(t, number(t, out, "slowest_ms"), 1500)
	assert.EqualValues(t, 3, stats(t).Unplaced)
	assert.Contains(t, fail(t, probe(t, "route", gid(here), "gid:fe80::dead")...), "ROUTE_ERROR")
	assert.Equal(t, acm.Lookups{Failures: 1}, portStats(t, here).Kernel)
	stop(t, first)
}

func TestLabTheUnitsCapabilitiesSuffice(t *testing.T) {
	lab.Require(t)
	unit, err := os.ReadFile("../../examples/ibsa/madrigal-agent.service")
	require.NoError(t, err)
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)`).FindStringSubmatch(string(unit))[1]
	}
	capabilities := strings.ReplaceAll(strings.ToLower(" "+setting("CapabilityBoundingSet")), " cap_", ",+")
	command := append([]string{"setpriv", "--no-new-privs", "--bounding-set=-all" + capabilities, lab.Program(t, "ibsa")},
		strings.Fields(setting("ExecStart"))[1:]...)
	const paranoia = "/proc/sys/kernel/perf_event_paranoid"
	before, err := os.ReadFile(paranoia)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.WriteFile(paranoia, before, 0)) })

	for level, heals := range map[string]bool{"2": true, "3": false} {
		require.NoError(t, os.WriteFile(paranoia, []byte(level), 0))
		agent := start(t, command...)
		for range lab.Nodes() {
			agent.Expect("serving the paths")
		}
		run(t, probe(t, "-n", "2", "route", gid(here), gid(steady))...)
		s := portStats(t, here)
		assert.Equal(t, acm.Lookups{Hits: 1, Misses: 1}, s.Kernel)
		assert.Equal(t, heals, s.Healing, s.NoHealing)
		if !heals {
			assert.Contains(t, s.NoHealing, "CAP_SYS_ADMIN")
			assert.Contains(t, agent.Output(), "failed connections do not correct them")
		}
		stop(t, agent)
	}
}

func TestLabPortsAreFollowedAsTheyComeAndGo(t *testing.T) {
	lab.Require(t)
	agent := startAgent(t, "--all-ports", "--serve-paths", "--follow-traps")
	lab.Await(t, "the subscriptions", func() bool { return len(lab.Subscriptions(t, here)) == 2 })
	routedLID(t, steady)
	plug := lab.Unplug(t, steady)
	agent.Expect("agent of " + lab.Port(steady) + ": gone")
	lab.Await(t, "the port to go", func() bool { return len(stats(t).Ports) == lab.Nodes()-1 })
	lab.Await(t, "trap 65 to drop the path", func() bool { return portStats(t, here).Cache.Entries == 0 })
	plug()
	agent.Expect(fmt.Sprintf("serving the paths of %s; failed connections correct them", lab.Port(steady)))
	run(t, probe(t, "-n", "2", "route", gid(steady), gid(here))...)
	assert.Positive(t, portStats(t, steady).Kernel.Hits)
	stop(t, agent)
}
