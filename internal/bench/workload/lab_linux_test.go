package workload

import (
	"testing"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// labNode is where both sides run. OpenSM is on node 0.
const labNode = 1

func openInLab(b *testing.B) *ib.Client {
	lab.Require(b)
	return open(b, ib.WithPort(lab.Port(labNode)))
}

// pathGets returns a maker of the query of "peer path", each with a record of its own to reuse.
func pathGets(b *testing.B) func() (get func()) {
	client, ctx, smLID := openInLab(b).SA(), b.Context(), lab.LID(b, 0)
	query := sa.PathRecord{SGID: lab.GID(labNode), DGID: lab.GID(0), NumbPath: 1}
	return func() func() {
		path := new(sa.PathRecord)
		return func() {
			*path = query
			if err := client.Get(ctx, path); err != nil || path.DLID != smLID {
				b.Errorf("got a path to LID %v: %v", path.DLID, err)
			}
		}
	}
}

func BenchmarkLabPathGet(b *testing.B) { measure(b, pathGets(b)()) }

func BenchmarkLabPathGet16(b *testing.B) {
	newGet := pathGets(b)
	inParallel(16, b.N/5, newGet)
	b.ResetTimer()
	inParallel(16, b.N, newGet)
	b.StopTimer()
}

func BenchmarkLabCreateAndDelete(b *testing.B) { measure(b, joinAndLeave(b, openInLab(b))) }
