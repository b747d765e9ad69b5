package mad

import (
	"iter"
	"math"
	"strconv"
)

// A Counter names one of a port's counters.
type Counter uint8

// The counters, by the specification's names. Data is counted in units of 4 bytes, and PortXmitWait in ticks whose
// length the node chooses.
const (
	PortXmitData Counter = iota
	PortRcvData
	PortXmitPkts
	PortRcvPkts
	PortUnicastXmitPkts
	PortUnicastRcvPkts
	PortMulticastXmitPkts
	PortMulticastRcvPkts

	SymbolErrorCounter
	LinkErrorRecoveryCounter
	LinkDownedCounter
	PortRcvErrors
	PortRcvRemotePhysicalErrors
	PortRcvSwitchRelayErrors
	PortXmitDiscards
	PortXmitConstraintErrors
	PortRcvConstraintErrors
	LocalLinkIntegrityErrors
	ExcessiveBufferOverrunErrors
	VL15Dropped
	PortXmitWait
	QP1Dropped

	// The counters from here on give the causes of receive errors and of discards. Sweep reads them only with
	// SweepOptions.Details.
	PortLocalPhysicalErrors
	PortMalformedPacketErrors
	PortBufferOverrunErrors
	PortDLIDMappingErrors
	PortVLMappingErrors
	PortLoopingErrors
	PortInactiveDiscards
	PortNeighborMTUDiscards
	PortSwLifetimeLimitDiscards
	PortSwHOQLifetimeLimitDiscards

	numCounters = iota
)

var counterNames = [numCounters]string{
	"PortXmitData", "PortRcvData", "PortXmitPkts", "PortRcvPkts", "PortUnicastXmitPkts", "PortUnicastRcvPkts",
	"PortMulticastXmitPkts", "PortMulticastRcvPkts", "SymbolErrorCounter", "LinkErrorRecoveryCounter",
	"LinkDownedCounter", "PortRcvErrors", "PortRcvRemotePhysicalErrors", "PortRcvSwitchRelayErrors",
	"PortXmitDiscards", "PortXmitConstraintErrors", "PortRcvConstraintErrors", "LocalLinkIntegrityErrors",
	"ExcessiveBufferOverrunErrors", "VL15Dropped", "PortXmitWait", "QP1Dropped", "PortLocalPhysicalErrors",
	"PortMalformedPacketErrors", "PortBufferOverrunErrors", "PortDLIDMappingErrors", "PortVLMappingErrors",
	"PortLoopingErrors", "PortInactiveDiscards", "PortNeighborMTUDiscards", "PortSwLifetimeLimitDiscards",
	"PortSwHOQLifetimeLimitDiscards",
}

// String returns the constant's name.
func (c Counter) String() string {
	if c >= numCounters {
		return "Counter(" + strconv.Itoa(int(c)) + ")"
	}
	return counterNames[c]
}

// IsError reports whether c counts errors. It is false for the traffic counters and for PortXmitWait.
func (c Counter) IsError() bool {
	return c >= SymbolErrorCounter && c < numCounters && c != PortXmitWait
}

// A Count is the value of one counter. The zero Count means that the node lacks the counter, or that it was not read.
type Count struct {
	value uint64
	bits  uint8
}

// Value returns the count, and false if there is none. A count that is saturated is a lower bound.
func (c Count) Value() (n uint64, present bool) { return c.value, c.bits != 0 }

// Saturated reports whether the counter has stopped at its largest value. It stays there until it is reset.
func (c Count) Saturated() bool { return c.bits != 0 && c.value == largest(c.bits) }

// Bits returns the width of the counter, or 0 if there is none.
func (c Count) Bits() int { return int(c.bits) }

// String returns the number, with ">" before it if it is saturated, or "-" if there is none.
func (c Count) String() string {
	switch {
	case c.bits == 0:
		return "-"
	case c.Saturated():
		return ">" + strconv.FormatUint(c.value, 10)
	}
	return strconv.FormatUint(c.value, 10)
}

func largest(bits uint8) uint64 { return math.MaxUint64 >> (64 - bits) }

// Counts holds the counters of one port. The zero value has none.
type Counts struct {
	values [numCounters]uint64
	bits   [numCounters]uint8
}

// Get returns one counter.
func (c Counts) Get(counter Counter) Count {
	if counter >= numCounters {
		return Count{}
	}
	return Count{c.values[counter], c.bits[counter]}
}

// Set stores a counter's value and its width in bits. A value that does not fit saturates the counter. A width of 0
// removes the counter.
func (c *Counts) Set(counter Counter, value uint64, bits int) {
	if counter < numCounters {
		width := uint8(min(max(bits, 0), 64))
		c.values[counter], c.bits[counter] = min(value, largest(width)), width
	}
}

// All yields every Counter in order, those that are absent included.
func (c Counts) All() iter.Seq2[Counter, Count] {
	return func(yield func(Counter, Count) bool) {
		for counter := range Counter(numCounters) {
			if !yield(counter, Count{c.values[counter], c.bits[counter]}) {
				return
			}
		}
	}
}
