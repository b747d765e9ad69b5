package ib

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/share"
)

// Stats describe a Client, and the agent that serves it.
type Stats struct {
	// Handles counts this Client's open handles, and Holds the distinct wishes behind them.
	Handles, Holds int
	// Attached says that the Client has an agent, and Owner that it runs that agent itself.
	Attached, Owner bool
	// Agent is up to 1.5 s old when another process runs it.
	Agent AgentStats
}

// AgentStats describe a port's agent. The counts start again when it moves to another process.
type AgentStats struct {
	// Epoch grows with every move.
	Epoch uint64
	// Registrations counts what is held, or still to be cleared at the SA, for all clients.
	Registrations int
	// Requests counts questions to the SA, MADs their copies on the wire, and Timeouts the waits that ran out.
	Requests, MADs, Timeouts uint64
	// Probes counts checks that the SA still has a record, and Recoveries the times that it had to be assumed not to.
	Probes, Recoveries uint64
	// Reports counts those received, repeats included.
	Reports uint64
	// DeadClients counts the clients that ended without releasing, and DeadHolds what was released for them.
	DeadClients, DeadHolds uint64

	// The agent learns of changes from the port's state, which it always reads, from port events, and from probes.
	// PortEvents says whether events are live, and NoPortEvents why not. ProbeInterval is 0 if probes are off.
	PortEvents    bool
	NoPortEvents  string
	ProbeInterval time.Duration
	// Warning, unless empty, is something that an administrator should see to, such as a full disk.
	Warning string
}

func agentStats(s share.Stats) AgentStats {
	return AgentStats{
		Epoch: s.Epoch, Registrations: s.Entries, Requests: s.Requests, MADs: s.Sent, Timeouts: s.Timeouts,
		Probes: s.Probes, Recoveries: s.Recoveries, Reports: s.Reports, DeadClients: s.DeadClients, DeadHolds: s.DeadHolds,
		PortEvents: s.Epoch != 0 && s.NoEvents == "", NoPortEvents: s.NoEvents, ProbeInterval: s.ProbeInterval, Warning: s.Warning,
	}
}

// Stats returns at once, and sends nothing.
func (c *Client) Stats() Stats {
	s := c.member.Stats()
	return Stats{Handles: s.Handles, Holds: s.Holds, Attached: s.Attached, Owner: s.Owner, Agent: agentStats(s.Stats)}
}

// An AgentStatus lists all that a port's agent keeps, and for whom.
type AgentStatus struct {
	Stats AgentStats
	// Owner runs the agent. It is also the first of Clients.
	Owner   Process
	Clients []Process
	// Entries has groups, then services, then subscriptions, each in order.
	Entries []Entry
}

// A Process is a client of an agent.
type Process struct {
	// ID names the client in the run directory, where its lock file is "client." and 16 hexadecimal digits.
	ID uint64
	// PID and Command are the client's own word, and the PID is that of its own namespace. Use them only in messages,
	// with Command passed through mad.Printable.
	PID     int
	Command string
	// Connected is false for a client that is stopped, or on its way from an earlier agent. It keeps its holds.
	Connected bool
	// LockMissing is a client whose lock file was deleted. Its death cannot be proved, so it keeps its holds too.
	LockMissing bool
}

// An Entry is one registration of a port. Exactly one of Group, Service and Trap is set.
type Entry struct {
	// Group has only its MGID until the SA has answered.
	Group     *GroupInfo
	JoinState JoinState
	Service   *Service
	Trap      uint16
	// Protected says of a Group that the kernel counts it, so that neither rdma_cm nor IPoIB can take the port out of it,
	// nor the last holder here cut them off. Unprotected is why not. A simulated port has neither.
	Protected   bool
	Unprotected string

	Update
	Holders []Process
}

// AgentStatus asks the port's agent, in whichever process it runs, after it has released what dead clients held.
func (c *Client) AgentStatus(ctx context.Context) (AgentStatus, error) {
	s, err := c.member.Status(ctx)
	if err != nil {
		return AgentStatus{}, c.opError("ask the agent", err)
	}
	status := AgentStatus{Stats: agentStats(s.Stats)}
	processes := map[table.ClientID]Process{}
	for _, client := range s.Clients {
		p := processOf(client)
		processes[client.ID] = p
		if client.Presence == share.Owner {
			status.Owner = p
		} else {
			status.Clients = append(status.Clients, p)
		}
	}
	status.Clients = append([]Process{status.Owner}, sortProcesses(status.Clients)...)
	slices.SortFunc(s.Rows, func(a, b table.Row) int {
		return cmp.Or(cmp.Compare(a.Wish.Key.Kind, b.Wish.Key.Kind), bytes.Compare(a.Wish.Key.ID[:], b.Wish.Key.ID[:]))
	})
	for _, row := range s.Rows {
		if row.Wish.Key.Kind.Known() {
			status.Entries = append(status.Entries, c.entryOf(row, processes))
		}
	}
	return status, nil
}

func processOf(c share.Client) Process {
	pid, command, _ := strings.Cut(c.Note, " ")
	p := Process{ID: uint64(c.ID), Command: command, Connected: c.Presence <= share.Connected, LockMissing: c.Presence == share.Unknown}
	p.PID, _ = strconv.Atoi(pid)
	return p
}

func sortProcesses(ps []Process) []Process {
	slices.SortFunc(ps, func(a, b Process) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.ID, b.ID)) })
	return slices.Compact(ps)
}

func (c *Client) entryOf(row table.Row, processes map[table.ClientID]Process) Entry {
	h := handle{client: c, key: row.Wish.Key}
	e := Entry{Update: h.update(share.Snapshot{State: row.State})}
	if len(row.Holders) == 0 {
		e.Status = Released
	}
	for _, id := range row.Holders {
		p := processes[id]
		p.ID = uint64(id)
		e.Holders = append(e.Holders, p)
	}
	e.Holders = sortProcesses(e.Holders)
	switch h.key.Kind {
	case kind.Multicast:
		info := groupInfo(row.State.Record)
		info.MGID = h.key.ID
		e.Group, e.JoinState = &info, JoinState(row.Wish.Parts)
		e.Protected, e.Unprotected = row.Protection.Referenced, row.Protection.WhyNot
	case kind.Service:
		service := serviceOf(kind.ServiceRecord(row.State.Record))
		service.ID, service.PKey = h.key.ServiceIdentity()
		e.Service = &service
	default:
		e.Trap = h.key.Trap()
	}
	return e
}
