package umad

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Offsets in struct ib_user_mad_hdr, which precedes every MAD on a umad descriptor. The fields that go on the wire
// are big-endian, and the others in the host's order.
const (
	offStatus     = 4
	offTimeout    = 8
	offLength     = 16
	offQPN        = 20
	offLID        = 28
	offSL         = 30
	offPathBits   = 31
	offGRHPresent = 32
	offGIDIndex   = 33
	offHopLimit   = 34
	offTClass     = 35
	offGID        = 36
	offFlowLabel  = 52
	offPKeyIndex  = 56
	offMark       = 60
	headerSize    = 64
)

// senderMark is in the reserved bytes of every header. The kernel ignores it, and it never goes on the wire. By it
// snoop.AdoptJoins knows Madrigal's own joins, in whichever process: see MADRIGAL_MARK in ib/snoop/bpf/senders.h.
const senderMark = 0x4d44474c

// A header is a struct ib_user_mad_hdr. Its agent id and its retries are always 0.
type header [headerSize]byte

func (h *header) encode(a *mad.Addr, qpn uint32, pkeyIndex uint16, replyWithin time.Duration) {
	*h = header{offSL: a.SL, offPathBits: a.PathBits}
	binary.NativeEndian.PutUint32(h[offMark:], senderMark)
	if replyWithin > 0 {
		millis := (replyWithin-1)/time.Millisecond + 1
		binary.NativeEndian.PutUint32(h[offTimeout:], uint32(min(millis, math.MaxInt32)))
	}
	binary.BigEndian.PutUint32(h[offQPN:], qpn)
	binary.BigEndian.PutUint16(h[offLID:], uint16(a.LID))
	binary.NativeEndian.PutUint16(h[offPKeyIndex:], pkeyIndex)
	if !a.GID.IsZero() {
		h[offGRHPresent], h[offGIDIndex], h[offHopLimit], h[offTClass] = 1, a.GIDIndex, a.HopLimit, a.TClass
		copy(h[offGID:], a.GID[:])
		binary.BigEndian.PutUint32(h[offFlowLabel:], a.FlowLabel)
	}
}

// source returns where a packet came from, but for its P_Key.
func (h *header) source() mad.Addr {
	a := mad.Addr{
		LID: mad.LID(binary.BigEndian.Uint16(h[offLID:])), QPN: binary.BigEndian.Uint32(h[offQPN:]),
		SL: h[offSL], PathBits: h[offPathBits],
	}
	if h[offGRHPresent] != 0 {
		a.GID = mad.GID(h[offGID:])
		a.GIDIndex, a.HopLimit, a.TClass = h[offGIDIndex], h[offHopLimit], h[offTClass]
		a.FlowLabel = binary.BigEndian.Uint32(h[offFlowLabel:])
	}
	return a
}

// timedOut reports whether this is no packet, but one of our requests coming back unanswered.
func (h *header) timedOut() bool { return binary.NativeEndian.Uint32(h[offStatus:]) != 0 }

// length counts the header too.
func (h *header) length() int { return int(binary.NativeEndian.Uint32(h[offLength:]) & math.MaxInt32) }

func (h *header) pkeyIndex() uint16 { return binary.NativeEndian.Uint16(h[offPKeyIndex:]) }

// The RMPP flags share a byte with the response time.
const (
	offRMPPFlags = mad.HeaderSize + 2
	rmppActive   = 1
)

// checkPacket refuses what the kernel would cut short, ignore, or refuse with a bare EINVAL.
func checkPacket(p *mad.Packet, class mad.Class) error {
	switch a := &p.Addr; {
	case len(p.Data) < mad.HeaderSize:
		return fmt.Errorf("%w: %d bytes, and a header takes %d", mad.ErrMalformed, len(p.Data), mad.HeaderSize)
	case mad.Class(p.Data[1]) != class:
		return fmt.Errorf("the MAD is of class %v and the agent of class %v", mad.Class(p.Data[1]), class)
	case len(p.Data) > MaxMessage:
		return ErrTooLarge
	case len(p.Data) > mad.Size && !class.HasRMPP():
		return fmt.Errorf("%w: %d bytes, and class %v carries at most %d", mad.ErrMalformed, len(p.Data), class, mad.Size)
	case a.LID == 0:
		return errors.New("the destination has no LID")
	case a.SL > 15 || a.PathBits > 127 || a.QPN >= 1<<24 || a.FlowLabel >= 1<<20:
		return fmt.Errorf("SL %d, path bits %d, QPN %#x and flow label %#x must fit 4, 7, 24 and 20 bits", a.SL, a.PathBits, a.QPN, a.FlowLabel)
	case class.IsSMP() && a.QPN != 0:
		return fmt.Errorf("subnet management packets go to QP 0, not QP %d", a.QPN)
	case !class.IsSMP() && a.QKey != 0 && a.QKey != mad.GSIQKey:
		return fmt.Errorf("%w: umad sends only with Q_Key %#x; for Q_Key %#x, make a Transport of a queue pair of your own",
			errors.ErrUnsupported, mad.GSIQKey, a.QKey)
	}
	return nil
}

// A registration is a struct ib_user_mad_reg_req2, which has no padding on any architecture.
type registration struct {
	id, qpn             uint32
	class, classVersion uint8
	_                   uint16
	_                   uint32 // flags
	methods             [2]uint64
	oui                 uint32
	rmppVersion         uint8
	_                   [3]byte
}

func newRegistration(a mad.Agent) (registration, error) {
	r := registration{qpn: 1, class: uint8(a.Class), classVersion: a.ClassVersion}
	switch {
	case a.Class == 0 || a.Class > 0x4f && a.Class != mad.ClassDirectedSMP:
		return r, errors.New("the kernel serves only classes 0x01 to 0x4f, and 0x81")
	case a.Class.HasOUI() && (a.OUI == 0 || a.OUI >= 1<<24):
		return r, fmt.Errorf("this class needs an OUI from 0x1 to 0xffffff, not %#x", a.OUI)
	case a.Class.HasOUI():
		r.oui = a.OUI
	case a.Class.IsSMP():
		r.qpn = 0
	}
	if a.Class.HasRMPP() {
		r.rmppVersion = 1
	}
	for _, m := range a.Methods {
		if m.IsResponse() {
			return r, fmt.Errorf("method %v is a response, which reaches its requester without being listed", m)
		}
		r.methods[m/64] |= 1 << (m % 64)
	}
	return r, nil
}
