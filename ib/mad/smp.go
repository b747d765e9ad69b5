package mad

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
)

// dataOffset is where the attribute starts, after the MAD header, both in an SMP and in ClassPerf.
const dataOffset = 64 - HeaderSize

// An attribute is a record that Get can fetch.
type attribute interface {
	Attr() AttrID
	Encode(b []byte) error
	Decode(b []byte) error
}

// A getter fetches attributes from the agents that every port has.
type getter struct {
	client *Client
	port   Port
	key    uint64 // what follows the MAD header: the M_Key of an SMP
}

func dialGetter(p Port, class Class, key uint64, cfg ClientConfig) (getter, error) {
	c, err := Dial(p, Agent{Class: class, ClassVersion: 1}, cfg)
	return getter{client: c, port: p, key: key}, err
}

// ask sends attr to a LID and replaces it with the answer. After an error attr is as it was.
func (g *getter) ask(ctx context.Context, req Request, attr attribute) error {
	if !req.To.LID.IsUnicast() {
		return errors.New("that is not a port's LID: those run from 1 to 0xbfff")
	}
	return g.exchange(ctx, req, Route{}, attr)
}

// A scratch has room for a request's data and for its reply. Discovery and sweeps make millions.
type scratch struct {
	data  [Size - HeaderSize]byte
	reply Reply
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// exchange sends attr, with the key, and replaces it with the answer. The route is for a request to PermissiveLID.
func (g *getter) exchange(ctx context.Context, req Request, route Route, attr attribute) error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	clear(s.data[:])
	req.Attr, req.Data = attr.Attr(), s.data[:]
	binary.BigEndian.PutUint64(req.Data, g.key)
	if req.To.LID == PermissiveLID {
		route.put(&req)
	}
	if err := attr.Encode(req.Data[dataOffset:]); err != nil {
		return err
	}
	if err := g.client.Do(ctx, &req, &s.reply); err != nil {
		return Cause(err)
	}
	return attr.Decode(s.reply.Data[min(dataOffset, len(s.reply.Data)):])
}

// SMPConfig holds the settings of an SMPClient or a DirectedClient.
type SMPConfig struct {
	// MKey is the M_Key of the ports to be asked. The default of 0 suits a subnet whose SM has set none.
	MKey uint64
	// MAD sets the window, the retries and the time-outs. [ClientConfig] gives the defaults.
	MAD ClientConfig
}

// An SMPClient reads attributes from the nodes themselves, with LID-routed subnet management packets (SMPs). It needs
// no SA, but it needs QP0, which virtual functions lack. It is safe for concurrent use.
//
// An XDR fabric may drop LID-routed SMPs. So when a request goes unanswered, the client follows the switches'
// forwarding tables to the LID, and asks again by a directed route. Once that has worked, it tries directed routes
// first.
type SMPClient struct {
	getter getter
	detour *detour
}

// DialSMP returns a client on p. Closing the client leaves p open.
func DialSMP(p Port, cfg SMPConfig) (*SMPClient, error) {
	g, err := dialGetter(p, ClassSMP, cfg.MKey, cfg.MAD)
	if err != nil {
		return nil, err
	}
	d, err := dialDetour(p, cfg)
	if err != nil {
		return nil, errors.Join(err, g.client.Close())
	}
	return &SMPClient{g, d}, nil
}

// NodeInfo identifies the node at lid.
func (c *SMPClient) NodeInfo(ctx context.Context, lid LID) (info NodeInfo, err error) {
	err = c.get(ctx, "NodeInfo", lid, &info, 0)
	return info, err
}

// NodeDescription returns the name of the node at lid. Pass it through Printable before showing it.
func (c *SMPClient) NodeDescription(ctx context.Context, lid LID) (string, error) {
	var description NodeDescription
	err := c.get(ctx, "NodeDescription", lid, &description, 0)
	return description.Text, err
}

// PortInfo describes a port of the node at lid. Port 0 stands for the port that has the LID, which on a switch is the
// management port.
func (c *SMPClient) PortInfo(ctx context.Context, lid LID, port uint8) (info PortInfo, err error) {
	err = c.get(ctx, fmt.Sprint("PortInfo of port ", port), lid, &info, uint32(port))
	return info, err
}

// MellanoxPortInfo tells whether a port that reads as QDR runs at FDR10. Ask only nodes for which
// [NodeInfo.MayHaveFDR10] is true. A node that refuses with a Status has no FDR10.
func (c *SMPClient) MellanoxPortInfo(ctx context.Context, lid LID, port uint8) (info MellanoxPortInfo, err error) {
	err = c.get(ctx, fmt.Sprint("MellanoxPortInfo of port ", port), lid, &info, uint32(port))
	return info, err
}

// SwitchInfo describes the switch at lid.
func (c *SMPClient) SwitchInfo(ctx context.Context, lid LID) (info SwitchInfo, err error) {
	err = c.get(ctx, "SwitchInfo", lid, &info, 0)
	return info, err
}

// Close ends the calls under way with ErrClosed.
func (c *SMPClient) Close() error { return errors.Join(c.getter.client.Close(), c.detour.smp.Close()) }

func (c *SMPClient) get(ctx context.Context, what string, lid LID, attr attribute, modifier uint32) error {
	if err := c.reach(ctx, what, lid, attr, modifier); err != nil {
		return &OpError{Op: fmt.Sprintf("get %s from LID %v", what, lid), Port: c.getter.port.Name(), Err: err}
	}
	return nil
}

// reach sends once by LID, then takes the detour, and then spends the remaining attempts on the LID. The detour alone
// would not do, since a switch on the way may want another M_Key.
func (c *SMPClient) reach(ctx context.Context, what string, lid LID, attr attribute, modifier uint32) (err error) {
	req, attempts := Request{To: Addr{LID: lid}, Method: MethodGet, AttrMod: modifier}, c.getter.client.cfg.Attempts
	triedFirst := c.detour.last.Load() == nil || !lid.IsUnicast()
	if triedFirst {
		req.Attempts = 1
		err = c.getter.ask(ctx, req, attr)
		if !errors.Is(err, ErrTimeout) {
			return err
		}
		req.Attempts = max(attempts-1, 0)
	}
	if down := whyNoLink(c.getter.port); down != nil {
		return fmt.Errorf("%w; %w", ErrTimeout, down)
	}
	answered, detourErr := c.detour.get(ctx, what, lid, attr, modifier)
	if answered {
		return detourErr
	}
	if !triedFirst || attempts != 1 {
		err = c.getter.ask(ctx, req, attr)
	}
	if !errors.Is(err, ErrTimeout) {
		return err
	}
	if local, attrErr := c.getter.port.Attr(); attrErr == nil && local.WhyInactive() != nil {
		return fmt.Errorf("%w; %w", err, local.WhyInactive())
	}
	return fmt.Errorf("%w, and no directed route leads there either: %v", err, detourErr) //nolint:errorlint // a switch's refusal is not the node's
}
