package ib_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestServicesAreFoundByIDAndNameWithAllTheirData(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		s := ib.Service{
			ID: 7, Name: "metadata", PKey: mad.DefaultPKey, Lease: time.Minute,
			Data8: [16]uint8{15: 1}, Data16: [8]uint16{7: 2}, Data32: [4]uint32{3: 3}, Data64: [2]uint64{1: 4},
		}
		keyed := s
		keyed.Key[0] = 1
		sim.Must(w.Start(1).RegisterService(t.Context(), keyed))(t)
		c := w.Start(2)
		sim.Must(c.RegisterService(t.Context(), ib.Service{Name: "other"}))(t)

		want := []ib.Provider{{GID: w.GID(1), Service: s}}
		require.Equal(t, want, sim.Must(c.ServicesByID(t.Context(), 7))(t))
		require.Equal(t, want, sim.Must(c.ServicesByName(t.Context(), "metadata"))(t))
		require.Len(t, sim.Must(c.ServicesByID(t.Context(), 0))(t), 1, "ID 0 is an ID, not a wildcard")
		require.Empty(t, sim.Must(c.ServicesByName(t.Context(), "meta"))(t))
	})
}

func TestConflictingServiceNamesTheFieldAndSendsNothing(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		a, b := w.Start(1), w.Start(1)
		sim.Must(a.RegisterService(t.Context(), ib.Service{}))(t)
		for field, s := range map[string]ib.Service{
			"Name": {Name: "x"}, "Key": {Key: [16]byte{1}}, "Lease": {Lease: ib.LeaseForever}, "Data8": {Data8: [16]uint8{1}},
			"Data16": {Data16: [8]uint16{1}}, "Data32": {Data32: [4]uint32{1}}, "Data64": {Data64: [2]uint64{1}},
		} {
			for _, c := range []*ib.Client{a.Client, b.Client} {
				_, err := c.RegisterService(t.Context(), s)
				var conflict *ib.ConflictError
				require.ErrorAs(t, err, &conflict)
				require.Equal(t, field, conflict.Field)
			}
		}
		sim.Must(b.RegisterService(t.Context(), ib.Service{PKey: 0x7fff, Lease: ib.DefaultLease}))(t)
		require.Len(t, w.SentBy(1), 1)
	})
}

func TestLeaseIsRenewedUntilItsProcessDies(t *testing.T) {
	for _, lease := range []time.Duration{3 * time.Second, ib.DefaultLease} {
		sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
			c := w.Start(1)
			r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 1, Lease: lease}))(t)
			for range 100 {
				sim.Pass(lease / 10)
				require.Equal(t, 1, w.Totals().Services)
			}
			require.Equal(t, ib.Held, r.State().Status)
			c.Kill()
			sim.Pass(lease)
			require.Zero(t, w.Totals())
		})
	}
}

func TestLeaseThatRanOutInAnOutageIsRestored(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1, ib.WithProbeInterval(0))
		sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 1, Lease: ib.LeaseForever}))(t)
		r := sim.Must(c.RegisterService(t.Context(), ib.Service{ID: 2, Lease: 5 * time.Second}))(t)
		w.SetNodeFaults(1, testfabric.Faults{Loss: 1})
		sim.Pass(time.Minute)
		require.Equal(t, ib.Lost, r.State().Status)
		require.Equal(t, 1, w.Totals().Services)
		w.SetNodeFaults(1, testfabric.Faults{})
		sim.Pass(time.Minute)
		require.Equal(t, ib.Restored, r.State().Status)
		require.Equal(t, 2, w.Totals().Services)
	})
}

func TestLateSetOfAnEarlierHolderDoesNotReplaceAServiceForGood(t *testing.T) {
	sim.UnderEachProfile(t, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		w.SetFaults(testfabric.Faults{Delay: 5 * time.Second})
		_, err := c.RegisterService(sim.ContextOf(t, time.Millisecond), ib.Service{Name: "earlier"})
		require.Error(t, err)
		w.SetFaults(testfabric.Faults{})
		sim.Must(c.RegisterService(t.Context(), ib.Service{Name: "later", Lease: ib.LeaseForever}))(t)
		sim.Pass(15 * time.Second)
		require.Equal(t, "later", w.Services()[0].Name)
	})
}

func TestServiceFailsWithoutItsPartitionAndCanStillBeDeleted(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		const partition = 0x8123
		w.SetPKeys(1, mad.DefaultPKey, partition)
		r := sim.Must(w.Start(1).RegisterService(t.Context(), ib.Service{PKey: partition, Lease: ib.LeaseForever}))(t)
		w.SetPKeys(1, mad.DefaultPKey)
		sim.Pass(sim.AfterSpread)
		require.Equal(t, ib.Failed, r.State().Status)
		require.ErrorContains(t, r.State().Err, "check that the port is in partition 0x8123")
		w.ResetLog()
		sim.Pass(10 * time.Minute)
		require.Empty(t, w.SentBy(1), "retrying cannot mend it")

		w.SetPKeys(1, partition, mad.DefaultPKey)
		sim.Pass(sim.AfterSpread)
		require.Equal(t, ib.Restored, r.State().Status)

		w.SetPKeys(1, mad.DefaultPKey)
		sim.Pass(sim.AfterSpread)
		require.NoError(t, r.Close())
		require.Zero(t, w.Totals())
	})
}

func TestLookupsFailWithTheCausesOfRegistrations(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		c := w.Start(1)
		_, err := c.ServicesByName(t.Context(), strings.Repeat("x", 65))
		require.ErrorIs(t, err, ib.ErrInvalid)

		w.StopSM()
		_, err = c.ServicesByID(t.Context(), 1)
		require.ErrorIs(t, err, ib.ErrNoSA)

		time.AfterFunc(time.Second, func() { w.SetLink(1, false) })
		_, err = c.ServicesByName(t.Context(), "metadata")
		require.ErrorIs(t, err, ib.ErrPortDown)
		require.NotErrorIs(t, err, ib.ErrNoSA)
	})
}
