package ib

import (
	"log/slog"
	"time"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/config"
)

// DefaultRunDir is where the processes of a host find each other.
const DefaultRunDir = "/run/madrigal"

const (
	// minProbeInterval keeps a slip of units, such as 30 for 30 s, from flooding the SA.
	minProbeInterval = 100 * time.Millisecond
	// maxProbeInterval leaves room for jitter, which would overflow the largest Duration.
	maxProbeInterval = 10 * 365 * 24 * time.Hour
)

// An Option changes how Open opens a Client.
type Option func(*config.Config)

// WithPort chooses the port by name ("mlx5_0:1"), adapter ("mlx5_0") or GUID. By default, or with an empty name, Open
// takes the first active InfiniBand port that this process may open. If no port is active, it takes the port that is
// closest to active.
func WithPort(name string) Option { return func(c *config.Config) { c.PortName = name } }

// WithRunDir sets the run directory. By default, or with an empty dir, it is [DefaultRunDir]. All processes on a port
// must use the same directory.
func WithRunDir(dir string) Option { return func(c *config.Config) { c.RunDir = dir } }

// WithoutSharing gives the Client an agent of its own, which needs no run directory. By default all processes on a port
// share one agent.
//
// Use it only if no other program on the port makes the same registrations or subscribes to traps. If the process
// crashes, nothing deletes its registrations.
func WithoutSharing() Option { return func(c *config.Config) { c.Unshared = true } }

// WithOwnership makes the Client take the port's agent over from the process that runs it. It does so only once. This
// suits a service that outlives the other clients. By default the agent stays where it is.
func WithOwnership() Option { return func(c *config.Config) { c.Ownership = true } }

// WithLogger logs recoveries, takeovers of the agent and clean-ups to l. By default nothing is logged. The handler
// should be quick, and must not call the Client.
func WithLogger(l *slog.Logger) Option { return func(c *config.Config) { c.Logger = l } }

// WithProbeInterval sets the mean time between probes. A probe asks the SA whether it still has the port's records, and
// so finds an SM that has restarted without telling the port.
//
// The default is 30 s and the minimum is 100 ms. An interval of 0 turns the regular probes off. The setting applies
// only while this Client runs the port's agent.
func WithProbeInterval(d time.Duration) Option {
	return func(c *config.Config) {
		c.ProbeInterval = min(d, maxProbeInterval)
		if d == 0 {
			c.ProbeInterval = -1
		} else if d < minProbeInterval {
			c.Err = invalid("a probe interval of %v; give %v or more, or 0 for no probes", d, minProbeInterval)
		}
	}
}

// WithSMKey sends the SM_Key with the queries of [Client.SA], so that the SA trusts them. By default no key is sent.
// Registrations never carry the key.
func WithSMKey(key uint64) Option { return func(c *config.Config) { c.SMKey = key } }

// WithPathCache configures the cache that [Client.Paths] returns. [sa.PathCacheConfig] gives the defaults.
func WithPathCache(cfg sa.PathCacheConfig) Option { return func(c *config.Config) { c.Paths = cfg } }
