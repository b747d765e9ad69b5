package topology_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func labPort(t *testing.T, node int) mad.Port {
	port, err := umad.Open(lab.Port(node))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, port.Close()) })
	return port
}

// patiently allows for an emulated guest on a busy host.
func patiently(cfg topology.Config) topology.Config {
	cfg.Timeout = 2 * time.Second
	return cfg
}

func assertAsIbnetdiscover(t *testing.T, g *topology.Graph, cables int) {
	t.Helper()
	assert.Equal(t, records(lab.Run(t, "ibnetdiscover", "-t", "2000", "-C", lab.Device(1))), records(written(t, g)))
	assert.Len(t, g.Cables, cables)
}

// The tests run in order, in a guest that starts with no SM.
func TestLabBeforeAnySMDirectDiscoveryIsIbnetdiscovers(t *testing.T) {
	lab.Require(t)
	port := labPort(t, 1)
	g := discover(t, port, patiently(directly))
	assertAsIbnetdiscover(t, g, lab.Nodes())
	for _, c := range g.Cables {
		assert.Equal(t, []any{mad.PortInit, mad.LID(0)}, []any{c.B.State, c.B.LID})
	}
	_, err := topology.Discover(t.Context(), port, fromSA)
	assert.ErrorIs(t, err, mad.ErrPortDown)
}

func startSM(t *testing.T) {
	lab.Require(t)
	if lab.LID(t, 1) == 0 {
		lab.Ctl(t, "sm", "start")
	}
}

func TestLabWithOpenSMBothSourcesAreIbnetdiscovers(t *testing.T) {
	startSM(t)
	port := labPort(t, 1)
	whole := discover(t, port, fromSA)
	assertAsIbnetdiscover(t, whole, lab.Nodes())
	assert.Equal(t, whole, discover(t, port, patiently(directly)))

	lab.LinkDown(t, 3)
	g := discover(t, port, patiently(directly))
	assertAsIbnetdiscover(t, g, lab.Nodes()-1)
	assert.Regexp(t, `^\[missing node .*vhca3.* missing cable vhca switch\[4\]`, texts(topology.Compare(whole, g)))
	lab.Await(t, "the SA to lose the cable", func() bool {
		g, err := topology.Discover(t.Context(), port, fromSA)
		return err == nil && len(g.Cables) == lab.Nodes()-1
	})
}

func TestLabSilentNodeIsAProblem(t *testing.T) {
	startSM(t)
	lab.PauseSM(t)
	lab.SetKnob(t, 2, "fault/drop_rx", 100)
	defer lab.SetKnob(t, 2, "fault/drop_rx", 0)
	g := partial(t, labPort(t, 1), patiently(directly))
	require.Len(t, g.Problems, 1)
	assert.Equal(t, "vhca switch[3]", g.Problems[0].Port.String())
	assert.Len(t, g.Cables, lab.Nodes()-1)

	terminal := lab.Run(t, "sh", "-c", "echo '$ ibnetdiscover'; ibnetdiscover -t 2000 -C "+lab.Device(1)+" 2>&1")
	saved, err := topology.Read(strings.NewReader(terminal))
	require.ErrorContains(t, err, "ibnetdiscover may have missed a node", terminal)
	assert.Len(t, saved.Skipped, 1)
	assert.Equal(t, records(terminal), records(written(t, g)))
}

func TestLabCableInInitIsInactiveAsIblinkinfoSays(t *testing.T) {
	startSM(t)
	port := labPort(t, 1)
	sound := discover(t, port, patiently(directly))
	resume := lab.PauseSM(t)
	lab.SetKnob(t, 3, "link", 0)
	lab.SetKnob(t, 3, "link", 1)
	assert.Equal(t, 2, strings.Count(lab.Run(t, "iblinkinfo", "-t", "2000", "-C", lab.Device(1)), "Initialize"))
	g := discover(t, port, patiently(directly))
	assert.Regexp(t, `^\[inactive cable vhca switch\[4\][^:]*: it is in Init, and carries no data\]$`, texts(topology.Compare(sound, g)))
	assert.Len(t, g.Degraded(), 1)
	resume()
	lab.Ctl(t, "wait")
}

