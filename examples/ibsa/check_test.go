package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestCheckPrintsOneLineForEachFailure(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts()
		assert.Equal(t, result{out: "ok    ports: 3 of 3 active at 100 Gb/s\n"}, w.ibsa("check --ports 3 --rate 100 --pkey 0xffff --peer node0"))

		w.SetLink(2, false)
		r := w.ibsa("check --ports 4 --pkey 0x8001")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.Regexp(t, `^fail  ports: 2 of 4 active, and this host shows only 3; .*\nfail  sim1:1 pkey: .*0x8001.*\n`+
			`fail  sim2:1 port-state: Down .*\nfail  sim3:1 pkey: .*\n$`, r.out)
		assert.Equal(t, "ibsa: 4 checks failed\n", r.err)

		w.succeed("check --port sim3")
		w.succeed("check --ports 2")
		assert.Contains(t, w.ibsa("check --port sim9").out, "fail  sim9 ports: this host shows no such InfiniBand port")
		assert.Equal(t, "fail ok ok ok fail ok ok ok", results(t, w.ibsa("check --json").out))
	})
}

func TestCheckSaysWhenItCouldNotAskTheSA(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.cannotOpen("permission denied", func(*umad.PortInfo) {})
		r := w.ibsa("check --rate 100")
		assert.Equal(t, cli.ExitOK, r.status)
		assert.Contains(t, r.err, "not all was checked: sim1:1 sa: the port cannot be opened: permission denied")
	})
}

func TestCheckComparesWithTheReadingThatItSaved(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "reading")
	simulate(t, testfabric.Config{}, func(w *world) {
		assert.Contains(t, w.ibsa("check --since "+file).err, "no such file")
		sinceLast := "check --since " + file + " --save " + file
		w.succeed(sinceLast)
		w.SetLink(here, false)
		w.SetLink(here, true)
		settle(time.Second)
		for _, line := range []string{"check --since " + file, sinceLast} {
			assert.Contains(t, w.ibsa(line).out, "fail  sim1:1 counters: LinkDownedCounter +1 since")
		}
		w.succeed(sinceLast)

		require.NoError(t, os.WriteFile(file, []byte("notes"), 0o600))
		assert.Contains(t, w.ibsa(sinceLast).err, "no saved reading")
	})
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "notes", string(text), "a file that is something else is not replaced")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func TestDoctorCountsPortsAndWaitsForThemTogether(t *testing.T) {
	simulate(t, testfabric.Config{}, func(w *world) {
		w.threePorts()
		w.succeed("doctor --ports 3 --rate 100")
		r := w.ibsa("doctor --ports 4")
		assert.Equal(t, cli.ExitFailed, r.status)
		assert.True(t, strings.HasPrefix(r.out, "fail  ports       3 of 4 active"), r.out)

		w.PauseSM()
		start := time.Now()
		w.ibsa("doctor")
		one := time.Since(start)
		assert.Contains(t, w.ibsa("doctor --all-ports").err, "failed on 3 of 3 ports")
		assert.Less(t, time.Since(start), 2*one+time.Second)
	})
}

// A machine gives package health the ports that the test has given the world's host.
type machine struct {
	umad.Host // nil: the checks use only the methods below
	w         *world
}

func (m machine) Ports() ([]umad.PortInfo, error)              { return m.w.host.Ports() }
func (m machine) OpenListed(p umad.PortInfo) (mad.Port, error) { return m.w.host.OpenPort(p.Name()) }
func (m machine) PKeys(p umad.PortInfo, _ ...mad.PKey) ([]mad.PKey, error) {
	return m.sysfs(p).PKeys, nil
}
func (m machine) Counters(p umad.PortInfo) (mad.Counts, error) { return m.sysfs(p).Counters, nil }

func (m machine) sysfs(p umad.PortInfo) testfabric.Sysfs {
	s, _ := m.w.Sysfs(int(p.Device[len("sim")] - '0'))
	return s
}
