package main

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/ibprom"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// BenchmarkScrape reports how much memory the process takes from the system for its scrapes. Run it alone.
func BenchmarkScrape(b *testing.B) {
	const hosts = 5000
	w := &world{Fabric: testfabric.New(testfabric.Config{Nodes: hosts, LogLimit: -1})}
	defer w.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(ibprom.NewFabricCollector(b.Context(), ibprom.FabricConfig{Config: ibprom.Config{Host: w, Log: slog.Default()}}))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for b.Loop() {
		answer := httptest.NewRecorder()
		answer.Body = nil // discards it
		handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		require.Equal(b, http.StatusOK, answer.Code)
	}
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.Sys-before.Sys)/1000/(2*hosts), "KB/port") // each host has a switch port too
}
