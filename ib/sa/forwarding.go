package sa

import "github.com/madrigal-ib/madrigal/ib/mad"

// AttrLinearForwardingTableRecord is the attribute of a [LinearForwardingTableRecord].
const AttrLinearForwardingTableRecord mad.AttrID = 0x0015

// A LinearForwardingTableRecord is one block of the unicast routes that the SM has given a switch. To ask for block 0
// alone, also pass a pointer to BlockNum, since a query ignores zero fields.
//
//madgen:record size=72 attr=AttrLinearForwardingTableRecord mask
type LinearForwardingTableRecord struct {
	// LID is the LID of the switch.
	LID      mad.LID
	BlockNum uint16
	Table    mad.LinearForwardingTable `mad:"gap=32"`
}