func TestLabNodeIsReachedWithoutSMPsByLID(t *testing.T) {
	startSM(t)
	lab.SetFaults(t, 1, lab.Faults{Class: mad.ClassSMP, DropTx: 100})
	smp, err := mad.DialSMP(labPort(t, 1), mad.SMPConfig{MAD: mad.ClientConfig{Timeout: 2 * time.Second}})
	require.NoError(t, err)
	defer smp.Close()
	name, err := smp.NodeDescription(t.Context(), lab.LID(t, 3))
	require.NoError(t, err)
	assert.Contains(t, name, lab.Device(3))
	assert.Contains(t, lab.Run(t, "smpquery", "-C", lab.Device(1), "-t", "2000", "-D", "nodedesc", "0,1,4"), name)
}

func TestLabUnansweredDetailsLeaveTheUsualCounters(t *testing.T) {
	startSM(t)
	lab.SetFaults(t, 1, lab.Faults{Class: mad.ClassPerf, Attr: mad.AttrPortXmitDiscardDetails, DropTx: 100})
	perf, err := mad.DialPerf(labPort(t, 1), mad.ClientConfig{Attempts: 1, Timeout: 2 * time.Second})
	require.NoError(t, err)
	defer perf.Close()
	r := slices.Collect(perf.Sweep(t.Context(), []mad.PerfTarget{{LID: lab.LID(t, 3), Port: 1}}, mad.SweepOptions{Details: true}))[0]
	require.NoError(t, r.Err)
	assert.ErrorIs(t, r.Incomplete, mad.ErrTimeout)
	assert.Regexp(t, `LinkDownedCounter:\.+`+r.Counters.Get(mad.LinkDownedCounter).String()+"\n",
		lab.Run(t, "perfquery", "-C", lab.Device(1), "-t", "10000", lab.LID(t, 3).String(), "1"))
}

func TestLabLimitedMemberIsToldThatAPartitionHidesTheRest(t *testing.T) {
	startSM(t)
	file := filepath.Join(t.TempDir(), "partitions.conf")
	require.NoError(t, os.WriteFile(file, []byte("Default=0x7fff : ALL=limited, SELF=full ;\n"), 0o600))
	lab.RestartSM(t, "-P", file)
	port := labPort(t, 1)
	lab.Await(t, "the port to be a limited member", func() bool { return errors.Is(mad.WhyCutOff(port, 0), mad.ErrLimitedMember) })
	g := partial(t, port, fromSA)
	assert.NotEmpty(t, hiddenAt(t, g))
	assert.Len(t, g.Nodes, strings.Count(lab.Run(t, "saquery", "-C", lab.Device(1), "-t", "10000", "NR"), "NodeRecord dump"))
	assertAsIbnetdiscover(t, discover(t, port, patiently(directly)), lab.Nodes())
}

func TestLabVirtualFunctionDiscoversThroughTheSAAndReadsEveryCounter(t *testing.T) {
	startSM(t)
	// The other tests leave the SM a sweep to make, in which it would drop a port that has no QP0.
	lab.RestartSM(t, lab.SMOptions(t, "sweep_interval 0", "sweep_on_trap FALSE")...)
	lab.VirtualFunction(t, 2)
	port := labPort(t, 2)
	_, err := topology.Discover(t.Context(), port, directly)
	require.ErrorIs(t, err, errors.ErrUnsupported)

	var targets []mad.PerfTarget
	for _, c := range discover(t, port, fromSA).Cables {
		targets = append(targets, c.A.PerfTarget(), c.B.PerfTarget())
	}
	require.Len(t, targets, 2*lab.Nodes())
	perf, err := mad.DialPerf(port, mad.ClientConfig{})
	require.NoError(t, err)
	defer perf.Close()
	for r := range perf.Sweep(t.Context(), targets, mad.SweepOptions{Details: true}) {
		require.NoError(t, r.Err)
		received, _ := r.Counters.Get(mad.PortRcvPkts).Value()
		assert.NotZero(t, received)
	}
}
