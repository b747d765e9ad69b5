//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A user types commands for one node's port.
type user struct {
	t    *testing.T
	node int
	dir  string
	id   uint32
}

func rootOn(t *testing.T, node int) user {
	lab.Require(t)
	return user{t: t, node: node, dir: filepath.Join("/run", t.Name())}
}

func (u user) command(line string) *exec.Cmd {
	cmd := exec.Command(lab.Program(u.t, "ibsa"), append(strings.Fields(line), "--port", lab.Port(u.node), "--run-dir", u.dir)...)
	if u.id != 0 { // through a descriptor, since the program's folder is root's
		program, err := os.Open(cmd.Path)
		require.NoError(u.t, err)
		u.t.Cleanup(func() { _ = program.Close() })
		cmd.Path, cmd.ExtraFiles, cmd.Dir = "/proc/self/fd/3", []*os.File{program}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: u.id, Gid: u.id}}
	}
	return cmd
}

func (u user) try(line string) result { return finish(u.t, u.command(line)) }

func (u user) run(line string) string {
	u.t.Helper()
	r := u.try(line)
	require.Equal(u.t, cli.ExitOK, r.status, "%s: %s%s", line, r.out, r.err)
	return r.out
}

// start's process is asked to end with the test. Killing it would leave its records at the SA for the next test to find.
func (u user) start(line, until string) *lab.Process {
	p := lab.Start(u.t, u.command(line))
	u.t.Cleanup(func() {
		if p.Cmd.Process.Signal(syscall.SIGTERM) == nil {
			assert.NoError(u.t, p.Wait(), line)
		}
	})
	p.Expect(until)
	return p
}

// held counts the node's memberships, services and subscriptions, as saquery shows them.
func (u user) held() [3]int {
	return [3]int{len(lab.Memberships(u.t, u.node)), len(lab.Services(u.t, u.node)), len(lab.Subscriptions(u.t, u.node))}
}

// assertTable compares a query with saquery, on the fields that pairs names as "ours:theirs".
func (u user) assertTable(query, theirs string, pairs ...string) {
	u.t.Helper()
	normal := func(value any) string {
		if n, err := strconv.ParseUint(fmt.Sprint(value), 0, 64); err == nil {
			return fmt.Sprint(n)
		}
		return fmt.Sprint(value)
	}
	tuples := func(n int, get func(i int, ours, theirs string) any) (all []string) {
		for i := range n {
			var tuple []string
			for _, pair := range pairs {
				ours, theirs, _ := strings.Cut(pair, ":")
				tuple = append(tuple, normal(get(i, ours, theirs)))
			}
			all = append(all, strings.Join(tuple, " "))
		}
		return all
	}
	got, want := objects(u.t, u.run(query+" --json")), lab.SAQuery(u.t, strings.Fields(theirs)...)
	assert.NotEmpty(u.t, want, query)
	assert.ElementsMatch(u.t,
		tuples(len(want), func(i int, _, theirs string) any { return want[i][theirs] }),
		tuples(len(got), func(i int, ours, _ string) any { return got[i][ours] }), query)
}

