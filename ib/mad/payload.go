package mad

import (
	"bytes"
	"fmt"
)

// MaxMessage is the length in bytes of the longest RMPP message, headers included.
const MaxMessage = 64 << 20

// In the classes that have RMPP, its header follows the common header. These offsets count from the RMPP header's start.
const (
	rmppVersionAt, rmppTypeAt, rmppFlagsAt = 0, 1, 2
	rmppHeaderSize                         = 12

	rmppVersion, rmppTypeData       = 1, 1
	rmppActive, rmppFirst, rmppLast = 0x1, 0x2, 0x4
)

// HasRMPP reports whether a message of class c may be longer than one MAD. Linux splits and joins such messages with
// RMPP, the reliable multi-packet protocol. In every MAD of such a class, the 12 bytes after the common header are
// reserved for RMPP.
func (c Class) HasRMPP() bool {
	return c == ClassSA || c == classDevMgt || c == classDevAdm || c == classBIS || c.HasOUI()
}

// Payload returns the part of r.Data that follows the headers of the class. A payload that fits one MAD arrives padded
// with zeros to the end of that MAD. A longer payload arrives with its exact length.
func (r *Reply) Payload() []byte { return payloadOf(r.Class, r.Data) }

// Payload returns the part of q.Data that follows the headers of the class. It is padded as [Reply.Payload] is.
func (q *ServerRequest) Payload() []byte { return payloadOf(q.Class, q.Data) }

func payloadOf(c Class, data []byte) []byte { return data[min(c.DataOffset()-HeaderSize, len(data)):] }

// A body is what a program gives to follow the common header.
type body struct {
	data    []byte // starts right after the common header
	payload []byte // starts at the class's DataOffset
}

// check refuses a body that a peer would not receive as it was given.
func (b body) check(a Agent) error {
	classHeaders, longest := a.Class.DataOffset()-HeaderSize, Size
	if a.Class.HasRMPP() {
		longest = MaxMessage
	}
	switch {
	case len(b.payload) > 0 && len(b.data) > classHeaders:
		return fmt.Errorf("%w: Payload would overwrite Data, which may then have only the %d bytes of the class's headers", ErrMalformed, classHeaders)
	case HeaderSize+len(b.data) > longest:
		return fmt.Errorf("%w: %d bytes of data, and class %v carries at most %d", ErrMalformed, len(b.data), a.Class, longest-HeaderSize)
	case a.Class.DataOffset()+len(b.payload) > longest:
		return fmt.Errorf("%w: a payload of %d bytes, and class %v carries at most %d", ErrMalformed, len(b.payload), a.Class, longest-a.Class.DataOffset())
	case b.collides(a):
		return fmt.Errorf("%w: the first %d bytes of data are the headers of class %v, and would be overwritten; use Request.Payload or a PayloadHandler",
			ErrMalformed, classHeaders, a.Class)
	}
	return nil
}

// collides reports whether b.data has something else than an RMPP header or the OUI where those will be written.
func (b body) collides(a Agent) bool {
	if !a.Class.HasRMPP() {
		return false
	}
	var wire, blank [ouiOffset + 3]byte
	copy(wire[HeaderSize:], b.data)
	rmpp := wire[HeaderSize:][:rmppHeaderSize]
	asksForRMPP := rmpp[rmppVersionAt] == rmppVersion && rmpp[rmppTypeAt] == rmppTypeData && rmpp[rmppFlagsAt]&rmppActive != 0
	if !asksForRMPP && !bytes.Equal(rmpp, blank[:rmppHeaderSize]) {
		return true
	}
	return a.Class.HasOUI() && !hasOUI(wire[:], 0) && !hasOUI(wire[:], a.OUI)
}

// compose returns the message with the header h and the body b, which has passed check. It reuses the capacity of wire.
func (b body) compose(wire []byte, h *Header, oui uint32) []byte {
	size := max(Size, HeaderSize+len(b.data), h.Class.DataOffset()+len(b.payload))
	if size > cap(wire) {
		wire = make([]byte, size)
	}
	wire = wire[:size]
	_ = h.Encode(wire) // the buffer is long enough
	clear(wire[HeaderSize+copy(wire[HeaderSize:], b.data):])
	copy(wire[h.Class.DataOffset():], b.payload)
	if h.Class.HasOUI() {
		putOUI(wire, oui)
	}
	return wire
}

// errSegment is what becomes of a long message that is sent to a program's own queue pair, where nobody joins it.
var errSegment = fmt.Errorf("%w: only the first segment of a long message arrived; such messages need QP1 at both ends", ErrMalformed)

// isSegment reports whether data, which follows a common header, is a part of a longer message.
func isSegment(c Class, data []byte) bool {
	const whole = rmppFirst | rmppLast
	return c.HasRMPP() && len(data) == Size-HeaderSize && data[rmppVersionAt] == rmppVersion &&
		data[rmppFlagsAt]&rmppActive != 0 && data[rmppFlagsAt]&whole != whole
}
