package testfabric

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

const (
	// MaxTopologyBytes is the longest input that ParseTopology reads.
	MaxTopologyBytes = 64 << 20
	maxLineBytes     = 4096
)

// A SyntaxError is a line of ibnetdiscover's output that cannot be read, or that contradicts another.
type SyntaxError struct {
	Line int // from 1
	Err  error
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *SyntaxError) Unwrap() error { return e.Err }

// A description is not escaped, so it runs to the last quote of its line.
var (
	idLine   = regexp.MustCompile(`^(vendid|devid|sysimgguid|switchguid|caguid|rtguid) *= *0[xX]([[:xdigit:]]+)(?:\(([[:xdigit:]]+)\))?\s*(?:#.*)?$`)
	nodeLine = regexp.MustCompile(`^(Switch|Ca|Rt)\s+(\d+)\s+"[SHR]-([[:xdigit:]]+)"\s*#\s*"(.*)"` +
		`(?:\s+(enhanced|base)\s+port\s+0\s+lid\s+(\d+)\s+lmc\s+(\d+)|\s+\(scp\))?$`)
	portLine = regexp.MustCompile(`^\[(\d+)\](?:\[ext \d+\])?\s*(?:\(([[:xdigit:]]+)\))?` +
		`\s*"[SHR]-([[:xdigit:]]+)"\[(\d+)\](?:\[ext \d+\])?\s*(?:\([[:xdigit:]]+\))?` +
		`\s*#\s*(?:lid\s+(\d+)\s+lmc\s+(\d+)\s+)?".*"\s+lid\s+\d+\s+(\d+)x(\S+)(?:\s+(?:[swv]=\d+|slot \d+|\(scp\)))*$`)
	// Grouping by chassis adds these headings.
	heading = regexp.MustCompile(`^(?:Chassis \d+(?: \(guid 0x[[:xdigit:]]+\))?|Hostname: .*|Non-Chassis Nodes)$`)

	nodeTypes  = map[string]mad.NodeType{"Ca": mad.NodeCA, "Switch": mad.NodeSwitch, "Rt": mad.NodeRouter}
	speedNames = []string{SDR: "SDR", DDR: "DDR", QDR: "QDR", FDR10: "FDR10", FDR: "FDR", EDR: "EDR", HDR: "HDR", NDR: "NDR", XDR: "XDR"}
)

// ParseTopology reads what ibnetdiscover prints by default, or with --grouping or --full. It takes UTF-8, UTF-16 and
// UTF-32, and any kind of line end. An error that one line is to blame for is a *SyntaxError.
func ParseTopology(r io.Reader) (*Topology, error) {
	t, err := parseTopology(r)
	if err != nil {
		return nil, &mad.OpError{Op: "read ibnetdiscover output", Err: err}
	}
	return t, nil
}

func parseTopology(r io.Reader) (*Topology, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxTopologyBytes+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxTopologyBytes {
		return nil, fmt.Errorf("it is longer than %d MiB", MaxTopologyBytes>>20)
	}
	p := parser{byGUID: map[mad.GUID]int{}}
	for line := range textLines(raw) {
		p.line++
		if err := p.parseLine(line); err != nil {
			return nil, &SyntaxError{p.line, err}
		}
	}
	return p.finish()
}

type parser struct {
	topology Topology
	byGUID   map[mad.GUID]int
	sources  []deviceSource // beside topology.Devices
	line     int
	next     Device // what the ID lines have said of the coming node
	nextLine int    // the first of those lines, or 0
	err      error  // the first bad number on this line
}

type deviceSource struct {
	line  int
	links []linkSource
}

type linkSource struct {
	line int
	peer mad.GUID
}

func (p *parser) parseLine(line string) error {
	switch {
	case len(line) > maxLineBytes:
		return fmt.Errorf("it is longer than %d bytes", maxLineBytes)
	case line == "" || line[0] == '#':
		return nil
	}
	if m := portLine.FindStringSubmatch(line); m != nil {
		return p.addLink(m)
	}
	if m := idLine.FindStringSubmatch(line); m != nil {
		return p.addID(m[1], m[2], m[3])
	}
	if m := nodeLine.FindStringSubmatch(line); m != nil {
		return p.addDevice(m)
	}
	if heading.MatchString(line) {
		return nil
	}
	return fmt.Errorf("%.120q is not a whole node, port or ID line, as plain ibnetdiscover prints them", line)
}

// number reads digits that may be absent, and notes a value that is too large.
func (p *parser) number(what, digits string, base, bits int) uint64 {
	v, err := strconv.ParseUint(cmp.Or(digits, "0"), base, bits)
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("%s %.40s does not fit in %d bits", what, digits, bits)
	}
	return v
}

func (p *parser) guid(digits string) mad.GUID { return mad.GUID(p.number("GUID", digits, 16, 64)) }

func (p *parser) port(digits string) uint8 { return uint8(p.number("port", digits, 10, 8)) }

