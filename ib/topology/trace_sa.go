package topology

import (
	"context"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// An saReader asks the SA for one record at a time.
type saReader struct {
	*survey
	port   mad.Port
	client *sa.Client
	finder Finder
}

func newSAReader(s *survey, port mad.Port) (*saReader, error) {
	client, err := sa.Dial(port, sa.Config{SMKey: s.cfg.SMKey})
	return &saReader{s, port, client, Finder{SA: client, Names: s.cfg.Names}}, err
}

func (r *saReader) close(ctx context.Context) {
	_ = r.client.Close() // it has only asked
	(&joiner{survey: r.survey}).askForFDR10(ctx, r.port)
}

func (r *saReader) find(ctx context.Context, node string) ([]*Port, error) {
	return r.finder.Find(ctx, node)
}

func (r *saReader) start(ctx context.Context, lid mad.LID) (*Port, error) {
	if lid == 0 {
		local, err := r.port.Attr()
		if err == nil {
			err = local.WhyInactive()
		}
		if err != nil {
			return nil, err
		}
		lid = local.LID
	}
	p, err := r.meetLID(ctx, lid)
	if err != nil {
		return nil, err
	}
	if err := r.readPort(ctx, p); err != nil {
		return nil, err
	}
	// A port sends through any of its planes that is up. Only those have records with its LID.
	for number := 1; p.State != mad.PortActive && !p.Node.isSwitch() && number <= int(p.Node.NumPorts); number++ {
		plane := p.Node.addPort(uint8(number))
		plane.GUID, plane.LID = p.GUID, p.LID
		if r.readPort(ctx, plane) == nil && plane.State == mad.PortActive {
			p = plane
		}
	}
	return p, nil
}

// meetLID asks for a table, since an adapter with planes may have a record for each.
func (r *saReader) meetLID(ctx context.Context, lid mad.LID) (*Port, error) {
	for record, err := range sa.GetTable(ctx, r.client, &sa.NodeRecord{LID: lid}) {
		if err != nil {
			return nil, err
		}
		return r.meetRecord(&record)
	}
	return nil, nodeRef{lid: lid}.notFound()
}

// lidOfPort allows for a switch's ports, which get the LID of port 0 only when the trace is complete.
func lidOfPort(p *Port) mad.LID {
	if p.Node.isSwitch() {
		return p.Node.Ports[0].LID
	}
	return p.LID
}

func (r *saReader) route(ctx context.Context, at *Node, to mad.LID) (uint8, error) {
	record := sa.LinearForwardingTableRecord{LID: at.Ports[0].LID, BlockNum: to.ForwardingBlock()}
	err := r.client.Get(ctx, &record, &record.BlockNum)
	if errors.Is(err, sa.StatusNoRecords) { // the table ends before that block
		return mad.NoRoute, nil
	}
	return record.Table.Port(to), err
}

// errNotShown is for a record that the SA lacks though the records before it lead there.
var errNotShown = fmt.Errorf("the SA does not show it, so it is silent or %w; a direct trace asks the nodes", ErrHidden)

func unlessNotShown(err error) error {
	if errors.Is(err, sa.StatusNoRecords) || errors.Is(err, ErrNoNode) {
		return errNotShown
	}
	return err
}

func (r *saReader) readPort(ctx context.Context, p *Port) error {
	record := sa.PortInfoRecord{EndportLID: lidOfPort(p), PortNum: p.Number}
	if err := r.client.Get(ctx, &record, &record.PortNum); err != nil {
		return unlessNotShown(err)
	}
	setInfo(p, record.PortInfo)
	return nil
}

func (r *saReader) cross(ctx context.Context, out *Port) (*Port, error) {
	link := sa.LinkRecord{FromLID: lidOfPort(out), FromPort: out.Number}
	if err := r.client.Get(ctx, &link); err != nil {
		return nil, unlessNotShown(err)
	}
	own, err := r.meetLID(ctx, link.ToLID)
	if err != nil {
		return nil, unlessNotShown(err)
	}
	far := own.Node.addPort(link.ToPort)
	far.GUID, far.LID = own.GUID, own.LID
	return far, readArrival(ctx, r, far)
}
