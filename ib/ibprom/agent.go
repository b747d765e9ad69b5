package ibprom

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib"
)

var (
	agentUp            = newMetric("agent_up", "Whether the port's agent answered.", "port")
	agentRegistrations = newMetric("agent_registrations", "What the agent holds for all its clients.", "port", "kind", "status")
	agentClients       = newMetric("agent_clients", "The agent's clients, the exporter included.", "port")
	agentPortEvents    = newMetric("agent_port_events", "Whether the agent gets the port's events.", "port")
	agentWarning       = newMetric("agent_warning", "Whether the agent has a warning, which ibsa status shows.", "port")
	agentRequests      = newMetric("agent_requests_total", "Requests to the SA.", "port")
	agentTimeouts      = newMetric("agent_timeouts_total", "Waits for the SA that ran out.", "port")
	agentProbes        = newMetric("agent_probes_total", "Checks that the SA still has a record.", "port")
	agentRecoveries    = newMetric("agent_recoveries_total", "Times that the SA had to be assumed to have forgotten.", "port")
	agentReports       = newMetric("agent_reports_total", "Reports received.", "port")
	agentDeadClients   = newMetric("agent_dead_clients_total", "Clients that ended without releasing.", "port")
)

// NewClientCollector exports the state of the agent on a client's port: its registrations by status, and its requests
// to the SA. The agent serves every process on the port, so one collector for each port is enough.
func NewClientCollector(ctx context.Context, client *ib.Client, cfg Config) prometheus.Collector {
	b := cfg.base()
	return b.collector(ctx, func(ctx context.Context, out sink) {
		b.collectAgent(ctx, out, client.Port().Name(), func() (*ib.Client, error) { return client, nil })
	})
}

func (b base) collectAgent(ctx context.Context, out sink, port string, open func() (*ib.Client, error)) {
	var status ib.AgentStatus
	client, err := open()
	if err == nil {
		status, err = client.AgentStatus(ctx)
	}
	out.putBool(agentUp, b.log.works("the agent of "+port, err), port)
	if err != nil {
		return
	}
	type class struct {
		kind   string
		status ib.Status
	}
	counts := map[class]int{}
	for _, kind := range []string{"group", "service", "subscription"} {
		for _, s := range []ib.Status{ib.Pending, ib.Held, ib.Lost, ib.Failed, ib.Blocked, ib.Released} {
			counts[class{kind, s}] = 0 // so that an alert sees a series rise from 0
		}
	}
	for _, entry := range status.Entries {
		counts[class{kindOf(entry), entry.Status}]++
	}
	for c, n := range counts {
		out.put(agentRegistrations, float64(n), port, c.kind, c.status.String())
	}
	s := status.Stats
	out.put(agentClients, float64(len(status.Clients)), port)
	out.putBool(agentPortEvents, s.PortEvents, port)
	out.putBool(agentWarning, s.Warning != "", port)
	for m, n := range map[metric]uint64{
		agentRequests: s.Requests, agentTimeouts: s.Timeouts, agentProbes: s.Probes, agentRecoveries: s.Recoveries,
		agentReports: s.Reports, agentDeadClients: s.DeadClients,
	} {
		out.put(m, float64(n), port)
	}
}

func kindOf(e ib.Entry) string {
	switch {
	case e.Group != nil:
		return "group"
	case e.Service != nil:
		return "service"
	}
	return "subscription"
}
