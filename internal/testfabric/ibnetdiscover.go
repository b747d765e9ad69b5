package testfabric

import (
	"cmp"
	"errors"
	"io"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// A SyntaxError is a line of a topology that cannot be read, or that contradicts another.
type SyntaxError = topology.SyntaxError

// ParseTopology reads what topology.Read does. A cable whose width or speed is not given gets that of 4xEDR. An error
// that one line is to blame for, as for an address that is taken twice, is a *SyntaxError.
func ParseTopology(r io.Reader) (*Topology, error) {
	g, err := topology.Read(r)
	if g == nil {
		return nil, err
	}
	t := fromGraph(g)
	err = t.validate()
	for _, problem := range g.Problems {
		if errors.As(problem, new(*SyntaxError)) { // the others say what was left out when the file was written
			err = problem
			break
		}
	}
	if err != nil {
		return nil, &mad.OpError{Op: "read a topology", Err: err}
	}
	return t, nil
}

func fromGraph(g *topology.Graph) *Topology {
	index := map[*topology.Node]int{}
	for i, n := range g.Nodes {
		index[n] = i
	}
	t := &Topology{Skipped: g.Skipped}
	for _, n := range g.Nodes {
		d := Device{
			Type: n.Type, GUID: n.GUID, SystemImageGUID: n.SystemImageGUID, VendorID: n.VendorID, DeviceID: n.DeviceID,
			Description: n.Description, NumPorts: n.NumPorts, EnhancedPort0: n.EnhancedPort0,
		}
		for _, p := range n.Ports {
			address := Endpoint{p.GUID, p.LID, p.LMC}
			if p.Number == 0 {
				d.Port0 = address
				continue
			}
			if n.Type == mad.NodeSwitch {
				address = Endpoint{}
			}
			d.Links = append(d.Links, Link{
				Port: p.Number, Endpoint: address, Peer: index[p.Peer().Node], PeerPort: p.Peer().Number,
				Lanes: cmp.Or(p.Cable.Link.Lanes, 4), Speed: cmp.Or(p.Cable.Link.Speed, EDR),
			})
		}
		t.Devices = append(t.Devices, d)
	}
	return t
}
