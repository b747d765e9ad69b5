package mad_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func onPerf(t *testing.T, cfg testfabric.Config, edit func(reply []byte), test func(*testing.T, *testfabric.Fabric, *mad.PerfClient)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(cfg)
		defer func() { require.NoError(t, f.Close()) }()
		c, err := mad.DialPerf(testfabric.Edited(f.Port(1), edit), mad.ClientConfig{Attempts: 2, Fixed: true})
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close()) }()
		test(t, f, c)
	})
}

func attrOf(reply []byte) mad.AttrID { return mad.AttrID(binary.BigEndian.Uint16(reply[16:])) }

func countsOf(t *testing.T, c *mad.PerfClient, target mad.PerfTarget) mad.Counts {
	t.Helper()
	r := slices.Collect(c.Sweep(t.Context(), []mad.PerfTarget{target}, mad.SweepOptions{Details: true}))[0]
	require.NoError(t, r.Err)
	return r.Counters
}

func TestField20CountersAreAbsentSaturatedOrAsWideAsTheNodeKeepsThem(t *testing.T) {
	shown := []mad.Counter{mad.PortMulticastRcvPkts, mad.PortRcvData, mad.SymbolErrorCounter, mad.PortXmitWait, mad.QP1Dropped, mad.PortLoopingErrors}
	for _, c := range []struct {
		abilities mad.ClassPortInfo
		refuses   mad.AttrID
		want      string
	}{
		{mad.ClassPortInfo{}, 0, "[- >4294967295 >65535 - - 5]"},
		{mad.ClassPortInfo{CapabilityMask: 1 << 10}, 0, "[- 1152921504606846977 >65535 - - 5]"},
		{mad.ClassPortInfo{CapabilityMask: 1<<9 | 1<<12}, 0, "[3 1152921504606846977 >65535 9 - 5]"},
		{mad.ClassPortInfo{CapabilityMask: 1<<9 | 1<<15, CapabilityMask2: 2}, 0, "[3 1152921504606846977 70000 - 0 5]"},
		{mad.ClassPortInfo{CapabilityMask: 1 << 9, CapabilityMask2: 2}, mad.AttrPortCountersExtended, "[- >4294967295 >65535 - - 5]"},
		{mad.ClassPortInfo{CapabilityMask: 1 << 9}, mad.AttrClassPortInfo, "[- >4294967295 >65535 - - 5]"},
		{mad.ClassPortInfo{}, mad.AttrPortRcvErrorDetails, "[- >4294967295 >65535 - - -]"},
	} {
		edit := func(reply []byte) {
			switch attrOf(reply) {
			case c.refuses:
				reply[5] = byte(mad.StatusUnsupportedAttr)
			case mad.AttrClassPortInfo:
				assert.NoError(t, c.abilities.Encode(reply[64:]))
			case mad.AttrPortCountersExtended:
				wide := mad.PortCountersExtended{PortRcvData: 1<<60 + 1, PortMulticastRcvPkts: 3, SymbolErrorCounter: 70000}
				assert.NoError(t, wide.Encode(reply[64:]))
			}
		}
		onPerf(t, testfabric.Config{}, edit, func(t *testing.T, f *testfabric.Fabric, client *mad.PerfClient) {
			for counter, n := range map[mad.Counter]uint64{mad.PortRcvData: 1 << 60, mad.SymbolErrorCounter: 70000, mad.PortXmitWait: 9, mad.PortLoopingErrors: 5} {
				require.NoError(t, f.SetCounter(f.GID(2).GUID(), 1, counter, n))
			}
			counts := countsOf(t, client, mad.PerfTarget{LID: f.LID(2), Port: 1})
			var got []mad.Count
			for _, counter := range shown {
				got = append(got, counts.Get(counter))
			}
			assert.Equal(t, c.want, fmt.Sprint(got))
		})
	}
}

