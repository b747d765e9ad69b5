package snoop

import (
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A decoder is any record of packages mad, sa and cm.
type decoder interface {
	Decode([]byte) error
	Fields() []mad.Field
}

// An attribute is what is known of one: always its name, and perhaps its layout and the fields that sum it up.
type attribute struct {
	name    string
	make    func() decoder
	summary []string
}

func decoded[T any, P interface {
	*T
	decoder
}](name string, summary ...string) attribute {
	return attribute{name, func() decoder { return P(new(T)) }, summary}
}

var commonAttrs = map[mad.AttrID]attribute{
	mad.AttrClassPortInfo: decoded[mad.ClassPortInfo]("ClassPortInfo", "CapabilityMask", "RedirectGID", "RedirectLID", "RedirectQP"),
	mad.AttrNotice:        decoded[sa.Notice]("Notice", "Trap", "IssuerLID", "Subject"),
	mad.AttrInformInfo:    decoded[sa.InformInfo]("InformInfo", "Subscribe", "TrapNumber", "GID"),
}

var smpAttrs = map[mad.AttrID]attribute{
	mad.AttrNodeDescription: decoded[mad.NodeDescription]("NodeDescription", "Text"),
	mad.AttrNodeInfo:        decoded[mad.NodeInfo]("NodeInfo", "NodeType", "PortGUID", "NumPorts"),
	mad.AttrSwitchInfo:      decoded[mad.SwitchInfo]("SwitchInfo", "LinearFDBTop", "PortStateChange"),
	mad.AttrPortInfo:        decoded[mad.PortInfo]("PortInfo", "LID", "MasterSMLID", "PortState", "ClientReregister"),
	mad.AttrSMInfo:          decoded[mad.SMInfo]("SMInfo", "GUID", "Priority", "SMState"),

	0x14: {name: "GUIDInfo"},
	0x16: {name: "PKeyTable"},
	0x17: {name: "SLtoVLMappingTable"},
	0x18: {name: "VLArbitrationTable"},
	0x19: {name: "LinearForwardingTable"},
	0x1a: {name: "RandomForwardingTable"},
	0x1b: {name: "MulticastForwardingTable"},
	0x30: {name: "VendorDiag"},
	0x31: {name: "LEDInfo"},
}

var saAttrs = map[mad.AttrID]attribute{
	sa.AttrNodeRecord:       decoded[sa.NodeRecord]("NodeRecord", "LID", "NodeInfo.PortGUID", "NodeDescription"),
	sa.AttrPortInfoRecord:   decoded[sa.PortInfoRecord]("PortInfoRecord", "EndportLID", "PortNum", "PortInfo.PortState"),
	sa.AttrSwitchInfoRecord: decoded[sa.SwitchInfoRecord]("SwitchInfoRecord", "LID"),
	sa.AttrSMInfoRecord:     decoded[sa.SMInfoRecord]("SMInfoRecord", "LID", "SMInfo.GUID", "SMInfo.SMState"),
	sa.AttrLinkRecord:       decoded[sa.LinkRecord]("LinkRecord", "FromLID", "FromPort", "ToLID", "ToPort"),
	sa.AttrGUIDInfoRecord:   decoded[sa.GUIDInfoRecord]("GUIDInfoRecord", "LID", "BlockNum"),
	sa.AttrServiceRecord:    decoded[sa.ServiceRecord]("ServiceRecord", "ID", "Name", "GID", "Lease"),
	sa.AttrPKeyTableRecord:  decoded[sa.PKeyTableRecord]("PKeyTableRecord", "LID", "PortNum", "BlockNum"),
	sa.AttrPathRecord:       decoded[sa.PathRecord]("PathRecord", "SGID", "DGID", "SLID", "DLID", "PKey", "SL", "MTU"),
	sa.AttrMCMemberRecord:   decoded[sa.MCMemberRecord]("MCMemberRecord", "MGID", "PortGID", "JoinState", "MLID"),
	sa.AttrInformInfoRecord: decoded[sa.InformInfoRecord]("InformInfoRecord", "SubscriberGID", "InformInfo.TrapNumber"),

	0x13: {name: "SLtoVLMappingTableRecord"},
	0x15: {name: "LinearForwardingTableRecord"},
	0x16: {name: "RandomForwardingTableRecord"},
	0x17: {name: "MulticastForwardingTableRecord"},
	0x36: {name: "VLArbitrationTableRecord"},
	0x39: {name: "TraceRecord"},
	0x3a: {name: "MultiPathRecord"},
	0x3b: {name: "ServiceAssociationRecord"},
}

var perfAttrs = map[mad.AttrID]attribute{
	mad.AttrPortCounters:         decoded[mad.PortCounters]("PortCounters", "PortSelect", "PortXmitPkts", "PortRcvPkts"),
	mad.AttrPortCountersExtended: decoded[mad.PortCountersExtended]("PortCountersExtended", "PortSelect", "PortXmitPkts", "PortRcvPkts"),

	0x10: {name: "PortSamplesControl"},
	0x11: {name: "PortSamplesResult"},
	0x15: {name: "PortRcvErrorDetails"},
	0x16: {name: "PortXmitDiscardDetails"},
}

var cmAttrs = map[mad.AttrID]attribute{
	cm.AttrREQ: decoded[cm.REQ]("REQ", "LocalCommID", "ServiceID", "LocalQPN",
		"Primary.RemoteLID", "Primary.RemoteGID", "Alternate.RemoteLID"),
	cm.AttrMRA:     decoded[cm.MRA]("MRA", "LocalCommID", "RemoteCommID", "ServiceTimeout"),
	cm.AttrREJ:     decoded[cm.REJ]("REJ", "LocalCommID", "RemoteCommID", "Reason"),
	cm.AttrREP:     decoded[cm.REP]("REP", "LocalCommID", "RemoteCommID", "LocalQPN"),
	cm.AttrRTU:     decoded[cm.RTU]("RTU", "LocalCommID", "RemoteCommID"),
	cm.AttrDREQ:    decoded[cm.DREQ]("DREQ", "LocalCommID", "RemoteCommID", "RemoteQPN"),
	cm.AttrDREP:    decoded[cm.DREP]("DREP", "LocalCommID", "RemoteCommID"),
	cm.AttrSIDRReq: decoded[cm.SIDRReq]("SIDR_REQ", "RequestID", "ServiceID"),
	cm.AttrSIDRRep: decoded[cm.SIDRRep]("SIDR_REP", "RequestID", "Status", "QPN"),
	cm.AttrLAP:     decoded[cm.LAP]("LAP", "LocalCommID", "RemoteCommID", "RemoteLID", "RemoteGID"),
	cm.AttrAPR:     decoded[cm.APR]("APR", "LocalCommID", "RemoteCommID", "Status"),
}

var classAttrs = map[mad.Class]map[mad.AttrID]attribute{
	mad.ClassSMP: smpAttrs, mad.ClassDirectedSMP: smpAttrs, mad.ClassSA: saAttrs, mad.ClassPerf: perfAttrs, mad.ClassCM: cmAttrs,
}

func findAttribute(class mad.Class, id mad.AttrID) attribute {
	if a, ok := classAttrs[class][id]; ok {
		return a
	}
	if a, ok := commonAttrs[id]; ok && (!class.IsSMP() || id == mad.AttrNotice) {
		return a
	}
	return attribute{name: fmt.Sprintf("Attr(%#04x)", uint16(id))}
}

// AttrName returns a name such as "PathRecord" or "REQ", or else the number, as in "Attr(0x0099)".
func AttrName(class mad.Class, id mad.AttrID) string { return findAttribute(class, id).name }
