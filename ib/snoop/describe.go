package snoop

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Description is a MAD in words. Its strings, and what its Fields' String methods return, are safe for a terminal.
type Description struct {
	Class, Method, Attr string
	// Status is empty for success.
	Status string
	// Summary is the few fields that tell this MAD from others of its kind. It leaves out most zeros.
	Summary []mad.Field
	// Fields is all that was decoded after the common header. In a table, record 2's LID is named "2.LID".
	Fields []mad.Field
	// Data is a copy of the bytes that could not be decoded, without trailing zeros. It is set for an unknown
	// attribute, and for a segment of a table that holds only part of a record.
	Data []byte
	// RMPPControl marks an RMPP acknowledgement, stop or abort, which is neither request nor reply whatever its method.
	RMPPControl bool
	// Continued marks an RMPP segment after the first.
	Continued bool
}

// Describe puts e's MAD into words. It accepts any bytes. It does not hide keys, but by default a Snooper or a
// capture.Reader has already zeroed them.
func Describe(e *Event) Description {
	h := e.Header()
	attr := findAttribute(h.Class, h.Attr)
	d := Description{Class: h.Class.String(), Method: h.Method.String(), Attr: attr.name, Status: statusText(&h)}
	if h.AttrMod != 0 {
		d.highlight(mad.Field{Name: "AttrMod", Value: h.AttrMod, Bits: 32, Hex: true})
	}
	data := e.MAD[h.Class.DataOffset():]
	switch {
	case h.Class.IsSMP():
		d.addSMPHeader(&h, &e.MAD)
		// The zeros stand in for the IssuerGID that a trap's Notice lacks.
		data = slices.Concat(data[:smpDataSize], make([]byte, len(mad.GID{})))
	case h.Class == mad.ClassSA:
		d.addRMPP(&e.MAD)
		d.addSA(&h, attr, &e.MAD)
		return d
	case h.Class.HasOUI():
		d.addRMPP(&e.MAD)
		d.highlight(mad.Field{Name: "OUI", Value: binary.BigEndian.Uint32(e.MAD[36:]) & 0xffffff, Bits: 24, Hex: true})
	}
	if !d.RMPPControl && (d.Continued || !d.addRecord(attr, data, "", true)) {
		d.keep(data)
	}
	return d
}

var saStatuses = map[mad.Status]string{
	sa.StatusNoResources: "no resources", sa.StatusInvalid: "invalid request", sa.StatusNoRecords: "no records",
	sa.StatusTooManyRecords: "too many records", sa.StatusInvalidGID: "invalid GID",
	sa.StatusInsufficientComponents: "insufficient components", sa.StatusDenied: "denied",
}

func statusText(h *mad.Header) string {
	var status mad.Status
	if !errors.As(h.Err(), &status) {
		return ""
	}
	if words, ok := saStatuses[status]; ok && h.Class == mad.ClassSA {
		return fmt.Sprintf("%s (MAD status %#04x)", words, uint16(status))
	}
	return status.Error()
}

// highlight adds a field to both lists.
func (d *Description) highlight(f mad.Field) {
	d.Summary = append(d.Summary, f)
	d.Fields = append(d.Fields, f)
}

func (d *Description) keep(data []byte) { d.Data = bytes.Clone(bytes.TrimRight(data, "\x00")) }

func (d *Description) addSMPHeader(h *mad.Header, m *[mad.Size]byte) {
	const initialPath, returnPath, longestPath = 128, 192, 63
	be := binary.BigEndian
	d.Fields = append(d.Fields, mad.Field{Name: "HeaderMKey", Value: be.Uint64(m[headerKey.from:]), Bits: 64, Secret: true})
	if h.Class != mad.ClassDirectedSMP {
		return
	}
	hops := int(uint8(h.ClassSpecific))
	pathAt := func(offset int) string {
		ports := []string{"0"}
		for _, port := range m[offset+1:][:min(hops, longestPath)] {
			ports = append(ports, strconv.Itoa(int(port)))
		}
		return strings.Join(ports, ",")
	}
	d.highlight(mad.Field{Name: "InitialPath", Value: pathAt(initialPath)})
	d.Fields = append(d.Fields,
		mad.Field{Name: "ReturnPath", Value: pathAt(returnPath)},
		mad.Field{Name: "HopPointer", Value: uint8(h.ClassSpecific >> 8)},
		mad.Field{Name: "HopCount", Value: uint8(hops)},
		mad.Field{Name: "DrSLID", Value: mad.LID(be.Uint16(m[32:]))},
		mad.Field{Name: "DrDLID", Value: mad.LID(be.Uint16(m[34:]))})
}

