package capture

import (
	"encoding/binary"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/snoop/internal/grh"
)

const (
	linkERF        layers.LinkType = 197 // the only one in which Wireshark decodes InfiniBand
	linkInfiniBand layers.LinkType = 247

	erfSize           = 16
	erfInfiniBand     = 21
	erfHasExtension   = 0x80
	erfExtensionSize  = 8
	erfVariableLength = 0x04

	lrhSize, bthSize, dethSize = 8, 12, 8
	icrcSize, vcrcSize         = 4, 2
	nextIsBTH, nextIsGRH       = 2, 3
	opUDSendOnly               = 0x64
	managementVL               = 15
	qpnMask                    = 1<<24 - 1
)

var be = binary.BigEndian

// appendERF appends the ERF record of the packet that would carry e's MAD. The CRCs are zero; nothing checks them.
func appendERF(b []byte, e *snoop.Event) []byte {
	const afterGRH = bthSize + dethSize + mad.Size + icrcSize
	r := &e.Route
	length, next, vl := uint16(lrhSize+afterGRH), byte(nextIsBTH), byte(0)
	if r.GRH != (snoop.GRH{}) {
		length, next = length+grh.Size, nextIsGRH
	}
	if r.SrcQPN == 0 && r.DestQPN == 0 {
		vl = managementVL
	}

	b = binary.LittleEndian.AppendUint64(b, uint64(e.Time.Unix())<<32|uint64(e.Time.Nanosecond())<<32/1e9)
	b = append(b, erfInfiniBand, erfVariableLength)
	b = be.AppendUint16(b, erfSize+length+vcrcSize)
	b = be.AppendUint32(b, uint32(length+vcrcSize)) // no loss counter, and the length on the wire

	b = append(b, vl<<4, r.SL<<4|next)
	b = be.AppendUint16(b, uint16(r.DLID))
	b = be.AppendUint16(b, length/4)
	b = be.AppendUint16(b, uint16(r.SLID))
	if next == nextIsGRH {
		b = (*grh.Header)(&r.GRH).Append(b, afterGRH)
	}
	b = be.AppendUint32(b, opUDSendOnly<<24|uint32(r.PKey))
	b = be.AppendUint32(b, r.DestQPN&qpnMask)
	b = be.AppendUint32(b, 0) // PSN
	b = be.AppendUint32(b, r.QKey)
	b = be.AppendUint32(b, r.SrcQPN&qpnMask)
	b = append(b, e.MAD[:]...)
	return append(b, make([]byte, icrcSize+vcrcSize)...)
}

// unwrapERF returns the InfiniBand packet in an ERF record, or nil. The record's own length is not to be trusted.
func unwrapERF(b []byte) (packet []byte, at time.Time) {
	if len(b) < erfSize || b[8]&^erfHasExtension != erfInfiniBand {
		return nil, at
	}
	if stamp := binary.LittleEndian.Uint64(b); stamp != 0 {
		at = time.Unix(int64(stamp>>32), int64((stamp&(1<<32-1)*1e9+1<<31)>>32))
	}
	more := b[8]&erfHasExtension != 0
	for b = b[erfSize:]; more; b = b[erfExtensionSize:] {
		if len(b) < erfExtensionSize {
			return nil, at
		}
		more = b[0]&erfHasExtension != 0
	}
	return b, at
}

// erfLosses returns how many packets the capturing device lost just before an ERF record. Records of some other links
// use that field for a colour.
func erfLosses(b []byte) uint64 {
	const lossOffset, erfInfiniBandLink = 12, 25
	if len(b) < erfSize || b[8]&^erfHasExtension != erfInfiniBand && b[8]&^erfHasExtension != erfInfiniBandLink {
		return 0
	}
	return uint64(be.Uint16(b[lossOffset:]))
}

type content int

const (
	notMAD content = iota
	wholeMAD
	partOfMAD // the capture kept only the start of the packet
)

// decodePacket fills in e's Route and MAD. Like Wireshark, it takes a datagram from or to QP 0 or 1 for a MAD.
func decodePacket(b []byte, e *snoop.Event) content {
	if len(b) < lrhSize {
		return notMAD
	}
	r := snoop.Route{SL: b[1] >> 4, DLID: mad.LID(be.Uint16(b[2:])), SLID: mad.LID(be.Uint16(b[6:]))}
	missing := 4*int(be.Uint16(b[4:])&0x7ff) - len(b)
	switch next, rest := b[1]&3, b[lrhSize:]; {
	case next == nextIsBTH:
		b = rest
	case next == nextIsGRH && len(rest) >= grh.Size:
		r.GRH = snoop.GRH(grh.Decode((*[grh.Size]byte)(rest)))
		b = rest[grh.Size:]
	default:
		return notMAD
	}
	if len(b) < bthSize+dethSize || b[0] != opUDSendOnly {
		return notMAD
	}
	r.PKey, r.DestQPN = mad.PKey(be.Uint16(b[2:])), be.Uint32(b[4:])&qpnMask
	r.QKey, r.SrcQPN = be.Uint32(b[12:]), be.Uint32(b[16:])&qpnMask
	b = b[bthSize+dethSize:]
	switch {
	case r.SrcQPN > 1 && r.DestQPN > 1, len(b) < mad.Size && missing <= 0:
		return notMAD
	case len(b) < mad.Size:
		return partOfMAD
	}
	e.Route, e.MAD = r, [mad.Size]byte(b)
	return wholeMAD
}
