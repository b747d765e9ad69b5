package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A joiner puts the SA's tables together, by LID. The SA makes each at a different moment, so they may disagree.
type joiner struct {
	*survey
	// byLID has a switch's port 0, an adapter's port, or each of that port's planes.
	byLID map[mad.LID][]*Port
	// reported has the LIDs whose lack of a node is already a problem.
	reported map[mad.LID]bool
	// limited says that the local port is no full member of the default partition. The SA then hides ports from it.
	limited bool
}

func (s *survey) askSA(ctx context.Context, port mad.Port) error {
	client, err := sa.Dial(port, sa.Config{SMKey: s.cfg.SMKey})
	if err != nil {
		return err
	}
	defer client.Close()
	keys, err := port.PKeys()
	if err != nil {
		return err
	}
	j := joiner{survey: s, byLID: map[mad.LID][]*Port{}, reported: map[mad.LID]bool{}, limited: !slices.Contains(keys, mad.DefaultPKey)}
	// The cables are read between the nodes and the ports. An adapter that is in both of those tables was up all the
	// time, so if it lacks a cable, a change of the subnet is not the reason.
	var links []sa.LinkRecord
	err = readTable(ctx, client, j.addNodes)
	if err == nil {
		err = readTable(ctx, client, func(records []sa.LinkRecord) { links = records })
	}
	if err == nil {
		err = readTable(ctx, client, j.addPorts)
	}
	if err == nil {
		j.addLinks(links)
		err = readTable(ctx, client, j.addSwitches)
	}
	switch {
	case err != nil && ctx.Err() == nil:
		return fmt.Errorf("%w; direct discovery needs no SA", err)
	case err != nil:
		return err
	case len(s.Nodes) == 0:
		return errors.New("the SA lists no node, not even this one; direct discovery needs no SA")
	}
	s.layCables()
	j.noteGaps()
	j.askForFDR10(ctx, port)
	s.finish()
	return nil
}

func readTable[R any, P interface {
	*R
	sa.Record
}](ctx context.Context, client *sa.Client, add func([]R)) error {
	var records []R
	for r, err := range sa.GetTable[R, P](ctx, client, nil) {
		if err != nil {
			return err
		}
		records = append(records, r)
	}
	add(records)
	return nil
}

func (j *joiner) addNodes(records []sa.NodeRecord) {
	for _, r := range records {
		node, isNew, err := j.meet(&r.NodeInfo)
		if err != nil {
			j.problem(nil, "the node at LID %v is left out: %w", r.LID, err)
			j.reported[r.LID] = true
			continue
		}
		number := r.NodeInfo.LocalPortNum
		if node.isSwitch() {
			number = 0
		}
		if known := node.Port(number); !isNew && known != nil {
			j.problem(known, "%w: the node at LID %v has the same GUID, and is left out", ErrDuplicate, r.LID)
			j.reported[r.LID] = true
			continue
		}
		node.Description, node.Name = r.NodeDescription, r.NodeDescription
		p := node.addPort(number)
		p.GUID, p.LID = r.NodeInfo.PortGUID, assigned(r.LID)
		for number := 1; node.isSwitch() && number <= int(node.NumPorts); number++ {
			node.addPort(uint8(number)) // also those that the SA will not list
		}
		j.byLID[r.LID] = append(j.byLID[r.LID], p)
	}
}

// port returns the port that the SA means by a LID and a number, or nil.
func (j *joiner) port(lid mad.LID, number uint8) *Port {
	ports := j.byLID[lid]
	if i := slices.IndexFunc(ports, func(p *Port) bool { return p.Number == number }); i >= 0 {
		return ports[i]
	}
	if len(ports) == 0 || number > ports[0].Node.NumPorts {
		return nil
	}
	switch own := ports[0]; {
	case number == 0:
		return own
	case own.Node.isSwitch():
		return own.Node.Port(number)
	case own.Node.Port(number) == nil: // a plane, for which the SA need not keep a NodeRecord
		plane := own.Node.addPort(number)
		plane.GUID, plane.LID = own.GUID, own.LID
		j.byLID[lid] = append(ports, plane)
		return plane
	}
	return nil
}

func (j *joiner) addPorts(records []sa.PortInfoRecord) {
	slices.SortStableFunc(records, func(a, b sa.PortInfoRecord) int { return cmp.Compare(a.PortNum, b.PortNum) })
	for i := range records {
		r := &records[i]
		if p := j.port(r.EndportLID, r.PortNum); p != nil {
			setInfo(p, r.PortInfo)
		} else if j.byLID[r.EndportLID] == nil && r.EndportLID.IsUnicast() && !j.reported[r.EndportLID] {
			j.reported[r.EndportLID] = true
			j.problem(nil, "the SA lists a port with LID %v, but not its node: %w", r.EndportLID, j.whyNoNode())
		}
	}
}

// addLinks leaves it to noteGaps to report a port that has a link and no cable.
func (j *joiner) addLinks(records []sa.LinkRecord) {
	for _, r := range records {
		from, to := j.port(r.FromLID, r.FromPort), j.port(r.ToLID, r.ToPort)
		switch {
		case from == nil || from.Number == 0:
		case to != nil && to.Number != 0:
			from.heard.far = to
		case !hasLink(from):
			j.problem(from, "the SA lists a cable to LID %v, but not that node: %w", r.ToLID, j.whyNoNode())
		}
	}
}

func (j *joiner) addSwitches(records []sa.SwitchInfoRecord) {
	for _, r := range records {
		if p := j.port(r.LID, 0); p != nil && p.Node.isSwitch() {
			p.Node.EnhancedPort0 = r.SwitchInfo.EnhancedPort0
		}
	}
}
