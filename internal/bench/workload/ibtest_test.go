package workload

import (
	"testing"

	"github.com/madrigal-ib/madrigal/ib/ibtest"
)

// BenchmarkCreateAndDeleteOnIbtest has the work of the library and of the simulated SA, with no system call.
func BenchmarkCreateAndDeleteOnIbtest(b *testing.B) {
	b.ReportAllocs()
	measure(b, joinAndLeave(b, ibtest.New(b, ibtest.Config{}).Client(b, 1)))
}
