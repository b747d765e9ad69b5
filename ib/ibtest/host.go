package ibtest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// Host returns a machine that has the given nodes as its ports, for packages health and ibprom. The port of node 3 is
// named "sim3:1".
func (f *Fabric) Host(nodes ...int) umad.Host {
	h := &simulatedHost{sim: f.sim}
	for _, node := range nodes {
		if f.accept(f.checkNode("make a host", node)) {
			h.nodes = append(h.nodes, node)
		}
	}
	slices.Sort(h.nodes)
	h.nodes = slices.Compact(h.nodes)
	return h
}

// SetPlugged removes a node's adapter from its host, as when it falls off the bus, or brings it back.
func (f *Fabric) SetPlugged(node int, plugged bool) {
	switch {
	case !f.accept(f.checkNode("plug or unplug an adapter", node)):
	case plugged:
		f.sim.Plug(node)
	default:
		f.sim.Unplug(node)
	}
}

type simulatedHost struct {
	sim   *testfabric.Fabric
	nodes []int
}

func device(node int) string { return fmt.Sprint("sim", node) }

func (h *simulatedHost) Ports() (ports []umad.PortInfo, _ error) {
	for _, node := range h.nodes {
		s, present := h.sim.Sysfs(node)
		if !present {
			continue
		}
		physState := mad.PhysLinkUp
		if s.State == mad.PortDown {
			physState = mad.PhysPolling
		}
		ports = append(ports, umad.PortInfo{
			Device: device(node), Number: 1, LinkLayer: "InfiniBand", PhysState: physState.String(),
			Rate:     fmt.Sprintf("%v Gb/sec (%dX %v)", s.Link.Gbps(), s.Link.Lanes, s.Link.Speed),
			NodeGUID: s.NodeGUID, GUID: s.GUID, GIDPrefix: s.GIDPrefix, State: s.State, LID: s.LID, LMC: s.LMC, SMLID: s.SMLID,
		})
	}
	return ports, nil
}

// Open takes the names that umad.Open does, and likewise prefers an active port.
func (h *simulatedHost) Open(name string) (mad.Port, error) {
	name = strings.Replace(strings.TrimSpace(name), "/", ":", 1)
	guid, _ := mad.ParseGUID(name)
	ports, _ := h.Ports()
	ports = slices.DeleteFunc(ports, func(p umad.PortInfo) bool {
		return name != "" && name != p.Name() && name != p.Device && guid != p.GUID && guid != p.NodeGUID
	})
	if len(ports) == 0 {
		return nil, &mad.OpError{Op: "open", Port: name, Err: umad.ErrNoPort}
	}
	node, _ := h.nodeOf(slices.MaxFunc(ports, func(a, b umad.PortInfo) int { return cmp.Compare(a.State, b.State) }))
	return h.sim.Port(node), nil
}

func (h *simulatedHost) OpenListed(p umad.PortInfo) (mad.Port, error) { return h.Open(p.Name()) }

func (h *simulatedHost) nodeOf(p umad.PortInfo) (node int, ok bool) {
	i := slices.IndexFunc(h.nodes, func(node int) bool { return device(node) == p.Device })
	if i < 0 {
		return 0, false
	}
	return h.nodes[i], true
}

func (h *simulatedHost) sysfs(p umad.PortInfo) (testfabric.Sysfs, error) {
	if node, ok := h.nodeOf(p); ok {
		if s, present := h.sim.Sysfs(node); present {
			return s, nil
		}
	}
	return testfabric.Sysfs{}, &mad.OpError{Op: "read sysfs", Port: p.Name(), Err: mad.ErrPortGone}
}

// PKeys stops at the last wanted key, as a real host does.
func (h *simulatedHost) PKeys(p umad.PortInfo, wanted ...mad.PKey) ([]mad.PKey, error) {
	s, err := h.sysfs(p)
	end := 0
	for _, key := range wanted {
		i := slices.Index(s.PKeys, key)
		if i < 0 {
			return s.PKeys, err
		}
		end = max(end, i+1)
	}
	return s.PKeys[:cmp.Or(end, len(s.PKeys))], err
}

func (h *simulatedHost) Counters(p umad.PortInfo) (mad.Counts, error) {
	s, err := h.sysfs(p)
	return s.Counters, err
}

// HWCounters gives none, since those count the troubles of connected queue pairs, which are not simulated.
func (h *simulatedHost) HWCounters(p umad.PortInfo) (map[string]uint64, error) {
	_, err := h.sysfs(p)
	return map[string]uint64{}, err
}
