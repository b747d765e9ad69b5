package snoop

import (
	"fmt"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/mad"
)

// An Event is a MAD and what happened to it, or a Gap.
type Event struct {
	Time time.Time
	Kind Kind
	// Port is the local port, such as "mlx5_0:1". It may be empty in a capture that another program wrote.
	Port string
	// Route holds zeros for what is not known: see docs/snooping.md.
	Route Route
	// MAD is one packet, so a long table is one Event for each RMPP segment.
	MAD [mad.Size]byte

	// Sender and Completion are set for TimedOut, SendError and Withdrawn. Completion is the kernel's enum ib_wc_status.
	Sender     Sender
	Completion uint8
	// Resent marks a SendError that does not end its request, since the kernel is now sending it again.
	Resent bool
	// Lost is the number of Events that a Gap stands for.
	Lost uint64

	// outsider is the process that wrote a Sent, by its ID in the host's namespace. It is 0 for the kernel, for programs
	// that are built on Madrigal, and without Config.outsiders.
	outsider int
}

// Header decodes the start of the MAD.
func (e *Event) Header() (h mad.Header) {
	_ = h.Decode(e.MAD[:]) // cannot be too short
	return h
}

// Unanswered reports whether e is the end of a request that got no answer. It is true for a failure, unless the kernel
// is resending the MAD or the MAD expects no answer.
func (e *Event) Unanswered() bool { return e.Kind.IsFailure() && !e.Resent && isRequest(e.Header()) }

// isRequest mirrors is_request in bpf/failures.h. CM messages all have the method Send.
func isRequest(h mad.Header) bool {
	if h.Method != mad.MethodSend {
		return !h.Method.IsResponse()
	}
	return h.Class == mad.ClassCM && slices.Contains(cmRequests, h.Attr)
}

var cmRequests = []mad.AttrID{cm.AttrREQ, cm.AttrREP, cm.AttrDREQ, cm.AttrSIDRReq, cm.AttrLAP}

// A Route holds the addresses in the headers of a MAD's packet.
type Route struct {
	SLID, DLID      mad.LID
	SrcQPN, DestQPN uint32
	QKey            uint32
	PKey            mad.PKey
	SL              uint8
	// GRH is zero unless the packet is known to have had one.
	GRH GRH
}

// A GRH is a global route header.
type GRH struct {
	SGID, DGID mad.GID
	FlowLabel  uint32
	TClass     uint8
	HopLimit   uint8
}

// A Kind says what happened.
type Kind uint8

// The values are shared with bpf/record.h.
const (
	// Observed is a MAD in a capture that does not record direction.
	Observed Kind = iota
	// Sent is a MAD that was handed to the adapter. Each retry is another Sent.
	Sent
	// Received is a MAD that arrived, whether or not any agent received it.
	Received
	// TimedOut is a request that the kernel gave up on, after all its retries.
	TimedOut
	// SendError is a MAD that the adapter could not send, or an RMPP transfer that the peer aborted.
	SendError
	// Retried is a CM REQ going out for the second time.
	Retried
	// Gap stands for Events that did not fit the buffer. It has only Time and Lost.
	Gap
	// Withdrawn is a request that its sender cancelled, for example by exiting, before an answer or the kernel's
	// time-out.
	Withdrawn
)

var kindNames = [...]string{"observed", "sent", "received", "timed-out", "send-error", "retried", "gap", "withdrawn"}

// String returns a name such as "timed-out".
func (k Kind) String() string { return nameOf(kindNames[:], k) }

// IsFailure reports whether k is TimedOut, SendError or Withdrawn.
func (k Kind) IsFailure() bool { return k == TimedOut || k == SendError || k == Withdrawn }

// A Sender is the part of the system whose send failed.
type Sender uint8

// The values are shared with bpf/record.h.
const (
	KernelCM Sender = iota + 1 // ib_cm, for rdma_cm and IPoIB among others
	KernelSA                   // the kernel's SA client
	Umad                       // any program that uses /dev/infiniband/umadN
)

var senderNames = [...]string{"unknown", "kernel-cm", "kernel-sa", "umad"}

// String returns a name such as "kernel-cm".
func (s Sender) String() string { return nameOf(senderNames[:], s) }

func nameOf[T ~uint8](names []string, v T) string {
	if int(v) < len(names) {
		return names[v]
	}
	return fmt.Sprintf("%T(%d)", v, uint8(v))
}
