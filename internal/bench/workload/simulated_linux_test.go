package workload

import (
	"os"
	"testing"
)

// simulatedHost is not the C peer's, which is h1.
const simulatedHost = "h2"

func requireIBSim(t testing.TB) {
	if os.Getenv("SIMFABRIC") == "" {
		t.Skip("needs ibsim and OpenSM; run: .ci/checks/ibsim, or go run ./internal/bench")
	}
}

func BenchmarkHeldByThisClient(b *testing.B) {
	requireIBSim(b)
	c := openIn(b, simulatedHost, newRunDir(b))
	join(b, c, group(0))
	measure(b, joinAndLeave(b, c))
}

func BenchmarkHeldByAnotherProcess(b *testing.B) {
	requireIBSim(b)
	dir := newRunDir(b)
	startHolder(b, simulatedHost, dir)
	measure(b, joinAndLeave(b, openIn(b, simulatedHost, dir)))
}

func BenchmarkSimulatedCreateAndDelete(b *testing.B) {
	requireIBSim(b)
	measure(b, joinAndLeave(b, openIn(b, simulatedHost, newRunDir(b))))
}
