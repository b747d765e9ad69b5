package sa

import (
	"strconv"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Selector says how the SA is to compare a request's MTU, Rate or PacketLifeTime.
//
// If you set such a value and leave its selector zero, NewRequest, Get, Set, Delete and GetTable ask for Exactly.
// GreaterThan is zero, so to ask for it, also pass a pointer to the selector field.
type Selector uint8

// Best asks for the largest MTU or rate, or the shortest lifetime. The SA then ignores the value.
const (
	GreaterThan Selector = iota
	LessThan
	Exactly
	Best
)

// String returns the constant's name.
func (s Selector) String() string {
	if s > Best {
		return "Selector(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"GreaterThan", "LessThan", "Exactly", "Best"}[s]
}

// An MTU is the wire code for a packet's largest payload.
type MTU = mad.MTU

// The MTUs, by their length in bytes.
const (
	MTU256 MTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// A Rate is the wire code of a speed. The codes are not in order of speed: compare Gbps.
type Rate uint8

// The rates, by their speed in Gb/s. The underscore is a decimal point.
const (
	Rate2_5 Rate = iota + 2
	Rate10
	Rate30
	Rate5
	Rate20
	Rate40
	Rate60
	Rate80
	Rate120
	Rate14
	Rate56
	Rate112
	Rate168
	Rate25
	Rate100
	Rate200
	Rate300
	Rate28
	Rate50
	Rate400
	Rate600
	Rate800
	Rate1200
	Rate1600
)

var rateGbps = [...]float64{
	Rate2_5: 2.5, Rate5: 5, Rate10: 10, Rate14: 14, Rate20: 20, Rate25: 25, Rate28: 28, Rate30: 30, Rate40: 40,
	Rate50: 50, Rate56: 56, Rate60: 60, Rate80: 80, Rate100: 100, Rate112: 112, Rate120: 120, Rate168: 168,
	Rate200: 200, Rate300: 300, Rate400: 400, Rate600: 600, Rate800: 800, Rate1200: 1200, Rate1600: 1600,
}

// Gbps returns the speed in Gb/s, or 0 if r is not a known code.
func (r Rate) Gbps() float64 {
	if int(r) >= len(rateGbps) {
		return 0
	}
	return rateGbps[r]
}

// String returns the speed, such as "100 Gb/s".
func (r Rate) String() string {
	if r != 0 && r.Gbps() == 0 {
		return "Rate(" + strconv.Itoa(int(r)) + ")"
	}
	return strconv.FormatFloat(r.Gbps(), 'f', -1, 64) + " Gb/s"
}
