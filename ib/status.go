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
	// Handles counts this Client's open handles. Holds counts them too, but counts handles with equal arguments once.
	Handles, Holds int
	// Attached says that the Client is connected to the port's agent. Owner says that the Client runs that agent.
	Attached, Owner bool
	// Agent is up to 1.5 s old when another process runs it.
	Agent AgentStats
}

// AgentStats describe a port's agent. The counts start from zero when the agent moves to another process.
type AgentStats struct {
	// Epoch grows each time that the agent moves to another process.
	Epoch uint64
	// Registrations counts the records that any client holds, and the released records that the SA may still have.
	Registrations int
	// Requests counts the agent's requests to the SA. MADs counts the packets sent for them, repeats included. Timeouts
	// counts the packets that were not answered in time.
	Requests, MADs, Timeouts uint64
	// Probes counts the answered checks that the SA still has the port's records. Recoveries counts the times that the
	// agent began to register records again.
	Probes, Recoveries uint64
	// Reports counts the Reports received from the SA, repeats included.
	Reports uint64
	// DeadClients counts the clients that ended without releasing. DeadHolds counts the registrations that the agent
	// released for them.
	DeadClients, DeadHolds uint64

	// PortEvents says whether the agent receives the port's events. If it does not, NoPortEvents says why, and the
	// agent finds changes more slowly, by polling the port's state. ProbeInterval is the mean time between probes, or 0
	// if probes are off.
	PortEvents    bool
	NoPortEvents  string
	ProbeInterval time.Duration
	// Warning, unless empty, describes a problem that an administrator should fix, such as a full disk.
	Warning string
}

func agentStats(s share.Stats) AgentStats {
	return AgentStats{
		Epoch: s.Epoch, Registrations: s.Entries, Requests: s.Requests, MADs: s.Sent, Timeouts: s.Timeouts,
		Probes: s.Probes, Recoveries: s.Recoveries, Reports: s.Reports, DeadClients: s.DeadClients, DeadHolds: s.DeadHolds,
		PortEvents: s.Epoch != 0 && s.NoEvents == "", NoPortEvents: s.NoEvents, ProbeInterval: s.ProbeInterval, Warning: s.Warning,
	}
}

// Stats returns the present counts. It does not block, and sends nothing.
func (c *Client) Stats() Stats {
	s := c.member.Stats()
	return Stats{Handles: s.Handles, Holds: s.Holds, Attached: s.Attached, Owner: s.Owner, Agent: agentStats(s.Stats)}
}

// An AgentStatus lists a port's registrations, and the processes that hold them.
type AgentStatus struct {
	Stats AgentStats
	// Owner runs the agent. It is also the first of Clients.
	Owner   Process
	Clients []Process
	// Entries lists the groups by MGID, then the services by ID, and then the subscriptions by trap number.
	Entries []Entry
}

// A Process is a client of an agent.
type Process struct {
	// ID identifies the client in the run directory. Its lock file there is named "client." and the ID in 16
	// hexadecimal digits.
	ID uint64
	// PID and Command are what the client says of itself, so use them only in messages. The PID belongs to the client's
	// own PID namespace. Pass Command through mad.Printable before showing it.
	PID     int
	Command string
	// Connected is false for a client that is stopped, or that has not reconnected since the agent moved. Such a client
	// keeps its registrations.
	Connected bool
	// LockMissing says that the client's lock file was deleted. The agent cannot tell whether the client has died, so
	// the client keeps its registrations.
	LockMissing bool
}

// An Entry is one registration of a port. Exactly one of Group, Service and Trap is set.
type Entry struct {
	// Group has only its MGID until the SA has answered.
	Group     *GroupInfo
	JoinState JoinState
	Service   *Service
	Trap      uint16
	// Protected says that the kernel counts Madrigal among the group's users. A leave by rdma_cm or IPoIB then cannot
	// cut off Madrigal's holders, and Madrigal's last release cannot cut off rdma_cm or IPoIB. Otherwise Unprotected
	// gives the reason. A simulated port sets neither field.
	Protected   bool
	Unprotected string

	Update
	Holders []Process
}

// AgentStatus asks the port's agent for its registrations and clients, whichever process runs the agent. The agent
// first releases what dead clients held.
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