func TestLabHoldersShowInStatusAndReleaseOnEachSignal(t *testing.T) {
	u := rootOn(t, 1)
	watch := u.start("watch --trap group-created", "held")
	join := u.start("join --create --qkey 0x1234 "+someGroup, "held")
	service := u.start("service --id 0x1000 --name metadata", "held")
	assert.Contains(t, watch.Expect("notice 66"), "subject_gid="+someGroup)
	assert.Equal(t, [3]int{1, 1, 1}, u.held())
	assert.EqualValues(t, 0x1234, lab.Members(t, someMGID)[0].QKey)

	assert.Regexp(t, fmt.Sprintf(`(?s)owner +%d ibsa\n.*group +%s .* held +%d ibsa +no: [^\n]*IPoIB[^\n]*\n`+
		`service .*metadata.* held +%d ibsa +-\nsubscription +66 .* held +%[1]d ibsa +-\n$`,
		watch.Cmd.Process.Pid, someGroup, join.Cmd.Process.Pid, service.Cmd.Process.Pid), u.run("status"))
	u.assertTable("query groups --sm-key 1", "MCMR", "mgid:MGID", "port_gid:PortGid", "qkey:qkey", "mlid:mlid")
	u.assertTable("query services", "-S", "id:ServiceID", "gid:ServiceGID", "name:ServiceName")
	u.assertTable("query subscriptions --sm-key 1", "IIR", "subscriber_gid:SubscriberGID", "trap_number:trap_num")

	for signal, p := range map[os.Signal]*lab.Process{syscall.SIGINT: watch, syscall.SIGTERM: join, syscall.SIGHUP: service} {
		p.Signal(signal)
		assert.NoError(t, p.Wait(), p.Output())
		assert.Contains(t, p.Output(), "released")
	}
	assert.Zero(t, u.held())
}

// GNU timeout signals its child and then its process group. The slow answer keeps the release going past the second signal.
func TestLabTwoSignalsAtOnceLetTheReleaseFinish(t *testing.T) {
	u := rootOn(t, 1)
	join := u.start("join --create "+someGroup, "held")
	lab.SetFaults(t, 1, lab.Faults{DelayRxMillis: 300})
	join.Signal(syscall.SIGTERM)
	time.Sleep(50 * time.Millisecond)
	_ = join.Cmd.Process.Signal(syscall.SIGTERM) // on a busy host the release may be over
	assert.NoError(t, join.Wait(), join.Output())
	assert.Zero(t, u.held())
}

func TestLabClosedPipeReleases(t *testing.T) {
	u := rootOn(t, 1)
	cmd := u.command("join --create " + someGroup)
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	line, _ := bufio.NewReader(pipe).ReadString('\n')
	require.Contains(t, line, "held")
	require.NoError(t, pipe.Close())
	assert.NoError(t, cmd.Wait())
	assert.Empty(t, lab.Memberships(t, u.node))
}

func TestLabGCAndAgentClearWhatAKilledProcessLeft(t *testing.T) {
	u := rootOn(t, 1)
	const join = "join --create " + someGroup
	u.start(join, "held").Kill()
	require.Len(t, lab.Memberships(t, u.node), 1)
	assert.Contains(t, u.run("gc"), "Released 1 registration of 1 dead client")
	assert.Empty(t, lab.Memberships(t, u.node))

	victim := u.start(join, "held")
	agent := u.start("agent", ": owner")
	victim.Kill()
	lab.Await(t, "the agent to leave the group", func() bool { return len(lab.Memberships(t, u.node)) == 0 })
	agent.Signal(syscall.SIGTERM)
	assert.NoError(t, agent.Wait())
}

func TestLabQueriesAgreeWithSaquery(t *testing.T) {
	u := rootOn(t, 1)
	assert.Equal(t, []any{lab.GID(1).String()}, column(t, u.run("ports --json"), "gid"))
	u.assertTable("query nodes", "NR", "lid:lid", "port_guid:port_guid", "num_ports:num_ports", "node_description:NodeDescription")
	u.assertTable("query ports", "PIR", "lid:EndPortLid", "port_num:PortNum")
	u.assertTable("query links", "LR", "from_lid:FromLID", "from_port:FromPort", "to_lid:ToLID", "to_port:ToPort")
	u.assertTable("query switches", "SWIR", "lid:LID", "linear_fdb_cap:LinearFDBCap")
	u.assertTable("query sms", "SMIR", "lid:LID", "guid:GUID", "priority:Priority")
	u.assertTable("query guids", "GIR", "lid:LID", "block_num:Block")
	u.assertTable("query pkeys --sm-key 1", "PKTR", "lid:LID", "port_num:Port", "block_num:Block")
	from, to := lab.LID(t, 1), lab.LID(t, 2)
	path := []string{"dlid:dlid", "slid:slid", "dgid:dgid", "pkey:pkey", "sl:sl"}
	u.assertTable("query paths", fmt.Sprint("PR --slid ", from), path...)
	u.assertTable(fmt.Sprint("path ", lab.GUID(2)), fmt.Sprint("PR --slid ", from, " --dlid ", to), path...)
	u.assertTable(fmt.Sprint("query nodes --direct --m-key 5 lid=", to), fmt.Sprint("NR ", to), "node_guid:node_guid", "node_description:NodeDescription")
	assert.NoDirExists(t, u.dir)
}

