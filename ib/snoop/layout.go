package snoop

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	classBaseboard  mad.Class = 0x05
	classCongestion mad.Class = 0x21

	smpDataSize = 64
	saDataSize  = mad.Size - sa.DataOffset
)

// An rmppHeader follows the common header in the classes that can span several MADs.
type rmppHeader struct {
	kind                uint8
	active, first, last bool
	status              uint8
	segment             uint32
	length              uint32 // of the payload in rmppData, and the window's end in rmppAck
}

const (
	rmppData = 1
	rmppAck  = 2
)

func readRMPP(m *[mad.Size]byte) rmppHeader {
	return rmppHeader{
		kind: m[25], active: m[26]&1 != 0, first: m[26]&2 != 0, last: m[26]&4 != 0, status: m[27],
		segment: binary.BigEndian.Uint32(m[28:]), length: binary.BigEndian.Uint32(m[32:]),
	}
}

// A segment is the place of one SA MAD's data in its table.
type segment struct {
	offset int64 // of the data in the table
	size   int   // of the data
	stride int   // from one record to the next; 0 if not stated
	more   bool  // other segments follow
}

func saSegment(m *[mad.Size]byte) segment {
	const saHeaderSize = 20 // which RMPP counts as payload in each segment
	seg := segment{size: saDataSize, stride: 8 * int(binary.BigEndian.Uint16(m[44:]))}
	if r := readRMPP(m); r.active && r.kind == rmppData {
		seg.offset = int64(max(r.segment, 1)-1) * saDataSize
		seg.more = !r.last
		if r.last && r.length >= saHeaderSize && r.length-saHeaderSize < saDataSize {
			seg.size = int(r.length - saHeaderSize)
		}
	}
	return seg
}
