package ibprom

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// An AgentsCollector exports the metrics of [NewClientCollector] for every port of the host that can be opened.
//
// It keeps a client open on each port between scrapes, so that the agent's counts do not restart when no other program
// has the port open.
type AgentsCollector struct {
	prometheus.Collector
	base base
	open func(ctx context.Context, port string) (*ib.Client, error)

	gathering sync.Mutex // held for a whole scrape, so that a port gets one client

	mu      sync.Mutex // guards the rest
	clients map[string]*ib.Client
	closed  bool
}

// NewAgentsCollector returns a collector that calls open for each port when a scrape first finds that port. Close the
// collector after use.
func NewAgentsCollector(ctx context.Context, open func(ctx context.Context, port string) (*ib.Client, error), cfg Config) *AgentsCollector {
	a := &AgentsCollector{base: cfg.base(), open: open}
	a.Collector = a.base.collector(ctx, a.collect)
	return a
}

func (a *AgentsCollector) collect(ctx context.Context, out sink) {
	a.gathering.Lock()
	defer a.gathering.Unlock()
	ports, err := a.base.ports()
	if !a.base.log.works("listing ports for their agents", err) {
		return
	}
	a.keepOnly(ports)
	var all sync.WaitGroup
	for _, p := range ports {
		if p.Problem == nil {
			all.Go(func() {
				a.base.collectAgent(ctx, out, p.Name(), func() (*ib.Client, error) { return a.client(ctx, p.Name()) })
			})
		}
	}
	all.Wait()
}

// client is called for each port by one goroutine at a time.
func (a *AgentsCollector) client(ctx context.Context, port string) (*ib.Client, error) {
	a.mu.Lock()
	client := a.clients[port]
	a.mu.Unlock()
	if client != nil {
		return client, nil
	}
	client, err := a.open(ctx, port)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return nil, errors.Join(mad.ErrClosed, client.Close())
	}
	if a.clients == nil {
		a.clients = map[string]*ib.Client{}
	}
	a.clients[port] = client
	return client, nil
}

// keepOnly closes the clients of ports that are gone, or whose name has passed to another port.
func (a *AgentsCollector) keepOnly(ports []umad.PortInfo) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, client := range a.clients {
		attr, err := client.Port().Attr()
		if err != nil || !slices.ContainsFunc(ports, func(p umad.PortInfo) bool { return p.Name() == name && p.GUID == attr.GUID }) {
			_ = client.Close() // it holds nothing
			delete(a.clients, name)
		}
	}
}

// Close closes the clients.
func (a *AgentsCollector) Close() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, client := range a.clients {
		err = errors.Join(err, client.Close())
	}
	a.clients, a.closed = nil, true
	return err
}
