package mad

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// A detour reaches a LID by a directed route, for fabrics that do not carry SMPs by LID, as XDR's need not. It finds the
// route by following the switches' forwarding tables.
type detour struct {
	smp *DirectedClient
	// last is the latest route that worked, and nil unless the detour was needed. It is checked before each use, since
	// cables move.
	last atomic.Pointer[Route]
}

// detourAttempts is low because every silent node pays for the detour.
const detourAttempts = 2

func dialDetour(p Port, cfg SMPConfig) (*detour, error) {
	if cfg.MAD.Attempts != 1 {
		cfg.MAD.Attempts = detourAttempts
	}
	smp, err := DialDirected(p, cfg)
	return &detour{smp: smp}, err
}

// get reports whether the node at lid answered. If so, the error is nil or the node's refusal. Otherwise it says where
// the way ends.
func (d *detour) get(ctx context.Context, what string, lid LID, attr attribute, modifier uint32) (answered bool, _ error) {
	route, err := d.find(ctx, lid)
	if err != nil {
		return false, err
	}
	err = d.smp.getPart(ctx, what, route, attr, modifier)
	if err != nil && !errors.As(err, new(Status)) {
		return false, err
	}
	d.last.Store(&route)
	return true, Cause(err)
}

func (d *detour) find(ctx context.Context, lid LID) (Route, error) {
	if last := d.last.Load(); last != nil {
		if there, _ := d.leadsTo(ctx, *last, lid); there { // if not, the search finds out why
			return *last, nil
		}
	}
	var route Route
	for range MaxHops {
		there, err := d.leadsTo(ctx, route, lid)
		if there || err != nil {
			return route, err
		}
		port, err := d.nextPort(ctx, route, lid)
		if err != nil {
			return route, err
		}
		route = route.Then(port)
	}
	return route, errors.New("the switches send that LID round in a loop; see the SM's log")
}

func (d *detour) leadsTo(ctx context.Context, route Route, lid LID) (bool, error) {
	info, err := d.smp.PortInfo(ctx, route, 0)
	return err == nil && lid>>info.LMC == info.LID>>info.LMC, err
}

// nextPort returns the port by which the node at the end of a route sends packets for lid.
func (d *detour) nextPort(ctx context.Context, route Route, lid LID) (uint8, error) {
	node, err := d.smp.NodeInfo(ctx, route)
	switch {
	case err != nil:
		return 0, err
	case node.NodeType != NodeSwitch && route == Route{}:
		return node.LocalPortNum, nil
	case node.NodeType != NodeSwitch:
		return 0, fmt.Errorf("its route, %v, ends at port %v, which has another LID; check the LID", route, node.PortGUID)
	}
	table, err := d.smp.LinearForwardingTable(ctx, route, lid.ForwardingBlock())
	port := table.Port(lid)
	switch {
	case err != nil && !errors.Is(err, StatusInvalidField): // which is the answer for a block beyond the table
		return 0, err
	case err != nil || port == 0 || port > node.NumPorts:
		return 0, fmt.Errorf("switch %v, at route %v, has no route to that LID; check the LID", node.NodeGUID, route)
	}
	return port, nil
}
