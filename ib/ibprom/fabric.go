package ibprom

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

var (
	fabricUp       = newMetric("fabric_up", "Whether any of the subnet could be discovered.")
	fabricComplete = newMetric("fabric_complete", "Whether discovery had no problem, and every port's counters were read.")
	fabricProblems = newMetric("fabric_problems", "Silent nodes, duplicate addresses and other gaps in discovery, which ibsa topo lists.")
	fabricHidden   = newMetric("fabric_hidden", "How many of the problems are nodes, ports and cables that a partition hides from this port.")
	fabricUnread   = newMetric("fabric_unread_ports", "Ports whose counters could not be read.")
	fabricNodes    = newMetric("fabric_nodes", "The nodes found.", "type")
	fabricDuration = newMetric("fabric_sweep_duration_seconds", "The time that discovery and reading the counters took.")

	portInfo = newMetric("port_info", "A port of the subnet, and what its cable leads to.", "node_guid", "port",
		"node_name", "node_type", "lid", "link", "peer_node_guid", "peer_port", "peer_node_name")
	portState      = newMetric("port_state", stateHelp, "node_guid", "port")
	portProblem    = newMetric("port_problem", "Present where discovery had a problem, such as silence at the cable's far end.", "node_guid", "port")
	portRate       = newMetric("port_link_bytes_per_second", "The nominal rate of the port's cable.", "node_guid", "port")
	portDegraded   = newMetric("port_link_degraded", "Whether the cable runs narrower or slower than both its ends allow, or is not Active.", "node_guid", "port")
	fabricCounters = newPortCounters("port_", "node_guid", "port")
)

// The waits for a node do not depend on the time limit, so that a longer limit gets past more silent nodes.
const (
	// smpTimeout is what OpenSM waits for a node by default.
	smpTimeout = 200 * time.Millisecond
	// Counters get longer, since an adapter's may come from its host's driver.
	countersTimeout  = 500 * time.Millisecond
	countersAttempts = 3
	nodesAtOnce      = 32
)

// FabricConfig says how a subnet is read.
type FabricConfig struct {
	Config
	// Port is the local port to ask from. The default is the first active port.
	Port string
	// Discovery says how the subnet's ports are found. Its Timeout defaults to 200 ms here.
	Discovery topology.Config
	// Names replaces the names of nodes, by GUID.
	Names map[mad.GUID]string
	// Details adds the causes of receive errors and of discards.
	Details bool
}

// NewFabricCollector exports the state, cable and counters of every port of the subnet. Each scrape reads the whole
// subnet, so run it on only one host. Set promhttp's CoalesceGather, so that concurrent scrapes share one reading.
func NewFabricCollector(ctx context.Context, cfg FabricConfig) prometheus.Collector {
	e := &fabricCollector{cfg.base(), cfg.Port, cfg.Discovery, cfg.Names, cfg.Details}
	return e.collector(ctx, e.collect)
}

type fabricCollector struct {
	base
	port      string
	discovery topology.Config
	names     map[mad.GUID]string
	details   bool
}

func (e *fabricCollector) collect(ctx context.Context, out sink) {
	start := time.Now()
	found, err := e.sweep(ctx, out)
	out.putBool(fabricUp, found)
	out.putBool(fabricComplete, e.log.works("the fabric", err))
	out.put(fabricDuration, time.Since(start).Seconds())
}

// sweep returns the first thing that went wrong, and goes on as far as it can.
func (e *fabricCollector) sweep(ctx context.Context, out sink) (found bool, _ error) {
	port, err := e.host.Open(e.port)
	if err != nil {
		return false, err
	}
	defer port.Close()
	discovering, cancel := context.WithTimeout(ctx, e.timeout*2/3) // so that what is found by then gets its counters
	defer cancel()
	cfg := e.discovery
	cfg.Timeout = cmp.Or(cfg.Timeout, smpTimeout)
	g, err := topology.Discover(discovering, port, cfg)
	if g == nil {
		return false, err
	}
	g.Rename(e.names)
	putGraph(out, g)
	return true, cmp.Or(err, e.putCounters(ctx, out, port, g))
}

func labelsOf(p *topology.Port) []string {
	return []string{p.Node.GUID.String(), strconv.Itoa(int(p.Number))}
}

const aggregationNode = "AggregationNode"

// typeOf keeps SHARP's nodes apart from the hosts' adapters.
func typeOf(n *topology.Node) string {
	if n.IsAggregationNode() {
		return aggregationNode
	}
	return n.Type.String()
}

func putGraph(out sink, g *topology.Graph) {
	nodes := map[string]int{mad.NodeCA.String(): 0, mad.NodeSwitch.String(): 0, mad.NodeRouter.String(): 0, aggregationNode: 0}
	for _, n := range g.Nodes {
		nodes[typeOf(n)]++
	}
	for typ, n := range nodes {
		out.put(fabricNodes, float64(n), typ)
	}
	out.put(fabricProblems, float64(len(g.Problems)))
	troubled, hidden := map[*topology.Port]bool{}, 0
	for _, p := range g.Problems {
		troubled[p.Port] = true
		if errors.Is(p, topology.ErrHidden) {
			hidden++
		}
	}
	out.put(fabricHidden, float64(hidden))
	for p := range g.Ports() {
		if troubled[p] {
			out.put(portProblem, 1, labelsOf(p)...)
		}
		if p.Number != 0 {
			putPort(out, p)
		}
	}
}

func putPort(out sink, p *topology.Port) {
	labels, cable := labelsOf(p), []string{"", "", "", ""}
	if p.State != 0 {
		out.put(portState, float64(p.State), labels...)
	}
	if c := p.Cable; c != nil {
		peer := labelsOf(p.Peer())
		cable = []string{known(c.Link), peer[0], peer[1], p.Peer().Node.Name}
		if c.Link.Gbps() != 0 {
			out.put(portRate, bytesPerSecond(c.Link.Gbps()), labels...)
		}
		if c.Link.Gbps() != 0 && c.Best.Gbps() != 0 || c.Inactive() {
			out.putBool(portDegraded, c.Degraded(), labels...)
		}
	}
	out.put(portInfo, 1, append([]string{labels[0], labels[1], p.Node.Name, typeOf(p.Node), known(p.LID)}, cable...)...)
}

// putCounters includes a switch's ports that are down, whose counters say why. An adapter's cannot be reached then.
func (e *fabricCollector) putCounters(ctx context.Context, out sink, local mad.Port, g *topology.Graph) (first error) {
	var ports []*topology.Port
	var targets []mad.PerfTarget
	for p := range g.Ports() {
		if p.Number != 0 && (p.Node.Type == mad.NodeSwitch || p.Cable != nil || p.State == mad.PortActive) {
			ports, targets = append(ports, p), append(targets, p.PerfTarget())
		}
	}
	perf, err := mad.DialPerf(local, mad.ClientConfig{Window: nodesAtOnce, Attempts: countersAttempts, Timeout: countersTimeout, Fixed: true})
	if err != nil {
		return err
	}
	defer perf.Close()
	next, unread := 0, 0
	for r := range perf.Sweep(ctx, targets, mad.SweepOptions{Details: e.details}) {
		fabricCounters.put(out, r.Counters, r.Err, labelsOf(ports[next])...)
		next++
		if r.Err != nil {
			unread++
		}
		first = cmp.Or(first, r.Err, r.Incomplete)
	}
	out.put(fabricUnread, float64(unread))
	return first
}
