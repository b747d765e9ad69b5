package mad

// ClassPortInfo says what a class's agent can do, and where its requests and traps should go.
//
//madgen:record size=72 attr=AttrClassPortInfo
type ClassPortInfo struct {
	BaseVersion     uint8
	ClassVersion    uint8
	CapabilityMask  uint16 `mad:"hex"`
	CapabilityMask2 uint32 `mad:"27,hex"`
	// RespTimeValue bounds the time to answer, at 4.096 µs × 2^RespTimeValue.
	RespTimeValue uint8 `mad:"5"`

	RedirectGID  GID
	RedirectTC   uint8
	RedirectSL   uint8  `mad:"4"`
	RedirectFL   uint32 `mad:"20"`
	RedirectLID  LID
	RedirectPKey PKey
	RedirectQP   uint32 `mad:"24,gap=8"`
	RedirectQKey uint32 `mad:"hex"`

	TrapGID  GID
	TrapTC   uint8
	TrapSL   uint8  `mad:"4"`
	TrapFL   uint32 `mad:"20"`
	TrapLID  LID
	TrapPKey PKey
	TrapHL   uint8
	TrapQP   uint32 `mad:"24"`
	TrapQKey uint32 `mad:"hex"`
}

// Mask returns 0, because the SA does not match on this attribute's fields. The method lets sa.Client.Get take a
// ClassPortInfo.
func (r *ClassPortInfo) Mask(...any) (uint64, error) { return 0, nil }
