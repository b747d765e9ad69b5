package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

// A Record is a pointer to one of this package's records, or to a mad.ClassPortInfo.
type Record interface {
	// Attr returns the attribute that carries the record.
	Attr() mad.AttrID
	// Size returns the record's length on the wire, without the padding that it gets in a table.
	Size() int
	// Encode writes the record over the start of b.
	Encode(b []byte) error
	// Decode reads the record from the start of b.
	Decode(b []byte) error
	// Mask returns the component mask of the fields that are not zero, and of those that zeroes point at.
	Mask(zeroes ...any) (uint64, error)
	// Fields lists the record's fields in wire order.
	Fields() []mad.Field
}

// NewRecord returns an empty record of the type that an attribute carries, or nil if there is no such type here.
func NewRecord(attr mad.AttrID) Record {
	switch attr {
	case mad.AttrClassPortInfo:
		return new(mad.ClassPortInfo)
	case mad.AttrNotice:
		return new(Notice)
	case mad.AttrInformInfo:
		return new(InformInfo)
	case AttrNodeRecord:
		return new(NodeRecord)
	case AttrPortInfoRecord:
		return new(PortInfoRecord)
	case AttrSwitchInfoRecord:
		return new(SwitchInfoRecord)
	case AttrLinearForwardingTableRecord:
		return new(LinearForwardingTableRecord)
	case AttrSMInfoRecord:
		return new(SMInfoRecord)
	case AttrLinkRecord:
		return new(LinkRecord)
	case AttrGUIDInfoRecord:
		return new(GUIDInfoRecord)
	case AttrServiceRecord:
		return new(ServiceRecord)
	case AttrPKeyTableRecord:
		return new(PKeyTableRecord)
	case AttrPathRecord:
		return new(PathRecord)
	case AttrMCMemberRecord:
		return new(MCMemberRecord)
	case AttrInformInfoRecord:
		return new(InformInfoRecord)
	default:
		return nil
	}
}