func (d *Description) addRMPP(m *[mad.Size]byte) {
	r := readRMPP(m)
	if !r.active {
		return
	}
	d.RMPPControl = r.kind != rmppData
	d.Continued = r.kind == rmppData && r.segment > 1
	d.highlight(mad.Field{Name: "RMPP", Value: nameOf([]string{"none", "data", "ack", "stop", "abort"}, r.kind)})
	if r.kind != rmppData && r.kind != rmppAck {
		d.highlight(mad.Field{Name: "RMPPStatus", Value: r.status})
		return
	}
	d.highlight(mad.Field{Name: "Segment", Value: r.segment})
	if r.kind == rmppAck {
		d.highlight(mad.Field{Name: "WindowEnd", Value: r.length})
	} else if r.last {
		d.highlight(mad.Field{Name: "Last", Value: true})
	}
}

func (d *Description) addSA(h *mad.Header, attr attribute, m *[mad.Size]byte) {
	var header sa.Header
	if d.RMPPControl || header.Decode(m[mad.HeaderSize:]) != nil {
		return
	}
	for _, f := range header.Fields() {
		if !strings.HasPrefix(f.Name, "RMPP") {
			d.Fields = append(d.Fields, f)
		}
	}
	seg := saSegment(m)
	data := m[sa.DataOffset:][:seg.size]
	switch {
	case !readRMPP(m).active || seg.stride == 0 && !d.Continued:
		if !d.addRecord(attr, data, "", true) {
			d.keep(data)
		}
	case seg.stride == 0:
		d.keep(data)
	default:
		d.addTable(attr, seg, data)
	}
	if h.Method == mad.MethodGetTableResp && seg.size == 0 && !d.Continued {
		d.highlight(mad.Field{Name: "Records", Value: 0})
	}
}

// addTable decodes the records that lie wholly in one segment, and sums up the first.
func (d *Description) addTable(attr attribute, seg segment, data []byte) {
	stride := int64(seg.stride)
	start := (stride - seg.offset%stride) % stride
	whole := start == 0
	for at := start; at < int64(len(data)); at += stride {
		prefix := strconv.FormatInt((seg.offset+at)/stride, 10) + "."
		whole = d.addRecord(attr, data[at:min(at+stride, int64(len(data)))], prefix, at == start) && whole
	}
	if !whole {
		d.keep(data)
	}
}

// addRecord reports whether it could decode data.
func (d *Description) addRecord(attr attribute, data []byte, prefix string, summarize bool) bool {
	if attr.make == nil {
		return false
	}
	record := attr.make()
	if record.Decode(data) != nil {
		return false
	}
	fields := record.Fields()
	if notice, ok := record.(*sa.Notice); ok {
		fields = append(fields, subject(notice)...)
	}
	for _, f := range fields {
		if summarize && slices.Contains(attr.summary, f.Name) && isTelling(f) {
			d.Summary = append(d.Summary, f)
		}
		f.Name = prefix + f.Name
		d.Fields = append(d.Fields, f)
	}
	return true
}

// isTelling reports whether f is set, or is one whose zero means something: an unsubscribe, or a CM's success.
func isTelling(f mad.Field) bool {
	return !reflect.ValueOf(f.Value).IsZero() || f.Name == "Subscribe" || f.Name == "Status"
}

func subject(n *sa.Notice) []mad.Field {
	if gid, ok := n.SubjectGID(); ok {
		return []mad.Field{{Name: "Subject", Value: gid}}
	}
	if lid, ok := n.SubjectLID(); ok {
		return []mad.Field{{Name: "Subject", Value: lid}}
	}
	return nil
}
