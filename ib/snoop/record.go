package snoop

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop/internal/grh"
)

const (
	deviceNameSize = 64
	recordSize     = 40 + deviceNameSize + grh.Size + mad.Size
)

// A record is struct record of bpf/record.h. Its slices and pointers are into the bytes that it was parsed from.
type record struct {
	ns, lost           uint64
	remoteQPN, qkey    uint32
	outsider           uint32
	remoteLID          mad.LID
	pkeyIndex          uint16
	kind               Kind
	sender             Sender
	completion         uint8
	resent             bool
	port, sl, pathBits uint8
	device             []byte
	grh                *[grh.Size]byte // or nil
	mad                *[mad.Size]byte
}

func parseRecord(b []byte) (record, error) {
	if len(b) != recordSize {
		return record{}, fmt.Errorf("%w: a record has %d bytes, not %d", errLayout, len(b), recordSize)
	}
	le := binary.LittleEndian // as are both architectures that there are objects for
	r := record{
		ns: le.Uint64(b), lost: le.Uint64(b[8:]), remoteQPN: le.Uint32(b[16:]), qkey: le.Uint32(b[20:]),
		remoteLID: mad.LID(le.Uint16(b[24:])), pkeyIndex: le.Uint16(b[26:]),
		kind: Kind(b[28]), sender: Sender(b[29]), completion: b[30], port: b[31], sl: b[32], pathBits: b[33],
		resent: b[35] != 0, outsider: le.Uint32(b[36:]), mad: (*[mad.Size]byte)(b[recordSize-mad.Size:]),
	}
	r.device, _, _ = bytes.Cut(b[40:40+deviceNameSize], []byte{0})
	if b[34] != 0 {
		r.grh = (*[grh.Size]byte)(b[40+deviceNameSize:])
	}
	if r.kind < Sent || r.kind == Gap || r.kind > Withdrawn || len(r.device) == 0 {
		return record{}, fmt.Errorf("%w: a record has kind %d and device %q", errLayout, r.kind, r.device)
	}
	return r, nil
}

// route joins the remote end, which the kernel gave, with the local one.
func (r *record) route(local mad.LID, pkey mad.PKey) Route {
	const useOwnQKey = 1 << 31
	route := Route{SLID: local, DLID: r.remoteLID, SrcQPN: 1, DestQPN: r.remoteQPN, QKey: r.qkey, PKey: pkey, SL: r.sl}
	if local != 0 {
		route.SLID |= mad.LID(r.pathBits)
	}
	if r.kind == Received || r.qkey&useOwnQKey != 0 {
		route.QKey = mad.GSIQKey
	}
	if class := mad.Class(r.mad[1]); class.IsSMP() {
		route.SrcQPN, route.DestQPN, route.QKey = 0, 0, 0
		if r.remoteLID == mad.PermissiveLID {
			route.SLID = mad.PermissiveLID
		}
	}
	if r.kind == Received {
		route.SLID, route.DLID = route.DLID, route.SLID
		route.SrcQPN, route.DestQPN = route.DestQPN, route.SrcQPN
	}
	if r.grh != nil {
		route.GRH = GRH(grh.Decode(r.grh))
	}
	return route
}
