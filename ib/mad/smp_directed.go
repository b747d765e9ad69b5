package mad

import (
	"context"
	"errors"
	"fmt"
)

// A DirectedClient is like an [SMPClient], but reaches nodes by directed routes. It therefore works on a subnet that no
// SM has configured. It needs QP0, which virtual functions lack. It is safe for concurrent use.
//
// SMPs have no flow control, and a switch drops those that it has no room for. The window applies to each route
// separately, so limit the total number of concurrent calls yourself.
type DirectedClient struct{ getter getter }

// DialDirected returns a client on p. Closing the client leaves p open.
func DialDirected(p Port, cfg SMPConfig) (*DirectedClient, error) {
	g, err := dialGetter(p, ClassDirectedSMP, cfg.MKey, cfg.MAD)
	if err != nil {
		return nil, err
	}
	return &DirectedClient{g}, nil
}

// NodeInfo identifies the node at the end of a route. Its LocalPortNum is the port at which the route arrives.
func (c *DirectedClient) NodeInfo(ctx context.Context, to Route) (info NodeInfo, err error) {
	err = c.get(ctx, "NodeInfo", to, &info, 0)
	return info, err
}

// NodeDescription returns the name of a node. Pass it through Printable before showing it.
func (c *DirectedClient) NodeDescription(ctx context.Context, to Route) (string, error) {
	var description NodeDescription
	err := c.get(ctx, "NodeDescription", to, &description, 0)
	return description.Text, err
}

// PortInfo describes a port of a node. On a switch, port 0 is the management port. On an adapter, port 0 stands for the
// port at which the route arrives.
func (c *DirectedClient) PortInfo(ctx context.Context, to Route, port uint8) (info PortInfo, err error) {
	err = c.get(ctx, "PortInfo", to, &info, port)
	return info, err
}

// MellanoxPortInfo is as for [SMPClient.MellanoxPortInfo].
func (c *DirectedClient) MellanoxPortInfo(ctx context.Context, to Route, port uint8) (info MellanoxPortInfo, err error) {
	err = c.get(ctx, "MellanoxPortInfo", to, &info, port)
	return info, err
}

// SwitchInfo describes a switch.
func (c *DirectedClient) SwitchInfo(ctx context.Context, to Route) (info SwitchInfo, err error) {
	err = c.get(ctx, "SwitchInfo", to, &info, 0)
	return info, err
}

// Close ends the calls under way with ErrClosed.
func (c *DirectedClient) Close() error { return c.getter.client.Close() }

func (c *DirectedClient) get(ctx context.Context, what string, to Route, attr attribute, port uint8) error {
	if port != 0 {
		what = fmt.Sprint(what, " of port ", port)
	}
	return c.getPart(ctx, what, to, attr, uint32(port))
}

// getPart fetches the part of an attribute that the modifier selects.
func (c *DirectedClient) getPart(ctx context.Context, what string, to Route, attr attribute, modifier uint32) error {
	err := to.check()
	if err == nil {
		err = c.getter.exchange(ctx, Request{To: Addr{LID: PermissiveLID}, Method: MethodGet, AttrMod: modifier}, to, attr)
	}
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrTimeout) {
		err = c.explainSilence(err, to)
	}
	return &OpError{Op: fmt.Sprintf("get %s by route %v", what, to), Port: c.getter.port.Name(), Err: err}
}

func (c *DirectedClient) explainSilence(err error, to Route) error {
	if to == (Route{}) {
		return fmt.Errorf("%w from the local adapter; check the M_Key if the subnet uses one, and the kernel's log", err)
	}
	if down := whyNoLink(c.getter.port); down != nil {
		return fmt.Errorf("%w; %w", err, down)
	}
	return fmt.Errorf("%w; check the cables on the way, and the M_Key if the subnet uses one", err)
}
