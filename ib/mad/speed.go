package mad

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Speed is the generation of a link's lanes. A later generation compares as greater, and zero means unknown.
type Speed uint8

// The speeds.
const (
	SDR Speed = iota + 1
	DDR
	QDR
	FDR10
	FDR
	EDR
	HDR
	NDR
	XDR
)

var (
	speedNames = [...]string{SDR: "SDR", DDR: "DDR", QDR: "QDR", FDR10: "FDR10", FDR: "FDR", EDR: "EDR", HDR: "HDR", NDR: "NDR", XDR: "XDR"}
	laneGbps   = [...]float64{SDR: 2.5, DDR: 5, QDR: 10, FDR10: 10, FDR: 14, EDR: 25, HDR: 50, NDR: 100, XDR: 200}
)

// String returns a name such as "NDR", or "unknown".
func (s Speed) String() string {
	if s == 0 || s > XDR {
		return "unknown"
	}
	return speedNames[s]
}

// A Link is the width and speed of a cable. Either is zero where it is unknown.
type Link struct {
	// Lanes is 1, 2, 4, 8 or 12.
	Lanes uint8
	Speed Speed
}

// Gbps returns the link's nominal rate, as the SA gives it, such as 56 for 4xFDR. It returns 0 if the width or the
// speed is unknown.
func (l Link) Gbps() float64 {
	if l.Speed > XDR {
		return 0
	}
	return float64(l.Lanes) * laneGbps[l.Speed]
}

// SlowerThan reports whether l is known to carry less than m.
func (l Link) SlowerThan(m Link) bool {
	if l.Gbps() == 0 {
		return false
	}
	// FDR10 has the rate of QDR, and spends less of it on encoding.
	return l.Gbps() < m.Gbps() || l.Lanes == m.Lanes && l.Speed == QDR && m.Speed == FDR10
}

// The marks that ibnetdiscover prints for what it does not know.
const unknownWidth, unknownSpeed = "??", "???"

// String returns a form such as "4xNDR", with question marks for what is unknown.
func (l Link) String() string {
	width, speed := unknownWidth, unknownSpeed
	if l.Lanes != 0 {
		width = strconv.Itoa(int(l.Lanes)) + "x"
	}
	if l.Speed != 0 && l.Speed <= XDR {
		speed = l.Speed.String()
	}
	return width + speed
}

// ParseLink reads what String returns, in either case and with or without a space, as in "4X HDR".
func ParseLink(text string) (Link, error) {
	var l Link
	text = strings.ToUpper(strings.TrimSpace(text))
	speed, widthUnknown := strings.CutPrefix(text, unknownWidth)
	if !widthUnknown {
		width, rest, _ := strings.Cut(text, "X")
		lanes, err := strconv.ParseUint(width, 10, 8)
		if err != nil || !slices.Contains(widthCodes, uint8(lanes)) {
			return Link{}, fmt.Errorf("the width of %.20q is none of 1x, 2x, 4x, 8x, 12x", text)
		}
		l.Lanes, speed = uint8(lanes), rest
	}
	speed = strings.TrimSpace(speed)
	if i := slices.Index(speedNames[:], speed); i > 0 {
		l.Speed = Speed(i)
	} else if speed != unknownSpeed {
		return Link{}, fmt.Errorf("the speed %.20q is none of %s", speed, strings.Join(speedNames[SDR:], ", "))
	}
	return l, nil
}

// What each bit of PortInfo's fields stands for, from the lowest.
var (
	widthCodes     = []uint8{1, 4, 8, 12, 2}
	speedCodes     = []Speed{SDR, DDR, QDR}
	extSpeedCodes  = []Speed{FDR, EDR, HDR, NDR}
	ext2SpeedCodes = []Speed{XDR}
)

// only returns the one value that code stands for, or 0.
func only[T ~uint8](code uint8, values []T) T {
	for bit, v := range values {
		if code == 1<<bit {
			return v
		}
	}
	return 0
}

