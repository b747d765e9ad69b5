package testfabric

import (
	"cmp"

	"github.com/madrigal-ib/madrigal/ib/sa"
)

// portMTU is every simulated port's.
const portMTU = sa.MTU4096

// widthBits gives PortInfo's LinkWidth for a number of lanes.
var widthBits = map[uint8]uint8{1: 1, 4: 2, 8: 4, 12: 8, 2: 16}

// laneMbps is the signalling rate by which the SA names a lane.
var laneMbps = [...]int{
	SDR: 2500, DDR: 5000, QDR: 10000, FDR10: 10000, FDR: 14000, EDR: 25000, HDR: 50000, NDR: 100000, XDR: 200000,
}

// mbps is 0 for a code that is no rate.
func mbps(r sa.Rate) int { return int(r.Gbps() * 1000) }

// fastestRate returns the best rate of at most limit Mb/s, or 0.
func fastestRate(limit int) (best sa.Rate) {
	for r := sa.Rate2_5; r <= sa.Rate1200; r++ {
		if mbps(r) <= limit && mbps(r) > mbps(best) {
			best = r
		}
	}
	return best
}

// selects reports whether a request's selector and value accept have.
func selects(sel sa.Selector, asked, have int) bool {
	switch order := cmp.Compare(have, asked); sel {
	case sa.GreaterThan:
		return order > 0
	case sa.LessThan:
		return order < 0
	case sa.Exactly:
		return order == 0
	default:
		return true
	}
}

// choose returns the highest value, up to most, that a selector and value accept, or 0.
func choose(sel sa.Selector, asked, most int) int {
	switch {
	case selects(sel, asked, most):
		return most
	case sel == sa.LessThan:
		return max(asked-1, 0)
	case sel == sa.Exactly && asked < most:
		return asked
	}
	return 0
}
