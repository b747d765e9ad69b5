package query

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/topology"
)

// A filter is the FIELD=VALUE arguments of a query.
type filter struct {
	// record has the values that the SA matches, and set points at each, since some may be zero.
	record sa.Record
	set    []any
	// indexed has the same values by name, and local the others.
	indexed, local output.Row
	// nodes has the fields whose LID was given as a node's name or GUID, until lookUpNodes has found those LIDs.
	nodes output.Row
}

func parseFilter(k *kind, args []string) (*filter, error) {
	f := &filter{record: sa.NewRecord(k.attr)}
	blank := k.row(f.record)
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, fmt.Errorf("after the kind, write each filter as FIELD=VALUE; the table of %s has %s", k.Name, strings.ReplaceAll(k.Columns, " ", ", "))
		}
		column, err := tool.Choose("field", name, blank, func(f output.Field) string { return f.Name })
		if err != nil {
			return nil, err
		}
		if f.indexed.Get(column.Name) != nil || f.local.Get(column.Name) != nil || f.nodes.Get(column.Name) != nil {
			return nil, fmt.Errorf("%s was given twice; a record must match every filter", column.Name)
		}
		if namesNode(column, value) {
			f.nodes = append(f.nodes, output.Field{column.Name, value})
			continue
		}
		column.Value, err = parseLike(column.Value, value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", column.Name, err)
		}
		f.add(k, column)
	}
	return f, nil
}

func (f *filter) add(k *kind, column output.Field) {
	if slices.Contains(strings.Fields(k.indexed), column.Name) {
		f.index(column)
	} else {
		f.local = append(f.local, column)
	}
}

// namesNode reports whether text gives a node's name or GUID for a field that holds a port's LID.
func namesNode(column output.Field, text string) bool {
	if _, isLID := column.Value.(mad.LID); !isLID || column.Name == "mlid" {
		return false
	}
	address, _ := tool.ParseAddress(text) // a name leaves it zero
	return (address.LID == 0 || tool.IsHexWord(text)) && tool.CheckNode(text) == nil
}

// lookUpNodes adds the LIDs of the nodes that were given by name or GUID.
func (f *filter) lookUpNodes(ctx context.Context, k *kind, finder *topology.Finder) error {
	for _, column := range f.nodes {
		ports, err := finder.Find(ctx, column.Value.(string))
		if err != nil {
			return fmt.Errorf("%s: %w", column.Name, err)
		}
		if len(ports) > 1 {
			var choices []string
			for _, p := range ports {
				choices = append(choices, fmt.Sprintf("%v has LID %v", p, p.LID))
			}
			return fmt.Errorf("%s: %.64q stands for %d ports, so give a LID: %s", column.Name, column.Value, len(ports), tool.SomeOf(choices))
		}
		f.add(k, output.Field{column.Name, ports[0].LID})
	}
	return nil
}

// index asks the SA to match a field.
func (f *filter) index(column output.Field) {
	f.indexed = append(f.indexed, column)
	fields := f.record.Fields()
	path := fields[slices.IndexFunc(fields, func(f mad.Field) bool { return output.FieldName(f.Name) == column.Name })].Name
	to := reflect.ValueOf(f.record).Elem()
	for name := range strings.SplitSeq(path, ".") {
		to = to.FieldByName(name)
	}
	if h, ok := column.Value.(output.HexNumber); ok {
		to.SetUint(h.N)
	} else {
		to.Set(reflect.ValueOf(column.Value))
	}
	f.set = append(f.set, to.Addr().Interface())
}

func (f *filter) matches(r output.Row) bool {
	for _, want := range f.local {
		if !sameValue(want.Value, r.Get(want.Name)) {
			return false
		}
	}
	return true
}

func sameValue(want, have any) bool {
	if have == nil {
		return false
	}
	switch want := want.(type) {
	case mad.PKey:
		return want.SamePartition(have.(mad.PKey))
	case output.Word:
		return strings.EqualFold(string(want), string(have.(output.Word)))
	case string: // as it is, or as it was printed
		return want == have || want == mad.Printable(have.(string))
	}
	return want == have
}

// parseLike reads a value of the same type as sample.
func parseLike(sample any, text string) (any, error) {
	switch sample := sample.(type) {
	case string:
		return text, nil
	case output.Word:
		return output.Word(tool.Trim(text)), nil
	case bool:
		return tool.ParseBool(text)
	case mad.GID:
		return mad.ParseGID(text)
	case mad.GUID:
		return mad.ParseGUID(text)
	case mad.LID:
		return mad.ParseLID(text)
	case mad.PKey:
		return mad.ParsePKey(text)
	case mad.MTU:
		return tool.ParseMTU(text)
	case sa.Rate:
		return tool.ParseRate(text)
	case sa.JoinState:
		return sa.ParseJoinState(text)
	case mad.NodeType:
		return tool.Choose("type", text, []mad.NodeType{mad.NodeCA, mad.NodeSwitch, mad.NodeRouter}, mad.NodeType.String)
	case mad.PortState:
		return tool.Choose("state", text, []mad.PortState{mad.PortDown, mad.PortInit, mad.PortArmed, mad.PortActive}, mad.PortState.String)
	case sa.Selector:
		return tool.Choose("selector", text, []sa.Selector{sa.GreaterThan, sa.LessThan, sa.Exactly, sa.Best}, sa.Selector.String)
	case output.HexNumber:
		n, err := tool.ParseID(text, sample.Bits)
		return output.Hex(n, sample.Bits), err
	case uint8, uint16, uint32, uint64:
		n, err := tool.ParseNumber(text, reflect.TypeOf(sample).Bits())
		return reflect.ValueOf(n).Convert(reflect.TypeOf(sample)).Interface(), err
	}
	return nil, errors.New("a list cannot be a filter")
}
