package topology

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

// Read reads the output of ibnetdiscover, whether plain or with --grouping or --full. It also reads the topology files
// of ibsim. The text may be in UTF-8, or in UTF-16 with a byte-order mark, and may have any line ends. The limit is 64
// MiB. Lines that are not part of a topology are listed in the graph's Skipped.
//
// Read returns the graph together with an error that matches [ErrProblems] if the file:
//
//   - has an address that is invalid or used twice;
//   - has a warning from ibnetdiscover;
//   - has no cable;
//   - was written from a graph with Problems.
//
// With any other error the graph is nil. If a single line is at fault, the error is a [*SyntaxError] for errors.As.
func Read(r io.Reader) (*Graph, error) {
	g, err := read(r)
	if err != nil {
		return g, &mad.OpError{Op: "read a topology", Err: err}
	}
	return g, nil
}

func read(r io.Reader) (*Graph, error) {
	p := parser{byID: map[string]*Node{}, lineOfGUID: map[mad.GUID]int{}, sources: map[*Port]*portSource{}, settings: newSettings()}
	skipped, err := eachLine(r, p.parseLine)
	if err != nil {
		return nil, err
	}
	p.Skipped = skipped
	if err := p.cutShort(); err != nil {
		return nil, err
	}
	if err := p.layCables(); err != nil {
		return nil, err
	}
	p.complete()
	// Once a file has one port's line, cutting it short leaves a cable with one end. This is the cut before that line.
	if len(p.Cables) == 0 && len(p.Problems) == 0 {
		p.problem(nil, "the file has no cable; was the input cut short?")
	}
	for _, d := range p.badAddresses() {
		p.Problems = append(p.Problems, Problem{d.Port, &SyntaxError{p.sources[d.Port].line, d.Err}})
	}
	return &p.Graph, p.err()
}

const (
	headerComment  = "# Topology file:"
	problemComment = "# Problem: "
	maxProblems    = 1 << 18
	// maxPorts is three times those of the largest fat tree.
	maxPorts = 1 << 20
)

var (
	nodeLine = regexp.MustCompile(`^(Switch|Ca|Hca|Rt)\s*(\d+)\s*"([^"]+)"\s*(?:#\s*(.*))?$`)
	portLine = regexp.MustCompile(`^\[(\d+)\](?:\[ext \d+\])?\s*(?:\(([[:xdigit:]]+)\))?` +
		`\s*"([^"]+)"\s*(?:\[(\d+)\])?(?:\[ext \d+\])?\s*(?:\([[:xdigit:]]+\))?((?:\s*[a-z]=\w+)*)\s*(?:#\s*(.*))?$`)
	// Grouping by chassis adds these headings.
	heading = regexp.MustCompile(`^(?:Chassis \d+(?: \(guid 0x[[:xdigit:]]+\))?|Hostname: .*|Non-Chassis Nodes)$`)
	// These are ibsim's, and need its console or other files.
	directive = regexp.MustCompile(`^(?:include|module|do)\b|^@`)
	// A line that starts like a port, a node or a setting and is none of them has been damaged, and cannot be skipped.
	recordStart = regexp.MustCompile(`^\[\d+\]\s*(?:["(\[]|$)|^(?:Switch|Ca|Hca|Rt)\s*\d|^(?:` + settingNames + `)\b`)
	// ibnetdiscover prints these on its standard error, where a node does not answer or makes no sense.
	warning = regexp.MustCompile(`^\S+\.c:\d+; |^ib(?:warn|panic): |^\S*ibnetdiscover: iberror: `)

	guidID      = regexp.MustCompile(`^[SHR]-([[:xdigit:]]+)$`)
	port0Words  = regexp.MustCompile(`(?:^|\s)(enhanced|base)\s+port\s+0\b`)
	addressPart = regexp.MustCompile(`(?:^|\s)lid\s+(\d+)(?:\s+lmc\s+(\d+))?`)
	linkPart    = regexp.MustCompile(`(?:^|\s)lid\s+\d+\s+((?:\d+[xX]|\?\?)\S*)`)

	nodeTypes = map[string]mad.NodeType{"Ca": mad.NodeCA, "Hca": mad.NodeCA, "Switch": mad.NodeSwitch, "Rt": mad.NodeRouter}
)

type parser struct {
	Graph
	settings
	byID       map[string]*Node
	lineOfGUID map[mad.GUID]int
	sources    map[*Port]*portSource

	line int
	// printed says that the file starts as ibnetdiscover's own do, and whole that the last node is named as theirs are.
	// That node's lines must then have every part, so that a damaged file is not taken for a looser one.
	printed, whole bool
	badNumber      error // the first on this line
}

