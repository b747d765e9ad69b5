package mad

import (
	"context"
	"time"
)

// A Port is one port of an adapter, real or simulated. It is safe for concurrent use.
//
// A Port stands for its GUID. While the device is unplugged its methods return ErrPortGone, and once the device is
// back they work again. The Transports and Watchers from before stay dead.
type Port interface {
	// Name is the device and port number, such as "mlx5_0:1".
	Name() string
	// Attr reads the port's present state. It sends no MAD.
	Attr() (PortAttr, error)
	// PKeys reads the P_Key table, by index, and makes later sends use it.
	PKeys() ([]PKey, error)
	// Register opens an agent. It returns ErrMethodInUse if one of its methods is taken.
	Register(Agent) (Transport, error)
	// Watch starts collecting the port's events. An error says why this port has none to give.
	Watch() (Watcher, error)
	// Close closes the port's Transports and Watchers too.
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
	// GRHRequired is set where the port sends nothing without a GRH, so that each Addr needs a GID.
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
	// Methods are the requests to receive. Each has one receiver on a port, among all processes.
	Methods []Method
}

// A Transport sends and receives MADs. Any number of goroutines may Send while one at a time calls Recv.
type Transport interface {
	// Send queues p, and keeps no reference to it. A MAD shorter than Size is padded with zeros, and QP1 sends a longer
	// message in segments if its class HasRMPP. Success does not mean that it left the port, and nothing is sent again.
	Send(ctx context.Context, p *Packet) error
	// Recv waits for a MAD and puts it in p, reusing the capacity of p.Data. A message of several segments comes whole.
	// When ctx ends it returns ctx.Err() and loses nothing; after Close, ErrClosed; after an unplug, ErrPortGone.
	// An error about one MAD, such as one too long, leaves its header in p.Data, and the Transport goes on working.
	// A request that was not answered yields nothing: the sender keeps its own time.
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
	// ReplyWithin is how long a reply to this request is still delivered. Zero expects none.
	// A TID must not be used again within that time. Linux 7.2 lets an agent have 16 SA requests awaiting a reply, or
	// 128 of the CM or of subnet management, and holds back the rest: so a lost one delays others for this long.
	ReplyWithin time.Duration
}

// GSIQKey is the Q_Key of every QP1.
const GSIQKey uint32 = 0x80010000

// An Addr is a remote queue pair and the way there.
type Addr struct {
	LID LID
	// QPN is 0 for the two subnet management classes. For the others, 0 stands for 1.
	QPN uint32
	// QKey 0 stands for GSIQKey.
	QKey uint32
	SL   uint8
	// PKey picks the partition, whatever its membership bit and its index. 0 stands for DefaultPKey.
	PKey PKey
	// PathBits picks the local LID where LMC is above 0.
	PathBits uint8

	// GID, unless zero, is the peer's, and puts a GRH with the remaining fields on the packet.
	GID       GID
	GIDIndex  uint8 // of the local GID
	HopLimit  uint8
	TClass    uint8
	FlowLabel uint32
}

// A Watcher delivers a port's events to one goroutine at a time.
type Watcher interface {
	// Next waits for an event. It ends as Transport.Recv does. After ErrPortGone it holds nothing of the device.
	Next(ctx context.Context) (Event, error)
	Close() error
}

// An Event is a change that the adapter reports. Its value is that of the verbs event.
type Event uint8

// Mellanox adapters never raise EventSMChange.
const (
	EventPortActive       Event = 9
	EventPortError        Event = 10
	EventLIDChange        Event = 11
	EventPKeyChange       Event = 12
	EventSMChange         Event = 13
	EventClientReregister Event = 17
	EventGIDChange        Event = 18
)
