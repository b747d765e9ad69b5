package topology

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// ErrNoNode means that no node has the name, GUID or LID.
var ErrNoNode = errors.New("no such node")

// A nodeRef is a node as a person names it. Exactly one field is set.
type nodeRef struct {
	lid  mad.LID
	guid mad.GUID
	name string
}

// addressLike is what can only be meant as an address, so that a slip in one is not looked for as a name. Hex digits
// without 0x are left out, since hosts have names such as c1 and db01.
var addressLike = regexp.MustCompile(`^(?i:0x[\w:]*|[0-9a-f]*:[0-9a-fx:]*|[0-9]+)$`)

func parseNodeRef(text string) (nodeRef, error) {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
	lid, lidErr := mad.ParseLID(text)
	guid, guidErr := mad.ParseGUID(text)
	gid, gidErr := mad.ParseGID(text)
	const longestLID = len("0x0000ffff")
	isShort := len(text) <= longestLID && !strings.Contains(text, ":")
	switch {
	case text == "":
		return nodeRef{}, errors.New("the node's name is empty")
	case !isShort && guidErr == nil && guid != 0:
		return nodeRef{guid: guid}, nil
	case gidErr == nil && !gid.IsMulticast() && gid.GUID() != 0:
		return nodeRef{guid: gid.GUID()}, nil
	case !addressLike.MatchString(text):
		return nodeRef{name: text}, nil
	case isShort && lidErr != nil:
		return nodeRef{}, lidErr
	case isShort && lid.IsUnicast():
		return nodeRef{lid: lid}, nil
	}
	return nodeRef{}, fmt.Errorf("%.64q names no port: give a name, a LID (3), a GUID (0x0002c90300a1b2c3) or a GID", text)
}

func (r nodeRef) notFound() error {
	switch {
	case r.lid != 0:
		return fmt.Errorf("%w: none has LID %v", ErrNoNode, r.lid)
	case r.guid != 0:
		return fmt.Errorf("%w: none has GUID %v", ErrNoNode, r.guid)
	}
	return fmt.Errorf("%w: none is named %.64q", ErrNoNode, r.name)
}

// Find returns the ports of the node that has a name or an address. For a switch it returns port 0. For an adapter it
// returns each matching port that has a LID of its own. If nothing matches, the error matches ErrNoNode.
//
// node is a LID in decimal or with 0x, a port or node GUID, a GID, or a name. A name is a node's whole Name or
// Description, or else a host's name or a switch's [Node.ShortName]. Case does not matter.
func (g *Graph) Find(node string) ([]*Port, error) {
	ref, err := parseNodeRef(node)
	if err != nil {
		return nil, err
	}
	return g.find(ref)
}

func (g *Graph) find(r nodeRef) (found []*Port, _ error) {
	named := func(names ...string) bool {
		return r.name != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), r.name) })
	}
	for _, matches := range []func(*Port) bool{
		func(p *Port) bool { return p.hasLID(r.lid) || r.guid != 0 && p.GUID == r.guid },
		func(p *Port) bool { return r.guid != 0 && p.Node.GUID == r.guid },
		func(p *Port) bool { return named(p.Node.Name, p.Node.Description, p.Node.String()) },
		func(p *Port) bool {
			return named(firstWord(p.Node.Name)) && p.Node.Host() != "" || named(p.Node.ShortName())
		},
	} {
		for p := range g.Ports() {
			if p.hasOwnAddress() && matches(p) && (len(found) == 0 || !arePlanes(p, found[len(found)-1])) {
				found = append(found, p)
			}
		}
		if len(found) > 0 {
			return found, nil
		}
	}
	return nil, r.notFound()
}

// hasLID takes any of the LIDs that the port's LMC gives it.
func (p *Port) hasLID(lid mad.LID) bool { return p.LID != 0 && lid>>p.LMC == p.LID>>p.LMC }

// A Finder looks nodes up at the SA, without discovering the subnet. Finding a LID or a GUID takes one or two small
// requests. Finding a name reads the table of all nodes, which the Finder then keeps. A Finder is not safe for
// concurrent use.
type Finder struct {
	SA *sa.Client
	// Names replaces the names of nodes, by node GUID.
	Names map[mad.GUID]string

	all *Graph // nil until a look-up needs it
}

// Find is like [Graph.Find]. The ports have their numbers, GUIDs, LIDs and nodes, but no states or cables.
func (f *Finder) Find(ctx context.Context, node string) ([]*Port, error) {
	ref, err := parseNodeRef(node)
	if err != nil {
		return nil, err
	}
	if ref.name == "" {
		g, err := f.nodes(ctx, &sa.NodeRecord{LID: ref.lid, NodeInfo: mad.NodeInfo{PortGUID: ref.guid}})
		switch {
		case err != nil:
			return nil, err
		case len(g.Nodes) > 0:
			return g.Nodes[0].Ports[:1], nil
		case ref.lid != 0:
			return nil, ref.notFound()
		}
		g, err = f.nodes(ctx, &sa.NodeRecord{NodeInfo: mad.NodeInfo{NodeGUID: ref.guid}})
		if err != nil {
			return nil, err
		}
		return g.find(ref)
	}
	if f.all == nil {
		f.all, err = f.nodes(ctx, nil)
		if err != nil {
			return nil, err
		}
	}
	return f.all.find(ref)
}

// nodes returns a graph with no cables, of the NodeRecords that match filter.
func (f *Finder) nodes(ctx context.Context, filter *sa.NodeRecord) (*Graph, error) {
	s := survey{nodes: map[mad.GUID]*Node{}}
	for r, err := range sa.GetTable(ctx, f.SA, filter) {
		if err != nil {
			return nil, err
		}
		_, _ = s.meetRecord(&r) // a malformed record is nobody's node
	}
	s.sortNodes()
	s.Rename(f.Names)
	return &s.Graph, nil
}

// meetRecord returns the port that a NodeRecord is about, which for a switch is port 0.
func (s *survey) meetRecord(r *sa.NodeRecord) (*Port, error) {
	n, _, err := s.meet(&r.NodeInfo)
	if err != nil {
		return nil, err
	}
	n.Description, n.Name = r.NodeDescription, r.NodeDescription
	number := r.NodeInfo.LocalPortNum
	if n.isSwitch() {
		number = 0
	}
	p := n.addPort(number)
	p.GUID, p.LID = r.NodeInfo.PortGUID, assigned(r.LID)
	return p, nil
}
