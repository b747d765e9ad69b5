package mad

import (
	"encoding/binary"
	"fmt"
)

const (
	// Size is the length of a MAD on the wire.
	Size = 256
	// HeaderSize is the length of the header that all classes share.
	HeaderSize = 24

	baseVersion = 1
)

// A Class is a management class.
type Class uint8

// The classes that this module speaks.
const (
	ClassSMP         Class = 0x01
	ClassSA          Class = 0x03
	ClassPerf        Class = 0x04
	ClassCM          Class = 0x07
	ClassDirectedSMP Class = 0x81
)

const (
	classBaseboard  Class = 0x05
	classDevMgt     Class = 0x06
	classSNMP       Class = 0x08
	classDevAdm     Class = 0x10
	classBootMgt    Class = 0x11
	classBIS        Class = 0x12
	classCongestion Class = 0x21
)

// HasOUI reports whether c is a vendor class whose MADs carry an OUI.
func (c Class) HasOUI() bool { return c >= 0x30 && c <= 0x4f }

// IsSMP reports whether c is a subnet management class. Those travel on QP0 and cannot be redirected.
func (c Class) IsSMP() bool { return c == ClassSMP || c == ClassDirectedSMP }

// DataOffset returns where the attribute starts in a MAD of class c, after the common header and the class's own.
func (c Class) DataOffset() int {
	switch c {
	case ClassSA:
		return 56
	case ClassSMP, ClassDirectedSMP, ClassPerf, classBaseboard, classDevMgt, classSNMP, classDevAdm, classBootMgt, classBIS,
		classCongestion:
		return 64
	}
	if c.HasOUI() {
		return ouiOffset + 3
	}
	return HeaderSize
}

// ouiOffset is where the 3 bytes of a vendor MAD's OUI lie.
const ouiOffset = 37

func putOUI(wire []byte, oui uint32) {
	wire[ouiOffset], wire[ouiOffset+1], wire[ouiOffset+2] = byte(oui>>16), byte(oui>>8), byte(oui)
}

func hasOUI(wire []byte, oui uint32) bool {
	return len(wire) >= ouiOffset+3 && binary.BigEndian.Uint32(wire[ouiOffset-1:])&0xffffff == oui
}

// A Method is the operation that a MAD asks for or answers.
type Method uint8

// The common methods, and those of the SA.
const (
	MethodGet          Method = 0x01
	MethodSet          Method = 0x02
	MethodSend         Method = 0x03
	MethodTrap         Method = 0x05
	MethodReport       Method = 0x06
	MethodTrapRepress  Method = 0x07
	MethodGetTable     Method = 0x12
	MethodDelete       Method = 0x15
	MethodGetResp      Method = 0x81
	MethodReportResp   Method = 0x86
	MethodGetTableResp Method = 0x92
	MethodDeleteResp   Method = 0x95

	methodGetTraceTable Method = 0x13
	methodGetMulti      Method = 0x14
	responseBit         Method = 0x80
)

// IsResponse reports whether m answers a request.
func (m Method) IsResponse() bool { return m&responseBit != 0 || m == MethodTrapRepress }

// Response returns the method that answers m.
func (m Method) Response() Method {
	switch m {
	case MethodSet:
		return MethodGetResp
	case MethodTrap:
		return MethodTrapRepress
	default:
		return m | responseBit
	}
}

// An AttrID names an attribute within a class.
type AttrID uint16

// The attributes that all general service classes share.
const (
	AttrClassPortInfo AttrID = 0x0001
	AttrNotice        AttrID = 0x0002
	AttrInformInfo    AttrID = 0x0003
)

// A Header is the start of every MAD.
type Header struct {
	BaseVersion   uint8
	Class         Class
	ClassVersion  uint8
	Method        Method
	Status        Status
	ClassSpecific uint16
	// TID pairs a reply with its request. The kernel overwrites the top 32 bits of a request's TID.
	TID     uint64
	Attr    AttrID
	AttrMod uint32
}

// Encode writes h over the first HeaderSize bytes of b.
func (h *Header) Encode(b []byte) error {
	if len(b) < HeaderSize {
		return errShortHeader(len(b))
	}
	b[0], b[1], b[2], b[3] = h.BaseVersion, byte(h.Class), h.ClassVersion, byte(h.Method)
	binary.BigEndian.PutUint16(b[4:], uint16(h.Status))
	binary.BigEndian.PutUint16(b[6:], h.ClassSpecific)
	binary.BigEndian.PutUint64(b[8:], h.TID)
	binary.BigEndian.PutUint32(b[16:], uint32(h.Attr)<<16)
	binary.BigEndian.PutUint32(b[20:], h.AttrMod)
	return nil
}

// Decode reads h from the start of b.
func (h *Header) Decode(b []byte) error {
	if len(b) < HeaderSize {
		return errShortHeader(len(b))
	}
	*h = Header{
		BaseVersion: b[0], Class: Class(b[1]), ClassVersion: b[2], Method: Method(b[3]),
		Status:        Status(binary.BigEndian.Uint16(b[4:])),
		ClassSpecific: binary.BigEndian.Uint16(b[6:]),
		TID:           binary.BigEndian.Uint64(b[8:]),
		Attr:          AttrID(binary.BigEndian.Uint16(b[16:])),
		AttrMod:       binary.BigEndian.Uint32(b[20:]),
	}
	return nil
}

// Err returns the status of a reply as an error, or nil if the reply reports success. It ignores the direction bit,
// which a directed-route SMP keeps in its status word.
func (h *Header) Err() error {
	if s := h.status(); s != 0 {
		return s
	}
	return nil
}

func (h *Header) status() Status {
	if h.Class == ClassDirectedSMP {
		return h.Status &^ statusTopBit
	}
	return h.Status
}

func errShortHeader(n int) error {
	return fmt.Errorf("%w: %d bytes, and a header takes %d", ErrMalformed, n, HeaderSize)
}
