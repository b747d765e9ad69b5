package workload

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// fill makes n registrations on a client that runs its own agent, with a journal, and returns what each costs in time
// and memory.
func fill(t testing.TB, n int, one func(c *ib.Client, n int) any) (ns, bytes float64) {
	f := newFabric(t, 2)
	c := open(t, on(f.Port(1), realFolder(newRunDir(t))), ib.WithProbeInterval(0))
	handles := make([]any, n)
	before, start := heapInUse(), time.Now()
	for i, id := range rand.Perm(n) {
		handles[i] = one(c, id)
	}
	ns = float64(time.Since(start)) / float64(n)
	f.RestartSM(testfabric.Silent) // so that the SA's own records do not count
	bytes = (heapInUse() - before) / float64(len(handles))
	assert.NotContains(t, handles, nil)
	return ns, bytes
}

// BenchmarkRegistrations uses services, since a subnet has room for only 16,383 groups. Run it with -benchtime 1x.
func BenchmarkRegistrations(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			rounds := max(20_000/n, 1)
			var allNS, allBytes float64
			for range rounds {
				ns, bytes := fill(b, n, func(c *ib.Client, n int) any { return register(b, c, service(n)) })
				allNS, allBytes = allNS+ns, allBytes+bytes
			}
			b.ReportMetric(allNS/float64(rounds), "ns/op")
			b.ReportMetric(allBytes/float64(rounds), "B/each")
		})
	}
}

// BenchmarkMembers joins and leaves a group that so many other processes hold.
func BenchmarkMembers(b *testing.B) {
	for _, n := range []int{10, 100} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			dir := newRunDir(b)
			for range n {
				startHolder(b, privateFabric, dir)
			}
			op := joinAndLeave(b, openIn(b, privateFabric, dir))
			for b.Loop() {
				op()
			}
		})
	}
}
