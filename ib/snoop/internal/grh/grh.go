// Package grh reads and writes the global route header, which both the kernel's buffers and capture files hold.
package grh

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Size is the header's length in bytes.
const Size = 40

// A Header is the part of a GRH that differs from one MAD to the next.
type Header struct {
	SGID, DGID mad.GID
	FlowLabel  uint32
	TClass     uint8
	HopLimit   uint8
}

// Decode reads a header.
func Decode(b *[Size]byte) Header {
	word := binary.BigEndian.Uint32(b[:])
	return Header{
		TClass: uint8(word >> 20), FlowLabel: word & 0xfffff, HopLimit: b[7],
		SGID: mad.GID(b[8:24]), DGID: mad.GID(b[24:40]),
	}
}

// Append appends the header of a packet with that many bytes after it, up to the end of the ICRC.
func (h *Header) Append(b []byte, payload uint16) []byte {
	const version, nextIsBTH = 6, 0x1b
	b = binary.BigEndian.AppendUint32(b, version<<28|uint32(h.TClass)<<20|h.FlowLabel&0xfffff)
	b = binary.BigEndian.AppendUint16(b, payload)
	b = append(b, nextIsBTH, h.HopLimit)
	return append(append(b, h.SGID[:]...), h.DGID[:]...)
}
