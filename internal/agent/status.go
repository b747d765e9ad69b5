package agent

import (
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// Stats counts since the agent started.
type Stats struct {
	Entries                     int
	Requests, Sent, Timeouts    uint64
	Probes, Recoveries, Reports uint64
	// NoEvents is why port events are not live, or empty if they are.
	NoEvents      string
	ProbeInterval time.Duration
}

// Stats returns the counters.
func (a *Agent) Stats() Stats {
	sent := a.sa.Stats()
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.table.Stats()
	s := Stats{
		Entries: t.Entries, Requests: sent.Requests, Sent: sent.Sent, Timeouts: sent.Timeouts,
		Probes: t.Probes, Recoveries: t.Recoveries, Reports: a.receiver.received, ProbeInterval: a.probeInterval,
	}
	if why := a.port.view.Load().NoEvents; why != nil {
		s.NoEvents = why.Error()
	}
	return s
}

// Rows lists what is held or about to be deleted.
func (a *Agent) Rows() []table.Row {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.table.Rows()
}

// Holds counts a client's holds.
func (a *Agent) Holds(id table.ClientID) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.table.Holds(id)
}

// Clients lists those that hold something or are attached.
func (a *Agent) Clients() []table.ClientID {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.table.Clients()
}
