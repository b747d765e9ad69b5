//go:build linux

package acm_test

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func ping(t *testing.T, address string) {
	run(t, inNode(here, "ping", "-c", "1", "-w", "30", address)...)
}

// makeSolicitable waits until an IPv6 address's solicited-node group carries datagrams, and then has the kernel forget
// its neighbours. Without the wait the first solicitation is lost, because IPoIB sends it before OpenSM has programmed
// the switch. The kernel repeats it after a second, when the lookup has given up.
func makeSolicitable(t *testing.T, address string) {
	group, neighbour := netip.MustParseAddr("ff02::1:ff00:0").As16(), netip.MustParseAddr(address).As16()
	copy(group[13:], neighbour[13:])
	ping(t, fmt.Sprintf("%v%%ib%d", netip.AddrFrom16(group), here))
	run(t, inNode(here, "ip", "neigh", "flush", "all")...)
}

func TestLabSocketServesLibrdmacm(t *testing.T) {
	lab.Require(t)
	agent := startAgent(t, "--all-ports", "--serve-paths", "--acm-socket")
	for node, address := range map[int]string{here: "2001:db8::2/64", moved: "2001:db8::3/64"} {
		run(t, inNode(node, "ip", "addr", "add", address, "dev", fmt.Sprintf("ib%d", node), "nodad")...)
	}
	makeSolicitable(t, "2001:db8::3")
	for _, c := range []struct {
		args []string
		to   int
	}{
		{[]string{"info", "-", ip(moved)}, moved},
		{[]string{"info", ip(here), ip(steady)}, steady},
		{[]string{"info", "-", ip(here)}, here},
		{[]string{"info", "-", "2001:db8::3"}, moved},
		{[]string{"info", gid(here), gid(moved)}, moved},
		{[]string{"route", "-", ip(0)}, 0},
		{[]string{"route", "2001:db8::2", "2001:db8::3"}, moved},
		{[]string{"route", gid(here), gid(steady)}, steady},
	} {
		before := portStats(t, here).Socket
		out := run(t, inNode(here, probe(t, c.args...)...)...)
		assert.EqualValues(t, lab.LID(t, c.to), number(t, out, "dlid"), c.args)
		assert.EqualValues(t, lab.LID(t, here), number(t, out, "slid"), c.args)
		after := portStats(t, here).Socket
		assert.Equal(t, before.Hits+before.Misses+1, after.Hits+after.Misses, c.args)
	}

	t.Log("an address means what it does in the client's own namespace")
	assert.EqualValues(t, lab.LID(t, steady), number(t, run(t, inNode(steady, probe(t, "info", "-", ip(moved))...)...), "slid"))
	assert.Contains(t, fail(t, probe(t, "info", "-", ip(moved))...), "no route")

	t.Log("no neighbour, a gateway and loopback give no route, and no wait without end")
	run(t, inNode(here, "ip", "route", "add", "198.51.100.0/24", "via", ip(0))...)
	for _, to := range []string{"192.0.2.200", "198.51.100.1", "127.0.0.1"} {
		assert.Contains(t, fail(t, inNode(here, probe(t, "info", "-", to)...)...), "no route")
	}

	t.Log("a port's partitions share its link-local address, so that says too little")
	linkLocal := func(node int) string {
		out := run(t, inNode(node, "ip", "-o", "-6", "addr", "show", "dev", fmt.Sprintf("ib%d", node), "scope", "link")...)
		address, _, _ := strings.Cut(strings.Fields(out)[3], "/")
		return address
	}
	source := linkLocal(here)
	makeSolicitable(t, linkLocal(moved))
	makeSolicitable(t, linkLocal(steady))
	assert.EqualValues(t, lab.LID(t, moved), number(t, run(t, inNode(here, probe(t, "info", source, linkLocal(moved))...)...), "dlid"))
	run(t, inNode(here, "ip", "link", "add", "link", "ib1", "name", "child", "type", "ipoib", "pkey", "0x8001")...)
	run(t, inNode(here, "ip", "addr", "add", source+"/64", "dev", "child", "nodad")...)
	assert.Contains(t, fail(t, inNode(here, probe(t, "info", source, linkLocal(steady))...)...), "no route")
	run(t, inNode(here, "ip", "link", "delete", "child")...)

	t.Log("any user may ask, and read the counters")
	nobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	assert.Contains(t, run(t, append(nobody, "ib_acme", "-f", "l", "-d", strconv.Itoa(int(lab.LID(t, moved))))...), lab.GID(moved).String())
	info, err := os.Stat("/run/madrigal/paths.sock")
	require.NoError(t, err)
	assert.EqualValues(t, 0o666, info.Mode().Perm())

	t.Log("a client dies of SIGPIPE once the server has gone, as the manual warns")
	client := start(t, probe(t, "-q", "-n", "0", "info", gid(here), gid(moved))...)
	lab.Await(t, "the client", func() bool { return stats(t).Connections == 1 })
	stop(t, agent)
	require.Error(t, client.Wait())
	assert.Equal(t, syscall.SIGPIPE, client.Cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
	assert.NoFileExists(t, "/run/ibacm.sock")
}

func TestLabSocketServesIbAcme(t *testing.T) {
	lab.Require(t)
	hosts := writeFile(t, fmt.Sprintf("# name GID\nnear %v\nfar %v\n", lab.GID(here), lab.GID(moved)))
	agent := startAgent(t, "--all-ports", "--acm-socket", "--hosts-file", hosts)
	acme := func(args ...string) []string { return inNode(here, append([]string{"ib_acme"}, args...)...) }
	lid := func(node int) string { return strconv.Itoa(int(lab.LID(t, node))) }
	for _, args := range [][]string{
		{"-f", "g", "-s", lab.GID(here).String(), "-d", lab.GID(moved).String()},
		{"-f", "l", "-s", lid(here), "-d", lid(moved)},
		{"-f", "i", "-s", ip(here), "-d", ip(moved)},
		{"-d", ip(moved)},
		{"-f", "n", "-s", "near", "-d", "far"},
	} {
		out := run(t, acme(append(args, "-v")...)...)
		for _, want := range []string{"dgid: " + lab.GID(moved).String(), "dlid: " + lid(moved), "slid: " + lid(here), "SA verification: success"} {
			assert.Contains(t, out, want+"\n", args)
		}
	}
	assert.Contains(t, run(t, acme("-f", "n", "-d", "far", "-v")...), "dlid: "+lid(moved))
	assert.Contains(t, run(t, acme("-f", "g", "-d", lab.GID(here).String(), "-s", lab.GID(here).String(), "-v")...), "success")
	assert.Contains(t, fail(t, acme("-f", "n", "-d", "unknown")...), "Cannot assign requested address")
	assert.Contains(t, fail(t, acme("-f", "g", "-d", "fe80::dead")...), "No data available")

	endpoints := run(t, acme("-e")...)
	assert.Len(t, lines(endpoints, "/run/"), lab.Nodes())
	assert.Contains(t, endpoints, fmt.Sprintf("%v,1,0xffff,%d,madrigal,near,%s", lab.GUID(here)-1, here+1, ip(here)))
	assert.Contains(t, run(t, acme("-P", "col")...), "Resolve Count : 16\nNo Data : 2\n")
	assert.Len(t, lines(run(t, acme("-P", "all")...), "/run/"), lab.Nodes())
	assert.Contains(t, run(t, acme("-P", "s", "-s", ip(here))...), ".sock,0,12,0,")
	stop(t, agent)
}

const qosPolicy = `qos-levels
qos-level
name: default
sl: 0
end-qos-level
qos-level
name: storage
sl: 3
mtu-limit: 3
end-qos-level
qos-level
name: bulk
sl: 5
end-qos-level
qos-level
name: unmarked
sl: 6
end-qos-level
qos-level
name: tenant
sl: 7
end-qos-level
end-qos-levels
qos-match-rules
qos-match-rule
service-id: 0x1061b59
qos-level-name: storage
end-qos-match-rule
qos-match-rule
qos-class: 32
qos-level-name: bulk
end-qos-match-rule
qos-match-rule
qos-class: 0
qos-level-name: unmarked
end-qos-match-rule
qos-match-rule
pkey: 0x0001
qos-level-name: tenant
end-qos-match-rule
end-qos-match-rules
`

func TestLabWithQoSEachAnswerIsTheSAs(t *testing.T) {
	lab.Require(t)
	questions := [][]string{
		{"-p", "7000", "route", gid(here), gid(moved)},
		{"-p", "7001", "route", gid(here), gid(moved)},
		{"-p", "7000", "-t", "32", "route", gid(here), gid(moved)},
		{"-p", "7000", "route", "-", ip(moved)},
		{"-p", "7001", "route", "-", ip(moved)},
		{"-p", "7000", "-t", "32", "route", "-", ip(moved)},
		{"-p", "7000", "-t", "8", "route", "-", ip(moved)},
		{"-p", "7000", "-k", "0x8001", "route", gid(here), gid(moved)},
	}
	ask := func(questions [][]string) (paths []string) {
		for _, q := range questions {
			paths = append(paths, lines(run(t, inNode(here, probe(t, append([]string{"-n", "2"}, q...)...)...)...), "path")...)
		}
		return paths
	}
	agent := startAgentHere(t, "--serve-paths", "--acm-socket")
	ask(questions[:7]) // what it learns with QoS off must not outlast the SM

	partitions := writeFile(t, "Default=0x7fff,ipoib: ALL=full;\nTenant=0x0001: ALL=full;\n")
	lab.RestartSM(t, "-Q", "-Y", writeFile(t, qosPolicy), "-P", partitions)
	ping(t, ip(moved))
	before := portStats(t, here).Kernel
	served := ask(questions)
	after := portStats(t, here).Kernel
	assert.GreaterOrEqual(t, after.Hits-before.Hits, uint64(len(questions)))
	assert.Equal(t, before.Failures, after.Failures)
	assert.Contains(t, run(t, "ib_acme", "-f", "g", "-d", lab.GID(moved).String(), "-v"), "success", "ib_acme is still answered")
	stop(t, agent)

	own := ask(questions)
	assert.Equal(t, own, served)
	var levels []int
	for i := range questions {
		levels = append(levels, number(t, own[2*i], "sl"))
	}
	assert.Equal(t, []int{0, 3, 0, 6, 3, 5, 0, 7}, levels, "the policy tells the questions apart")
}
