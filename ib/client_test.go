package ib_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestBadArgumentsAreRefusedWithNothingSent(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		refused := func(_ any, err error) {
			t.Helper()
			require.ErrorIs(t, err, ib.ErrInvalid)
			require.ErrorAs(t, err, new(*ib.OpError))
		}
		for _, g := range []ib.Group{{}, {MGID: w.GID(1)}, {MGID: sim.MGID(1), State: 0x10}, creatableAs(1, ib.NonMember)} {
			refused(c.Join(t.Context(), g))
		}
		for _, p := range []ib.GroupParams{{SL: 16}, {FlowLabel: 1 << 20}, {MTU: sa.MTU4096 + 1}, {Rate: 40}, {Rate: 64}} {
			refused(c.Join(t.Context(), ib.Group{MGID: sim.MGID(1), Create: &p}))
		}
		for _, s := range []ib.Service{{Name: strings.Repeat("x", 65)}, {Name: "a\x00b"}, {Lease: 30}, {Lease: -time.Second}, {Lease: 1<<63 - 1}} {
			refused(c.RegisterService(t.Context(), s))
		}
		for _, f := range []ib.Inform{
			{}, {Trap: 128, Subject: sim.MGID(1)}, {Trap: 66, SubjectLID: 1}, {Trap: 66, Issuer: sim.MGID(1)}, {Trap: 66, Buffer: -1}, {Trap: 66, Buffer: 1<<20 + 1},
			{Trap: sa.TrapPortUp, Subject: sim.MGID(1)}, {Trap: sa.TrapGroupDeleted, Subject: w.GID(2)},
		} {
			refused(c.RegisterInform(t.Context(), f))
		}
		refused(ib.Open(t.Context(), ib.WithProbeInterval(30)))
		require.Empty(t, w.SentBy(1))
	})
}

func TestNilAndZeroHandlesCanBeReleased(t *testing.T) {
	require.NoError(t, ib.Leave(t.Context(), nil))
	require.NoError(t, ib.UnregisterService(t.Context(), nil))
	require.NoError(t, ib.UnregisterInform(t.Context(), nil))
	zero := sim.Trio{Group: new(ib.Membership), Service: new(ib.Registration), Subscription: new(ib.Subscription)}
	require.NoError(t, zero.Group.Close())
	require.Equal(t, [3]ib.Status{ib.Released, ib.Released, ib.Released}, zero.Statuses())
}

func TestContextBoundsTheWaitAndNeitherTheHoldNorTheRelease(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		ctx, cancel := context.WithCancel(t.Context())
		m := sim.Must(c.Join(ctx, sim.Creatable(1)))(t)
		cancel()
		_, err := c.Join(ctx, sim.Creatable(2))
		require.ErrorIs(t, err, context.Canceled)
		sim.Pass(time.Minute)
		require.Equal(t, 1, w.Totals().Memberships)
		require.NoError(t, w.Start(2).Leave(ctx, m))
		sim.Pass(0)
		require.Zero(t, w.Totals())
	})
}

func TestFunctionsUseTheDefaultClient(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1).Client
		defer ib.SetDefault(ib.SetDefault(c))
		require.Same(t, c, sim.Must(ib.Default(t.Context()))(t))
		sim.Must(ib.Join(t.Context(), sim.Creatable(1)))(t)
		sim.Must(ib.RegisterService(t.Context(), ib.Service{}))(t)
		sim.Must(ib.RegisterInform(t.Context(), ib.Inform{Trap: 64}))(t)
		require.Equal(t, sim.OneOfEach, w.Totals())

		require.Same(t, c, ib.SetDefault(nil))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := ib.Join(ended, sim.Creatable(1))
		require.ErrorIs(t, err, context.Canceled)
		require.Nil(t, ib.SetDefault(c), "a failed open is not remembered")
	})
}

func TestLongestProbeIntervalNeverProbes(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1, ib.WithProbeInterval(math.MaxInt64))
		sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		sim.Pass(time.Hour)
		require.Zero(t, c.Stats().Agent.Probes)
	})
}

