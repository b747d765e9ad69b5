package ibprom

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/madrigal-ib/madrigal/ib/umad"
)

// DefaultTimeout is below Prometheus's default scrape_timeout of 10 s.
const DefaultTimeout = 8 * time.Second

// Config holds the settings that all collectors share. The zero value is ready to use.
type Config struct {
	// Timeout limits the time for one scrape. When it runs out, the collector exports what it has so far. The default
	// is [DefaultTimeout].
	Timeout time.Duration
	// Log gets a message when something starts to fail, and when it works again. By default nothing is logged.
	Log *slog.Logger
	// Host is the machine whose ports are read. The default is [umad.ThisHost].
	Host umad.Host
	// Exclude names the devices or ports, such as "mlx5_0" or "mlx5_0:1", that the host collector and the
	// AgentsCollector skip. They also skip the ports that manage NVLink, unless Include names those ports.
	Exclude, Include []string
}

// A base is a Config with its defaults filled in.
type base struct {
	timeout time.Duration
	log     *troubleLog
	host    umad.Host

	exclude, include []string
}

func (c Config) base() base {
	b := base{
		timeout: cmp.Or(c.Timeout, DefaultTimeout), log: &troubleLog{Logger: cmp.Or(c.Log, slog.New(slog.DiscardHandler))},
		host: c.Host, exclude: c.Exclude, include: c.Include,
	}
	if b.host == nil {
		b.host = umad.ThisHost()
	}
	return b
}

// collector gives each gathering its time limit.
func (b base) collector(ctx context.Context, collect func(context.Context, sink)) collector {
	return func(out sink) {
		ctx, cancel := context.WithTimeout(ctx, b.timeout)
		defer cancel()
		collect(ctx, out)
	}
}
