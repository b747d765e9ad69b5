// Package health says whether this host's InfiniBand ports are as they should be. It is meant for a scheduler's health
// check or a Kubernetes probe, and changes nothing.
//
//	report := health.Check(ctx, health.Config{Ports: 8, Rate: 400})
//	for _, failure := range report.Failures() {
//		fmt.Println(failure) // one line each
//	}
//
// The ports' states, rates, partitions and counters come from sysfs, and need no privilege. Asking the SA or a peer
// needs the port's umad device.
package health