func (p *parser) endpoint(guid mad.GUID, lid, lmc string) Endpoint {
	e := Endpoint{guid, mad.LID(p.number("LID", lid, 10, 16)), uint8(p.number("LMC", lmc, 10, 3))}
	if e.LID == mad.PermissiveLID { // some adapters' LID until an SM sets one
		e.LID = 0
	}
	return e
}

func (p *parser) addID(key, value, portGUID string) error {
	p.nextLine = cmp.Or(p.nextLine, p.line)
	switch d := &p.next; key {
	case "vendid":
		d.VendorID = uint32(p.number(key, value, 16, 24))
	case "devid":
		d.DeviceID = uint16(p.number(key, value, 16, 16))
	case "sysimgguid":
		d.SystemImageGUID = p.guid(value)
	default:
		if d.GUID != 0 {
			return fmt.Errorf("the Switch, Ca or Rt line of node %#016x is missing above", uint64(d.GUID))
		}
		d.GUID, d.Port0.GUID = p.guid(value), p.guid(portGUID)
	}
	return p.err
}

func (p *parser) addDevice(m []string) error {
	kind, ports, guid, description, port0, lid, lmc := m[1], m[2], p.guid(m[3]), m[4], m[5], m[6], m[7]
	d := p.next
	announced := cmp.Or(d.GUID, guid)
	d.Type, d.GUID, d.NumPorts, d.Description = nodeTypes[kind], guid, p.port(ports), description
	if d.Type == mad.NodeSwitch {
		d.Port0, d.EnhancedPort0 = p.endpoint(cmp.Or(d.Port0.GUID, guid), lid, lmc), port0 == "enhanced"
	} else {
		d.Port0 = Endpoint{}
	}
	switch earlier, repeated := p.byGUID[guid]; {
	case p.err != nil:
		return p.err
	case announced != guid:
		return fmt.Errorf("this is node %#016x, but the lines above are about %#016x", uint64(guid), uint64(announced))
	case repeated:
		return fmt.Errorf("node %#016x was already described on line %d", uint64(guid), p.sources[earlier].line)
	case (d.Type == mad.NodeSwitch) != (port0 != ""):
		return errors.New(`a switch's line, and no other, ends like "base port 0 lid 1 lmc 0"`)
	case len(p.sources) >= int(firstMLID):
		return errors.New("there are more nodes than a subnet has LIDs")
	}
	p.byGUID[guid], p.next, p.nextLine = len(p.sources), Device{}, 0
	p.topology.Devices, p.sources = append(p.topology.Devices, d), append(p.sources, deviceSource{line: p.line})
	return nil
}

func (p *parser) addLink(m []string) error {
	port, guid, peer, peerPort, lid, lmc, lanes, speedName := m[1], m[2], p.guid(m[3]), m[4], m[5], m[6], m[7], m[8]
	if len(p.sources) == 0 || p.nextLine != 0 {
		return errors.New("this port has no Switch, Ca or Rt line above it")
	}
	d, source := &p.topology.Devices[len(p.sources)-1], &p.sources[len(p.sources)-1]
	speed := slices.Index(speedNames, speedName)
	l := Link{
		Port: p.port(port), Endpoint: p.endpoint(p.guid(guid), lid, lmc), PeerPort: p.port(peerPort),
		Lanes: uint8(p.number("width", lanes, 10, 8)), Speed: Speed(speed),
	}
	switch isAdapter := d.Type != mad.NodeSwitch; {
	case p.err != nil:
		return p.err
	case speed < 0:
		return fmt.Errorf("the speed %.20q is none of %s", speedName, strings.Join(speedNames, ", "))
	case isAdapter != (guid != "") || isAdapter != (lid != ""):
		return errors.New("an adapter's port, and no switch's, has its own GUID, LID and LMC")
	case d.link(l.Port) != nil:
		return fmt.Errorf("port %d is listed twice", l.Port)
	}
	d.Links, source.links = append(d.Links, l), append(source.links, linkSource{p.line, peer})
	return nil
}

// finish ties each cable to its far end, which may be described after it.
func (p *parser) finish() (*Topology, error) {
	if p.nextLine != 0 {
		return nil, &SyntaxError{p.nextLine, errors.New("the input ends before this node's Switch, Ca or Rt line")}
	}
	devices := p.topology.Devices
	for i, source := range p.sources {
		for j, link := range source.links {
			peer, ok := p.byGUID[link.peer]
			if !ok {
				return nil, &SyntaxError{link.line, fmt.Errorf("node %#016x is never described; was the input cut short?", uint64(link.peer))}
			}
			devices[i].Links[j].Peer = peer
		}
	}
	err := p.topology.validate()
	if err == nil {
		return &p.topology, nil
	}
	var at *topologyError
	if !errors.As(err, &at) {
		return nil, err
	}
	if at.link < 0 {
		return nil, &SyntaxError{p.sources[at.device].line, err}
	}
	return nil, &SyntaxError{p.sources[at.device].links[at.link].line, err}
}
