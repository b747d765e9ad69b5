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
}

// A base is a Config with its defaults filled in.
type base struct {
	timeout time.Duration
	log     *troubleLog
	host    umad.Host
}

func (c Config) base() base {
	b := base{cmp.Or(c.Timeout, DefaultTimeout), &troubleLog{Logger: cmp.Or(c.Log, slog.New(slog.DiscardHandler))}, c.Host}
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
