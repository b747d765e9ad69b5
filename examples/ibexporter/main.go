// Ibexporter serves Prometheus metrics of this host's InfiniBand ports and their agents, and optionally of every port of
// the subnet. Run ibexporter --help, or see docs/metrics.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/acm"
	"github.com/madrigal-ib/madrigal/ib/ibprom"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// maxScrapes bounds the memory that answers take while they are sent. More at once get status 503.
const maxScrapes = 16

// A host is all that the exporter knows of the machine. Tests put a simulated one in its place.
type host struct {
	umad.Host
	openClient func(ctx context.Context, port, runDir string) (*ib.Client, error)
	pathStats  func(ctx context.Context, runDir string) (acm.Stats, error)
}

var thisHost = host{
	Host: umad.ThisHost(), pathStats: acm.ReadStats,
	openClient: func(ctx context.Context, port, runDir string) (*ib.Client, error) {
		return ib.Open(ctx, ib.WithPort(port), ib.WithRunDir(runDir))
	},
}

func main() {
	cli.Main(func(ctx context.Context, args []string, std cli.Stdio) int { return run(ctx, args, std, thisHost) })
}

func run(ctx context.Context, args []string, std cli.Stdio, h host) int {
	o, err := parseOptions(args)
	switch {
	case err != nil:
	case o.help:
		_, err = fmt.Fprint(std.Out, usage)
	case o.version:
		_, err = fmt.Fprintln(std.Out, "ibexporter", cli.Version())
	default:
		err = serve(ctx, o, h, slog.New(slog.NewTextHandler(std.Err, nil)))
	}
	return cli.Report(std.Err, "ibexporter", err)
}

func serve(ctx context.Context, o *options, h host, log *slog.Logger) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	handler, agents := newHandler(ctx, o, h, log)
	log.Info("serving", "url", "http://"+listener.Addr().String()+"/metrics")
	server := &http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: o.timeout + time.Minute, IdleTimeout: 5 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve says why it ended
	err = server.Serve(listener)
	if errors.Is(err, http.ErrServerClosed) {
		err = nil
	}
	return errors.Join(err, agents.Close())
}

// newHandler gathers afresh for each scrape, except that scrapes that overlap share one gathering.
func newHandler(ctx context.Context, o *options, h host, log *slog.Logger) (_ http.Handler, agents io.Closer) {
	for _, line := range o.skippedNames {
		log.Warn("skipped a line of the node name map", "error", line)
	}
	cfg := ibprom.Config{Timeout: o.timeout, Log: log, Host: h.Host, Exclude: o.exclude, Include: o.include}
	buildInfo := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "ib_exporter_build_info", Help: "The exporter's version.", ConstLabels: prometheus.Labels{"version": cli.Version()},
	})
	buildInfo.Set(1)
	pathStats := func(ctx context.Context) (acm.Stats, error) { return h.pathStats(ctx, o.runDir) }
	openClient := func(ctx context.Context, port string) (*ib.Client, error) { return h.openClient(ctx, port, o.runDir) }
	clients := ibprom.NewAgentsCollector(ctx, openClient, cfg)

	registry := prometheus.NewRegistry()
	registry.MustRegister(buildInfo, ibprom.NewHostCollector(ctx, cfg), ibprom.NewPathServiceCollector(ctx, pathStats, cfg))
	if !o.noAgents {
		registry.MustRegister(clients)
	}
	if o.fabric {
		registry.MustRegister(ibprom.NewFabricCollector(ctx, ibprom.FabricConfig{
			Config: cfg, Port: o.port, Discovery: o.discovery, Names: o.names, Details: o.details,
		}))
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		CoalesceGather: true, MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelError),
	}))
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	return mux, clients
}