// greatest returns the greatest of the values in a set, or 0.
func greatest[T ~uint8](set uint8, values []T) (most T) {
	for bit, v := range values {
		if set&(1<<bit) != 0 {
			most = max(most, v)
		}
	}
	return most
}

// extensions reports which of the later speed fields are valid. A switch gives its capabilities only for port 0, and
// leaves the fields that it lacks zero.
func (r *PortInfo) extensions() (first, second bool) {
	const hasExtSpeeds, hasMask2, hasExtSpeeds2 = 1 << 14, 1 << 15, 1 << 11
	if r.CapabilityMask == 0 {
		return true, true
	}
	first = r.CapabilityMask&hasExtSpeeds != 0
	return first, first && r.CapabilityMask&hasMask2 != 0 && r.CapabilityMask2&hasExtSpeeds2 != 0
}

// Link returns the width and speed at which the port runs, or zero if the port is down. A speed code that this package
// does not know gives an unknown Speed. FDR10 reads as QDR, and only [MellanoxPortInfo] tells them apart.
func (r *PortInfo) Link() Link {
	if r.PortState == PortDown {
		return Link{}
	}
	l := Link{Lanes: only(r.LinkWidthActive, widthCodes)}
	first, second := r.extensions()
	switch {
	case second && r.LinkSpeedExtActive2 != 0:
		l.Speed = only(r.LinkSpeedExtActive2, ext2SpeedCodes)
	case first && r.LinkSpeedExtActive != 0:
		l.Speed = only(r.LinkSpeedExtActive, extSpeedCodes)
	default:
		l.Speed = only(r.LinkSpeedActive, speedCodes)
	}
	return l
}

// BestLink returns the greatest width and speed that both r and far have enabled. far is the port at the other end of
// the cable. A link that runs below its BestLink is degraded.
func (r *PortInfo) BestLink(far *PortInfo) Link {
	near1, near2 := r.enabledExtensions()
	far1, far2 := far.enabledExtensions()
	return Link{
		Lanes: greatest(r.LinkWidthEnabled&far.LinkWidthEnabled, widthCodes),
		Speed: max(
			greatest(r.LinkSpeedEnabled&far.LinkSpeedEnabled, speedCodes),
			greatest(near1&far1, extSpeedCodes),
			greatest(near2&far2, ext2SpeedCodes)),
	}
}

func (r *PortInfo) enabledExtensions() (first, second uint8) {
	const disabled = 30 // a value of its own, and no set of speeds
	hasFirst, hasSecond := r.extensions()
	if hasFirst && r.LinkSpeedExtEnabled != disabled {
		first = r.LinkSpeedExtEnabled
	}
	if hasSecond {
		second = r.LinkSpeedExtEnabled2 & r.LinkSpeedExtSupported2
	}
	return first, second
}

// MayHaveFDR10 reports whether it is safe to ask the node for [MellanoxPortInfo]. It is true for Mellanox hardware,
// including rebranded hardware, and for a simulated node with no vendor. Other vendors may give that attribute another
// meaning.
func (r *NodeInfo) MayHaveFDR10() bool {
	const mellanox, bull = 0x0002c9, 0x00119f
	isConnectX := r.DeviceID >= 0x1003 && r.DeviceID <= 0x101b
	isSwitchX := r.DeviceID >= 0xc738 && r.DeviceID <= 0xc73b
	return r.VendorID == mellanox || r.VendorID == bull || r.VendorID == 0 || isConnectX || isSwitchX
}

// A PhysState is the physical state of a port, as in PortInfo's PortPhysicalState. Zero is unknown.
type PhysState uint8

// These are the physical states. A port with no cable is PhysPolling.
const (
	PhysSleep PhysState = iota + 1
	PhysPolling
	PhysDisabled
	PhysTraining
	PhysLinkUp
	PhysLinkErrorRecovery
	PhysTest
)

// String returns a name such as "LinkUp", or "unknown".
func (s PhysState) String() string {
	if s > PhysTest {
		s = 0
	}
	return [...]string{"unknown", "Sleep", "Polling", "Disabled", "Training", "LinkUp", "LinkErrorRecovery", "PhyTest"}[s]
}