// A portSource is what a port's line says of its cable.
type portSource struct {
	line     int
	peerID   string
	peerPort uint8
	link     mad.Link
}

func (p *parser) parseLine(number int, line string) error {
	p.line = number
	if line[0] == '#' {
		p.addComment(line)
		return nil
	}
	if m := portLine.FindStringSubmatch(line); m != nil {
		return p.addPort(m[1], m[2], m[3], m[4], m[5], m[6])
	}
	if m := settingLine.FindStringSubmatch(line); m != nil {
		return p.set(m[1], m[2] == "+", m[3], m[4])
	}
	if m := nodeLine.FindStringSubmatch(line); m != nil {
		return p.addNode(nodeTypes[m[1]], m[2], m[3], m[4])
	}
	switch {
	case heading.MatchString(line):
		return nil
	case directive.MatchString(line):
		return fmt.Errorf("%.120q needs ibsim itself; load the file there, and save what ibnetdiscover prints", line)
	case recordStart.MatchString(line):
		return fmt.Errorf("%.120q is not a whole node, port or ID line, as ibnetdiscover prints them or ibsim reads them", line)
	case warning.MatchString(line) && len(p.Problems) < maxProblems:
		p.problem(nil, "line %d: ibnetdiscover may have missed a node, since it warned: %.200s", number, line)
		return nil
	}
	return skip{fmt.Errorf("%.120q is no part of a topology", line)}
}

func (p *parser) addComment(line string) {
	p.printed = p.printed || strings.HasPrefix(line, headerComment)
	if text, ok := strings.CutPrefix(line, problemComment); ok && p.printed && len(p.Nodes) == 0 && len(p.Problems) < maxProblems {
		p.Problems = append(p.Problems, Problem{Err: errors.New(text)})
	}
}

// number reads digits that may be absent, and notes a value that is too large.
func (p *parser) number(what, digits string, base, bits int) uint64 {
	v, err := strconv.ParseUint(cmp.Or(digits, "0"), base, bits)
	if err != nil && p.badNumber == nil {
		p.badNumber = fmt.Errorf("%s %.40s is not a number that fits in %d bits", what, digits, bits)
	}
	return v
}

func (p *parser) guid(digits string) mad.GUID { return mad.GUID(p.number("GUID", digits, 16, 64)) }

func (p *parser) portNumber(digits string) uint8 { return uint8(p.number("port", digits, 10, 8)) }

// setAddress reads "lid 4 lmc 0", and reports whether text has all of that.
func (p *parser) setAddress(port *Port, text string) bool {
	m := addressPart.FindStringSubmatch(text)
	if m == nil {
		return false
	}
	port.LID, port.LMC = assigned(mad.LID(p.number("LID", m[1], 10, 16))), uint8(p.number("LMC", m[2], 10, 3))
	return m[2] != ""
}

// identify returns the GUID in an ID such as "S-0002c90300a1b2c3", or 0, and one spelling for all IDs of that GUID.
func (p *parser) identify(id string) (mad.GUID, string) {
	m := guidID.FindStringSubmatch(id)
	if m == nil {
		return 0, id
	}
	guid := p.guid(m[1])
	if !p.printed && len(m[1]) < 8 { // a person's "S-1" and "H-1" are two nodes
		return guid, id
	}
	return guid, `"` + guid.String() // no other ID has a quote
}

// splitComment cuts a comment around a quoted name. That is not escaped, so it runs to the last quote.
func splitComment(comment string) (before, name, after string, quoted bool) {
	first, last := strings.Index(comment, `"`), strings.LastIndex(comment, `"`)
	if first == last {
		return comment, "", comment, false
	}
	return comment[:first], comment[first+1 : last], comment[last+1:], true
}

// describe returns the name in the comment of a node's line, and what follows it.
func describe(comment string) (name, rest string, quoted bool) {
	if before, name, after, quoted := splitComment(comment); quoted && before == "" {
		return name, after, true
	}
	end := len(comment)
	for _, part := range []*regexp.Regexp{port0Words, addressPart} {
		if at := part.FindStringIndex(comment); at != nil {
			end = min(end, at[0])
		}
	}
	return strings.TrimSpace(comment[:end]), comment[end:], false
}

