package query

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// Run is ibsa query.
func Run(ctx context.Context, t *tool.Tool) error {
	k, f, err := ParseQuery(t)
	if err != nil {
		return &cli.UsageError{Err: err}
	}
	if t.Follow || t.Has("interval") {
		return watchServices(ctx, t, k, f)
	}
	var records []sa.Record
	err = t.Ask(ctx, func(ctx context.Context, port mad.Port, client *sa.Client) (err error) {
		if err := f.lookUpNodes(ctx, k, &topology.Finder{SA: client, Names: t.Names}); err != nil {
			return err
		}
		if t.Direct {
			records, err = askNode(ctx, t, port, k, f)
		} else {
			records, err = askSA(ctx, t, port, client, k, f)
		}
		if err == nil && !t.Direct && slices.Contains(aboutPorts, k.attr) {
			if why := tool.WhyPartial(port); why != nil {
				t.Note("%v", why)
			}
		}
		if err == nil && k.complete != nil && len(records) > 0 {
			k.complete(ctx, t, port, client, records)
			return ctx.Err()
		}
		return err
	})
	if err != nil {
		return err
	}
	if t.Out.List(k.Layout, t.Verbose, k.rows(sorted(records), f.matches)) == 0 && !t.JSON {
		t.Note("no %s found", k.Name)
	}
	return nil
}

// aboutPorts are the tables from which the SA leaves out the ports of other partitions.
var aboutPorts = []mad.AttrID{
	sa.AttrNodeRecord, sa.AttrPortInfoRecord, sa.AttrLinkRecord, sa.AttrSwitchInfoRecord, sa.AttrGUIDInfoRecord, sa.AttrPathRecord,
}

// ParseQuery reads the kind of record and the filter from the arguments.
func ParseQuery(t *tool.Tool) (*kind, *filter, error) {
	if len(t.Args) == 0 {
		return nil, nil, errors.New("say what to list, as in ibsa query nodes")
	}
	name := t.Args[0]
	for _, k := range Kinds {
		if cli.SameName(name+"s", k.Name) || cli.SameName(name+"es", k.Name) {
			name = k.Name
		}
	}
	k, err := tool.Choose("kind", name, Kinds, func(k *kind) string { return k.Name })
	if err != nil {
		return nil, nil, err
	}
	f, err := parseFilter(k, t.Args[1:])
	switch {
	case err != nil:
	case t.Direct && k.direct == nil:
		err = errors.New("--direct is for nodes, ports, switches and routes")
	case t.Direct && f.lid() == 0 && f.nodes.Get("lid") == nil:
		err = errors.New("--direct needs the node to ask, as in lid=3 or lid=leaf7")
	case t.Direct && t.Has("sm-key"):
		err = errors.New("--sm-key is for the SA; --direct takes --m-key")
	case !t.Direct && t.Has("m-key") && k.attr != sa.AttrPortInfoRecord: // whose nodes may be asked about FDR10
		err = errors.New("--m-key goes with --direct; the SA takes --sm-key")
	}
	return k, f, err
}

func (f *filter) lid() mad.LID {
	for _, column := range f.indexed {
		if lid, ok := column.Value.(mad.LID); ok {
			return lid
		}
	}
	return 0
}

func askNode(ctx context.Context, t *tool.Tool, port mad.Port, k *kind, f *filter) ([]sa.Record, error) {
	defer t.WaitingFor("the node")()
	smp, err := t.DialSMP(port)
	if err != nil {
		return nil, err
	}
	defer smp.Close()
	f.local = append(f.local, f.indexed...)
	return k.direct(ctx, smp, f.lid())
}

func askSA(ctx context.Context, t *tool.Tool, port mad.Port, client *sa.Client, k *kind, f *filter) ([]sa.Record, error) {
	defer t.WaitingFor("the SA's table of " + k.Name)()
	if k.attr == sa.AttrPathRecord && f.indexed.Get("slid") == nil && f.indexed.Get("sgid") == nil {
		// With no source the SA would work out every pair of ports.
		attr, err := port.Attr()
		if err != nil {
			return nil, err
		}
		f.index(output.Field{"sgid", attr.GID()})
	}
	if path, ok := f.record.(*sa.PathRecord); ok {
		path.NumbPath = 127 // the most; the specification wants a table to set it
	}
	records, err := k.table(ctx, client, f.record, f.set)
	if k.attr == sa.AttrPKeyTableRecord && t.SMKey == 0 && tool.IsRefusal(err) {
		err = fmt.Errorf("%w (--sm-key)", err)
	}
	return records, err
}

// sorted orders records by their bytes on the wire, where what identifies each comes first.
func sorted(records []sa.Record) []sa.Record {
	wire := make(map[sa.Record][]byte, len(records))
	for _, rec := range records {
		wire[rec] = make([]byte, rec.Size())
		_ = rec.Encode(wire[rec]) // it was decoded from as many
	}
	slices.SortFunc(records, func(a, b sa.Record) int { return bytes.Compare(wire[a], wire[b]) })
	return records
}
