package cm

import "github.com/madrigal-ib/madrigal/ib/mad"

// A Path is the primary or the alternate path of a REQ. A REQ with no alternate path has all zeros there.
//
//madgen:record size=44
type Path struct {
	LocalLID    mad.LID
	RemoteLID   mad.LID
	LocalGID    mad.GID
	RemoteGID   mad.GID
	FlowLabel   uint32 `mad:"20"`
	PacketRate  uint8  `mad:"6,gap=6"`
	TClass      uint8
	HopLimit    uint8
	SL          uint8 `mad:"4"`
	SubnetLocal bool
	// LocalACKTimeout, like every time-out in a message, stands for 4.096 µs × 2^n.
	LocalACKTimeout uint8 `mad:"5,gap=3"`
}

// A REQ asks for a connection.
//
//madgen:record size=232 attr=AttrREQ
type REQ struct {
	LocalCommID             uint32 `mad:"hex"`
	VendorID                uint32 `mad:"24,gap=8,hex"`
	ServiceID               uint64 `mad:"hex"`
	LocalCAGUID             mad.GUID
	LocalQKey               uint32 `mad:"gap=32,hex"`
	LocalQPN                uint32 `mad:"24,hex"`
	ResponderResources      uint8
	LocalEECN               uint32 `mad:"24,hex"`
	InitiatorDepth          uint8
	RemoteEECN              uint32        `mad:"24,hex"`
	RemoteCMResponseTimeout uint8         `mad:"5"`
	TransportType           TransportType `mad:"2"`
	EndToEndFlowControl     bool
	StartingPSN             uint32 `mad:"24,hex"`
	LocalCMResponseTimeout  uint8  `mad:"5"`
	RetryCount              uint8  `mad:"3"`
	PKey                    mad.PKey
	MTU                     mad.MTU `mad:"4"`
	RDCExists               bool
	RNRRetryCount           uint8 `mad:"3"`
	MaxCMRetries            uint8 `mad:"4"`
	SRQ                     bool
	// ExtendedTransportType is 1 for XRC.
	ExtendedTransportType uint8 `mad:"3"`
	Primary               Path
	Alternate             Path
	PrivateData           [92]byte
}

// A REP accepts a REQ.
//
//madgen:record size=232 attr=AttrREP
type REP struct {
	LocalCommID         uint32 `mad:"hex"`
	RemoteCommID        uint32 `mad:"hex"`
	LocalQKey           uint32 `mad:"hex"`
	LocalQPN            uint32 `mad:"24,hex"`
	VendorIDHigh        uint8  `mad:"hex"`
	LocalEECN           uint32 `mad:"24,hex"`
	VendorIDMiddle      uint8  `mad:"hex"`
	StartingPSN         uint32 `mad:"24,hex"`
	VendorIDLow         uint8  `mad:"hex"`
	ResponderResources  uint8
	InitiatorDepth      uint8
	TargetACKDelay      uint8 `mad:"5"`
	FailoverAccepted    uint8 `mad:"2"` // 0 is yes
	EndToEndFlowControl bool
	RNRRetryCount       uint8 `mad:"3"`
	SRQ                 bool
	LocalCAGUID         mad.GUID `mad:"gap=4"`
	PrivateData         [196]byte
}

// An RTU (ready to use) answers a REP and completes the connection.
//
//madgen:record size=232 attr=AttrRTU
type RTU struct {
	LocalCommID  uint32 `mad:"hex"`
	RemoteCommID uint32 `mad:"hex"`
	PrivateData  [224]byte
}

// A REJ refuses a REQ or a REP, or withdraws one.
//
//madgen:record size=232 attr=AttrREJ
type REJ struct {
	LocalCommID  uint32 `mad:"hex"`
	RemoteCommID uint32 `mad:"hex"`
	// Rejected is 0 for a REQ, 1 for a REP and 2 for neither.
	Rejected    uint8        `mad:"2"`
	InfoLength  uint8        `mad:"7,gap=6"`
	Reason      RejectReason `mad:"gap=1"`
	Info        [72]byte
	PrivateData [148]byte
}

// An MRA (message receipt acknowledgement) asks for more time to answer.
//
//madgen:record size=232 attr=AttrMRA
type MRA struct {
	LocalCommID  uint32 `mad:"hex"`
	RemoteCommID uint32 `mad:"hex"`
	// Acknowledged is 0 for a REQ, 1 for a REP and 2 for a LAP.
	Acknowledged   uint8     `mad:"2"`
	ServiceTimeout uint8     `mad:"5,gap=6"`
	PrivateData    [222]byte `mad:"gap=3"`
}

// A DREQ ends a connection.
//
//madgen:record size=232 attr=AttrDREQ
type DREQ struct {
	LocalCommID  uint32    `mad:"hex"`
	RemoteCommID uint32    `mad:"hex"`
	RemoteQPN    uint32    `mad:"24,hex"`
	PrivateData  [220]byte `mad:"gap=8"`
}

// A DREP answers a DREQ, even if the DREQ was for an unknown connection.
//
//madgen:record size=232 attr=AttrDREP
type DREP struct {
	LocalCommID  uint32 `mad:"hex"`
	RemoteCommID uint32 `mad:"hex"`
	PrivateData  [224]byte
}

// A LAP (load alternate path) proposes a path for a connection to fail over to.
//
//madgen:record size=232 attr=AttrLAP
type LAP struct {
	LocalCommID             uint32  `mad:"hex"`
	RemoteCommID            uint32  `mad:"hex"`
	RemoteQPN               uint32  `mad:"24,gap=32,hex"`
	RemoteCMResponseTimeout uint8   `mad:"5"`
	LocalLID                mad.LID `mad:"gap=35"`
	RemoteLID               mad.LID
	LocalGID                mad.GID
	RemoteGID               mad.GID
	FlowLabel               uint32 `mad:"20"`
	TClass                  uint8  `mad:"gap=4"`
	HopLimit                uint8
	PacketRate              uint8 `mad:"6,gap=2"`
	SL                      uint8 `mad:"4"`
	SubnetLocal             bool
	LocalACKTimeout         uint8     `mad:"5,gap=3"`
	PrivateData             [168]byte `mad:"gap=3"`
}

// An APR (alternate path response) answers a LAP.
//
//madgen:record size=232 attr=AttrAPR
type APR struct {
	LocalCommID  uint32 `mad:"hex"`
	RemoteCommID uint32 `mad:"hex"`
	InfoLength   uint8
	Status       APRStatus
	Info         [72]byte `mad:"gap=16"`
	PrivateData  [148]byte
}

// A SIDRReq asks which datagram QP serves a service ID.
//
//madgen:record size=232 attr=AttrSIDRReq
type SIDRReq struct {
	RequestID   uint32 `mad:"hex"`
	PKey        mad.PKey
	ServiceID   uint64 `mad:"gap=16,hex"`
	PrivateData [216]byte
}

// A SIDRRep answers a SIDRReq.
//
//madgen:record size=232 attr=AttrSIDRRep
type SIDRRep struct {
	RequestID    uint32 `mad:"hex"`
	Status       SIDRStatus
	InfoLength   uint8
	VendorIDHigh uint16 `mad:"hex"`
	QPN          uint32 `mad:"24,hex"`
	VendorIDLow  uint8  `mad:"hex"`
	ServiceID    uint64 `mad:"hex"`
	QKey         uint32 `mad:"hex"`
	Info         [72]byte
	PrivateData  [136]byte
}
