package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

const (
	// ClassVersion is the version of the SA class.
	ClassVersion = 2
	// DataOffset is where the records start in an SA MAD.
	DataOffset = 56
)

// Header is the part of an SA MAD between the common header and the records.
//
//madgen:record size=32
type Header struct {
	RMPPVersion  uint8
	RMPPType     uint8
	RMPPRespTime uint8 `mad:"5"`
	RMPPFlags    uint8 `mad:"3,hex"`
	RMPPStatus   uint8
	RMPPData1    uint32
	RMPPData2    uint32
	SMKey        uint64 `mad:"secret"`
	// AttributeOffset is the distance from one record to the next, in units of 8 bytes.
	AttributeOffset uint16
	ComponentMask   uint64 `mad:"gap=16,hex"`
}

// These are the attributes that have a record type in this package. Package mad has the IDs of ClassPortInfo, Notice
// and InformInfo.
const (
	AttrNodeRecord       mad.AttrID = 0x0011
	AttrPortInfoRecord   mad.AttrID = 0x0012
	AttrSwitchInfoRecord mad.AttrID = 0x0014
	AttrSMInfoRecord     mad.AttrID = 0x0018
	AttrLinkRecord       mad.AttrID = 0x0020
	AttrGUIDInfoRecord   mad.AttrID = 0x0030
	AttrServiceRecord    mad.AttrID = 0x0031
	AttrPKeyTableRecord  mad.AttrID = 0x0033
	AttrPathRecord       mad.AttrID = 0x0035
	AttrMCMemberRecord   mad.AttrID = 0x0038
	AttrInformInfoRecord mad.AttrID = 0x00f3
)

// The SA's own statuses. Test for them with errors.Is.
const (
	StatusNoResources            mad.Status = 0x0100
	StatusInvalid                mad.Status = 0x0200
	StatusNoRecords              mad.Status = 0x0300
	StatusTooManyRecords         mad.Status = 0x0400
	StatusInvalidGID             mad.Status = 0x0500
	StatusInsufficientComponents mad.Status = 0x0600
	StatusDenied                 mad.Status = 0x0700
)
