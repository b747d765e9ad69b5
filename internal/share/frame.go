package share

import (
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

const (
	protocolVersion = 2
	// The longest frames that each side accepts, without their two bytes of length.
	maxMemberFrame = 1024
	maxOwnerFrame  = 1<<16 - 1
)

var errBadFrame = errors.New("bad frame")

// A verb is a frame's first byte.
type verb uint8

// From a member.
const (
	verbHello verb = 1 + iota
	verbHold
	verbSynced
	verbRelease
	verbStatus
	verbReplace
	verbDeleted
)

// From the owner.
const (
	verbWelcome verb = 0x81 + iota
	verbRefuse
	verbBeat
	verbChanged
	verbReleased
	verbReported
	verbClient
	verbRow
	verbStatusEnd
	verbReplaced
)

// A frame is any message. Its verb says which fields it has.
type frame struct {
	verb       verb
	serial     uint64
	wish       kind.Wish
	state      table.State
	expires    wallTime // stands for state.Expires
	report     reports.Report
	version    uint16
	secret     secret
	stats      *Stats
	client     *Client
	holders    []table.ClientID
	proposal   table.Proposal
	protection table.Protection
	namespace  uint64
	deletion   *deletion
}

// appendTo adds the frame, behind its length.
func (f *frame) appendTo(out []byte) []byte {
	start := len(out)
	b := builder(out).u16(0).u8(uint8(f.verb))
	switch f.verb {
	case verbHello:
		b = append(b.u16(f.version), f.secret[:]...)
	case verbWelcome:
		b = b.u16(f.version)
		if f.namespace != 0 {
			b = b.extension(tagNamespace, func(b builder) builder { return b.u64(f.namespace) })
		}
	case verbRefuse:
		b = b.fault(f.state.Fault)
	case verbHold:
		b = b.u64(f.serial).wish(f.wish).state(f.state).revision(f.state.Revision)
	case verbReplace:
		b = b.u64(f.serial).proposal(f.proposal)
	case verbReplaced:
		b = b.u64(f.serial).u64(uint64(f.proposal.Revision)).fault(f.state.Fault)
	case verbChanged:
		b = b.u64(f.serial).state(f.state).revision(f.state.Revision)
		if f.expires != 0 {
			b = b.extension(tagExpires, func(b builder) builder { return b.u64(uint64(f.expires)) })
		}
	case verbRelease, verbReleased:
		b = b.u64(f.serial)
	case verbReported:
		b = append(b.u64(f.serial).u64(f.report.TID), f.report.Notice[:]...)
	case verbBeat, verbStatusEnd:
		for _, n := range f.stats.counters() {
			b = b.u64(*n)
		}
		b = b.u64(uint64(f.stats.Entries)).u64(uint64(f.stats.ProbeInterval)).text(f.stats.NoEvents).text(f.stats.Warning)
	case verbClient:
		b = b.u64(uint64(f.client.ID)).u8(uint8(f.client.Presence)).text(f.client.Note)
	case verbRow:
		b = b.wish(f.wish).state(f.state).u16(uint16(len(f.holders)))
		for _, id := range f.holders {
			b = b.u64(uint64(id))
		}
		b = b.protection(f.protection)
	case verbDeleted:
		b = b.deletion(f.deletion)
	}
	be.PutUint16(b[start:], uint16(len(b)-start-2))
	return b
}

func (s *Stats) counters() [9]*uint64 {
	return [...]*uint64{&s.Epoch, &s.Requests, &s.Sent, &s.Timeouts, &s.Probes, &s.Recoveries, &s.Reports, &s.DeadClients, &s.DeadHolds}
}

// parse reads a frame without its length.
func (f *frame) parse(body []byte) error {
	p := parser{rest: body}
	*f = frame{verb: verb(p.u8())}
	switch f.verb {
	case verbSynced, verbStatus:
	case verbHello:
		f.version, f.secret = p.u16(), secret(p.take(len(f.secret)))
	case verbWelcome:
		f.version = p.u16()
		f.namespace = p.extension(tagNamespace).u64()
	case verbRefuse:
		f.state.Fault = p.fault()
		p.short = p.short || f.state.Fault == nil
	case verbHold:
		f.serial, f.wish, f.state = p.u64(), p.wish(), p.state()
		f.state.Revision = p.revision()
	case verbReplace:
		f.serial, f.proposal = p.u64(), p.proposal()
	case verbReplaced:
		f.serial, f.proposal.Revision, f.state.Fault = p.u64(), table.Revision(p.u64()), p.fault()
	case verbChanged:
		f.serial, f.state = p.u64(), p.state()
		f.state.Revision = p.revision()
		f.expires = wallTime(p.extension(tagExpires).u64())
	case verbRelease, verbReleased:
		f.serial = p.u64()
	case verbReported:
		f.serial, f.report.TID, f.report.Notice = p.u64(), p.u64(), [reports.NoticeSize]byte(p.take(reports.NoticeSize))
	case verbBeat, verbStatusEnd:
		f.stats = new(Stats)
		for _, n := range f.stats.counters() {
			*n = p.u64()
		}
		f.stats.Entries, f.stats.ProbeInterval = int(p.u64()), time.Duration(p.u64())
		f.stats.NoEvents, f.stats.Warning = p.text(), p.text()
	case verbClient:
		f.client = &Client{ID: table.ClientID(p.u64()), Presence: Presence(p.u8()), Note: p.text()}
	case verbRow:
		f.wish, f.state = p.wish(), p.state()
		for n := p.u16(); n > 0 && !p.short; n-- {
			f.holders = append(f.holders, table.ClientID(p.u64()))
		}
		f.protection = p.extension(tagProtection).protection()
	case verbDeleted:
		f.deletion = p.deletion()
	default:
		return fmt.Errorf("%w: unknown verb %#x", errBadFrame, uint8(f.verb))
	}
	if p.short {
		return fmt.Errorf("%w: verb %#x is cut short or out of range", errBadFrame, uint8(f.verb))
	}
	return nil
}

// A frameReader splits a connection into frames. A time-out loses nothing.
type frameReader struct {
	conn  rundir.Conn
	limit int
	// beforeRead runs when the buffer has no whole frame, and afterRead when more has come.
	beforeRead, afterRead func()

	buffer     []byte
	start, end int
}

func (r *frameReader) next(f *frame) error {
	const usual = 8 << 10
	for {
		have, need := r.buffer[r.start:r.end], usual
		if len(have) >= 2 {
			size := int(be.Uint16(have))
			if size > r.limit {
				return fmt.Errorf("%w: %d bytes, and the limit is %d", errBadFrame, size, r.limit)
			}
			if len(have) >= 2+size {
				r.start += 2 + size
				return f.parse(have[2 : 2+size])
			}
			need = max(need, 2+size)
		}
		if len(r.buffer) < need {
			r.buffer = make([]byte, need)
		}
		r.start, r.end = 0, copy(r.buffer, have)
		if r.beforeRead != nil {
			r.beforeRead()
		}
		n, err := r.conn.Read(r.buffer[r.end:])
		r.end += n
		if r.afterRead != nil {
			r.afterRead()
		}
		if err != nil {
			return err
		}
	}
}
