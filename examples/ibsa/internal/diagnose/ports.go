package diagnose

import (
	"context"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// ListPorts is ibsa ports.
func ListPorts(_ context.Context, t *tool.Tool) error {
	ports, err := t.NamedPorts()
	if err != nil {
		return err
	}
	var rows []output.Row
	for _, p := range ports {
		rows = append(rows, output.Row{
			{"port", p.Name()}, {"state", p.State}, {"phys_state", p.PhysState}, {"link_layer", p.LinkLayer}, {"link_rate", linkRate(p)},
			{"lid", p.LID}, {"lmc", p.LMC}, {"sm_lid", p.SMLID}, {"sm_sl", p.SMSL},
			{"guid", p.GUID}, {"gid", mad.MakeGID(p.GIDPrefix, p.GUID)}, {"node_guid", p.NodeGUID},
			{"firmware", p.Firmware}, {"device", output.OrNil(p.DevicePath)}, {"error", p.Problem}, {"manages_nvlink", p.ManagesNVLink},
		})
	}
	t.Out.List(output.Layout{Kind: "local_port", Columns: "port state phys_state link_layer lid sm_lid guid link_rate"}, false, slices.Values(rows))
	for _, p := range ports {
		if p.Problem != nil && !t.JSON {
			t.Note("%s cannot be used: %v", p.Name(), p.Problem)
		}
		if p.ManagesNVLink {
			t.Note("%s manages NVLink switches, and is used only if --port names it", p.Name())
		}
		if p.Caveat != "" {
			t.Note("%s: %s", p.Name(), p.Caveat)
		}
	}
	return nil
}

// linkRate is nil for a port that is down, of which the kernel gives a default or the last rate.
func linkRate(p umad.PortInfo) any {
	if p.State == mad.PortDown && p.PhysState != mad.PhysLinkUp.String() {
		return nil
	}
	return p.Rate
}
