// Package ibprom has Prometheus collectors for InfiniBand: a client's registrations, a host's ports, the path service
// and the whole subnet. To export the metrics of a program's own client:
//
//	prometheus.MustRegister(ibprom.NewClientCollector(ctx, client, ibprom.Config{}))
//
// A collector gathers afresh for each scrape. It stops gathering when the context that it was made with ends.
// The metrics are listed in docs/metrics.md.
package ibprom
