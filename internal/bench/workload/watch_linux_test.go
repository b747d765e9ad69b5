package workload

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/ibsim"
)

// openSMTime returns the nanoseconds of processor time that simfabric's OpenSM has used.
func openSMTime(b *testing.B) int64 {
	text, err := os.ReadFile(filepath.Join(os.Getenv("SIMFABRIC_DIR"), "opensm.pid"))
	require.NoError(b, err)
	pid, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	require.NoError(b, err)
	var used unix.Timespec
	require.NoError(b, unix.ClockGettime(^int32(pid)<<3|2, &used)) // as clock_getcpuclockid(3) makes it
	return used.Nano()
}

// OpenSM keeps its services in a list, and each watching port adds a marker to that. So a request's cost is measured
// beside as many markers as there would be.
func BenchmarkWatchersAtOpenSM(b *testing.B) {
	requireIBSim(b)
	port, err := ibsim.Open(ibsim.Config{Node: simulatedHost})
	require.NoError(b, err)
	attr, err := port.Attr()
	require.NoError(b, err)
	ctx, c := b.Context(), open(b, on(port, nil), ib.WithoutSharing())
	register(b, c, service(0))
	marker := func(n int) *sa.ServiceRecord {
		return &sa.ServiceRecord{ID: 2<<56 | uint64(n), GID: attr.GID(), PKey: mad.DefaultPKey, Name: "madrigal watcher", Lease: 320}
	}
	next := 0
	for _, watchers := range []int{1, 1000, 10_000} {
		for ; next < watchers; next++ {
			check(b, c.SA().Set(ctx, marker(next)))
		}
		run := func(name string, op func()) {
			b.Run(fmt.Sprintf("%d/%s", watchers, name), func(b *testing.B) {
				before := openSMTime(b)
				for b.Loop() {
					op()
				}
				b.ReportMetric(float64(openSMTime(b)-before)/float64(b.N), "opensm-ns/op")
			})
		}
		run("table", func() {
			found, err := c.ServicesByID(ctx, service(0).ID)
			check(b, err)
			require.Len(b, found, 1)
		})
		run("path", func() {
			check(b, c.SA().Get(ctx, &sa.PathRecord{SGID: attr.GID(), DGID: hostGID(0), PKey: mad.DefaultPKey, Reversible: true, NumbPath: 1}))
		})
		turn := 0
		anyMarker := func() *sa.ServiceRecord {
			turn += 7919 // a prime, so that every part of OpenSM's list is asked for
			return marker(turn % watchers)
		}
		run("marker", func() { check(b, c.SA().Get(ctx, anyMarker())) })
		run("stamp", func() { check(b, c.SA().Set(ctx, anyMarker())) })
	}
}