func (p *parser) addNode(typ mad.NodeType, ports, id, comment string) error {
	guid, key := p.identify(id)
	name, rest, quoted := describe(comment)
	if key == id && (!quoted || p.lineOfGUID[guid] != 0) {
		guid = 0
	}
	if name == "" && guid == 0 {
		name = id
	}
	p.whole = p.printed && guid != 0
	n := &Node{GUID: guid, Type: typ, Description: name, Name: name, NumPorts: p.portNumber(ports)}
	port0GUID, err := p.apply(n, p.whole)
	hasPort0 := false
	if n.isSwitch() {
		own, words := n.addPort(0), port0Words.FindStringSubmatch(rest)
		own.GUID, n.EnhancedPort0 = cmp.Or(port0GUID, n.GUID), words != nil && words[1] == "enhanced"
		hasPort0 = p.setAddress(own, rest) && words != nil
		p.sources[own] = &portSource{line: p.line}
	}
	switch {
	case p.badNumber != nil || err != nil:
		return cmp.Or(p.badNumber, err)
	case p.lineOfGUID[n.GUID] != 0:
		return fmt.Errorf("node %v was already described on line %d", n.GUID, p.lineOfGUID[n.GUID])
	case p.byID[key] != nil:
		return fmt.Errorf("node %.80q was already described on line %d", id, p.lineOfGUID[p.byID[key].GUID])
	case p.whole && !quoted:
		return damaged("a node's line has its name in quotes, after a #")
	case p.whole && n.isSwitch() && !hasPort0:
		return damaged(`a switch's line ends like "base port 0 lid 1 lmc 0"`)
	case len(p.Nodes) == maxNodes:
		return errors.New("there are more nodes than a subnet has LIDs")
	}
	p.byID[key], p.lineOfGUID[n.GUID], p.Nodes = n, p.line, append(p.Nodes, n)
	return nil
}

func damaged(rule string) error {
	return fmt.Errorf("in ibnetdiscover's output %s; if this file was edited by hand, remove its %q line", rule, headerComment)
}

func (p *parser) addPort(number, guid, peerID, peerPort, options, comment string) error {
	if len(p.Nodes) == 0 || p.pendingLine != 0 {
		return errors.New("this port has no Switch, Ca or Rt line above it")
	}
	n, num := p.Nodes[len(p.Nodes)-1], p.portNumber(number)
	switch {
	case p.badNumber != nil:
		return p.badNumber
	case num == 0 || num > n.NumPorts:
		return fmt.Errorf("port %d does not exist: the node has ports 1 to %d", num, n.NumPorts)
	case len(p.sources) >= maxPorts:
		return fmt.Errorf("there are more than %d ports", maxPorts)
	case n.Port(num) != nil:
		return fmt.Errorf("port %d is listed twice", num)
	}
	port := n.addPort(num)
	source := &portSource{line: p.line, peerPort: p.portNumber(cmp.Or(peerPort, "1"))}
	peerGUID, key := p.identify(peerID)
	source.peerID, p.sources[port] = key, source
	before, _, after, _ := splitComment(comment)
	hasAddress := false
	if !n.isSwitch() {
		port.GUID, hasAddress = cmp.Or(p.guid(guid), n.GUID+mad.GUID(num)), p.setAddress(port, before)
	}
	stated := linkPart.FindStringSubmatch(after)
	var err error
	if stated != nil {
		source.link, err = mad.ParseLink(stated[1])
	} else {
		source.link, err = p.enabledLink(options, after)
	}
	switch whole := p.whole && peerGUID != 0; {
	case p.badNumber != nil || err != nil:
		return cmp.Or(p.badNumber, err)
	case whole && stated == nil:
		return damaged(`a port's line ends like "lid 1 4xHDR"`)
	case whole && !n.isSwitch() && (guid == "" || !hasAddress):
		return damaged("an adapter's port has its own GUID, LID and LMC")
	}
	return nil
}

func (p *parser) cutShort() error {
	switch {
	case p.pendingLine != 0:
		return &SyntaxError{p.pendingLine, errors.New("the input ends before this node's Switch, Ca or Rt line")}
	case len(p.Nodes) == 0:
		return nothingRead("it describes no node", p.Skipped)
	}
	return nil
}

// layCables ties each cable to its far end, which may be described after it.
func (p *parser) layCables() error {
	ports := slices.DeleteFunc(slices.Collect(p.Ports()), func(port *Port) bool { return port.Number == 0 })
	for _, port := range ports {
		if source := p.sources[port]; p.byID[source.peerID] == nil {
			id := strings.TrimPrefix(source.peerID, `"`)
			return &SyntaxError{source.line, fmt.Errorf("node %.80q is never described; was the input cut short?", id)}
		}
	}
	for _, port := range ports {
		source := p.sources[port]
		peer := p.byID[source.peerID]
		far := peer.Port(source.peerPort)
		back := p.sources[far]
		if back == nil || far == port || p.byID[back.peerID] != port.Node || back.peerPort != port.Number {
			return &SyntaxError{source.line, fmt.Errorf("%v leads to port %d of %v, which does not lead back", port, source.peerPort, peer)}
		}
		if port.Cable == nil {
			connect(port, far).Link = lesser(source.link, back.link)
		}
	}
	return nil
}
