package mad_test

import (
	"context"
	"encoding/binary"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestSMPsCarryTheMKeyAndNameWhatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{})
		defer func() { require.NoError(t, f.Close()) }()
		c, err := mad.DialSMP(f.Port(1), mad.SMPConfig{MKey: 0x1234})
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()

		node, err := c.NodeInfo(t.Context(), f.LID(2))
		require.NoError(t, err)
		assert.Equal(t, f.GID(2).GUID(), node.PortGUID)
		assert.Equal(t, uint64(0x1234), binary.BigEndian.Uint64(f.Log()[0].Data[mad.HeaderSize:]))

		port, err := c.PortInfo(t.Context(), f.LID(2), 1)
		require.NoError(t, err)
		assert.Equal(t, f.LID(2), port.LID)

		_, err = c.NodeDescription(t.Context(), 0x999)
		require.ErrorIs(t, err, mad.ErrTimeout)
		assert.Regexp(t, "^get NodeDescription from LID 2457 on .*: no reply.*has no route to that LID", err.Error())

		f.ResetLog()
		for _, lid := range []mad.LID{0, 0xc000, mad.PermissiveLID} {
			_, err = c.SwitchInfo(t.Context(), lid)
			require.ErrorContains(t, err, "not a port's LID")
		}
		assert.Empty(t, f.Log())
	})
}

func onSMP(t *testing.T, cfg testfabric.Config, test func(*testing.T, *testfabric.Fabric, *mad.SMPClient)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(cfg)
		defer func() { require.NoError(t, f.Close()) }()
		c, err := mad.DialSMP(f.Port(1), mad.SMPConfig{MAD: mad.ClientConfig{Attempts: 3, Fixed: true}})
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()
		test(t, f, c)
	})
}

func TestField21NodesAreReachedWhereSMPsAreNotCarriedByLID(t *testing.T) {
	onSMP(t, testfabric.Config{Nodes: 260, LMC: 1}, func(t *testing.T, f *testfabric.Fabric, c *mad.SMPClient) {
		f.SetFaults(testfabric.Faults{Class: mad.ClassSMP, Loss: 1})
		start := time.Now()
		for _, node := range []int{259, 259, 1, 0, 251} {
			info, err := c.NodeInfo(t.Context(), f.LID(node)+1)
			require.NoError(t, err)
			assert.Equal(t, f.GID(node).GUID(), info.PortGUID)
		}
		_, err := c.PortInfo(t.Context(), f.LID(2), 9)
		require.ErrorIs(t, err, mad.StatusInvalidField)
		assert.Equal(t, time.Second, time.Since(start), "only the first request waits")

		old := f.LID(2)
		require.NoError(t, f.SetLID(2, 1000))
		require.NoError(t, f.SetLID(255, old))
		info, err := c.NodeInfo(t.Context(), old)
		require.NoError(t, err)
		assert.Equal(t, f.GID(255).GUID(), info.PortGUID, "not the node that the last route leads to")
	})
}

func TestSilenceOfANodeNamesWhereTheWayEnds(t *testing.T) {
	onSMP(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric, c *mad.SMPClient) {
		ask := func() error {
			_, err := c.NodeInfo(t.Context(), f.LID(2))
			return err
		}
		f.SetNodeFaults(2, testfabric.Faults{Loss: 1})
		assert.Regexp(t, "by route 0,1,3 .*M_Key", ask())
		assert.Equal(t, 3, f.Counts()[testfabric.Kind{Class: mad.ClassSMP, Method: mad.MethodGet, Attr: mad.AttrNodeInfo}])

		f.StopSM()
		for _, c := range []struct {
			up   bool
			says string
		}{{false, "it has no link"}, {true, "no subnet manager has set it up"}} {
			f.SetLink(1, c.up)
			err := ask()
			require.ErrorIs(t, err, mad.ErrTimeout)
			require.ErrorIs(t, err, mad.ErrPortDown)
			assert.ErrorContains(t, err, c.says)
			assert.NotContains(t, err.Error(), "M_Key")
		}
	})
}

// sweepCounters runs a test with a target for each of 100 nodes, and a round trip of 2 ms.
func sweepCounters(t *testing.T, test func(*testing.T, *testfabric.Fabric, *mad.PerfClient, []mad.PerfTarget)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{Nodes: 100})
		defer func() { require.NoError(t, f.Close()) }()
		f.SetFaults(testfabric.Faults{Delay: time.Millisecond})
		c, err := mad.DialPerf(f.Port(1), mad.ClientConfig{Window: 10})
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()
		var targets []mad.PerfTarget
		for node := range f.Nodes() {
			targets = append(targets, mad.PerfTarget{LID: f.LID(node), Port: 1})
		}
		test(t, f, c, targets)
	})
}

func TestCountersAreReadAWindowAtATime(t *testing.T) {
	sweepCounters(t, func(t *testing.T, _ *testfabric.Fabric, c *mad.PerfClient, targets []mad.PerfTarget) {
		start := time.Now()
		assert.Len(t, slices.Collect(c.CountersOf(t.Context(), targets)), 100)
		assert.Equal(t, 10*2*time.Millisecond, time.Since(start))
		assert.Empty(t, slices.Collect(c.CountersOf(t.Context(), nil)))
	})
}

func TestEachCounterTargetGetsItsOwnResultInOrder(t *testing.T) {
	sweepCounters(t, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient, targets []mad.PerfTarget) {
		targets[0].LID, targets[7].Port = 0x999, 9
		failures := map[int]error{0: mad.ErrTimeout, 7: mad.StatusInvalidField}
		start := time.Now()
		readings := slices.Collect(c.ExtendedCountersOf(t.Context(), targets))
		require.Len(t, readings, len(targets))
		for i, r := range readings {
			assert.Equal(t, targets[i], r.Target)
			assert.ErrorIs(t, r.Err, failures[i], "target %d", i)
		}
		for _, e := range f.Log() {
			if e.Addr.LID != 0x999 {
				assert.Less(t, e.Time.Sub(start), 50*time.Millisecond, "a silent target delays no other's request")
			}
		}
	})
}

func TestACounterSweepEndsWithItsLoopOrItsContext(t *testing.T) {
	sweepCounters(t, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient, targets []mad.PerfTarget) {
		for range c.CountersOf(t.Context(), targets) {
			break
		}
		time.Sleep(time.Minute)
		assert.LessOrEqual(t, f.Counts()[testfabric.Kind{Class: mad.ClassPerf, Method: mad.MethodGet, Attr: mad.AttrPortCounters}], 20)

		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Millisecond)
		defer cancel()
		readings := slices.Collect(c.CountersOf(ctx, targets))
		require.Len(t, readings, 100)
		require.NoError(t, readings[0].Err)
		assert.ErrorIs(t, readings[99].Err, context.DeadlineExceeded)
	})
}
