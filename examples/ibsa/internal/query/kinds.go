package query

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A kind is a table of the SA.
type kind struct {
	Name, about string
	output.Layout
	attr  mad.AttrID
	table func(ctx context.Context, c *sa.Client, filter sa.Record, zeroes []any) ([]sa.Record, error)
	// indexed names the fields that the SA is asked to match. It ignores many others, so those are matched here.
	indexed string
	// derived, if set, puts the record's codes into words.
	derived func(sa.Record) output.Row
	// complete, if set, replaces records with ones that also have what derived needs from elsewhere.
	complete func(context.Context, *tool.Tool, mad.Port, *sa.Client, []sa.Record)
	// direct, if set, makes the records from the node's own answers.
	direct func(context.Context, *mad.SMPClient, mad.LID) ([]sa.Record, error)
}

var pathLayout = output.Layout{Kind: "path", Columns: "slid dlid dgid pkey sl mtu rate packet_life_time"}

// Kinds are the kinds of record that can be listed.
var Kinds = []*kind{
	{
		Name: "nodes", about: "switches, and the ports of adapters", attr: sa.AttrNodeRecord, table: table[sa.NodeRecord],
		Layout:  output.Layout{Kind: "node", Columns: "lid node_type num_ports port_guid node_description"},
		indexed: "lid node_type node_guid port_guid", direct: directNode,
	}, {
		Name: "ports", about: "every port's state and speed", attr: sa.AttrPortInfoRecord, table: table[sa.PortInfoRecord],
		Layout:  output.Layout{Kind: "port", Columns: "lid port_num port_state phys_state width speed neighbor_mtu"},
		indexed: "lid", derived: describePort, complete: ratePorts, direct: directPorts,
	}, {
		Name: "links", about: "cables, once in each direction", attr: sa.AttrLinkRecord, table: table[sa.LinkRecord],
		Layout:  output.Layout{Kind: "link", Columns: "from_lid from_port to_lid to_port from_port_guid to_port_guid from_name to_name"},
		indexed: "from_lid to_lid", derived: describeLink, complete: nameLinks,
	}, {
		Name: "switches", about: "their forwarding tables' sizes", attr: sa.AttrSwitchInfoRecord, table: table[sa.SwitchInfoRecord],
		Layout:  output.Layout{Kind: "switch", Columns: "lid linear_fdb_cap linear_fdb_top multicast_fdb_cap enhanced_port0"},
		indexed: "lid", direct: directSwitch,
	}, {
		Name: "routes", about: "switches' forwarding tables, 64 LIDs to a block", attr: sa.AttrLinearForwardingTableRecord,
		table: table[sa.LinearForwardingTableRecord], Layout: output.Layout{Kind: "route_block", Columns: "lid block_num ports"},
		indexed: "lid block_num", direct: directRoutes,
	}, {
		Name: "sms", about: "subnet managers", attr: sa.AttrSMInfoRecord, table: table[sa.SMInfoRecord],
		Layout: output.Layout{Kind: "sm", Columns: "lid guid state priority act_count"}, derived: describeSM,
	}, {
		Name: "guids", about: "GUID tables", attr: sa.AttrGUIDInfoRecord, table: table[sa.GUIDInfoRecord],
		Layout: output.Layout{Kind: "guid_block", Columns: "lid block_num guids", Brief: withoutZeroes("guids")}, indexed: "lid",
	}, {
		Name: "pkeys", about: "P_Key tables; needs --sm-key", attr: sa.AttrPKeyTableRecord, table: table[sa.PKeyTableRecord],
		Layout: output.Layout{Kind: "pkey_block", Columns: "lid port_num block_num pkeys", Brief: withoutZeroes("pkeys")}, indexed: "lid",
	}, {
		Name: "paths", about: "paths from this port, or from slid= or sgid=", attr: sa.AttrPathRecord, table: table[sa.PathRecord],
		Layout: pathLayout, indexed: "slid sgid dlid dgid pkey sl service_id qos_class",
	}, {
		Name: "groups", about: "multicast groups; with --sm-key, their members", attr: sa.AttrMCMemberRecord, table: table[sa.MCMemberRecord],
		Layout:  output.Layout{Kind: "member", Columns: "mgid mlid qkey pkey sl mtu rate port_gid join_state", Brief: withoutHiddenMember},
		indexed: "mgid port_gid",
	}, {
		Name: "services", about: "services that ports offer", attr: sa.AttrServiceRecord, table: table[sa.ServiceRecord],
		Layout: output.Layout{Kind: "provider", Columns: "id gid pkey lease name", Brief: leaseInWords}, indexed: "id gid",
	}, {
		Name: "subscriptions", about: "who gets which notices", attr: sa.AttrInformInfoRecord, table: table[sa.InformInfoRecord],
		Layout: output.Layout{Kind: "subscriber", Columns: "subscriber_gid enum trap_number qpn"}, indexed: "subscriber_gid",
	},
}

// DescribeKinds lists the kinds for the help text.
func DescribeKinds() string {
	var lines []string
	for _, k := range Kinds {
		lines = append(lines, fmt.Sprintf("  %-15s%s", k.Name, k.about))
	}
	return strings.Join(lines, "\n")
}

func (k *kind) row(rec sa.Record) output.Row {
	r := output.RowOf(rec.Fields())
	if k.derived != nil {
		r = append(r, k.derived(rec)...)
	}
	return r
}

// rows makes each row only when it is printed, since a row is much larger than its record.
func (k *kind) rows(records []sa.Record, keep func(output.Row) bool) iter.Seq[output.Row] {
	return func(yield func(output.Row) bool) {
		for _, rec := range records {
			if r := k.row(rec); keep(r) && !yield(r) {
				return
			}
		}
	}
}

func table[R any, P interface {
	*R
	sa.Record
}](ctx context.Context, c *sa.Client, filter sa.Record, zeroes []any) (records []sa.Record, _ error) {
	for rec, err := range sa.GetTable[R](ctx, c, filter.(P), zeroes...) {
		if err != nil {
			return nil, err
		}
		records = append(records, P(&rec))
	}
	return records, nil
}

func wordFor(code uint8, words map[uint8]output.Word) output.Word {
	if w, ok := words[code]; ok {
		return w
	}
	return "unknown"
}

var smStates = map[uint8]output.Word{0: "NotActive", 1: "Discovering", 2: "Standby", 3: "Master"}

func describeSM(rec sa.Record) output.Row {
	return output.Row{{"state", wordFor(rec.(*sa.SMInfoRecord).SMInfo.SMState, smStates)}}
}

func withoutZeroes(name string) func(output.Row) output.Row {
	return func(r output.Row) output.Row {
		used := slices.DeleteFunc(slices.Clone(r.Get(name).([]any)), func(v any) bool { return v == mad.GUID(0) || v == mad.PKey(0) })
		return output.Row{{name, used}}
	}
}

// withoutHiddenMember blanks what the SA zeroes for a client without the SM_Key.
func withoutHiddenMember(r output.Row) output.Row {
	if r.Get("port_gid") == (mad.GID{}) {
		return output.Row{{"port_gid", nil}, {"join_state", nil}}
	}
	return nil
}

func leaseInWords(r output.Row) output.Row {
	if r.Get("lease") == sa.LeaseForever {
		return output.Row{{"lease", "forever"}}
	}
	return output.Row{{"lease", fmt.Sprint(r.Get("lease"), "s")}}
}
