package share

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

const (
	journalMagic   = "madrigal journal"
	journalVersion = 1
	// A line is its length, its body and a checksum of both. No version may write a longer body.
	maxLineBody  = 1024
	lineOverhead = 2 + 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendJournalHeader(out []byte) []byte {
	return builder(append(out, journalMagic...)).u16(journalVersion)
}

// The marks qualify a standing. A line has no standing without markKnown. The other bits are no longer used.
const (
	markKnown      = 1
	markGranted    = 2
	markLeftover   = 8
	markReferenced = 16
)

func appendLine(out []byte, l table.Line) []byte {
	start := len(out)
	b := builder(out).u16(0).u8(uint8(l.Op)).u64(uint64(l.Client)).u64(l.Serial).wish(l.Wish)
	if l.Op != table.OpClear {
		b = b.standing(&l.Standing, l.Granted)
	}
	be.PutUint16(b[start:], uint16(len(b)-start-2))
	return be.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

func (b builder) standing(s *table.Standing, granted bool) builder {
	marks := uint8(markKnown)
	if granted {
		marks |= markGranted
	}
	if s.Referenced {
		marks |= markReferenced
	}
	b = b.extension(tagStanding, func(b builder) builder {
		b = append(b, marks, uint8(s.Kept), uint8(s.Confirmed), uint8(s.Maybe), uint8(s.LateSets), uint8(s.LateUndo))
		return b.u16(uint16(s.LID)).u16(uint16(s.SM)).u64(uint64(s.SetAt)).u64(uint64(s.SettleAt)).text(s.Record)
	})
	if s.Revision != 0 {
		b = b.extension(tagRevisions, func(b builder) builder { return b.u64(uint64(s.Revision)).flag(false).proposal(s.Proposal) })
	}
	if s.Revivals != 0 || s.GoneAt != 0 {
		b = b.extension(tagTombstone, func(b builder) builder { return b.u8(s.Revivals).u64(uint64(s.GoneAt)) })
	}
	return b
}

// A storedLine is a line as any release wrote it.
type storedLine struct {
	table.Line
	marks uint8
	// renews is on the pair of a Release and a Hold by which ffced86 gave a hold its new record.
	renews bool
}

// parseLine reads a line's body, and reports whether this version can act on it.
func parseLine(body []byte) (l storedLine, understood bool) {
	p, s := parser{rest: body}, &l.Standing
	l.Op, l.Client, l.Serial, l.Wish = table.LineOp(p.u8()), table.ClientID(p.u64()), p.u64(), p.wish()

	x := p.extension(tagStanding)
	l.marks, s.Kept = x.u8(), kind.Flags(x.u8())
	s.Confirmed, s.Maybe, s.LateSets, s.LateUndo = kind.Parts(x.u8()), kind.Parts(x.u8()), kind.Parts(x.u8()), kind.Parts(x.u8())
	s.LID, s.SM, s.SetAt, s.SettleAt, s.Record = mad.LID(x.u16()), mad.LID(x.u16()), table.Time(x.u64()), table.Time(x.u64()), x.text()
	if x.short {
		l.marks = 0
	}
	l.Granted, s.Referenced = l.marks&markGranted != 0, l.marks&markReferenced != 0

	x = p.extension(tagRevisions)
	s.Revision, l.renews, s.Proposal = table.Revision(x.u64()), x.flag(), x.proposal()
	if s.Revision == 0 {
		s.Proposal = table.Proposal{}
	}

	x = p.extension(tagTombstone)
	s.Revivals, s.GoneAt = x.u8(), table.Time(x.u64())
	return l, !p.short && l.Understood()
}

// A history is what a journal says.
type history struct {
	lines []table.Line
	// foreign has, as they were stored, the lines that a later version wrote and this one cannot act on.
	foreign []byte
	// damaged says that bytes were unreadable, other than a last line that was being written.
	damaged bool
}

// believed returns the lines. After damage they vouch for no record, since a lost line may have said otherwise.
func (h history) believed() []table.Line {
	if h.damaged {
		for i := range h.lines {
			h.lines[i].Standing.Confirmed = 0
		}
	}
	return h.lines
}

// parseJournal recovers every line that is whole. It fails only for a format that it must not touch.
func parseJournal(data []byte) (h history, err error) {
	if rest, ok := bytes.CutPrefix(data, []byte(journalMagic)); !ok || len(rest) < 2 || be.Uint16(rest) == 0 {
		h.damaged = true
	} else if version := be.Uint16(rest); version > journalVersion {
		return h, fmt.Errorf("it has format %d, and this program knows %d; upgrade the program: %w", version, journalVersion, errors.ErrUnsupported)
	} else {
		data = rest[2:]
	}
	var stored []storedLine
	var skipped []byte // from the first byte that began no line, since the last line
	for len(data) > 0 {
		raw := wholeLine(data)
		if raw == nil {
			if skipped == nil {
				skipped = data
			}
			data = data[1:]
			continue
		}
		h.damaged = h.damaged || skipped != nil
		skipped, data = nil, data[len(raw):]
		if l, understood := parseLine(raw[2 : len(raw)-4]); understood {
			stored = append(stored, l)
		} else {
			h.foreign = append(h.foreign, raw...)
		}
	}
	h.lines = upgrade(stored)
	if len(skipped) >= 2 {
		size := int(be.Uint16(skipped))
		h.damaged = h.damaged || size > maxLineBody || len(skipped) >= size+lineOverhead
	}
	return h, nil
}

// wholeLine returns the line that data starts with, or nil.
func wholeLine(data []byte) []byte {
	if len(data) < lineOverhead {
		return nil
	}
	size := int(be.Uint16(data))
	if size == 0 || size > maxLineBody || len(data) < size+lineOverhead ||
		crc32.Checksum(data[:2+size], castagnoli) != be.Uint32(data[2+size:]) {
		return nil
	}
	return data[:size+lineOverhead]
}

// namesClient reports whether any of some whole lines is a client's. Every version has the ID after the first byte.
func namesClient(lines []byte, id table.ClientID) bool {
	for raw := wholeLine(lines); raw != nil; raw = wholeLine(lines) {
		p := parser{rest: raw[3:]}
		if table.ClientID(p.u64()) == id {
			return true
		}
		lines = lines[len(raw):]
	}
	return false
}
