package pressure

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestNewHoldsDoNotShortenThePausesOfAnIgnoredSet(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c, other := w.Start(1), w.Start(1)
		w.SetFaults(testfabric.Faults{Drop: func(e testfabric.Entry) bool { return e.Is(mad.MethodSet, sa.AttrMCMemberRecord) }})
		go c.Join(sim.ContextOf(t, time.Hour), sim.Creatable(1)) //nolint:errcheck // it never succeeds
		for range 1000 {
			sim.Pass(599 * time.Millisecond)
			_, err := other.Join(sim.ContextOf(t, time.Millisecond), sim.Creatable(1))
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.Less(t, w.JoinsSent(), 30, "in ten minutes")
	})
}

// Thirty ports at 10 Sets a second wait as long for their answers as 10,000 ports do at OpenSM's own speed.
func TestWritesOfEverySortKeepToTheSAsPace(t *testing.T) {
	const ports, each, perSecond = 30, 10, 10
	const floor = ports * each * time.Second / perSecond
	sim.Run(t, testfabric.Config{Nodes: ports + 1, FlowControl: true}, func(t *testing.T, w *sim.World) {
		writes := func() int {
			return w.JoinsSent() + w.LeavesSent() + w.Count(mad.MethodSet, sa.AttrServiceRecord) + w.Count(mad.MethodDelete, sa.AttrServiceRecord)
		}
		w.SetSAWriteCapacity(perSecond)
		release := make(chan struct{})
		for node := 1; node <= ports; node++ {
			clients := []*ib.Client{w.Start(node).Client, w.Start(node).Client}
			for n := range each {
				go func() {
					if held, err := sim.Item(n/2*3+n%2).Take(sim.ContextOf(t, time.Hour), clients[n%2]); err == nil {
						<-release
						_ = held.Close() // what it leaves is checked
					}
				}()
			}
		}
		for what, step := range []func(){func() {}, func() { w.RestartSM() }, func() { close(release) }} {
			step()
			sim.Pass(floor * 5 / 4)
			totals, want := w.Totals(), []int{ports * each, ports * each, 0}[what]
			require.Equal(t, want, totals.Memberships+totals.Services, "step %d", what)
			sim.Pass(time.Minute)
			require.LessOrEqual(t, writes(), ports*each*3/2, "step %d", what)
			w.ResetLog()
		}
	})
}

func TestImpatientCallerDoesNotFloodABusySA(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second, Attr: sa.AttrMCMemberRecord})
		for n := range 600 {
			_, err := c.Join(sim.ContextOf(t, 100*time.Millisecond), sim.Creatable(n))
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.Less(t, w.JoinsSent()+w.LeavesSent(), 30, "in a minute")
		sim.Pass(5 * time.Minute)
		require.Zero(t, w.Totals())
	})
}

// NVIDIA's driver has 16 places for all of a port's Gets and Sets, and the kernel's own queries wait only a second.
func TestBusyProcessesLeaveTheKernelAPlaceOnceTheNextSMIsUp(t *testing.T) {
	for _, processes := range []int{8, 40} {
		for outage := time.Second; outage < 40*time.Second; outage += 3700 * time.Millisecond {
			sim.Run(t, testfabric.Config{PortFlowControl: true}, func(t *testing.T, w *sim.World) {
				ctx, stop := context.WithCancel(t.Context())
				defer sim.Pass(time.Second)
				defer stop()
				for n := range processes {
					c := w.Start(1)
					sim.Must(c.RegisterService(ctx, ib.Service{ID: uint64(n), Lease: 10 * time.Second}))(t)
					for range 8 {
						go func() {
							for ctx.Err() == nil {
								_ = c.SA().Get(ctx, &sa.PathRecord{SGID: w.GID(1), DGID: w.GID(2)}) // most fail
								time.Sleep(100 * time.Millisecond)
							}
						}()
					}
				}
				kernel := sim.Must(sa.Dial(w.Port(1), sa.Config{MAD: mad.ClientConfig{Fixed: true, Attempts: 1}}))(t)
				defer kernel.Close()
				sim.Pass(time.Second)
				w.SetLink(0, false)
				sim.Pass(outage)
				w.StartSM(3)
				began := time.Now()
				for kernel.Get(t.Context(), &sa.PathRecord{SGID: w.GID(1), DGID: w.GID(2)}) != nil && time.Since(began) < time.Minute {
					continue
				}
				require.Less(t, time.Since(began), 2*time.Second, "%d processes, after %v", processes, outage)
			})
		}
	}
}
