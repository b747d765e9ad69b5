package mad

// The attributes of ClassPerf that have a type here.
const (
	AttrPortCounters           AttrID = 0x0012
	AttrPortRcvErrorDetails    AttrID = 0x0015
	AttrPortXmitDiscardDetails AttrID = 0x0016
	AttrPortCountersExtended   AttrID = 0x001d
)

// PortCounters is a port's error and traffic counters. Each stops at its largest value. Data is counted in units of
// 4 bytes, so a busy link fills those counters within seconds: prefer PortCountersExtended for traffic.
//
// PortXmitWait means something only if the agent's ClassPortInfo has bit 12 of CapabilityMask, and QP1Dropped only if
// it has bit 15.
//
//madgen:record size=44 attr=AttrPortCounters
type PortCounters struct {
	PortSelect                   uint8  `mad:"gap=8"`
	CounterSelect                uint16 `mad:"hex"`
	SymbolErrorCounter           uint16
	LinkErrorRecoveryCounter     uint8
	LinkDownedCounter            uint8
	PortRcvErrors                uint16
	PortRcvRemotePhysicalErrors  uint16
	PortRcvSwitchRelayErrors     uint16
	PortXmitDiscards             uint16
	PortXmitConstraintErrors     uint8
	PortRcvConstraintErrors      uint8
	CounterSelect2               uint8 `mad:"hex"`
	LocalLinkIntegrityErrors     uint8 `mad:"4"`
	ExcessiveBufferOverrunErrors uint8 `mad:"4"`
	QP1Dropped                   uint16
	VL15Dropped                  uint16
	PortXmitData                 uint32
	PortRcvData                  uint32
	PortXmitPkts                 uint32
	PortRcvPkts                  uint32
	PortXmitWait                 uint32
}

// PortCountersExtended is a port's 64-bit counters. Data is counted in units of 4 bytes.
//
// The unicast and multicast counters are valid only if the node's ClassPortInfo has bit 9 of CapabilityMask. The
// counters from SymbolErrorCounter on are valid only if it has bit 1 of CapabilityMask2.
//
//madgen:record size=184 attr=AttrPortCountersExtended
type PortCountersExtended struct {
	PortSelect            uint8  `mad:"gap=8"`
	CounterSelect         uint16 `mad:"hex"`
	CounterSelect2        uint32 `mad:"hex"`
	PortXmitData          uint64
	PortRcvData           uint64
	PortXmitPkts          uint64
	PortRcvPkts           uint64
	PortUnicastXmitPkts   uint64
	PortUnicastRcvPkts    uint64
	PortMulticastXmitPkts uint64
	PortMulticastRcvPkts  uint64

	SymbolErrorCounter           uint64
	LinkErrorRecoveryCounter     uint64
	LinkDownedCounter            uint64
	PortRcvErrors                uint64
	PortRcvRemotePhysicalErrors  uint64
	PortRcvSwitchRelayErrors     uint64
	PortXmitDiscards             uint64
	PortXmitConstraintErrors     uint64
	PortRcvConstraintErrors      uint64
	LocalLinkIntegrityErrors     uint64
	ExcessiveBufferOverrunErrors uint64
	VL15Dropped                  uint64
	PortXmitWait                 uint64
	QP1Dropped                   uint64
}

// PortRcvErrorDetails gives the causes of PortRcvErrors and PortRcvSwitchRelayErrors. Not every node has it.
//
//madgen:record size=16 attr=AttrPortRcvErrorDetails
type PortRcvErrorDetails struct {
	PortSelect                uint8  `mad:"gap=8"`
	CounterSelect             uint16 `mad:"hex"`
	PortLocalPhysicalErrors   uint16
	PortMalformedPacketErrors uint16
	PortBufferOverrunErrors   uint16
	PortDLIDMappingErrors     uint16
	PortVLMappingErrors       uint16
	PortLoopingErrors         uint16
}

// PortXmitDiscardDetails gives the causes of PortXmitDiscards. Not every node has it.
//
//madgen:record size=12 attr=AttrPortXmitDiscardDetails
type PortXmitDiscardDetails struct {
	PortSelect                     uint8  `mad:"gap=8"`
	CounterSelect                  uint16 `mad:"hex"`
	PortInactiveDiscards           uint16
	PortNeighborMTUDiscards        uint16
	PortSwLifetimeLimitDiscards    uint16
	PortSwHOQLifetimeLimitDiscards uint16
}
