//go:build linux

package snoop_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// BenchmarkLabSnoopOverhead times PathRecord Gets to OpenSM while a Snooper is read, and reports as "plain-ns/op" the
// same Gets just before and after. The guest holds both ends, so a round trip is four snooped MADs and two passes of
// the send handler, twice what one host of a real fabric would pay. Run it with -benchtime 1x.
func BenchmarkLabSnoopOverhead(b *testing.B) {
	lab.Require(b)
	const trips = 1000
	client := dialSA(b, 1)
	timeTrips := func(b *testing.B) float64 {
		get := func() {
			path := sa.PathRecord{SGID: lab.GID(1), DGID: lab.GID(2), NumbPath: 1}
			require.NoError(b, client.Get(b.Context(), &path))
		}
		for range trips / 5 { // the emulator translates anew whatever code a hook has patched
			get()
		}
		start := time.Now()
		for range trips {
			get()
		}
		return float64(time.Since(start)) / trips
	}
	for _, c := range []struct {
		name string
		cfg  snoop.Config
	}{
		{"failures", snoop.Config{Failures: true}},
		{"feed", snoop.Config{Failures: true, Retries: true, Port: lab.Port(1), Classes: []mad.Class{mad.ClassCM, mad.ClassSA}}},
		{"everything", snoop.Config{Traffic: true, Failures: true}},
	} {
		b.Run(c.name, func(b *testing.B) {
			before := timeTrips(b)
			s := watch(b, c.cfg)
			var reader sync.WaitGroup
			reader.Go(func() {
				for e := new(snoop.Event); s.Read(b.Context(), e) == nil; {
					continue
				}
			})
			b.ReportMetric(timeTrips(b), "ns/op")
			s.Stop()
			reader.Wait()
			require.NoError(b, s.Close())
			require.Zero(b, s.Stats().LostTraffic)
			if c.cfg.Traffic {
				require.GreaterOrEqual(b, s.Stats().Read, uint64(4*trips))
			}
			b.ReportMetric((before+timeTrips(b))/2, "plain-ns/op")
		})
	}
}
