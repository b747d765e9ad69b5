package testfabric

import (
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// widthBits gives PortInfo's LinkWidth for a number of lanes.
var widthBits = map[uint8]uint8{1: 1, 4: 2, 8: 4, 12: 8, 2: 16}

func validLink(l mad.Link) bool { return widthBits[l.Lanes] != 0 && l.Gbps() != 0 }

func rateOf(l mad.Link) sa.Rate { return fastestRate(int(l.Gbps() * 1000)) }

// findNode takes the GUID of a port or of a device.
func (f *Fabric) findNode(guid mad.GUID) (*node, error) {
	if n := f.byGUID[guid]; n != nil {
		return n, nil
	}
	if i := slices.IndexFunc(f.nodes, func(n *node) bool { return n.device.GUID == guid }); i >= 0 {
		return f.nodes[i], nil
	}
	return nil, fmt.Errorf("no node or port has GUID %v", guid)
}

// findPort returns the node that owns a port. The GUID is its device's, or that of any of the device's ports.
func (f *Fabric) findPort(guid mad.GUID, port uint8) (*node, *Link, error) {
	n, err := f.findNode(guid)
	if err != nil {
		return nil, nil, err
	}
	l := n.device.link(port)
	if l == nil {
		return nil, nil, fmt.Errorf("port %d of %q has no cable", port, n.device.Description)
	}
	return f.owner(n.device, l), l, nil
}

// Degrade makes the cable at a port run at another width or speed, at most those that the topology gives it. Both ends
// keep theirs enabled, and an adapter's paths get the new rate. The link does not go down for it.
func (f *Fabric) Degrade(guid mad.GUID, port uint8, to mad.Link) error {
	near, l, err := f.findPort(guid, port)
	switch {
	case err != nil:
		return err
	case !validLink(to):
		return fmt.Errorf("%v is no width and speed; give both, as in 1xSDR", to)
	case to.Lanes > l.Lanes || to.Speed > l.Speed:
		return fmt.Errorf("%v is wider or faster than the cable, which is %v", to, l.best())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	near.degrade(l.Port, to)
	f.farEnd(l).degrade(l.PeerPort, to)
	return nil
}

func (n *node) degrade(port uint8, to mad.Link) {
	if n.degraded == nil {
		n.degraded = map[uint8]mad.Link{}
	}
	n.degraded[port] = to
	if n.link != nil {
		n.rate = rateOf(to)
	}
}

// running returns the width and speed of one of n's cables.
func (n *node) running(l *Link) mad.Link {
	if link, ok := n.degraded[l.Port]; ok {
		return link
	}
	return l.best()
}

// speedBits returns a speed's bit in each of PortInfo's three fields. The older fields hold the most that they can.
func speedBits(s Speed) (plain, ext, ext2 uint8) {
	plain = 1 << (min(s, QDR) - SDR)
	if s >= FDR {
		ext = 1 << (min(s, NDR) - FDR)
	}
	if s == XDR {
		ext2 = 1
	}
	return plain, ext, ext2
}

func describeLink(info *mad.PortInfo, running, best mad.Link) {
	info.LinkWidthActive = widthBits[running.Lanes]
	info.LinkWidthEnabled = widthBits[best.Lanes] | widthBits[running.Lanes] | widthBits[1]
	info.LinkWidthSupported = info.LinkWidthEnabled
	info.LinkSpeedActive, info.LinkSpeedExtActive, info.LinkSpeedExtActive2 = speedBits(running.Speed)

	upTo := func(bit uint8) uint8 { return max(2*bit, 1) - 1 }
	plain, ext, ext2 := speedBits(best.Speed)
	info.LinkSpeedEnabled, info.LinkSpeedExtEnabled, info.LinkSpeedExtEnabled2 = upTo(plain), upTo(ext), ext2
	info.LinkSpeedSupported, info.LinkSpeedExtSupported, info.LinkSpeedExtSupported2 = upTo(plain), upTo(ext), ext2
}

// announceXDR sets the capabilities that make the fields of XDR valid, on a device that has such a cable.
func announceXDR(info *mad.PortInfo, d *Device) {
	const hasMask2, hasExtendedSpeeds2 = 1 << 15, 1 << 11
	if slices.ContainsFunc(d.Links, func(l Link) bool { return l.Speed == XDR }) {
		info.CapabilityMask |= hasMask2
		info.CapabilityMask2 |= hasExtendedSpeeds2
	}
}

func (f *Fabric) mellanoxPortInfo(n *node, port uint32) (encoder, mad.Status) {
	if port > uint32(n.device.NumPorts) {
		return nil, mad.StatusInvalidField
	}
	l := n.device.link(uint8(port))
	if l == nil {
		return &mad.MellanoxPortInfo{}, 0
	}
	has := l.Speed >= FDR10
	return &mad.MellanoxPortInfo{FDR10Supported: has, FDR10Enabled: has, FDR10Active: f.owner(n.device, l).running(l).Speed == FDR10}, 0
}
