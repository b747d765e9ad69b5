package ibprom

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

const stateHelp = "The port's state: 1 is Down, 2 Init, 3 Armed and 4 Active."

var (
	hostPortsUp    = newMetric("host_ports_up", "Whether this host's ports could be listed.")
	hostPortInfo   = newMetric("host_port_info", "An InfiniBand port of this host.", "port", "port_guid", "node_guid", "firmware")
	hostPortState  = newMetric("host_port_state", stateHelp, "port")
	hostPortUsable = newMetric("host_port_usable", "Whether the exporter may open the port.", "port")
	hostPortRate   = newMetric("host_port_link_bytes_per_second", "The nominal rate of the port's link, while it has one.", "port")
	hostHWCounters = newMetric("host_port_hw_events_total", "A counter of the port's driver, from hw_counters in sysfs.", "port", "counter")
	hostCounters   = newPortCounters("host_port_", "port")

	hostPlaneState    = newMetric("host_plane_state", stateHelp, "port", "plane")
	hostPlaneRate     = newMetric("host_plane_link_bytes_per_second", "The nominal rate of one plane of a port, while it has a link.", "port", "plane")
	hostPlaneCounters = newPortCounters("host_plane_", "port", "plane")
)

// NewHostCollector exports the state, rate and counters of the host's InfiniBand ports. It needs no privilege.
func NewHostCollector(ctx context.Context, cfg Config) prometheus.Collector {
	e := hostCollector{cfg.base()}
	return e.collector(ctx, e.collect)
}

type hostCollector struct{ base }

func (e hostCollector) collect(_ context.Context, out sink) {
	ports, err := e.ports()
	out.putBool(hostPortsUp, e.log.works("listing ports", err))
	for _, p := range ports {
		if p.PartOf == "" {
			e.collectPort(out, p)
		} else {
			e.collectPlane(out, p)
		}
	}
}

// ports returns the host's ports that are to be exported.
func (b base) ports() ([]umad.PortInfo, error) {
	ports, err := b.host.Ports()
	return slices.DeleteFunc(ports, func(p umad.PortInfo) bool {
		isIn := func(names []string) bool { return slices.Contains(names, p.Device) || slices.Contains(names, p.Name()) }
		return p.LinkLayer != "InfiniBand" || isIn(b.exclude) || p.ManagesNVLink && !isIn(b.include)
	}), err
}

func (e hostCollector) collectPort(out sink, p umad.PortInfo) {
	name := p.Name()
	out.put(hostPortInfo, 1, name, known(p.GUID), known(p.NodeGUID), p.Firmware)
	out.putBool(hostPortUsable, e.log.works("using "+name, p.Problem), name)
	if p.State != 0 {
		out.put(hostPortState, float64(p.State), name)
	}
	putRate(out, hostPortRate, p, name)
	counts, err := e.host.Counters(p)
	e.log.works("the counters of "+name, err)
	hostCounters.put(out, counts, err, name)
	driverCounts, err := e.host.HWCounters(p)
	e.log.works("the hw_counters of "+name, err)
	for counter, n := range driverCounts {
		out.put(hostHWCounters, float64(n), name, counter)
	}
}

// collectPlane leaves out the traffic, which the whole port's counters already have. A sum would count it twice.
func (e hostCollector) collectPlane(out sink, p umad.PortInfo) {
	labels := []string{p.PartOf, p.Name()}
	if p.State != 0 {
		out.put(hostPlaneState, float64(p.State), labels...)
	}
	putRate(out, hostPlaneRate, p, labels...)
	counts, err := e.host.Counters(p)
	e.log.works("the counters of "+p.Name(), err)
	for counter := range counts.All() {
		if isTraffic(counter) {
			counts.Set(counter, 0, 0)
		}
	}
	hostPlaneCounters.put(out, counts, err, labels...)
}

// putRate gives none for a port that is down, for which the kernel has a default or the last rate.
func putRate(out sink, m metric, p umad.PortInfo, labels ...string) {
	number, _, _ := strings.Cut(p.Rate, " Gb/sec")
	if gbps, err := strconv.ParseFloat(number, 64); err == nil && gbps > 0 && p.State > mad.PortDown {
		out.put(m, bytesPerSecond(gbps), labels...)
	}
}

// known returns the empty label, which Prometheus drops, for a zero that stands for "unknown".
func known[T interface {
	comparable
	String() string
}](value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return value.String()
}
