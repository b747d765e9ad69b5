package testfabric_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// burst sends n queries at once, and returns the replies as they came.
func (p *peer) burst(n int) (replies []*message) {
	for range n {
		p.send(get, 0, new(mad.ClassPortInfo))
	}
	for m := receive(p.t, p.agent, patience); m != nil; m = receive(p.t, p.agent, patience) {
		replies = append(replies, m)
	}
	return replies
}

func tids(messages []*message) (out []uint32) {
	for _, m := range messages {
		out = append(out, uint32(m.TID))
	}
	return out
}

func TestLossFollowsTheSeed(t *testing.T) {
	answered := func(seed uint64) (got []uint32) {
		simulate(t, testfabric.Config{Seed: seed}, func(t *testing.T, f *testfabric.Fabric) {
			f.SetFaults(testfabric.Faults{Loss: 0.3})
			got = tids(newPeer(t, f.Port(1)).burst(1000))
		})
		return got
	}
	require.InDelta(t, 490, len(answered(1)), 50, "both ways")
	require.True(t, slices.Equal(answered(1), answered(1)))
	require.NotEqual(t, answered(1), answered(2))
}

func TestFaultsHitOnlyTheirNodeClassAndAttribute(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		victim, bystander := newPeer(t, f.Port(1)), newPeer(t, f.Port(2))
		f.SetFaults(testfabric.Faults{Loss: 1, Class: mad.ClassCM})
		f.SetNodeFaults(1, testfabric.Faults{Vanish: 1, Attr: mad.AttrClassPortInfo})
		require.Empty(t, victim.burst(1))
		require.Equal(t, testfabric.Vanished, f.Log()[0].Fate)
		require.Len(t, bystander.burst(1), 1)
		victim.join(mgid(1), full)
	})
}

func TestDelayKeepsTheOrderAndReorderDoesNot(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p, start := newPeer(t, f.Port(1)), time.Now()
		f.SetFaults(testfabric.Faults{Delay: time.Second})
		p.join(mgid(1), full)
		require.Equal(t, 2*time.Second, time.Since(start))
		require.IsIncreasing(t, tids(p.burst(100)))
		for _, faults := range []testfabric.Faults{{Reorder: 0.2}, {Jitter: time.Second}} {
			f.SetFaults(faults)
			got := tids(p.burst(100))
			require.Len(t, got, 100)
			require.False(t, slices.IsSorted(got))
		}
	})
}

func TestDuplicateIsCarriedOutTwiceAndAnsweredOnce(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.SetFaults(testfabric.Faults{Duplicate: 1})
		p.join(mad.GID{}, full)
		require.Nil(t, receive(t, p.agent, patience))
		require.Len(t, f.Groups(), 2)
	})
}

func TestBusyRequestIsNotCarriedOut(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.SetFaults(testfabric.Faults{Busy: 1})
		expect(p, mad.StatusBusy, set, 0x7, p.service(1))
		require.Zero(t, f.Totals())
	})
}

func TestDropCanLoseJustTheReply(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodGetResp, sa.AttrServiceRecord) }})
		rec := p.service(1)
		p.send(set, 0x7, &rec)
		require.Nil(t, receive(t, p.agent, patience))
		require.Len(t, f.Services(), 1)
		require.Contains(t, f.Log()[1].String(), "0->1 class 0x03 method 0x81 attribute 0x0031 status 0x0000")
		require.Equal(t, testfabric.Lost, f.Log()[1].Fate)
	})
}

func TestOverloadedSADropsWhatWouldWaitTooLong(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		start := time.Now()
		f.SetSACapacity(100, 195*time.Millisecond)
		require.Len(t, newPeer(t, f.Port(1)).burst(50), 20)
		require.Equal(t, []testfabric.Load{
			{Start: start, Arrived: 50, Served: 9, Dropped: 30},
			{Start: start.Add(testfabric.LoadInterval), Served: 10},
			{Start: start.Add(2 * testfabric.LoadInterval), Served: 1},
		}, f.SALoad())
	})
}

func TestRestartDropsTheRequestsThatWait(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.SetSACapacity(1, 0)
		rec := p.service(1)
		p.send(set, 0x7, &rec)
		f.RestartSM()
		require.Nil(t, receive(t, p.agent, patience))
		require.Zero(t, f.Totals())
	})
}

func TestTapSeesAMADBeforeItsEffectAndMayUseTheFabric(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		var seen []sa.JoinState
		stop := f.Tap(func(testfabric.Entry) { seen = append(seen, f.JoinState(1, mgid(1))) })
		p.join(mgid(1), full)
		stop()
		p.leave(mgid(1), full)
		require.Equal(t, []sa.JoinState{0, full}, seen)
	})
}

func TestTransportClosedDuringASendSendsNothing(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		f.Tap(func(testfabric.Entry) { assert.NoError(t, p.agent.Close()) })
		rec := p.service(1)
		require.ErrorIs(t, p.agent.Send(t.Context(), p.packet(set, rec.Attr(), 0x7, &rec)), mad.ErrClosed)
		require.Zero(t, f.Totals())
	})
}

func TestLogIsBoundedAndCountsAreNot(t *testing.T) {
	simulate(t, testfabric.Config{LogLimit: 4}, func(t *testing.T, f *testfabric.Fabric) {
		newPeer(t, f.Port(1)).burst(50)
		log := f.Log()
		require.Len(t, log, 4)
		require.EqualValues(t, 49, uint32(log[0].TID))
		require.Equal(t, map[testfabric.Kind]int{
			{Class: mad.ClassSA, Method: get, Attr: mad.AttrClassPortInfo}:               50,
			{Class: mad.ClassSA, Method: mad.MethodGetResp, Attr: mad.AttrClassPortInfo}: 50,
		}, f.Counts())
		f.ResetLog()
		require.Empty(t, f.Log())
		require.Empty(t, f.Counts())
	})
}

// In real time, so that the race detector sees true concurrency.
func TestReportsKeepTheirOrderAmongConcurrentSenders(t *testing.T) {
	const senders, rounds = 4, 50
	f := testfabric.New(testfabric.Config{Nodes: senders + 1})
	defer f.Close()
	l := listen(t, f.Port(0), inform(0xffff))
	f.Tap(func(testfabric.Entry) { f.Totals() })
	t.Run("senders", func(t *testing.T) {
		for i := range senders {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				t.Parallel()
				p := newPeer(t, f.Port(i+1))
				for range rounds {
					p.join(mgid(1), full)
					p.leave(mgid(1), full)
				}
			})
		}
	})
	for i, trap := range traps(l.notices(f.Count(mad.MethodReport, mad.AttrNotice) - f.ReportResends())) {
		require.EqualValues(t, 66+i%2, trap)
	}
}