func TestStatsAndTheLogFollowARecovery(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		var log bytes.Buffer
		c := w.Start(1, ib.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		sim.HoldTrio(t, c.Client)
		sim.HoldTrio(t, c.Client)
		w.RestartSM()
		sim.Pass(sim.AfterSpread)
		require.NoError(t, w.RaiseTrap(testfabric.SubjectNotice(64, w.GID(2))))
		sim.Pass(0)
		require.Equal(t, ib.Stats{Handles: 6, Holds: 3, Attached: true, Owner: true, Agent: ib.AgentStats{
			Epoch: 1, Registrations: 3, Requests: 6, MADs: 6, Recoveries: 1, Reports: 1, PortEvents: true, ProbeInterval: 30 * time.Second,
		}}, c.Stats())
		require.NoError(t, c.Close())
		require.Contains(t, log.String(), `port=`+c.Port().Name()+` why="the SM asked for all registrations again"`)
	})
}

func TestCloseReleasesEverythingAndEndsCallsUnderWay(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		held := sim.HoldTrio(t, c.Client)
		c.Paths()
		waiting := make(chan error)
		go func() {
			_, err := c.Join(t.Context(), ib.Group{MGID: sim.MGID(2), Wait: true})
			waiting <- err
		}()
		sim.Pass(time.Second)
		require.NoError(t, c.Close())
		require.ErrorIs(t, <-waiting, ib.ErrClosed)
		require.Zero(t, w.Totals())
		require.Equal(t, [3]ib.Status{ib.Released, ib.Released, ib.Released}, held.Statuses())
		require.NoError(t, c.Close())
		require.NoError(t, held.Group.Close())
		_, err := c.Join(t.Context(), sim.Creatable(1))
		require.ErrorIs(t, err, ib.ErrClosed)
	})
}

func TestShutdownThatIsCutShortDoesNotBlameTheSA(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.HoldTrio(t, c.Client)
		w.SetNodeFaults(1, testfabric.Faults{Delay: 10 * time.Millisecond})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		err := c.Shutdown(ctx)
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, ib.ErrNoSA)
		require.NotContains(t, err.Error(), "\n")
		w.Start(1)
	})
}

func TestCloseInAnOutageSaysWhatIsLeftAndTheNextOpenClearsIt(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.HoldTrio(t, c.Client)
		w.SetNodeFaults(1, testfabric.Faults{Loss: 1})
		began := time.Now()
		err := c.Close()
		require.ErrorIs(t, err, ib.ErrNoSA)
		require.ErrorContains(t, err, "released registrations (3)")
		require.Less(t, time.Since(began), 6*time.Second)

		w.SetNodeFaults(1, testfabric.Faults{})
		w.Start(1)
		sim.Pass(time.Second)
		require.Zero(t, w.Totals())
	})
}

func TestCloseOutwaitsASlowSAThatKeepsAnswering(t *testing.T) {
	for _, role := range []string{"owner", "member"} {
		t.Run(role, func(t *testing.T) {
			sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
				if role == "member" {
					w.Start(1)
				}
				c := w.Start(1)
				for n := range 300 {
					sim.Must(c.Join(t.Context(), sim.Creatable(n)))(t)
				}
				w.SetSACapacity(5, 0) // a minute for all the Deletes

				require.NoError(t, c.Close())
				require.Zero(t, w.Totals())
			})
		})
	}
}

func TestCloseOutwaitsASlowSAThatIsBusyWithADeadClientsRecords(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		sim.Must(c.Join(t.Context(), sim.Creatable(1)))(t)
		w.LeaveBehind(300, func() { w.SetSACapacity(5, 0) })

		require.NoError(t, c.Close())
		require.Zero(t, w.Totals())
	})
}

func TestCloseGivesUpOnAnSAThatIgnoresADeadClientsDeletes(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.LeaveBehind(1, func() { w.SetFaults(testfabric.Faults{Busy: 1, Attr: sa.AttrMCMemberRecord}) })
		defer time.AfterFunc(time.Hour, func() { w.SetFaults(testfabric.Faults{}) }).Stop()

		began := time.Now()
		require.ErrorIs(t, c.Close(), ib.ErrNoSA)
		require.Equal(t, 5*time.Second, time.Since(began))
	})
}

func TestShutdownOutlivesItsOwnAgent(t *testing.T) {
	for name, endEpoch := range map[string]func(w *sim.World){
		"another client takes over": func(w *sim.World) { w.Start(1, ib.WithOwnership()) },
		"the folder is deleted":     func(w *sim.World) { w.Folders[1].Wipe() },
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
				c := w.Start(1)
				w.LeaveBehind(100, func() { w.SetSACapacity(10, 0) })
				defer time.AfterFunc(time.Second, func() { endEpoch(w) }).Stop()
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()

				require.NoError(t, c.Shutdown(ctx))
				require.NoError(t, ctx.Err())
				sim.Pass(time.Minute)
				require.Zero(t, w.Totals())
			})
		})
	}
}
