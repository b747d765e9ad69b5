package sa

import (
	"encoding/binary"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// InformInfo subscribes to notices, or unsubscribes. A zero GID matches any issuer. In LIDRangeBegin, Type, TrapNumber
// and ProducerType, a value of all ones matches anything.
//
//madgen:record size=36 attr=mad.AttrInformInfo
type InformInfo struct {
	GID           mad.GID
	LIDRangeBegin mad.LID
	LIDRangeEnd   mad.LID
	IsGeneric     bool `mad:"8,gap=16"`
	Subscribe     bool `mad:"8"`
	Type          uint16
	// TrapNumber is the trap's number if IsGeneric is set, and otherwise a device ID.
	TrapNumber    uint16
	QPN           uint32 `mad:"24"`
	RespTimeValue uint8  `mad:"5,gap=3"`
	// ProducerType is the type of the issuing node if IsGeneric is set, and otherwise a vendor ID.
	ProducerType uint32 `mad:"24,gap=8"`
}

// Mask returns 0: the SA reads every field of an InformInfo.
func (r *InformInfo) Mask(...any) (uint64, error) { return 0, nil }

// An InformInfoRecord is a subscription that the SA holds.
//
//madgen:record size=60 attr=AttrInformInfoRecord mask
type InformInfoRecord struct {
	SubscriberGID mad.GID
	Enum          uint16
	InformInfo    InformInfo `mad:"gap=48"`
}

// These are the generic traps whose details the methods of [Notice] can read.
const (
	TrapPortUp       uint16 = 64
	TrapPortDown     uint16 = 65
	TrapGroupCreated uint16 = 66
	TrapGroupDeleted uint16 = 67
	TrapLinkChanged  uint16 = 128
	TrapPortChanged  uint16 = 144
)

// A Notice tells of an event. OpenSM leaves Toggle, Count and the unused Details uninitialised, so do not compare
// whole notices.
//
//madgen:record size=80 attr=mad.AttrNotice
type Notice struct {
	IsGeneric bool
	Type      uint8 `mad:"7"`
	// ProducerType is the type of the issuing node if IsGeneric is set, and otherwise a vendor ID.
	ProducerType uint32 `mad:"24"`
	// Trap is the trap's number if IsGeneric is set, and otherwise a device ID.
	Trap      uint16
	IssuerLID mad.LID
	Toggle    bool
	Count     uint16 `mad:"15"`
	Details   [54]byte
	IssuerGID mad.GID
}

// Mask returns 0: notices are reported, not queried.
func (r *Notice) Mask(...any) (uint64, error) { return 0, nil }

// SubjectGID returns the port or group that traps 64 to 67 are about.
func (r *Notice) SubjectGID() (mad.GID, bool) {
	if !r.IsGeneric || r.Trap < TrapPortUp || r.Trap > TrapGroupDeleted {
		return mad.GID{}, false
	}
	return mad.GID(r.Details[6:22]), true
}

// SubjectLID returns the switch that trap 128 is about, or the port of trap 144.
func (r *Notice) SubjectLID() (mad.LID, bool) {
	if r.IsGeneric && r.Trap == TrapLinkChanged {
		return mad.LID(binary.BigEndian.Uint16(r.Details[:])), true
	}
	change, ok := r.PortChange()
	return change.LID, ok
}

// PortChange returns the details of trap 144.
func (r *Notice) PortChange() (change PortChange, ok bool) {
	ok = r.IsGeneric && r.Trap == TrapPortChanged && change.Decode(r.Details[:]) == nil
	return change, ok
}

// A PortChange is the details of trap 144: a port's capabilities or local settings have changed.
//
//madgen:record size=16
type PortChange struct {
	LID mad.LID `mad:"gap=16"`
	// OtherLocalChanges says that ChangeFlags is valid.
	OtherLocalChanges bool   `mad:"gap=15"`
	CapabilityMask    uint32 `mad:"hex"`
	// ChangeFlags has bit 0 for the node's description, 1 for the enabled widths, 2 for the enabled speeds and 3 for
	// the SM's priority.
	ChangeFlags     uint16 `mad:"hex"`
	CapabilityMask2 uint16 `mad:"hex"`
}
