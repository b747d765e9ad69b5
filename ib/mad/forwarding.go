package mad

import (
	"context"
	"fmt"
)

const (
	// AttrLinearForwardingTable is the attribute of ClassSMP that has a block of a switch's unicast routes.
	AttrLinearForwardingTable AttrID = 0x0019
	// NoRoute stands in a forwarding table for a LID whose packets the switch discards.
	NoRoute uint8 = 0xff

	lidsPerBlock = 64
)

// A LinearForwardingTable is one block of a switch's unicast routes. Entries for LIDs above the switch's LinearFDBTop
// mean nothing, since the switch discards such packets.
//
//madgen:record size=64 attr=AttrLinearForwardingTable
type LinearForwardingTable struct {
	// Ports has the port by which packets leave, for each of the block's 64 LIDs. Port 0 is the switch itself.
	Ports [64]uint8
}

// ForwardingBlock returns the number of the block that has the route to l.
func (l LID) ForwardingBlock() uint16 { return uint16(l / lidsPerBlock) }

// Port returns the port for a LID of this block, or NoRoute.
func (r *LinearForwardingTable) Port(to LID) uint8 { return r.Ports[to%lidsPerBlock] }

// LinearForwardingTable returns a block of the routes of the switch at lid.
func (c *SMPClient) LinearForwardingTable(ctx context.Context, lid LID, block uint16) (table LinearForwardingTable, err error) {
	err = c.get(ctx, fmt.Sprint("LinearForwardingTable block ", block), lid, &table, uint32(block))
	return table, err
}

// LinearForwardingTable returns a block of a switch's routes.
func (c *DirectedClient) LinearForwardingTable(ctx context.Context, to Route, block uint16) (table LinearForwardingTable, err error) {
	err = c.getPart(ctx, fmt.Sprint("LinearForwardingTable block ", block), to, &table, uint32(block))
	return table, err
}
