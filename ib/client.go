package ib

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/config"
	"github.com/madrigal-ib/madrigal/internal/directory"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
	"github.com/madrigal-ib/madrigal/internal/rundir"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// A Client is one program's use of one port. It is safe for concurrent use. It recovers by itself from SM restarts,
// link flaps and the removal of the device, so a program needs just one Client for each port.
type Client struct {
	port   mad.Port
	watch  *portwatch.Watch
	member *share.Member
	sa     *sa.Client
	device deviceWatch

	directory  *directory.Directory
	pathConfig sa.PathCacheConfig
	pathTraps  *trapFollower
	paths      atomic.Pointer[sa.PathCache]

	mu     sync.Mutex // guards closed, and the making of paths
	closed bool
}

// Open opens a port, which need not be active yet. The Client connects to the port's agent. If no agent is running, the
// Client starts the agent and deletes the registrations that dead processes have left.
//
// Open succeeds even if the run directory cannot be used, because queries do not need it. The first registration then
// fails with the reason.
func Open(ctx context.Context, opts ...Option) (*Client, error) {
	var cfg config.Config
	for _, opt := range opts {
		if opt != nil {
			opt(&cfg)
		}
	}
	if err := cmp.Or(cfg.Err, ctx.Err()); err != nil {
		return nil, &OpError{Op: "open", Port: cfg.PortName, Err: err}
	}
	port, folder, err := openPort(&cfg)
	if err != nil {
		return nil, err
	}
	c := &Client{port: port, pathConfig: cfg.Paths, pathTraps: newTrapFollower(&cfg)}
	c.sa, err = sa.Dial(port, sa.Config{SMKey: cfg.SMKey})
	if err != nil {
		_ = port.Close()
		return nil, err
	}
	c.directory = directory.New(c.sa, port, c.holdMarker, c.forgetPath)
	c.watch = portwatch.Start(port)
	c.watch.Subscribe(c.portChanged)
	agentConfig := agent.Config{Watch: c.watch, ProbeInterval: cfg.ProbeInterval}
	if cfg.Logger != nil {
		agentConfig.Logger = cfg.Logger.With("port", port.Name())
	}
	inKernel, whyNot := kernelPort(port, &cfg)
	agentConfig.WhyNoReferences = whyNot
	if !cfg.Unshared {
		c.member = share.Join(ctx, share.Config{
			Port: port, Folder: folder, KernelPort: inKernel, Usurp: cfg.Ownership, Unguarded: markerKey(), Agent: agentConfig,
		})
		return c, nil
	}
	c.member, err = share.Alone(port, inKernel, agentConfig)
	if err != nil {
		_ = c.closePort()
		return nil, err
	}
	return c, nil
}

func (c *Client) portChanged(change portwatch.Change) {
	if !change.Disrupts() {
		return
	}
	c.sa.Reset()
	c.directory.Doubt()
	if cache := c.paths.Load(); cache != nil {
		cache.MarkStale()
	}
}

func openPort(cfg *config.Config) (mad.Port, rundir.Folder, error) {
	port, folder := cfg.Port, cfg.Folder
	if port != nil {
		return port, folder, nil
	}
	device, err := umad.Open(cfg.PortName)
	if err != nil {
		return nil, nil, err
	}
	attr, err := device.Attr()
	if err != nil {
		_ = device.Close()
		return nil, nil, err
	}
	if folder == nil {
		folder = rundir.Open(cmp.Or(cfg.RunDir, DefaultRunDir), fmt.Sprintf("%016x", uint64(attr.GUID)), device.DevicePath)
	}
	return device, folder, nil
}

// Port returns the Client's port. Use it to read the port's name and state, or to dial the clients of packages mad and
// cm. Do not close it: the Client does.
func (c *Client) Port() mad.Port { return c.port }

// SA returns a client for queries to the SA. It follows the SM when the SM moves. A record that you set through it is
// not counted among the port's registrations, and is not restored. Do not close it: the Client does.
func (c *Client) SA() *sa.Client { return c.sa }

// Paths returns the Client's path cache. The cache marks its paths stale when the port or the SM changes. Do not close
// it: the Client does.
func (c *Client) Paths() *sa.PathCache {
	if cache := c.paths.Load(); cache != nil {
		return cache
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cache := c.paths.Load(); cache != nil {
		return cache
	}
	cache := sa.NewPathCache(c.sa, c.pathConfig)
	if c.closed {
		_ = cache.Close()
	} else {
		c.pathTraps.start(c, cache)
	}
	c.paths.Store(cache)
	return cache
}

// Close is like [Client.Shutdown] with no deadline. It gives up when the SA has completed none of its Deletes for 5 s.
func (c *Client) Close() error { return c.shutdown(context.Background(), share.ClosePatience) }

// Shutdown releases every handle of the Client and closes the port. It waits until the SA has deleted the records, or
// is known to be out of reach. If this process runs the port's agent, another process takes the agent over.
//
// The Client is closed whatever the result, and Shutdown may be repeated. An error means that released records may be
// left at the SA. The next Open on the port deletes them.
//
// If ctx has already ended, Shutdown does not wait for the SA at all. So after a signal has cancelled your context,
// call [Client.Close] instead.
func (c *Client) Shutdown(ctx context.Context) error { return c.shutdown(ctx, 0) }

func (c *Client) shutdown(ctx context.Context, patience time.Duration) error {
	c.directory.Close(ctx)
	if err := errors.Join(c.member.Close(ctx, patience), c.closePort()); err != nil {
		return c.opError("close", err)
	}
	return nil
}

// closePort closes the port, and all that uses it besides the member.
func (c *Client) closePort() error {
	c.watch.Close()
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.pathTraps.stop()
	if cache := c.paths.Load(); cache != nil {
		_ = cache.Close()
	}
	return errors.Join(c.sa.Close(), c.port.Close())
}
