package topology

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const settingNames = `vendid|devid|sysimgguid|switchguids?|caguids?|hcaguids?|rtguids?|width|speed|extspeed|pdebug`

var (
	settingLine = regexp.MustCompile(`^(` + settingNames + `)\s*([=+])\s*(\w+)(?:\(([[:xdigit:]]+)\))?\s*(?:#.*)?$`)
	portOption  = regexp.MustCompile(`\b([wse])=(\d\w*)`)

	guidSettings = map[string]mad.NodeType{"switchguid": mad.NodeSwitch, "caguid": mad.NodeCA, "hcaguid": mad.NodeCA, "rtguid": mad.NodeRouter}
)

// settings is what the lines such as "devid=0x1021" have said of the nodes to come.
type settings struct {
	// A node with no GUID gets the next of its type, as in ibsim, and "+" counts from the last that was given.
	nextGUID, baseGUID [mad.NodeRouter + 1]mad.GUID
	// deviceID and enabled hold until they are set again.
	deviceID uint16
	enabled  mad.PortInfo

	// The rest is for the next node alone.
	vendorID                uint32
	systemImage             mad.GUID
	announced, announcedAt0 mad.GUID
	pendingLine             int // the first line about it, or 0
}

func newSettings() settings {
	first := [...]mad.GUID{mad.NodeCA: 0x100000, mad.NodeSwitch: 0x200000, mad.NodeRouter: 0x300000}
	return settings{nextGUID: first, baseGUID: first}
}

func (p *parser) set(key string, relative bool, value, port0GUID string) error {
	number := func(bits int) uint64 { return p.number(key, value, 0, bits) }
	typ, isGUID := guidSettings[strings.TrimSuffix(key, "s")]
	if relative && !isGUID {
		return fmt.Errorf("%s is followed by =", key)
	}
	switch key {
	case "width", "speed", "extspeed":
		enable(&p.enabled, key, uint8(number(5)))
		return p.badNumber
	case "pdebug":
		return nil
	case "vendid":
		p.vendorID = uint32(number(24))
	case "devid":
		p.deviceID = uint16(number(16))
	case "sysimgguid":
		p.systemImage = mad.GUID(number(64))
	default:
		guid := mad.GUID(number(64))
		if relative {
			guid += p.baseGUID[typ]
		} else {
			p.baseGUID[typ] = guid
		}
		p.nextGUID[typ] = guid
		if p.printed && p.announced != 0 {
			return fmt.Errorf("the Switch, Ca or Rt line of node %v is missing above", p.announced)
		}
		if !strings.HasSuffix(key, "s") { // the plural starts a range
			p.announced, p.announcedAt0 = guid, p.guid(port0GUID)
		}
	}
	p.pendingLine = cmp.Or(p.pendingLine, p.line)
	return p.badNumber
}

// apply gives a node what was said of it, and returns the GUID of its port 0 if that was.
func (s *settings) apply(n *Node, strict bool) (port0GUID mad.GUID, err error) {
	if strict && s.announced != 0 && n.GUID != s.announced {
		return 0, fmt.Errorf("this is node %v, but the lines above are about %v", n.GUID, s.announced)
	}
	n.GUID = cmp.Or(s.announced, n.GUID, s.nextGUID[n.Type])
	if n.GUID == 0 {
		return 0, fmt.Errorf("node %v has GUID 0", n)
	}
	s.nextGUID[n.Type] = n.GUID + 1
	if !n.isSwitch() {
		s.nextGUID[n.Type] += mad.GUID(n.NumPorts)
	}
	n.VendorID, n.DeviceID, n.SystemImageGUID, port0GUID = s.vendorID, s.deviceID, s.systemImage, s.announcedAt0
	s.vendorID, s.systemImage, s.announced, s.announcedAt0, s.pendingLine = 0, 0, 0, 0, 0
	return port0GUID, nil
}

// enable sets one of PortInfo's sets of widths or speeds, which ibsim names by a word or by its first letter.
func enable(info *mad.PortInfo, name string, set uint8) {
	switch name[0] {
	case 'w':
		info.LinkWidthEnabled = set
	case 's':
		info.LinkSpeedEnabled = set
	default:
		info.LinkSpeedExtEnabled = set
	}
}

// enabledLink returns the best that the settings and a port's own options, such as "w=2", allow.
func (p *parser) enabledLink(options ...string) (mad.Link, error) {
	info := p.enabled
	for _, m := range portOption.FindAllStringSubmatch(strings.Join(options, " "), -1) {
		enable(&info, m[1], uint8(p.number(m[1]+"=", m[2], 0, 5)))
	}
	return info.BestLink(&info), p.badNumber
}
