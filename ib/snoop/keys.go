package snoop

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A span is the bytes [from, to) of a MAD or of an attribute.
type span struct{ from, to int }

var (
	headerKey = span{24, 32} // M_Key, B_Key or CC_Key
	smKey     = span{36, 44} // in the SA header
	// Trap 256 repeats the M_Key that was refused, which is often the right one for another port.
	refusedMKey = span{24, 32}

	smpKeys = map[mad.AttrID]span{
		0x15: {0, 8},  // PortInfo
		0x20: {8, 16}, // SMInfo
	}
	saKeys = map[mad.AttrID]span{
		0x12: {4, 12},  // PortInfoRecord
		0x18: {12, 20}, // SMInfoRecord
		0x31: {32, 48}, // ServiceRecord
		0x3b: {0, 16},  // ServiceAssociationRecord
	}
	// classKeys holds, for the classes with a key in the header, the attributes that contain one too.
	classKeys = map[mad.Class]map[mad.AttrID]span{
		mad.ClassSMP:         smpKeys,
		mad.ClassDirectedSMP: smpKeys,
		classBaseboard:       {0x10: {0, 8}}, // BKeyInfo
		classCongestion:      {0x12: {0, 8}}, // CongestionKeyInfo
	}
)

// BlankKeys zeroes every M_Key, SM_Key and ServiceKey in the MAD, and the keys of the baseboard and congestion classes.
// It works on any single segment of a table.
func (e *Event) BlankKeys() {
	h := e.Header()
	if h.Class == mad.ClassSA {
		blank(e.MAD[:], smKey)
		if h.Attr == mad.AttrNotice {
			blankNotice(e.MAD[sa.DataOffset:])
		} else if key, ok := saKeys[h.Attr]; ok {
			blankTable(&e.MAD, key)
		}
		return
	}
	keys, ok := classKeys[h.Class]
	if !ok {
		return
	}
	blank(e.MAD[:], headerKey)
	data := e.MAD[h.Class.DataOffset():]
	blank(data, keys[h.Attr])
	if h.Class.IsSMP() && h.Attr == mad.AttrNotice {
		blankNotice(data)
	}
}

func blankNotice(notice []byte) {
	const generic, trapBadMKey = 0x80, 256
	if notice[0]&generic != 0 && binary.BigEndian.Uint16(notice[4:]) == trapBadMKey {
		blank(notice, refusedMKey)
	}
}

// blankTable blanks key in each record that lies, whole or in part, in this segment.
func blankTable(m *[mad.Size]byte, key span) {
	data, seg := m[sa.DataOffset:], saSegment(m)
	if seg.stride < key.to {
		// Nothing says where the records lie. Only a lone one is sure to start at the start.
		if seg.offset > 0 || seg.more {
			clear(data)
		}
		blank(data, key)
		return
	}
	for at := -int(seg.offset % int64(seg.stride)); at < len(data); at += seg.stride {
		blank(data, span{at + key.from, at + key.to})
	}
}

// blank zeroes the part of s that lies in b.
func blank(b []byte, s span) {
	if from, to := max(s.from, 0), min(s.to, len(b)); from < to {
		clear(b[from:to])
	}
}
