package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// DefaultTimeout is the default for [Config.Timeout]. It is long enough to resend a few lost requests.
const DefaultTimeout = 5 * time.Second

// Config says what is expected of a host. With the zero value, the host must have an InfiniBand port. Every such port
// must be active, be in the default partition and reach the SA.
type Config struct {
	// Ports is how many ports must be active at Rate. If there are that many, any other ports count as spares, and only
	// their counters are checked. By default every port must be active, but an adapter that has vanished is noticed
	// only through Since.
	Ports int
	// Rate is the lowest acceptable rate of a port in Gb/s, such as 400. By default no rate is required.
	Rate float64
	// PKey, unless zero, is a partition that every port must be in. If its top bit is set, the port must be a full
	// member.
	PKey mad.PKey
	// Peer, if set, is a node that must answer every port. It is asked in the partition PKey, if that is set. Name it
	// as for topology.Graph.Find. Looking up a name reads the SA's table of all nodes, so give a GUID or a LID if you
	// check often.
	Peer string
	// Since, if set, is the Reading of an earlier Report. A port fails if it has counted an error or a link down since
	// then, or if it has vanished. Dropped management packets, and packets that another link had damaged, give only a
	// warning.
	Since *Reading
	// TakeReading puts a Reading in the Report. Setting Since does so too.
	TakeReading bool
	// SkipSA skips the check of the SA, so that an outage of the SM does not make every host fail.
	SkipSA bool

	// Only limits the checks to the named adapters or ports, such as "mlx5_0" or "mlx5_0:1".
	Only []string
	// Timeout is how long to wait for the SA and the peer. The default is [DefaultTimeout].
	Timeout time.Duration
	// SMKey is for an SA that names nodes only to trusted clients.
	SMKey uint64
	// Names replaces the names of nodes, by node GUID, for finding the Peer.
	Names map[mad.GUID]string
	// Host is the machine to check. The default is [umad.ThisHost].
	Host umad.Host
}

// Check compares the host with cfg. It checks all ports at the same time, so it takes at most about cfg.Timeout. It
// returns no error: anything that goes wrong, even the end of ctx, is a failure in the Report.
//
// Check skips Ethernet and Omni-Path ports, ports that manage NVLink switches, and the planes of another port. It also
// skips virtual functions, unless Only names them or the host has no other InfiniBand port, as in a virtual machine.
func Check(ctx context.Context, cfg Config) Report {
	if cfg.Host == nil {
		cfg.Host = umad.ThisHost()
	}
	var report Report
	if cfg.TakeReading || cfg.Since != nil {
		cfg.TakeReading, report.Reading = true, &Reading{Time: time.Now(), Ports: []PortReading{}}
	}
	all, err := cfg.Host.Ports()
	if err != nil {
		report.Results = []Result{check{name: "ports"}.failWith(err, seeKernelLog)}
		return report
	}
	ports := cfg.choosePorts(all)
	count := cfg.countPorts(ports)
	report.Results = append([]Result{count}, cfg.missingPorts(all)...)

	exams := make([]exam, len(ports))
	var running sync.WaitGroup
	peers := new(peerLookups)
	for i, p := range ports {
		exams[i] = exam{cfg: &cfg, port: p, peers: peers}
		running.Go(func() { exams[i].run(ctx, all, cfg.Ports > 0 && count.Status == OK) })
	}
	running.Wait()
	for _, e := range exams {
		report.Results = append(report.Results, e.results...)
		if e.reading != nil {
			report.Reading.Ports = append(report.Reading.Ports, *e.reading)
		}
	}
	return report
}

func isNamed(port, name string) bool {
	name = strings.Replace(strings.TrimSpace(name), "/", ":", 1)
	return port == name || strings.HasPrefix(port, name+":")
}

func (c *Config) allows(port string) bool {
	return len(c.Only) == 0 || slices.ContainsFunc(c.Only, func(name string) bool { return isNamed(port, name) })
}

func (c *Config) covers(p umad.PortInfo) bool {
	return p.LinkLayer == "InfiniBand" && p.PartOf == "" && (!p.ManagesNVLink || len(c.Only) > 0) && c.allows(p.Name())
}

