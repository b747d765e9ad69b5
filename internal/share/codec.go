package share

import (
	"encoding/binary"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// maxText bounds any string in a frame or in the journal. Longer text is cut.
const maxText = 1024

var be = binary.BigEndian

// A builder appends the values that frames and journal lines are made of.
type builder []byte

func (b builder) u8(v uint8) builder   { return append(b, v) }
func (b builder) u16(v uint16) builder { return be.AppendUint16(b, v) }
func (b builder) u64(v uint64) builder { return be.AppendUint64(b, v) }

func (b builder) flag(v bool) builder {
	if v {
		return b.u8(1)
	}
	return b.u8(0)
}

func (b builder) text(s string) builder {
	s = s[:min(len(s), maxText)]
	return append(b.u16(uint16(len(s))), s...)
}

func (b builder) wish(w kind.Wish) builder {
	b = append(b.u8(uint8(w.Key.Kind)), w.Key.ID[:]...)
	return b.u8(uint8(w.Parts)).u8(uint8(w.Flags)).text(w.Record)
}

func (b builder) state(s table.State) builder {
	return b.u8(uint8(s.Status)).flag(s.CanCreate).text(s.Record).fault(s.Fault)
}

func (b builder) fault(f *kind.Fault) builder {
	b = b.flag(f != nil)
	if f == nil {
		return b
	}
	return b.text(f.Text).u64(f.Causes).u16(uint16(f.Status)).u16(uint16(f.Errno)).text(f.Field).text(f.Have).text(f.Want)
}

// A tag names an extension: a field that was added at the end of a frame or a line, which older readers ignore.
type tag uint8

// The values are stored, and cross the socket.
const (
	tagExpires    tag = 1  // on a Changed
	tagStanding   tag = 2  // on a line
	tagTombstone  tag = 3  // on a line
	tagProtection tag = 10 // on a Row
	tagNamespace  tag = 11 // on the Welcome of an owner that takes references
	tagRevision   tag = 20 // on a Hold or a Changed
	tagRevisions  tag = 21 // on a line
)

// extension appends a tag, a length, and what fill appends.
func (b builder) extension(t tag, fill func(builder) builder) builder {
	b = b.u8(uint8(t)).u16(0)
	start := len(b)
	b = fill(b)
	be.PutUint16(b[start-2:], uint16(len(b)-start))
	return b
}

func (b builder) revision(r table.Revision) builder {
	if r == 0 {
		return b
	}
	return b.extension(tagRevision, func(b builder) builder { return b.u64(uint64(r)) })
}

func (b builder) proposal(p table.Proposal) builder { return b.u64(uint64(p.Revision)).text(p.Record) }

// A parser reads what a builder wrote. After the bytes run out it gives zeros, and says so in short.
// Bytes left over are ignored, so that a later version can add fields at the end.
type parser struct {
	rest  []byte
	short bool
}

var zeros [maxText]byte

func (p *parser) take(n int) []byte {
	if n > len(p.rest) || n > maxText {
		p.rest, p.short = nil, true
		return zeros[:min(n, maxText)]
	}
	b := p.rest[:n]
	p.rest = p.rest[n:]
	return b
}

func (p *parser) u8() uint8    { return p.take(1)[0] }
func (p *parser) u16() uint16  { return be.Uint16(p.take(2)) }
func (p *parser) u64() uint64  { return be.Uint64(p.take(8)) }
func (p *parser) flag() bool   { return p.u8() != 0 }
func (p *parser) text() string { return string(p.take(int(p.u16()))) }

func (p *parser) wish() kind.Wish {
	return kind.Wish{
		Key:   kind.Key{Kind: kind.Kind(p.u8()), ID: [16]byte(p.take(16))},
		Parts: kind.Parts(p.u8()), Flags: kind.Flags(p.u8()), Record: p.text(),
	}
}

func (p *parser) state() table.State {
	s := table.State{Status: table.Status(p.u8()), CanCreate: p.flag(), Record: p.text(), Fault: p.fault()}
	if s.Status > table.Refused || s.Status == table.Refused && s.Fault == nil {
		p.short = true
	}
	return s
}

func (p *parser) fault() *kind.Fault {
	if !p.flag() {
		return nil
	}
	return &kind.Fault{
		Text: p.text(), Causes: p.u64(), Status: mad.Status(p.u16()), Errno: syscall.Errno(p.u16()),
		Field: p.text(), Have: p.text(), Want: p.text(),
	}
}

// extension returns a parser of one extension among the bytes that are left. If there is none, that gives zeros.
func (p *parser) extension(t tag) *parser {
	for left := (parser{rest: p.rest}); len(left.rest) > 0; {
		found, body := tag(left.u8()), left.take(int(left.u16()))
		if found == t && !left.short {
			return &parser{rest: body}
		}
	}
	return new(parser)
}

func (p *parser) revision() table.Revision { return table.Revision(p.extension(tagRevision).u64()) }

func (p *parser) proposal() table.Proposal {
	return table.Proposal{Revision: table.Revision(p.u64()), Record: p.text()}
}
