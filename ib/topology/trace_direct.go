package topology

import (
	"context"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A switchReader asks the nodes themselves. It uses directed routes, which still work where the tables are wrong.
type switchReader struct {
	*tracer
	port mad.Port
	smp  *mad.DirectedClient
	// routes has the route by which each node was last reached.
	routes map[*Node]mad.Route
	// subnet is nil until a name or GUID needs it.
	subnet *Graph
}

func newSwitchReader(t *tracer, port mad.Port) (*switchReader, error) {
	smp, err := mad.DialDirected(port, t.smpConfig())
	return &switchReader{tracer: t, port: port, smp: smp, routes: map[*Node]mad.Route{}}, err
}

func (r *switchReader) close(context.Context) { _ = r.smp.Close() } // it has only asked

func (r *switchReader) find(ctx context.Context, node string) (_ []*Port, err error) {
	if r.subnet == nil {
		r.subnet, err = Discover(ctx, r.port, r.cfg)
		if r.subnet == nil || ctx.Err() != nil {
			return nil, err
		}
	}
	ports, err := r.subnet.Find(node)
	if err != nil && len(r.subnet.Problems) > 0 {
		err = fmt.Errorf("%w, but %w; give the node's LID to trace as far as the way goes", err, r.subnet.err())
	}
	return ports, err
}

// start gets to another port by tracing the way there.
func (r *switchReader) start(ctx context.Context, lid mad.LID) (*Port, error) {
	local, err := r.meetAt(ctx, mad.Route{})
	if err != nil || lid == 0 {
		return local, err
	}
	hops, err := r.follow(ctx, local, lid)
	if err != nil {
		return nil, fmt.Errorf("LID %v, where it starts, cannot be reached from here: %w", lid, err)
	}
	if arrival := hops[len(hops)-1].In; arrival != nil {
		return arrival, nil
	}
	return local, nil
}

// meetAt returns the port at which a route arrives.
func (r *switchReader) meetAt(ctx context.Context, route mad.Route) (*Port, error) {
	info, err := r.smp.NodeInfo(ctx, route)
	if err != nil {
		return nil, err
	}
	n, isNew, err := r.meet(&info)
	if err != nil {
		return nil, err
	}
	if isNew {
		n.Description, err = r.smp.NodeDescription(ctx, route)
		n.Name = n.Description
	}
	if err != nil {
		return nil, err
	}
	if isNew || !n.isSwitch() { // an adapter tells only of the port at which it is asked
		r.routes[n] = route
	}
	p := n.addPort(info.LocalPortNum)
	p.GUID = info.PortGUID
	return p, readArrival(ctx, r, p)
}

func (r *switchReader) route(ctx context.Context, at *Node, to mad.LID) (uint8, error) {
	info, err := r.smp.SwitchInfo(ctx, r.routes[at])
	if err != nil || to > info.LinearFDBTop {
		return mad.NoRoute, err
	}
	table, err := r.smp.LinearForwardingTable(ctx, r.routes[at], to.ForwardingBlock())
	return table.Port(to), err
}

func (r *switchReader) readPort(ctx context.Context, p *Port) error {
	info, err := r.smp.PortInfo(ctx, r.routes[p.Node], p.Number)
	if err != nil {
		return err
	}
	setInfo(p, info)
	if mayBeFDR10(p) {
		mellanox, err := r.smp.MellanoxPortInfo(ctx, r.routes[p.Node], p.Number)
		if unlessRefused(err) == nil { // or else the speed is unknown
			p.heard.mellanox = &mellanox
		}
	}
	return nil
}

func (r *switchReader) cross(ctx context.Context, out *Port) (*Port, error) {
	return r.meetAt(ctx, r.routes[out.Node].Then(out.Number))
}
