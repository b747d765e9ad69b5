package mad

import (
	"context"
	"time"
)

// A Port is one port of an adapter, real or simulated. It is safe for concurrent use.
//
// A Port is tied to its GUID. While the device is unplugged its methods return ErrPortGone, and they work again once
// the device is back. Transports and Watchers that were opened before the unplugging do not recover, so open them
// again.
type Port interface {
	// Name is the device and port number, such as "mlx5_0:1".
	Name() string
	// Attr reads the port's present state. It sends no MAD.
	Attr() (PortAttr, error)
	// PKeys reads the P_Key table, by index. Later sends look up their P_Key in the table that was read.
	PKeys() ([]PKey, error)
	// Register registers an agent, and returns its Transport. It fails with ErrMethodInUse if another agent receives
	// one of the methods.
	Register(Agent) (Transport, error)
	// Watch starts collecting the port's events. It fails, with the reason, if the port cannot give events.
	Watch() (Watcher, error)
	// Close closes the port, with its Transports and Watchers.
	Close() error
}

// PortAttr is what the SM has set on a local port.
type PortAttr struct {
	GUID      GUID
	GIDPrefix uint64
	State     PortState
	LID       LID
	LMC       uint8
	SMLID     LID
	SMSL      uint8
	// GRHRequired is set if the port cannot send without a GRH. Every Addr then needs a GID.
	GRHRequired bool
	// DownState is the physical state of a port that is Down, such as "Polling", if that is known.
	DownState string
}

// GID returns the port's first GID.
func (a PortAttr) GID() GID { return MakeGID(a.GIDPrefix, a.GUID) }

// PortState is the logical state of a link.
type PortState uint8

// A port goes from Down to Init when it has a link, and on from there when an SM configures it.
const (
	PortDown   PortState = 1
	PortInit   PortState = 2
	PortArmed  PortState = 3
	PortActive PortState = 4
)

// An Agent says which MADs a Transport carries. Replies to its own requests always reach it.
type Agent struct {
	Class        Class
	ClassVersion uint8
	// OUI is needed by the classes for which HasOUI is true.
	OUI uint32
	// Methods are the requests to receive. A client leaves it empty. Only one agent on a port can receive a method of a
	// class, among all processes.
	Methods []Method
}

// A Transport sends and receives MADs. Any number of goroutines may Send while one at a time calls Recv.
type Transport interface {
	// Send queues p, and keeps no reference to it. A MAD shorter than Size is padded with zeros. On QP1, a longer
	// message is sent in segments if its class HasRMPP. Success does not mean that the MAD has left the port. Send
	// never resends.
	Send(ctx context.Context, p *Packet) error
	// Recv waits for a MAD and puts it in p, reusing the capacity of p.Data. A message of several segments arrives
	// whole. Recv does not report unanswered requests, so the sender needs its own timer.
	//
	// When ctx ends, Recv returns ctx.Err() and loses no MAD. It returns ErrClosed after Close, and ErrPortGone after
	// an unplugging. After an error about a single MAD, such as a message that is too long, p.Data holds that MAD's
	// header and the Transport goes on working.
	Recv(ctx context.Context, p *Packet) error
	// Close frees the agent's methods and unblocks Recv.
	Close() error
}

// A Packet is a MAD and its peer.
type Packet struct {
	// Addr is the destination for Send and the source after Recv, so a reply goes out with the request's Addr.
	Addr Addr
	// Data is the MAD, from its header on.
	Data []byte
	// ReplyWithin is how long a reply to this request is still delivered. Zero means that no reply is expected. Do not
	// reuse the TID within that time.
	//
	// Keep it short. Linux 7.2 lets an agent have 16 SA requests awaiting a reply, or 128 CM or subnet management
	// requests, and holds back the rest. A lost request counts against that limit until ReplyWithin has passed.
	ReplyWithin time.Duration
}

// GSIQKey is the Q_Key of every QP1.
const GSIQKey uint32 = 0x80010000

// An Addr is the address of a remote queue pair, with the path to it.
type Addr struct {
	LID LID
	// QPN is 0 for the two subnet management classes. For other classes the default is QP1.
	QPN uint32
	// QKey is the Q_Key. The default is GSIQKey.
	QKey uint32
	SL   uint8
	// PKey chooses the partition. It is a key and not an index, and its membership bit is ignored. The default is
	// DefaultPKey.
	PKey PKey
	// PathBits picks the local LID where LMC is above 0.
	PathBits uint8

	// GID, unless zero, is the peer's GID. The packet then has a GRH, made from GID and the fields below.
	GID       GID
	GIDIndex  uint8 // of the local GID
	HopLimit  uint8
	TClass    uint8
	FlowLabel uint32
}

// A Watcher delivers a port's events to one goroutine at a time.
type Watcher interface {
	// Next waits for an event. It returns the same errors as Transport.Recv. After ErrPortGone the Watcher has let go
	// of the device.
	Next(ctx context.Context) (Event, error)
	Close() error
}

// An Event is a change that the adapter reports. Its value is that of the verbs event.
type Event uint8

// These are the events. Mellanox adapters never raise EventSMChange.
const (
	EventPortActive       Event = 9
	EventPortError        Event = 10
	EventLIDChange        Event = 11
	EventPKeyChange       Event = 12
	EventSMChange         Event = 13
	EventClientReregister Event = 17
	EventGIDChange        Event = 18
)
