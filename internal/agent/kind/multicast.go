package kind

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// The parts of a membership. Only the FullParts can create a group and keep it in being, and the kernel counts no others.
const (
	FullMember    = Parts(sa.FullMember)
	NonMember     = Parts(sa.NonMember)
	SendOnlyFull  = Parts(sa.SendOnlyFullMember)
	FullParts     = FullMember | SendOnlyFull
	allJoinStates = Parts(0xf)
)

const memberRecordSize = 52

// LeaveOrder drops FullMember last: OpenSM loses the whole port, and leaks the group, if it goes before the others.
var LeaveOrder = [...]Parts{NonMember, Parts(sa.SendOnlyNonMember), SendOnlyFull, FullMember}

// GroupWish returns the wish to be a member of a group. With Create, params describes it, and its zero fields are
// left to the SA or the existing group.
func GroupWish(mgid mad.GID, state sa.JoinState, flags Flags, params *sa.MCMemberRecord) (Wish, error) {
	w := Wish{Key: Key{Multicast, mgid}, Parts: Parts(state), Flags: flags}
	if flags&Create != 0 {
		if params.MTU > sa.MTU4096 {
			return w, invalid("%d is not the code of an MTU; use a constant such as sa.MTU2048", uint8(params.MTU))
		}
		var wire [memberRecordSize]byte
		if err := params.Encode(wire[:]); err != nil {
			return w, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		w.Record = string(wire[:])
	}
	return w, multicast{}.check(w)
}

// GroupRecord decodes the Record of a multicast State. It is zero if that is empty.
func GroupRecord(record string) (r sa.MCMemberRecord) {
	_ = r.Decode([]byte(record))
	return r
}

// IsGroupRecord reports whether a record that was stored or passed on can be a group's.
func IsGroupRecord(record string) bool { return len(record) == memberRecordSize }

// IsIPoIB reports whether k is a group with IPoIB's signature in its MGID. The kernel may hold such a group too, and
// restore it by itself.
func (k Key) IsIPoIB() bool {
	signature := binary.BigEndian.Uint16(k.ID[2:])
	return k.Kind == Multicast && (signature == 0x401b || signature == 0x601b)
}

// Evictable reports whether the SA may drop a record while it keeps the port's others. A membership goes when the
// group's last full member leaves, or when the kernel does.
func (k Key) Evictable(parts Parts) bool {
	return k.Kind == Multicast && parts&FullParts == 0 || k.IsIPoIB()
}

// NeedsCreator reports whether a record can be restored only after another node has made its group.
func (k Key) NeedsCreator(flags Flags, parts Parts) bool {
	return k.Kind == Multicast && (flags&Create == 0 || parts&FullParts == 0)
}

// Droppable returns which of the unwanted parts can go while others stay. It keeps the port's last full part, since the
// SA evicts the other members when a group loses its last full one.
func Droppable(unwanted, confirmed Parts) Parts {
	if !confirmed.Has(FullMember) {
		unwanted &^= SendOnlyFull
	}
	return unwanted &^ FullMember
}

// Referable returns the parts for which to take references in the kernel. When the kernel joins, it deletes the parts
// that it does not count. That would cost a NonMember its packets, unless the port is a FullMember too.
func Referable(parts Parts) Parts {
	if parts.Has(NonMember) && !parts.Has(FullMember) {
		return 0
	}
	return parts & FullParts
}

type multicast struct{}

func (multicast) name(k Key) string { return "group " + mad.GID(k.ID).String() }

func (multicast) check(w Wish) error {
	switch creates := w.Flags&Create != 0; {
	case !mad.GID(w.Key.ID).IsMulticast():
		return invalid("%v is not an MGID, which starts with ff", mad.GID(w.Key.ID))
	case w.Parts == 0 || w.Parts&^allJoinStates != 0:
		return invalid("%#x is not a JoinState", uint8(w.Parts))
	case creates && w.Parts&FullParts == 0:
		return invalid("a %v cannot create a group; join as a FullMember or SendOnlyFullMember, or set Wait", sa.JoinState(w.Parts))
	case creates && len(w.Record) != memberRecordSize, !creates && w.Record != "":
		return invalid("a group record of %d bytes", len(w.Record))
	}
	return nil
}

func (multicast) conflict(w Wish, record string) error {
	if w.Flags&Create == 0 || record == "" {
		return nil
	}
	want, have := GroupRecord(w.Record), GroupRecord(record)
	exact := w.Flags&Exact != 0
	differs := func(want, have uint32) bool { return want != have && (want != 0 || exact) }
	var field string
	var h, v any
	switch {
	case differs(want.QKey, have.QKey):
		field, h, v = "QKey", hex(have.QKey), hex(want.QKey)
	case want.PKey != 0 && !want.PKey.SamePartition(have.PKey):
		field, h, v = "PKey", have.PKey, want.PKey
	case differs(uint32(want.SL), uint32(have.SL)):
		field, h, v = "SL", have.SL, want.SL
	case differs(uint32(want.TClass), uint32(have.TClass)):
		field, h, v = "TClass", have.TClass, want.TClass
	case differs(want.FlowLabel, have.FlowLabel):
		field, h, v = "FlowLabel", have.FlowLabel, want.FlowLabel
	case differs(uint32(want.HopLimit), uint32(have.HopLimit)):
		field, h, v = "HopLimit", have.HopLimit, want.HopLimit
	case want.MTU != 0 && want.MTU != have.MTU:
		field, h, v = "MTU", have.MTU, want.MTU
	case want.Rate != 0 && want.Rate != have.Rate:
		field, h, v = "Rate", have.Rate, want.Rate
	default:
		return nil
	}
	return conflictFault("the group", field, fmt.Sprint(h), fmt.Sprint(v))
}

func hex(v uint32) string { return "0x" + strconv.FormatUint(uint64(v), 16) }
