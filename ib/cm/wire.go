package cm

import (
	"encoding/binary"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// The keep-alive's wire format, which docs/internals/formats.md describes. A change that an older peer would misread needs a
// new wireVersion.
const (
	wireClass   mad.Class = 0x31
	wireVersion uint8     = 1

	attrSummary mad.AttrID = 0x0010 // "has any of your answers changed?"
	attrList    mad.AttrID = 0x0011 // "answer for these connections, and remember them"

	// Offsets count from the end of the MAD header. The body follows an unused RMPP header and the OUI.
	bodyOffset    = 16
	entriesOffset = bodyOffset + 48
	entrySize     = 7
	frameSize     = mad.Size - mad.HeaderSize
	maxEntries    = (frameSize - entriesOffset) / entrySize
)

type flags uint8

const (
	flagHolds    flags = 1 << 0 // request: every connection in the session is open at the asker
	flagPortWide flags = 1 << 1 // reply: the answers come from a table of the whole port
)

// An answer is what a responder knows of one connection. Values that are not listed count as answerUnsure.
type answer uint8

const (
	answerUnsure answer = 0 // also fills a request's entries
	answerOpen   answer = 1
	answerAbsent answer = 2
	answerForget answer = 0xff // in a List: drop the pair from the session
)

// A pair names a connection on the wire by its two QPNs.
type pair struct{ asker, responder uint32 }

type entry struct {
	pair
	answer answer
}

// hash is an entry's share of a digest. The shares are added, so their order does not matter.
func (e entry) hash(session uint64) uint64 {
	x := session ^ (uint64(e.answer)<<48 | uint64(e.asker)<<24 | uint64(e.responder))
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// An identity says who replied.
type identity struct {
	instance uint64   // drawn by each KeepAlive
	boot     uint64   // drawn by the node's kernel; 0 if unknown
	port     mad.GUID // tells a restart from a LID that went to another port
}

// A frame is a request or a reply of either attribute.
type frame struct {
	flags      flags
	generation uint32 // a higher one empties the session
	session    uint64
	digest     uint64
	identity
	entries []entry // at most maxEntries
}

func (f *frame) encode() []byte {
	b := make([]byte, frameSize)
	body := b[bodyOffset:]
	body[0], body[1] = byte(f.flags), byte(len(f.entries))
	binary.BigEndian.PutUint32(body[4:], f.generation)
	binary.BigEndian.PutUint64(body[8:], f.session)
	binary.BigEndian.PutUint64(body[16:], f.digest)
	binary.BigEndian.PutUint64(body[24:], f.instance)
	binary.BigEndian.PutUint64(body[32:], f.boot)
	binary.BigEndian.PutUint64(body[40:], uint64(f.port))
	for i, e := range f.entries {
		at := b[entriesOffset+i*entrySize:]
		at[0] = byte(e.answer)
		put24(at[1:], e.asker)
		put24(at[4:], e.responder)
	}
	return b
}

func decodeFrame(b []byte) (frame, error) {
	if len(b) < frameSize {
		return frame{}, fmt.Errorf("%w: a keep-alive message of %d bytes, not %d", mad.ErrMalformed, len(b), frameSize)
	}
	body := b[bodyOffset:]
	count := int(body[1])
	if count > maxEntries {
		return frame{}, fmt.Errorf("%w: %d keep-alive entries, where %d fit", mad.ErrMalformed, count, maxEntries)
	}
	f := frame{
		flags:      flags(body[0]),
		generation: binary.BigEndian.Uint32(body[4:]),
		session:    binary.BigEndian.Uint64(body[8:]),
		digest:     binary.BigEndian.Uint64(body[16:]),
		identity: identity{
			instance: binary.BigEndian.Uint64(body[24:]),
			boot:     binary.BigEndian.Uint64(body[32:]),
			port:     mad.GUID(binary.BigEndian.Uint64(body[40:])),
		},
	}
	for i := range count {
		at := b[entriesOffset+i*entrySize:]
		f.entries = append(f.entries, entry{pair{get24(at[1:]), get24(at[4:])}, answer(at[0])})
	}
	return f, nil
}

func put24(b []byte, v uint32) { b[0], b[1], b[2] = byte(v>>16), byte(v>>8), byte(v) }

func get24(b []byte) uint32 { return uint32(b[0])<<16 | uint32(b[1])<<8 | uint32(b[2]) }
