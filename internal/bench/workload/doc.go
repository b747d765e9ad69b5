// Package workload holds only tests: the Go side of the benchmarks that internal/bench runs, the tests that count
// allocations, system calls and MADs, and the tests at scale. docs/performance.md has the commands.
package workload
