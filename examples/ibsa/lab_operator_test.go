//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// The guest's adapters are all ports of one host.

// check runs ibsa check on every port, as user.try runs a command on one.
func (u user) check(flags string) result {
	cmd := u.command("check " + flags)
	cmd.Args = cmd.Args[:len(cmd.Args)-len([]string{"--port", "", "--run-dir", ""})]
	return finish(u.t, cmd)
}

func TestLabOperatorChecksAHealthyHostAndOneWithNoSM(t *testing.T) {
	u := rootOn(t, 1)
	all := fmt.Sprintf("--ports %d --rate 40 --pkey 0xffff --timeout 60 ", lab.Nodes())
	start := time.Now()
	require.NoError(t, health.Check(t.Context(), health.Config{Ports: lab.Nodes(), Timeout: time.Minute}).Err())
	t.Logf("%d healthy ports took %v", lab.Nodes(), time.Since(start))
	for _, peer := range []string{lab.LID(t, 3).String(), lab.GUID(3).String()} {
		assert.Equal(t, result{out: "ok    ports: 8 of 8 active at 40 Gb/s\n"}, u.check(all+"--peer "+peer))
	}
	assert.Contains(t, u.check("--rate 100 --no-sa").out, "fail  vhca7:1 rate: 40 Gb/s (4xQDR), and not 100")

	nobody := user{t: t, node: 1, id: 65534}
	r := nobody.check(all)
	assert.Equal(t, cli.ExitOK, r.status)
	assert.Contains(t, r.err, "permission denied")
	assert.Contains(t, nobody.check("--pkey 0x8001").out, "fail  vhca7:1 pkey: the port is not in partition 0x8001")

	lab.PauseSM(t)
	start = time.Now()
	r = u.check("--timeout 2")
	t.Logf("with the SM paused and a time-out of 2 s, the command took %v", time.Since(start))
	assert.Equal(t, lab.Nodes(), strings.Count(r.out, "sa: no answer from LID"), r.out)
}

func TestLabOperatorChecksAPartitionAndAPeerInIt(t *testing.T) {
	u := rootOn(t, 1)
	file := filepath.Join(t.TempDir(), "partitions.conf")
	rules := fmt.Sprintf("Default=0x7fff : ALL=limited, SELF=full ;\nTenant=0x1 : %v=full, %v=limited ;\n", lab.GUID(1), lab.GUID(2))
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o644))
	lab.RestartSM(t, "-P", file)
	peer := " --timeout 60 --peer " + lab.GUID(2).String()
	lab.Await(t, "the SM to set the P_Keys", func() bool { return u.try("check --no-sa --pkey 0x8001").status == cli.ExitOK })
	u.run("check --pkey 0x8001" + peer)
	u.run("check" + peer)
	assert.Contains(t, rootOn(t, 2).try("check --pkey 0x8001").out, "only a limited member")
	assert.Contains(t, rootOn(t, 3).try("check"+peer).out, "fail  vhca3:1 peer: the SA knows no node")
}

func TestLabOperatorTracesAsIbtracertDoes(t *testing.T) {
	u := rootOn(t, 1)
	theirHop := regexp.MustCompile(`\[(\d+)\] -> \w+ port \{(0x\w+)\}\[(\d+)\]`)
	for _, ends := range [][2]int{{1, 2}, {5, 1}, {7, 0}} {
		from, to := lab.LID(t, ends[0]), lab.LID(t, ends[1])
		var want []string
		for _, m := range theirHop.FindAllStringSubmatch(lab.Run(t, "ibtracert", "-C", lab.Device(1), "-t", "10000", from.String(), to.String()), -1) {
			want = append(want, strings.Join(m[1:], " "))
		}
		require.Len(t, want, 2)
		for _, line := range []string{fmt.Sprintf("%v %v", lab.GUID(ends[0]), to), fmt.Sprintf("%v %v --direct", from, to)} {
			hops := objects(t, u.run("trace --json "+line))
			var got []string
			for i, h := range hops[1:] {
				got = append(got, fmt.Sprintf("%v %v %v", hops[i]["out_port"], h["port_guid"], h["in_port"]))
			}
			assert.Equal(t, want, got, line)
		}
	}

	// By name, with what the hops counted.
	name := objects(t, u.run("query nodes --json lid="+lab.LID(t, 2).String()))[0]["node_description"].(string)
	cmd := u.command("trace --json --interval 0.1")
	cmd.Args = append(cmd.Args, name)
	r := finish(t, cmd)
	assert.Equal(t, []any{"0", "0", "0"}, column(t, r.out, "errors"), r.err)
	assert.Equal(t, []any{"4xQDR", "4xQDR", nil}, column(t, r.out, "link"))

	// The whole table, beside ibroute's.
	switchLID := fmt.Sprint(column(t, r.out, "lid")[1])
	routes := lab.Run(t, "ibroute", "-n", "-C", lab.Device(1), "-t", "10000", switchLID)
	for _, source := range []string{"", " --direct"} {
		var listed int
		for lid, port := range objects(t, u.run("query routes --json lid="+switchLID+source))[0]["ports"].([]any) {
			if port != 255.0 {
				listed++
				assert.Contains(t, routes, fmt.Sprintf("0x%04x %03.0f", lid, port))
			}
		}
		assert.Equal(t, lab.Nodes()+1, listed)
	}

	lost := lab.LID(t, 3).String()
	resume := lab.PauseSM(t)
	lab.LinkDown(t, 3)
	r = u.try("trace --direct " + lost)
	assert.Equal(t, cli.ExitFailed, r.status)
	assert.Regexp(t, `dead end: .*vhca switch\[4\], which is Down`, r.err)
	assert.Error(t, exec.Command("ibtracert", "-C", lab.Device(1), lab.LID(t, 1).String(), lost).Run())
	resume()
}

func TestLabOperatorWatchesALinkThroughAnSMRestart(t *testing.T) {
	u := rootOn(t, 1)
	watch := u.start("topo --watch --interval 1h", "watching 9 nodes and 8 cables") // so only traps can bring the changes
	flap := func() {
		up := lab.LinkDown(t, 3)
		start := time.Now()
		watch.Expect("missing cable vhca switch[4]")
		down := time.Since(start)
		start = time.Now()
		up()
		watch.Expect("new cable vhca switch[4]")
		t.Logf("told of the link going down after %v, and of it coming up after %v", down, time.Since(start))
	}
	flap()
	lab.RestartSM(t)
	assert.Contains(t, watch.Expect(" "), "outage: ")
	lab.Await(t, "the subscriptions to be back", func() bool { return len(lab.Subscriptions(t, 1)) == 3 })
	assert.Contains(t, watch.Expect(" "), "can be read again")
	flap()
}

func TestLabOperatorFindsAFlapAndALostAdapter(t *testing.T) {
	u := rootOn(t, 1)
	file := filepath.Join(t.TempDir(), "reading")
	require.Zero(t, u.check("--no-sa --save "+file).status)
	lab.LinkDown(t, 2)()
	lab.Unplug(t, 6)
	r := u.check("--no-sa --ports 8 --since " + file)
	assert.Equal(t, cli.ExitFailed, r.status)
	assert.Regexp(t, `^fail  ports: 7 of 8 active, and this host shows only 7; .*\nfail  vhca6:1 ports: .* has vanished .*\n`+
		`fail  vhca2:1 counters: LinkDownedCounter \+1 since .*\n$`, r.out)
}
