package cm

import (
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

//go:generate go run ../../internal/madgen

// ClassVersion is the version of the CM class whose messages this package holds.
const ClassVersion = 2

// The attributes that carry the messages. All travel with mad.MethodSend.
const (
	AttrREQ     mad.AttrID = 0x0010
	AttrMRA     mad.AttrID = 0x0011
	AttrREJ     mad.AttrID = 0x0012
	AttrREP     mad.AttrID = 0x0013
	AttrRTU     mad.AttrID = 0x0014
	AttrDREQ    mad.AttrID = 0x0015
	AttrDREP    mad.AttrID = 0x0016
	AttrSIDRReq mad.AttrID = 0x0017
	AttrSIDRRep mad.AttrID = 0x0018
	AttrLAP     mad.AttrID = 0x0019
	AttrAPR     mad.AttrID = 0x001a
)

// A Message is a pointer to one of the message structs. In their field names, "Local" means the sender's side. Encode
// and Decode work on the bytes that follow the MAD's header.
type Message interface {
	// Attr returns the attribute that carries the message.
	Attr() mad.AttrID
	// Size returns the message's length on the wire.
	Size() int
	// Encode writes the message over the start of b.
	Encode(b []byte) error
	// Decode reads the message from the start of b.
	Decode(b []byte) error
	// Fields lists the message's fields in wire order.
	Fields() []mad.Field
}

var messageMakers = map[mad.AttrID]func() Message{
	AttrREQ:     func() Message { return new(REQ) },
	AttrMRA:     func() Message { return new(MRA) },
	AttrREJ:     func() Message { return new(REJ) },
	AttrREP:     func() Message { return new(REP) },
	AttrRTU:     func() Message { return new(RTU) },
	AttrDREQ:    func() Message { return new(DREQ) },
	AttrDREP:    func() Message { return new(DREP) },
	AttrSIDRReq: func() Message { return new(SIDRReq) },
	AttrSIDRRep: func() Message { return new(SIDRRep) },
	AttrLAP:     func() Message { return new(LAP) },
	AttrAPR:     func() Message { return new(APR) },
}

// Parse decodes a whole MAD. If that is no CM message, the error matches mad.ErrMalformed.
func Parse(b []byte) (Message, error) {
	_, m, err := parse(b)
	if err != nil {
		return nil, &mad.OpError{Op: "parse a CM message", Err: err}
	}
	return m, nil
}

func parse(b []byte) (h mad.Header, m Message, err error) {
	if err := h.Decode(b); err != nil {
		return h, nil, err
	}
	maker := messageMakers[h.Attr]
	if h.Class != mad.ClassCM || h.ClassVersion != ClassVersion || maker == nil {
		return h, nil, fmt.Errorf("%w: class %#02x, version %d, attribute %#04x is not one",
			mad.ErrMalformed, uint8(h.Class), h.ClassVersion, uint16(h.Attr))
	}
	m = maker()
	return h, m, m.Decode(b[mad.HeaderSize:])
}

// Marshal returns m as a whole MAD. If m answers another message, pass the TID of that message.
func Marshal(m Message, tid uint64) ([]byte, error) {
	b := make([]byte, mad.Size)
	h := mad.Header{
		BaseVersion: 1, Class: mad.ClassCM, ClassVersion: ClassVersion, Method: mad.MethodSend,
		TID: tid, Attr: m.Attr(),
	}
	err := h.Encode(b)
	if err == nil {
		err = m.Encode(b[mad.HeaderSize:])
	}
	if err != nil {
		return nil, &mad.OpError{Op: "encode a CM message", Err: err}
	}
	return b, nil
}
