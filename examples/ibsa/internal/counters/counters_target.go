package counters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// A target is a node, or one of its ports.
type target struct {
	tool.Address
	port    uint8
	hasPort bool
}

// A selection is an argument of counters.
type selection struct {
	target
	// name, instead of an address, is as it was typed. Only the nodes' names tell whether it is a list or has a port.
	name string
}

// addressList is what can only be meant as addresses, so that a slip in one is not looked for as a name.
var addressList = regexp.MustCompile(`^(?i:[\s,/]*(?:0x\w*|[0-9a-f]*:[0-9a-fx:]*|-?[0-9]+)(?:[\s,/]+|$))+$`)

func parseSelections(args []string) (all []selection, _ error) {
	seen := map[selection]bool{}
	add := func(s selection) {
		if !seen[s] {
			seen[s], all = true, append(all, s)
		}
	}
	for _, arg := range args {
		targets, err := tool.ParseList([]string{arg}, ParseTarget)
		if name := tool.Trim(arg); (err != nil || tool.IsHexWord(name)) && strings.Trim(name, ", ") != "" && !addressList.MatchString(name) {
			add(selection{name: name})
			continue
		} else if err != nil {
			return nil, err
		}
		for _, t := range targets {
			add(selection{target: t})
		}
	}
	return all, nil
}

// ParseTarget reads an address with an optional port number.
func ParseTarget(text string) (t target, err error) {
	node, port, hasPort := strings.Cut(text, "/")
	if !hasPort && strings.Count(text, ":") == 1 && len(text) < len("0x0002c90300a1b2c3:0x0002c9") {
		node, port, hasPort = strings.Cut(text, ":")
	}
	t.Address, err = tool.ParseAddress(node)
	if err != nil || !hasPort {
		return t, err
	}
	t.hasPort = true
	t.port, err = tool.Unsigned[uint8](8)(port)
	if err != nil {
		err = fmt.Errorf("the port of %.64q: %w", text, err)
	}
	return t, err
}

// lookUp adds the ports that an argument stands for. An unknown node is a failure, and no error.
func (c *census) lookUp(ctx context.Context, t selection) error {
	if t.name != "" {
		return c.lookUpName(ctx, t.name)
	}
	node := sa.NodeRecord{LID: t.LID, NodeInfo: mad.NodeInfo{PortGUID: cmp.Or(t.GUID, t.GID.GUID())}}
	var err error = sa.StatusNoRecords
	if node != (sa.NodeRecord{}) { // which would match any
		err = c.client.Get(ctx, &node)
	}
	nodes := []*sa.NodeRecord{&node}
	if errors.Is(err, sa.StatusTooManyRecords) { // a port with planes, or two ports with one address
		err = c.loadNodes(ctx)
		nodes = slices.DeleteFunc(slices.Clone(c.nodes.all), func(n *sa.NodeRecord) bool {
			return n.LID != t.LID && n.NodeInfo.PortGUID != node.NodeInfo.PortGUID
		})
	}
	if errors.Is(err, sa.StatusNoRecords) {
		nodes, err = nil, nil
		if t.GUID != 0 {
			err = c.loadNodes(ctx)
			nodes = c.nodes.byNodeGUID[t.GUID]
		}
	}
	if err != nil {
		return err
	}
	if len(nodes) == 0 {
		c.notFound(fmt.Errorf("the SA knows no port with %v", t.Address))
	}
	c.add(nodes, t.target)
	return nil
}

func (c *census) notFound(err error) {
	c.failures = append(c.failures, tool.NotFound(err, c.port, 0, "ibsa query nodes lists them"))
}

// lookUpName takes text as one name, or else as a name and a port, or else as a list.
func (c *census) lookUpName(ctx context.Context, text string) error {
	candidates := []selection{{name: text}}
	if slash := strings.LastIndex(text, "/"); slash > 0 {
		if port, err := strconv.ParseUint(text[slash+1:], 10, 8); err == nil {
			candidates = append(candidates, selection{target{port: uint8(port), hasPort: true}, tool.Trim(text[:slash])})
		}
	}
	if err := c.loadNodes(ctx); err != nil {
		return err
	}
	for _, t := range candidates {
		if nodes := c.nodes.named(t.name); len(nodes) > 0 {
			c.add(nodes, t.target)
			return nil
		}
	}
	if !strings.Contains(text, ",") {
		c.notFound(fmt.Errorf("the SA knows no node named %.64q", text))
		return nil
	}
	targets, err := parseSelections(slices.DeleteFunc(strings.Split(text, ","), func(item string) bool { return tool.Trim(item) == "" }))
	for _, t := range targets {
		if err == nil {
			err = c.lookUp(ctx, t)
		}
	}
	return err
}

func ownReading(port mad.Port, local mad.PortAttr) reading {
	name := port.Name()
	number, _ := strconv.ParseUint(name[strings.LastIndex(name, ":")+1:], 10, 8) // every port's name ends so
	return reading{PerfTarget: mad.PerfTarget{LID: local.LID, Port: uint8(number), GUID: local.GUID}}
}

// SysfsCounters reads a local port's counters from the kernel.
func SysfsCounters(name string) (mad.Counts, error) {
	ports, err := umad.Ports()
	if i := slices.IndexFunc(ports, func(p umad.PortInfo) bool { return p.Name() == name }); i >= 0 {
		return ports[i].Counters()
	}
	return mad.Counts{}, cmp.Or(err, fmt.Errorf("%s: %w", name, mad.ErrPortGone))
}