func TestLabCountersLieBetweenTwoOfPerfquery(t *testing.T) {
	u := rootOn(t, 1)
	judge := func() []string {
		out := lab.Run(t, "perfquery", "-C", lab.Device(1), "-t", "10000", "-x", lab.LID(t, 2).String(), "1")
		return regexp.MustCompile(`(?s)PortXmitData:\.+(\d+).*PortRcvData:\.+(\d+).*PortXmitPkts:\.+(\d+).*PortRcvPkts:\.+(\d+)`).FindStringSubmatch(out)[1:]
	}
	before := judge()
	all := objects(t, u.run("counters --all --json"))
	after := judge()
	assert.Greater(t, len(all), 2*lab.Nodes()-1)
	var ours object
	for _, o := range all {
		if o["lid"] == float64(lab.LID(t, 2)) {
			ours = o
		}
	}
	number := func(text any) int { n, _ := strconv.Atoi(fmt.Sprint(text)); return n }
	for i, key := range []string{"port_xmit_data", "port_rcv_data", "port_xmit_pkts", "port_rcv_pkts"} {
		assert.Greater(t, number(ours[key]), number(before[i]), key)
		assert.LessOrEqual(t, number(ours[key]), number(after[i]), key)
	}
}

func (u user) assertDoctor(want, fix string) {
	u.t.Helper()
	r := u.try("doctor --json --timeout 60")
	assert.Equal(u.t, want, results(u.t, r.out), r.out)
	assert.Contains(u.t, output.Text(column(u.t, r.out, "fix")), fix)
	assert.Equal(u.t, strings.Contains(want, diagnose.Failed), r.status == cli.ExitFailed, r.err)
}

func TestLabDoctorOfAnUnprivilegedUser(t *testing.T) {
	u := rootOn(t, 1)
	require.NoError(t, os.Mkdir(u.dir, 0o755)) // the guest's /run can be written by all, unlike a host's
	u.id, u.dir = 65534, filepath.Join(u.dir, "madrigal")
	u.assertDoctor("ok fail ok ok skip skip skip skip skip skip warn", "udev rule")

	port, err := umad.Open(lab.Port(u.node))
	require.NoError(t, err)
	defer port.Close()
	require.NoError(t, os.Chown(port.DevicePath(), int(u.id), 0))
	defer func() { assert.NoError(t, os.Chown(port.DevicePath(), 0, 0)) }()
	u.assertDoctor("ok ok ok ok ok ok ok fail skip ok warn", "tmpfiles.d")
	assert.Contains(t, u.try("agent").err, "tmpfiles.d")
	assert.Contains(t, u.run("query nodes"), lab.GUID(2).String())
}

func TestLabDoctorWithNoLinkOrNoSM(t *testing.T) {
	u := rootOn(t, 3)
	u.assertDoctor("ok ok ok ok ok ok ok ok ok ok ok", "")
	lab.KillSM(t)
	u.assertDoctor("ok ok ok ok ok fail fail ok ok ok ok", "start opensm")
	lab.Ctl(t, "link", "3", "down")
	u.assertDoctor("ok ok ok fail ok skip skip ok ok ok ok", "check the cable")
	lab.Ctl(t, "link", "3", "up")
	u.assertDoctor("ok ok ok fail ok fail skip ok ok ok ok", "start opensm")
}
