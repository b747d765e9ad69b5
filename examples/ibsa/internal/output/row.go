package output

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Row is one result. Its names serve as JSON keys, headings and filters alike, and docs/ibsa.md promises them.
type Row []Field

// Field is a named value. It is an alias, so that rows can be written without keys.
type Field = struct {
	Name  string
	Value any
}

// A HexNumber is an identifier or a set of flags.
type HexNumber struct {
	N    uint64
	Bits int
}

// Hex shows n in hex, with enough digits for that many bits.
func Hex(n uint64, bits int) HexNumber { return HexNumber{n, bits} }

func (h HexNumber) String() string { return fmt.Sprintf("0x%0*x", (h.Bits+3)/4, h.N) }

// A Word is a name that we gave, so filters may spell it loosely.
type Word string

// Get returns a field's value, or nil.
func (r Row) Get(name string) any {
	if i := slices.IndexFunc(r, func(f Field) bool { return f.Name == name }); i >= 0 {
		return r[i].Value
	}
	return nil
}

// Known returns nil for a zero that stands for "unknown".
func Known[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

// Mapped makes each row only when it is printed.
func Mapped[T any](items []T, rowOf func(T) Row) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, item := range items {
			if !yield(rowOf(item)) {
				return
			}
		}
	}
}

// Text returns a value as a terminal may show it.
func Text(value any) string {
	if list, ok := value.([]any); ok {
		words := make([]string, len(list))
		for i, item := range list {
			words[i] = Text(item)
		}
		value = strings.Join(words, " ")
	}
	if value == nil {
		return "-"
	}
	return cmp.Or(mad.Printable(fmt.Sprint(value)), "-")
}

// MarshalJSON keeps the order of the fields.
func (r Row) MarshalJSON() ([]byte, error) {
	b := []byte{'{'}
	for i, f := range r {
		value, err := json.Marshal(JSONValue(f.Value))
		if err != nil {
			return nil, err
		}
		if i > 0 {
			b = append(b, ',')
		}
		b = fmt.Appendf(b, "%q:%s", f.Name, value)
	}
	return append(b, '}'), nil
}

// JSONValue converts a value to the form that JSON output has.
func JSONValue(value any) any {
	switch v := value.(type) {
	case mad.LID:
		return uint16(v)
	case mad.MTU:
		return Known(v.Bytes())
	case sa.Rate:
		return Known(v.Gbps())
	case uint64, string, error, fmt.Stringer: // many readers of JSON round a number beyond 53 bits
		return mad.Printable(fmt.Sprint(v))
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = JSONValue(item)
		}
		return list
	}
	return value
}

// RowOf lists a record's fields, but for its keys.
func RowOf(fields []mad.Field) Row {
	r := make(Row, 0, len(fields))
	for _, f := range fields {
		if !f.Secret {
			r = append(r, Field{FieldName(f.Name), valueOf(reflect.ValueOf(f.Value), f.Bits, f.Hex)})
		}
	}
	return r
}

func valueOf(v reflect.Value, bits int, hex bool) any {
	_, named := v.Interface().(fmt.Stringer)
	switch {
	case !named && v.Kind() == reflect.Array:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = valueOf(v.Index(i), bits/v.Len(), hex)
		}
		return list
	case !named && hex:
		return HexNumber{v.Uint(), bits}
	}
	return v.Interface()
}

var (
	// oneWord respells the abbreviations whose capitals do not mark the start of a word.
	oneWord = strings.NewReplacer("PKey", "Pkey", "QKey", "Qkey", "MKey", "Mkey", "TClass", "Tclass", "GUIDs", "Guids", "LIDs", "Lids",
		"VLs", "Vls", "QoS", "Qos", "SLtoVL", "SlToVl", "SMLID", "SmLid", "SMSL", "SmSl")
	// renamed lets "lid" find a node's records in every table.
	renamed    = map[string]string{"EndportLID": "LID", "PortInfo.LID": "BaseLID"}
	wordStart  = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)
	fieldNames sync.Map // since a table may have a million records
)

// FieldName makes "NodeInfo.PortGUID" into "port_guid".
func FieldName(goName string) string {
	name, ok := fieldNames.Load(goName)
	if !ok {
		leaf := oneWord.Replace(cmp.Or(renamed[goName], goName[strings.LastIndex(goName, ".")+1:]))
		name = strings.ToLower(wordStart.ReplaceAllString(leaf, "${1}${3}_${2}${4}"))
		fieldNames.Store(goName, name)
	}
	return name.(string)
}

// OnlyIf returns nil for a value that is not known.
func OnlyIf(known bool, value any) any {
	if known {
		return value
	}
	return nil
}

// OrNil returns nil for an empty string.
func OrNil(s string) any {
	if s == "" {
		return nil
	}
	return s
}

// Decimal formats a number.
func Decimal(n uint64) string { return fmt.Sprint(n) }
