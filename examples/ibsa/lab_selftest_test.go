//go:build linux

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// The longer --timeout is for a busy host. It lengthens no wait that ends well.
const selftestLine = "selftest --json --timeout 60"

func (u user) assertNothingLeft() {
	u.t.Helper()
	assert.Zero(u.t, u.held())
	assert.Len(u.t, lab.Groups(u.t), 1, "only IPoIB's broadcast group")
	assert.Empty(u.t, strings.Fields(lab.Run(u.t, "sh", "-c", "grep -lx ibsa /proc/[0-9]*/comm || true")), "no child")
}

func TestLabSelftestUnderEachProfile(t *testing.T) {
	for name, c := range map[string]struct {
		profile func(testing.TB, int)
		others  map[string]string
		ignored []any
	}{
		"plain":            {func(testing.TB, int) {}, map[string]string{}, []any{}},
		"virtual function": {lab.VirtualFunction, map[string]string{}, []any{}},
		"mlx4":             {lab.MLX4Proxy, map[string]string{"requests": diagnose.Warned}, ignoredByMLX4},
		"hardened":         {lab.HardenedSA, map[string]string{"requests": diagnose.Warned, "probe-subscription": diagnose.Warned}, ignoredByHardened},
	} {
		t.Run(name, func(t *testing.T) {
			u := rootOn(t, 1)
			u.dir = "/run/selftest"
			c.profile(t, u.node)
			out := u.run(selftestLine + " --sm-key 1")
			t.Log(column(t, out, "seconds"), "seconds")
			assert.Equal(t, c.others, notOK(t, out), out)
			assert.Equal(t, []any{c.ignored}, column(t, out, "ignored"))
			assert.Equal(t, []any{strings.TrimSpace(lab.Run(t, "uname", "-r"))}, column(t, out, "kernel"))
			u.assertNothingLeft()

			if len(c.ignored) > 0 {
				assert.Equal(t, []any{c.ignored}, column(t, u.run("doctor --json --timeout 60"), "ignored"))
			}
		})
	}
}

func TestLabSelftestLeavesNothingWhenInterrupted(t *testing.T) {
	u := rootOn(t, 1)
	for _, after := range []string{"subscription", "service", "probe-subscription", "sharing"} {
		p := u.start(selftestLine, `"test":"`+after+`"`)
		p.Signal(os.Interrupt)
		require.Error(t, p.Wait())
		assert.Equal(t, cli.ExitFailed, p.Cmd.ProcessState.ExitCode())
		assert.Contains(t, p.Output(), "interrupted")
		assert.Contains(t, p.Output(), `"test":"nothing-left","result":"ok"`)
		u.assertNothingLeft()
	}
}

func TestLabSelftestBesideARunningAgent(t *testing.T) {
	u := rootOn(t, 1)
	watch := u.start("watch", "held")
	out := u.run(selftestLine)
	assert.Empty(t, notOK(t, out), out)
	assert.Equal(t, [3]int{0, 0, 1}, u.held())
	watch.Signal(syscall.SIGTERM)
	require.NoError(t, watch.Wait())
	u.assertNothingLeft()
}
