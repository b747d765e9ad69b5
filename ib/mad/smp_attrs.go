package mad

import "strconv"

// The attributes of ClassSMP that have a type here.
const (
	AttrNodeDescription AttrID = 0x0010
	AttrNodeInfo        AttrID = 0x0011
	AttrSwitchInfo      AttrID = 0x0012
	AttrPortInfo        AttrID = 0x0015
	AttrSMInfo          AttrID = 0x0020

	AttrMellanoxPortInfo AttrID = 0xff90
)

// A NodeType tells adapters, switches and routers apart.
type NodeType uint8

// The kinds of node.
const (
	NodeCA     NodeType = 1
	NodeSwitch NodeType = 2
	NodeRouter NodeType = 3
)

// String returns "CA", "Switch" or "Router", or else the number.
func (t NodeType) String() string {
	switch t {
	case NodeCA:
		return "CA"
	case NodeSwitch:
		return "Switch"
	case NodeRouter:
		return "Router"
	default:
		return strconv.Itoa(int(t))
	}
}

// An MTU is the wire code for a packet's largest payload, from 1 for 256 bytes to 5 for 4096.
type MTU uint8

// Bytes returns the payload's length, or 0 if m is not a valid code.
func (m MTU) Bytes() int {
	if m < 1 || m > 5 {
		return 0
	}
	return 128 << m
}

// String returns the length in bytes, such as "2048".
func (m MTU) String() string {
	if m != 0 && m.Bytes() == 0 {
		return "MTU(" + strconv.Itoa(int(m)) + ")"
	}
	return strconv.Itoa(m.Bytes())
}

// NodeDescription is the name that a node gives itself. Pass it through Printable before showing it.
//
//madgen:record size=64 attr=AttrNodeDescription
type NodeDescription struct {
	Text string `mad:"512"`
}

// NodeInfo identifies a node, and the port through which it was asked.
//
//madgen:record size=40 attr=AttrNodeInfo
type NodeInfo struct {
	BaseVersion     uint8
	ClassVersion    uint8
	NodeType        NodeType
	NumPorts        uint8
	SystemImageGUID GUID
	NodeGUID        GUID
	PortGUID        GUID
	PartitionCap    uint16
	DeviceID        uint16 `mad:"hex"`
	Revision        uint32 `mad:"hex"`
	LocalPortNum    uint8
	VendorID        uint32 `mad:"24,hex"`
}

// PortInfo is a port's abilities and settings. Widths, speeds, lanes and times are the specification's codes.
// [PortInfo.Link] decodes the width and the speed. An SA query cannot match on the three LinkSpeedExt fields whose
// names end in 2, which describe XDR.
//
//madgen:record size=64 attr=AttrPortInfo
type PortInfo struct {
	MKey                         uint64 `mad:"secret"`
	GIDPrefix                    uint64 `mad:"hex"`
	LID                          LID
	MasterSMLID                  LID
	CapabilityMask               uint32 `mad:"hex"`
	DiagCode                     uint16 `mad:"hex"`
	MKeyLeasePeriod              uint16
	LocalPortNum                 uint8
	LinkWidthEnabled             uint8
	LinkWidthSupported           uint8
	LinkWidthActive              uint8
	LinkSpeedSupported           uint8     `mad:"4"`
	PortState                    PortState `mad:"4"`
	PortPhysicalState            uint8     `mad:"4"`
	LinkDownDefaultState         uint8     `mad:"4"`
	MKeyProtectBits              uint8     `mad:"2"`
	LMC                          uint8     `mad:"3,gap=3"`
	LinkSpeedActive              uint8     `mad:"4"`
	LinkSpeedEnabled             uint8     `mad:"4"`
	NeighborMTU                  MTU       `mad:"4"`
	MasterSMSL                   uint8     `mad:"4"`
	VLCap                        uint8     `mad:"4"`
	InitType                     uint8     `mad:"4"`
	VLHighLimit                  uint8
	VLArbitrationHighCap         uint8
	VLArbitrationLowCap          uint8
	InitTypeReply                uint8 `mad:"4"`
	MTUCap                       MTU   `mad:"4"`
	VLStallCount                 uint8 `mad:"3"`
	HOQLife                      uint8 `mad:"5"`
	OperationalVLs               uint8 `mad:"4"`
	PartitionEnforcementInbound  bool
	PartitionEnforcementOutbound bool
	FilterRawInbound             bool
	FilterRawOutbound            bool
	MKeyViolations               uint16
	PKeyViolations               uint16
	QKeyViolations               uint16
	GUIDCap                      uint8
	ClientReregister             bool
	MulticastPKeyTrapSuppression uint8 `mad:"2"`
	SubnetTimeOut                uint8 `mad:"5"`
	RespTimeValue                uint8 `mad:"5,gap=3"`
	LocalPhyErrors               uint8 `mad:"4"`
	OverrunErrors                uint8 `mad:"4"`
	MaxCreditHint                uint16
	LinkSpeedExtActive2          uint8  `mad:"2,gap=1,nomask"`
	LinkSpeedExtSupported2       uint8  `mad:"2,nomask"`
	LinkSpeedExtEnabled2         uint8  `mad:"3,nomask"`
	LinkRoundTripLatency         uint32 `mad:"24"`
	CapabilityMask2              uint16 `mad:"hex"`
	LinkSpeedExtActive           uint8  `mad:"4"`
	LinkSpeedExtSupported        uint8  `mad:"4"`
	LinkSpeedExtEnabled          uint8  `mad:"5,gap=3"`
}

// MellanoxPortInfo is a vendor's addition to PortInfo, and the only place that tells FDR10 from QDR.
//
//madgen:record size=16 attr=AttrMellanoxPortInfo
type MellanoxPortInfo struct {
	FDR10Supported bool `mad:"gap=63"`
	FDR10Enabled   bool `mad:"gap=31"`
	FDR10Active    bool `mad:"gap=31"`
}

// SwitchInfo is a switch's abilities and settings.
//
//madgen:record size=20 attr=AttrSwitchInfo
type SwitchInfo struct {
	LinearFDBCap                      uint16
	RandomFDBCap                      uint16
	MulticastFDBCap                   uint16
	LinearFDBTop                      LID
	DefaultPort                       uint8
	DefaultMulticastPrimaryPort       uint8
	DefaultMulticastNotPrimaryPort    uint8
	LifeTimeValue                     uint8 `mad:"5"`
	PortStateChange                   bool
	OptimizedSLtoVLMappingProgramming uint8 `mad:"2"`
	LIDsPerPort                       uint16
	PartitionEnforcementCap           uint16
	InboundEnforcementCap             bool
	OutboundEnforcementCap            bool
	FilterRawInboundCap               bool
	FilterRawOutboundCap              bool
	EnhancedPort0                     bool
	MulticastFDBTop                   LID `mad:"gap=11"`
}

// SMInfo describes a subnet manager.
//
//madgen:record size=21 attr=AttrSMInfo
type SMInfo struct {
	GUID     GUID
	SMKey    uint64 `mad:"secret"`
	ActCount uint32
	Priority uint8 `mad:"4"`
	// SMState is 0 for not active, 1 for discovering, 2 for standby and 3 for master.
	SMState uint8 `mad:"4"`
}
