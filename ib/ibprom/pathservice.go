package ibprom

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib/acm"
)

var (
	pathsUp          = newMetric("path_service_up", "Whether a path service runs on this host and answered.")
	pathsWarnings    = newMetric("path_service_warnings", "The service's warnings, which ibsa status shows.")
	pathsConnections = newMetric("path_service_connections", "The clients of its sockets.")
	pathsRejected    = newMetric("path_service_rejections_total", "Lookups and connections turned away before they reached a port.", "reason")
	pathsLookups     = newMetric("path_service_lookups_total", "Lookups, by how they came and how they ended.", "port", "source", "result")
	pathsEntries     = newMetric("path_service_cache_entries", "What the port's path cache holds.", "port")
	pathsHealing     = newMetric("path_service_healing", "Whether failed connections correct the port's cache.", "port")
	pathsChanged     = newMetric("path_service_changed_paths_total", "Cached paths that were found different or gone.", "port")
	pathsStale       = newMetric("path_service_stale_answers_total", "Stale paths that were served since the SA did not answer.", "port")
	pathsTimeouts    = newMetric("path_service_timeouts_total", "Path queries that no SA answered.", "port")
)

// NewPathServiceCollector exports the counters of a path service. It calls stats at each scrape. That function usually
// calls [acm.ReadStats].
func NewPathServiceCollector(ctx context.Context, stats func(context.Context) (acm.Stats, error), cfg Config) prometheus.Collector {
	b := cfg.base()
	return b.collector(ctx, func(ctx context.Context, out sink) {
		s, err := stats(ctx)
		out.putBool(pathsUp, err == nil)
		if !errors.Is(err, acm.ErrNotRunning) && b.log.works("the path service", err) { // it is optional
			putPathService(out, s)
		}
	})
}

func putPathService(out sink, s acm.Stats) {
	out.put(pathsWarnings, float64(len(s.Warnings)))
	out.put(pathsConnections, float64(s.Connections))
	for reason, n := range map[string]uint64{"unplaced": s.Unplaced, "malformed": s.Malformed, "refused": s.Refused, "throttled": s.Throttled} {
		out.put(pathsRejected, float64(n), reason)
	}
	for _, p := range s.Ports {
		for source, lookups := range map[string]acm.Lookups{"kernel": p.Kernel, "socket": p.Socket} {
			out.put(pathsLookups, float64(lookups.Hits), p.Port, source, "hit")
			out.put(pathsLookups, float64(lookups.Misses), p.Port, source, "miss")
			out.put(pathsLookups, float64(lookups.Failures), p.Port, source, "failure")
		}
		out.put(pathsLookups, float64(p.Kernel.Declined), p.Port, "kernel", "declined")
		out.put(pathsEntries, float64(p.Cache.Entries), p.Port)
		out.putBool(pathsHealing, p.Healing, p.Port)
		out.put(pathsChanged, float64(p.Cache.Changed), p.Port)
		out.put(pathsStale, float64(p.Cache.ServedStale), p.Port)
		out.put(pathsTimeouts, float64(p.Cache.SATimeouts), p.Port)
	}
}
