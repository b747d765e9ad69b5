package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

// A NodeRecord describes a switch, or one port of an adapter or router.
//
//madgen:record size=108 attr=AttrNodeRecord mask
type NodeRecord struct {
	LID      mad.LID
	NodeInfo mad.NodeInfo `mad:"gap=16"`
	// NodeDescription is chosen by the node. Pass it through mad.Printable before showing it.
	NodeDescription string `mad:"512"`
}

// A PortInfoRecord describes a port. All ports of a switch have the switch's EndportLID.
//
//madgen:record size=68 attr=AttrPortInfoRecord mask
type PortInfoRecord struct {
	EndportLID mad.LID
	PortNum    uint8
	Options    uint8 `mad:"hex"`
	PortInfo   mad.PortInfo
}

// A LinkRecord is one direction of a cable.
//
//madgen:record size=6 attr=AttrLinkRecord mask
type LinkRecord struct {
	FromLID  mad.LID
	FromPort uint8
	ToPort   uint8
	ToLID    mad.LID
}

// A SwitchInfoRecord describes a switch.
//
//madgen:record size=24 attr=AttrSwitchInfoRecord mask
type SwitchInfoRecord struct {
	LID        mad.LID
	SwitchInfo mad.SwitchInfo `mad:"gap=16"`
}

// An SMInfoRecord describes a subnet manager.
//
//madgen:record size=25 attr=AttrSMInfoRecord mask
type SMInfoRecord struct {
	LID    mad.LID
	SMInfo mad.SMInfo `mad:"gap=16"`
}

// A GUIDInfoRecord is one block of a port's GUID table.
//
//madgen:record size=72 attr=AttrGUIDInfoRecord mask
type GUIDInfoRecord struct {
	LID      mad.LID
	BlockNum uint8
	GUIDs    [8]mad.GUID `mad:"gap=8,gap=32,each"`
}

// A PKeyTableRecord is one block of a port's P_Key table. The SA gives these only to a client with its SM_Key.
//
//madgen:record size=72 attr=AttrPKeyTableRecord mask
type PKeyTableRecord struct {
	LID      mad.LID
	BlockNum uint16
	PortNum  uint8
	PKeys    [32]mad.PKey `mad:"gap=24"`
}
