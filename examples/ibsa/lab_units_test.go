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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// openibd imitates NVIDIA's script: it runs its hooks, and refuses to stop while a process has an adapter open.
// It also notes a process that has opened one before the driver has started.
const openibd = `#!/bin/sh
hook() { [ ! -x /etc/infiniband/$1-hook.sh ] || /etc/infiniband/$1-hook.sh; }
unused() { ! ls -l /proc/[0-9]*/fd 2>/dev/null | grep -q /dev/infiniband || { echo in use >>/run/openibd.log; exit 1; }; }
start() { sleep 1; unused; echo started >>/run/openibd.log; hook post-start; }
stop() { hook pre-stop; unused; echo stopped >>/run/openibd.log; }
case $1 in restart) stop; start ;; *) $1 ;; esac
`

const openibdUnit = `[Unit]
DefaultDependencies=false
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/etc/init.d/openibd start
ExecStop=/etc/init.d/openibd stop
`

func install(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
}

// startSystemd runs systemd with only the units in dir. It has a PID namespace of its own, which hides OpenSM from
// openibd. The result runs a command in that namespace.
func startSystemd(t *testing.T, dir string) (inside func(command string) result) {
	for _, target := range []string{"sysinit", "basic", "multi-user"} {
		install(t, filepath.Join(dir, target+".target"), "[Unit]\nDefaultDependencies=no\n")
	}
	script := `mount --bind "$0" /etc/systemd/system && mount -t cgroup2 cgroup2 /sys/fs/cgroup &&
		exec env container=lab SYSTEMD_UNIT_PATH=/etc/systemd/system /lib/systemd/systemd --unit=basic.target`
	p := lab.Start(t, exec.Command("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, dir))
	namespaces := fmt.Sprintf("/proc/%d/ns/", p.Cmd.Process.Pid)
	inside = func(command string) result {
		return finish(t, exec.Command("nsenter", "--pid="+namespaces+"pid_for_children", "--mount="+namespaces+"mnt", "sh", "-c", command))
	}
	lab.Await(t, "systemd's socket", func() bool { _, err := os.Stat("/run/systemd/private"); return err == nil })
	return inside
}

func TestLabTheUnitsStopAndStartWithNVIDIAsDriver(t *testing.T) {
	lab.Require(t)
	lab.ManageNVLink(t, 0)
	dir := t.TempDir()
	lab.Run(t, "cp", lab.Program(t, "ibsa"), "/usr/local/bin/ibsa")
	lab.Run(t, "cp", "madrigal-agent.service", "madrigal-agent@.service", dir)
	install(t, filepath.Join(dir, "openibd.service"), openibdUnit)
	install(t, "/etc/init.d/openibd", openibd)
	inside := startSystemd(t, dir)
	must := func(command string) {
		t.Helper()
		r := inside(command)
		require.Zero(t, r.status, "%s: %s%s", command, r.out, r.err)
	}
	bothRun := func() {
		t.Helper()
		lab.Await(t, "the path service on every port but the one that manages NVLink", func() bool {
			stats, _ := acm.ReadStats(t.Context(), "")
			return len(stats.Ports) == lab.Nodes()-1 && stats.Ports[0].Port == lab.Port(1)
		})
		lab.Await(t, "the agent that names that port", func() bool {
			return strings.Contains(inside("ls -l /proc/$(systemctl show -P MainPID madrigal-agent@vhca0:1)/fd").out, "/dev/infiniband/umad")
		})
	}

	must("systemctl enable madrigal-agent madrigal-agent@vhca0:1 && systemctl start openibd multi-user.target")
	bothRun()
	must("systemctl restart openibd")
	bothRun()
	must("systemctl stop openibd && systemctl start openibd")
	bothRun()

	t.Log("run by hand, the script needs the manual's hooks")
	require.NotZero(t, inside("/etc/init.d/openibd restart").status)
	manual, err := os.ReadFile("../../docs/setup.md")
	require.NoError(t, err)
	for _, hook := range regexp.MustCompile("`(\\S+-hook.sh)` \\| `(.*)`").FindAllStringSubmatch(string(manual), -1) {
		install(t, "/etc/infiniband/"+hook[1], "#!/bin/sh\n"+hook[2]+"\n")
	}
	must("/etc/init.d/openibd restart")
	bothRun()
	assert.Equal(t, "started\nstopped\nstarted\nstopped\nstarted\nin use\nstopped\nstarted\n", lab.Run(t, "cat", "/run/openibd.log"))
}