func TestAnyRefusalOfAbilitiesOrDetailsLeavesTheUsualCounters(t *testing.T) {
	for _, attr := range []mad.AttrID{mad.AttrClassPortInfo, mad.AttrPortRcvErrorDetails, mad.AttrPortXmitDiscardDetails} {
		for _, status := range []mad.Status{mad.StatusInvalidField, mad.StatusBadVersion, mad.StatusBusy} {
			refuse := func(reply []byte) {
				if attrOf(reply) == attr {
					reply[5] = byte(status)
				}
			}
			onPerf(t, testfabric.Config{}, refuse, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
				r := slices.Collect(c.Sweep(t.Context(), []mad.PerfTarget{{LID: f.LID(2), Port: 1}}, mad.SweepOptions{Details: true}))[0]
				assert.Equal(t, status == mad.StatusBusy, r.Incomplete != nil, "busy is no word on what the node has")
				require.NoError(t, r.Err)
				assert.Equal(t, "0", r.Counters.Get(mad.SymbolErrorCounter).String())
			})
		}
	}
}

func TestField23UnansweredOptionalRequestCostsOnlyItsOwnCounters(t *testing.T) {
	shown := []mad.Counter{mad.PortRcvData, mad.SymbolErrorCounter, mad.PortXmitWait, mad.PortLoopingErrors, mad.PortInactiveDiscards}
	for attr, want := range map[mad.AttrID]string{
		mad.AttrClassPortInfo:          "[- 7 - 7 7]",
		mad.AttrPortCountersExtended:   "[- 7 7 7 7]",
		mad.AttrPortRcvErrorDetails:    "[7 7 7 - 7]",
		mad.AttrPortXmitDiscardDetails: "[7 7 7 7 -]",
	} {
		onPerf(t, testfabric.Config{}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
			const leaf = 0x0200000000000600
			targets := []mad.PerfTarget{{LID: 5, Port: 3}, {LID: 5, Port: 4}}
			for _, counter := range shown {
				require.NoError(t, f.SetCounter(leaf, 3, counter, 7))
				require.NoError(t, f.SetCounter(leaf, 4, counter, 7))
			}
			f.SetFaults(testfabric.Faults{Attr: attr, Loss: 1})
			start := time.Now()
			for r := range c.Sweep(t.Context(), targets, mad.SweepOptions{Details: true}) {
				require.NoError(t, r.Err)
				assert.ErrorIs(t, r.Incomplete, mad.ErrTimeout)
				var got []mad.Count
				for _, counter := range shown {
					got = append(got, r.Counters.Get(counter))
				}
				assert.Equal(t, want, fmt.Sprint(got))
			}
			assert.Equal(t, 2*time.Second, time.Since(start), "the node is asked once")
		})
	}
}

func TestSilentNodesWaitBesideTheWindow(t *testing.T) {
	onPerf(t, testfabric.Config{}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
		var targets []mad.PerfTarget
		for lid := range mad.LID(160) {
			targets = append(targets, mad.PerfTarget{LID: 1000 + lid, Port: 1})
		}
		targets = append(targets, mad.PerfTarget{LID: f.LID(2), Port: 1})
		const tenWindowsAndATimeOut = 10*time.Second/8 + 2*time.Second
		ctx, cancel := context.WithTimeout(t.Context(), 2*tenWindowsAndATimeOut)
		defer cancel()
		assert.NoError(t, slices.Collect(c.Sweep(ctx, targets, mad.SweepOptions{}))[160].Err)
		assert.NoError(t, slices.Collect(c.CountersOf(ctx, targets))[160].Err)
		assert.NoError(t, ctx.Err())
	})
}

func TestField21SilenceIsFirstBlamedOnWhatTheLocalPortKnows(t *testing.T) {
	onPerf(t, testfabric.Config{}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
		read := func() error {
			_, err := c.Counters(t.Context(), mad.PerfTarget{LID: f.LID(2), Port: 1})
			require.ErrorIs(t, err, mad.ErrTimeout)
			return err
		}
		require.NoError(t, mad.WhyCutOff(f.Port(1), 0))
		assert.ErrorContains(t, mad.WhyCutOff(f.Port(1), 0x0001), "not in partition 0x8001")
		f.SetPKeys(1, 0x7fff)
		f.SetPKeys(2, 0x7fff)
		assert.ErrorIs(t, read(), mad.ErrLimitedMember)
		f.SetLink(1, false)
		assert.ErrorIs(t, read(), mad.ErrPortDown)
	})
}

