package query

import (
	"context"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A namedLink is a LinkRecord with what the table of nodes says of its ends.
type namedLink struct {
	sa.Record
	ends output.Row
}

func describeLink(rec sa.Record) output.Row {
	if link, ok := rec.(*namedLink); ok {
		return link.ends
	}
	return linkEnds(new(tool.Tool), new(sa.NodeRecord), new(sa.NodeRecord)) // for a filter, which needs the types
}

func linkEnds(t *tool.Tool, from, to *sa.NodeRecord) output.Row {
	return slices.Concat(t.NodeFields("from_", from), t.NodeFields("to_", to))
}

func nameLinks(ctx context.Context, t *tool.Tool, _ mad.Port, client *sa.Client, links []sa.Record) {
	done := t.WaitingFor("the SA's table of nodes")
	nodes, err := tool.NodeTable(ctx, client)
	done()
	if err != nil {
		t.Note("the nodes' names are unknown: %v", err)
	}
	byLID := map[mad.LID]*sa.NodeRecord{}
	for i := range nodes {
		byLID[nodes[i].LID] = &nodes[i]
	}
	for i, rec := range links {
		link := rec.(*sa.LinkRecord)
		links[i] = &namedLink{link, linkEnds(t, byLID[link.FromLID], byLID[link.ToLID])}
	}
}

// A ratedPort is a PortInfoRecord that reads as QDR, with its true speed: QDR, FDR10, or 0 if its node did not tell.
type ratedPort struct {
	*sa.PortInfoRecord
	speed mad.Speed
}

func describePort(rec sa.Record) output.Row {
	rated, ok := rec.(*ratedPort)
	if !ok {
		plain := rec.(*sa.PortInfoRecord)
		rated = &ratedPort{plain, plain.PortInfo.Link().Speed}
	}
	p := &rated.PortInfo
	width, speed := output.Word("unknown"), output.Word(rated.speed.String())
	if lanes := p.Link().Lanes; lanes != 0 {
		width = output.Word(output.Decimal(uint64(lanes)) + "X")
	}
	if p.PortState == mad.PortDown {
		width, speed = "none", "none"
	}
	return output.Row{{"phys_state", output.Word(mad.PhysState(p.PortPhysicalState).String())}, {"width", width}, {"speed", speed}}
}

// ratePorts asks nodes about their ports that read as QDR, since no record tells that from FDR10. The first silence
// ends the asking, so that a subnet with an M_Key does not cost a time-out for each node.
func ratePorts(ctx context.Context, t *tool.Tool, port mad.Port, _ *sa.Client, records []sa.Record) {
	var doubtful []*ratedPort
	for i, rec := range records {
		if r := rec.(*sa.PortInfoRecord); r.PortNum != 0 && r.PortInfo.Link().Speed == mad.QDR {
			rated := &ratedPort{PortInfoRecord: r}
			records[i], doubtful = rated, append(doubtful, rated)
		}
	}
	if len(doubtful) == 0 {
		return
	}
	done := t.WaitingFor("the nodes to tell QDR from FDR10")
	smp, err := t.DialSMP(port)
	if err == nil {
		defer smp.Close()
		err = askForFDR10(ctx, smp, doubtful)
	}
	done()
	if err != nil {
		t.Note("only a node can tell QDR from FDR10, so some speeds are unknown: %v", err)
	}
}

func askForFDR10(ctx context.Context, smp *mad.SMPClient, ports []*ratedPort) error {
	mayHave := map[mad.LID]bool{}
	for _, p := range ports {
		if _, asked := mayHave[p.EndportLID]; !asked {
			node, err := smp.NodeInfo(ctx, p.EndportLID)
			if err != nil {
				return err
			}
			mayHave[p.EndportLID] = node.MayHaveFDR10()
		}
		speed := mad.QDR
		if mayHave[p.EndportLID] {
			info, err := smp.MellanoxPortInfo(ctx, p.EndportLID, p.PortNum)
			if err != nil && !tool.IsRefusal(err) {
				return err
			}
			if info.FDR10Active {
				speed = mad.FDR10
			}
		}
		p.speed = speed
	}
	return nil
}
