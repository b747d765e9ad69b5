package share

import (
	"encoding/binary"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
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

func (b builder) wish(w agent.Wish) builder {
	b = append(b.u8(uint8(w.Key.Kind)), w.Key.ID[:]...)
	return b.u8(uint8(w.Parts)).u8(uint8(w.Flags)).text(w.Record)
}

func (b builder) state(s agent.State) builder {
	return b.u8(uint8(s.Status)).flag(s.CanCreate).text(s.Record).fault(s.Fault)
}

func (b builder) fault(f *agent.Fault) builder {
	if b = b.flag(f != nil); f == nil {
		return b
	}
	return b.text(f.Text).u64(f.Causes).u16(uint16(f.Status)).u16(uint16(f.Errno)).text(f.Field).text(f.Have).text(f.Want)
}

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

func (p *parser) wish() agent.Wish {
	return agent.Wish{
		Key:   agent.Key{Kind: agent.Kind(p.u8()), ID: [16]byte(p.take(16))},
		Parts: agent.Parts(p.u8()), Flags: agent.Flags(p.u8()), Record: p.text(),
	}
}

func (p *parser) state() agent.State {
	s := agent.State{Status: agent.Status(p.u8()), CanCreate: p.flag(), Record: p.text(), Fault: p.fault()}
	if s.Status > agent.Refused || s.Status == agent.Refused && s.Fault == nil {
		p.short = true
	}
	return s
}

func (p *parser) fault() *agent.Fault {
	if !p.flag() {
		return nil
	}
	return &agent.Fault{
		Text: p.text(), Causes: p.u64(), Status: mad.Status(p.u16()), Errno: syscall.Errno(p.u16()),
		Field: p.text(), Have: p.text(), Want: p.text(),
	}
}