func TestResetFailsOnlyOverDetailsThatTheNodeGives(t *testing.T) {
	for _, attr := range []mad.AttrID{mad.AttrPortRcvErrorDetails, mad.AttrPortXmitDiscardDetails} {
		for _, gives := range []bool{false, true} {
			asked := 0
			refuse := func(reply []byte) {
				if attrOf(reply) != attr {
					return
				}
				asked++
				if isSet := asked == 1; isSet || !gives {
					reply[5] = byte(mad.StatusInvalidField)
				}
			}
			onPerf(t, testfabric.Config{}, refuse, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
				err := c.Reset(t.Context(), mad.PerfTarget{LID: f.LID(2), Port: 1})
				assert.Equal(t, gives, err != nil, err)
			})
		}
	}
}

func TestOnlyResetClearsAndItClearsEveryCounterOfOnePort(t *testing.T) {
	onPerf(t, testfabric.Config{}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
		const leaf = 0x0200000000000600
		cleared, spared := mad.PerfTarget{LID: 5, Port: 3}, mad.PerfTarget{LID: 5, Port: 4}
		for counter := range (mad.Counts{}).All() {
			require.NoError(t, f.SetCounter(leaf, 3, counter, 7))
			require.NoError(t, f.SetCounter(leaf, 4, counter, 7))
		}
		every := func(target mad.PerfTarget, want string) {
			for counter, count := range countsOf(t, c, target).All() {
				assert.Equal(t, want, count.String(), counter)
			}
		}
		every(cleared, "7")
		every(cleared, "7")
		require.NoError(t, c.Reset(t.Context(), cleared))
		every(cleared, "0")
		every(spared, "7")
		assert.ErrorContains(t, c.Reset(t.Context(), mad.PerfTarget{LID: 5, Port: 9}), "reset PortCounters of LID 5 port 9")
	})
}

func TestField18CountersGetAGRHJustWhereThePortNeedsOne(t *testing.T) {
	for _, needed := range []bool{false, true} {
		onPerf(t, testfabric.Config{GRHRequired: needed}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
			target := mad.PerfTarget{LID: f.LID(2), Port: 1, GUID: f.GID(2).GUID()}
			countsOf(t, c, target)
			_, err := c.Counters(t.Context(), target)
			require.NoError(t, err)
			require.NoError(t, c.Reset(t.Context(), target))
			for _, e := range f.Log() {
				assert.Equal(t, needed, !e.Addr.GID.IsZero())
			}
		})
	}
}

func TestDeadSwitchCostsASweepOneTimeOut(t *testing.T) {
	onPerf(t, testfabric.Config{Nodes: 40}, nil, func(t *testing.T, f *testfabric.Fabric, c *mad.PerfClient) {
		var targets []mad.PerfTarget
		for node := range f.Nodes() {
			targets = append(targets, mad.PerfTarget{LID: 999, Port: uint8(node + 1)}, mad.PerfTarget{LID: f.LID(node), Port: 1})
		}
		start := time.Now()
		readings := slices.Collect(c.Sweep(t.Context(), targets, mad.SweepOptions{}))
		assert.Equal(t, 2*time.Second, time.Since(start))
		require.Len(t, readings, len(targets))
		for i, r := range readings {
			_, present := r.Counters.Get(mad.PortRcvPkts).Value()
			assert.Equal(t, []any{targets[i], i%2 == 1}, []any{r.Target, present})
			assert.ErrorIs(t, r.Err, []error{mad.ErrTimeout, nil}[i%2])
			assert.Zero(t, r.Counters.Get(mad.PortLoopingErrors).Bits(), "details were not asked for")
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for r := range c.Sweep(ctx, targets, mad.SweepOptions{}) {
			assert.ErrorIs(t, r.Err, context.Canceled)
		}
	})
}
