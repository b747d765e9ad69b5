package ibprom

import (
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// counterNames are the metrics' names, between the prefix and _total.
var counterNames = map[mad.Counter]string{
	mad.PortXmitData:          "transmit_bytes",
	mad.PortRcvData:           "receive_bytes",
	mad.PortXmitPkts:          "transmit_packets",
	mad.PortRcvPkts:           "receive_packets",
	mad.PortUnicastXmitPkts:   "unicast_transmit_packets",
	mad.PortUnicastRcvPkts:    "unicast_receive_packets",
	mad.PortMulticastXmitPkts: "multicast_transmit_packets",
	mad.PortMulticastRcvPkts:  "multicast_receive_packets",

	mad.SymbolErrorCounter:           "symbol_errors",
	mad.LinkErrorRecoveryCounter:     "link_error_recoveries",
	mad.LinkDownedCounter:            "link_downs",
	mad.PortRcvErrors:                "receive_errors",
	mad.PortRcvRemotePhysicalErrors:  "receive_remote_physical_errors",
	mad.PortRcvSwitchRelayErrors:     "receive_switch_relay_errors",
	mad.PortXmitDiscards:             "transmit_discards",
	mad.PortXmitConstraintErrors:     "transmit_constraint_errors",
	mad.PortRcvConstraintErrors:      "receive_constraint_errors",
	mad.LocalLinkIntegrityErrors:     "local_link_integrity_errors",
	mad.ExcessiveBufferOverrunErrors: "excessive_buffer_overruns",
	mad.VL15Dropped:                  "vl15_drops",
	mad.PortXmitWait:                 "transmit_wait_ticks",
	mad.QP1Dropped:                   "qp1_drops",

	mad.PortLocalPhysicalErrors:        "receive_local_physical_errors",
	mad.PortMalformedPacketErrors:      "receive_malformed_packets",
	mad.PortBufferOverrunErrors:        "receive_buffer_overruns",
	mad.PortDLIDMappingErrors:          "receive_dlid_mapping_errors",
	mad.PortVLMappingErrors:            "receive_vl_mapping_errors",
	mad.PortLoopingErrors:              "receive_looping_errors",
	mad.PortInactiveDiscards:           "transmit_inactive_discards",
	mad.PortNeighborMTUDiscards:        "transmit_neighbor_mtu_discards",
	mad.PortSwLifetimeLimitDiscards:    "transmit_switch_lifetime_discards",
	mad.PortSwHOQLifetimeLimitDiscards: "transmit_head_of_queue_discards",
}

// portCounters are the metrics of a port's counters, under one prefix.
type portCounters struct {
	values        map[mad.Counter]metric
	up, saturated metric
}

func newPortCounters(prefix string, labels ...string) portCounters {
	m := portCounters{
		values: map[mad.Counter]metric{},
		up:     newMetric(prefix+"counters_up", "Whether the port's counters could be read.", labels...),
		saturated: newMetric(prefix+"saturated", "A counter that has stopped at its largest value. Its own series is absent until it is reset.",
			slices.Concat(labels, []string{"counter"})...),
	}
	for counter, name := range counterNames {
		help := "From the port's " + counter.String() + "."
		if isTraffic(counter) {
			help += " An mlx5 adapter counts one PCI function's traffic, without that of its virtual functions."
		}
		m.values[counter] = newMetric(prefix+name+"_total", help, labels...)
	}
	return m
}

func isTraffic(c mad.Counter) bool { return c <= mad.PortMulticastRcvPkts }

// put leaves out a counter that has stopped, since a flat line would say that nothing happens.
func (m portCounters) put(out sink, counts mad.Counts, err error, labels ...string) {
	out.putBool(m.up, err == nil, labels...)
	for counter, count := range counts.All() {
		n, present := count.Value()
		switch {
		case !present:
		case count.Saturated():
			out.put(m.saturated, 1, slices.Concat(labels, []string{counterNames[counter]})...)
		case counter == mad.PortXmitData || counter == mad.PortRcvData:
			out.put(m.values[counter], 4*float64(n), labels...)
		default:
			out.put(m.values[counter], float64(n), labels...)
		}
	}
}
