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

// Config is what all collectors take. The zero value works.
type Config struct {
	// Timeout ends a gathering, which then gives what it has. The default is [DefaultTimeout].
	Timeout time.Duration
	// Log is told when something starts to fail, and when it works again. The default is silence.
	Log *slog.Logger
	// Host has the ports. The default is [umad.ThisHost].
	Host umad.Host
	// Exclude names devices or ports, such as "mlx5_0" or "mlx5_0:1", that the collectors of the host's ports and of
	// their agents leave alone. They also leave alone the ports that manage NVLink, unless Include names those.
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
