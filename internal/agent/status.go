package agent

import (
	"time"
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
	s := a.stats
	s.Entries, s.ProbeInterval = len(a.entries), a.probeInterval
	s.Requests, s.Sent, s.Timeouts = sent.Requests, sent.Sent, sent.Timeouts
	if a.view.NoEvents != nil {
		s.NoEvents = a.view.NoEvents.Error()
	}
	return s
}

// A Row describes one key to people.
type Row struct {
	// Wish has the parts that are wanted, and a service's record without its ServiceKey.
	Wish Wish
	// State is that of the oldest hold. With no Holders, the key awaits its Delete.
	State   State
	Holders []ClientID
}

// Rows lists what is held or about to be deleted.
func (a *Agent) Rows() []Row {
	a.mu.Lock()
	defer a.mu.Unlock()
	rows := make([]Row, 0, len(a.entries))
	for _, e := range a.entries {
		if len(e.holds) == 0 && !a.deleting(e) {
			continue
		}
		row := Row{Wish: Wish{Key: e.key, Parts: e.maybe}, State: State{Record: e.record, Fault: a.outage}}
		if len(e.holds) > 0 {
			row.Wish.Parts, _ = e.wanted()
			row.State = a.stateOf(e.holds[0])
		}
		if e.key.Kind == Service {
			r := ServiceRecord(e.record)
			if len(e.holds) > 0 {
				r = ServiceRecord(e.holds[0].wish.Record)
			}
			r.Key = [16]byte{}
			public, _ := ServiceWish(r)
			row.State.Record = public.Record
		}
		for _, h := range e.holds {
			row.Holders = append(row.Holders, h.client.id)
		}
		rows = append(rows, row)
	}
	return rows
}