// choosePorts prefers physical ports. Their virtual functions must not make up for a lost adapter in the count, are
// often down while unused, and vanish from the host when a guest takes them.
func (c *Config) choosePorts(all []umad.PortInfo) []umad.PortInfo {
	ports := slices.DeleteFunc(slices.Clone(all), func(p umad.PortInfo) bool { return !c.covers(p) })
	physical := slices.DeleteFunc(slices.Clone(ports), func(p umad.PortInfo) bool { return p.VirtualFunction })
	if len(c.Only) == 0 && len(physical) > 0 {
		return physical
	}
	return ports
}

// counts reports whether a port counts towards Ports.
func (c *Config) counts(p umad.PortInfo) bool {
	return p.State == mad.PortActive && p.Link().Gbps() >= c.Rate
}

func (c *Config) countPorts(ports []umad.PortInfo) Result {
	here, counted := check{name: "ports"}, 0
	for _, p := range ports {
		if c.counts(p) {
			counted++
		}
	}
	finding := fmt.Sprintf("%d of %d active", counted, cmp.Or(c.Ports, len(ports)))
	if c.Rate > 0 {
		finding += fmt.Sprintf(" at %v Gb/s", c.Rate)
	}
	const findAdapters = "see whether lspci lists every adapter, and look in the kernel's log (dmesg)"
	switch {
	case len(ports) == 0:
		return here.result(Fail, "this host shows no InfiniBand port", findAdapters)
	case len(ports) < c.Ports:
		return here.result(Fail, fmt.Sprintf("%s, and this host shows only %d", finding, len(ports)), findAdapters)
	case counted < c.Ports:
		return here.result(Fail, finding, "mend the ports that fail")
	case counted < len(ports) && c.Ports == 0:
		return here.result(Fail, finding, "mend the ports that fail, or say how many are expected if some are spare")
	}
	return here.pass("%s", finding)
}

// missingPorts names the ports that Only or Since speak of, and that the host does not show.
func (c *Config) missingPorts(all []umad.PortInfo) (results []Result) {
	for _, name := range c.Only {
		if !slices.ContainsFunc(all, func(p umad.PortInfo) bool { return isNamed(p.Name(), name) && c.covers(p) }) {
			results = append(results, check{name, "ports"}.result(Fail, "this host shows no such InfiniBand port", seeKernelLog))
		}
	}
	if c.Since == nil {
		return results
	}
	for _, was := range c.Since.Ports {
		if c.allows(was.Name) && !slices.ContainsFunc(all, func(p umad.PortInfo) bool { return p.GUID == was.GUID }) {
			results = append(results, check{was.Name, "ports"}.result(Fail,
				fmt.Sprintf("the port with GUID %v has vanished since the saved reading", was.GUID), seeKernelLog))
		}
	}
	return results
}

// An exam is the checks of one port. It belongs to one goroutine while it runs.
type exam struct {
	cfg     *Config
	port    umad.PortInfo
	peers   *peerLookups // shared by the host's ports
	pkeys   []mad.PKey   // as far as the check "pkey" read them
	results []Result
	reading *PortReading // nil if none was taken
}

func (e *exam) check(name string) check { return check{e.port.Name(), name} }

// add keeps a result. It returns false for a failure, after which the checks that depend on it are left out.
func (e *exam) add(r Result) bool {
	e.results = append(e.results, r)
	return r.Status != Fail
}

// run leaves out the checks whose failure would only repeat an earlier one.
func (e *exam) run(ctx context.Context, all []umad.PortInfo, enoughPorts bool) {
	if enoughPorts && !e.cfg.counts(e.port) {
		e.add(e.check("port-state").skip(fmt.Sprintf("taken for a spare port, since %d others are as expected", e.cfg.Ports)))
		e.counters() // a port that was in use and has gone down is no spare, and its count of link downs shows that
		return
	}
	e.add(PortState(e.port, all))
	isActive := e.port.State == mad.PortActive
	if isActive && e.cfg.Rate > 0 {
		e.add(e.rate())
	}
	inPartition := isActive && e.add(e.partition())
	e.counters()
	if inPartition {
		e.askSubnet(ctx)
	}
}
