package mad

import (
	"encoding/hex"
	"fmt"
	"reflect"
	"strings"
)

//go:generate go run ../../internal/madgen

// A Field is one field of a record, for programs that show records of any kind.
type Field struct {
	// Name is the name of the Go field, such as "MLID" or "NodeInfo.PortGUID".
	Name string
	// Value is a copy of the field, with the field's type.
	Value any
	// Offset and Bits say where the field lies, in bits from the start of the record.
	Offset, Bits int
	// Hex marks an identifier or a set of flags, which reads best in hexadecimal.
	Hex bool
	// Secret marks a key that should stay out of logs and traces.
	Secret bool
}

// String returns the value as text that is safe for a terminal. A secret that is not zero is shown as "(hidden)". Clear
// Secret to see it.
func (f Field) String() string {
	v := reflect.ValueOf(f.Value)
	if !v.IsValid() {
		return ""
	}
	if f.Secret && !v.IsZero() {
		return "(hidden)"
	}
	return f.text(v, f.Bits)
}

func (f Field) text(v reflect.Value, bits int) string {
	if s, ok := v.Interface().(fmt.Stringer); ok {
		return s.String()
	}
	switch {
	case v.Kind() == reflect.String:
		return Printable(v.String())
	case v.Kind() == reflect.Array && v.Type().Elem() == reflect.TypeFor[byte]():
		b := make([]byte, v.Len())
		reflect.Copy(reflect.ValueOf(b), v)
		return hex.EncodeToString(b)
	case v.Kind() == reflect.Array:
		elements := make([]string, v.Len())
		for i := range elements {
			elements[i] = f.text(v.Index(i), bits/v.Len())
		}
		return strings.Join(elements, " ")
	case v.CanUint() && (f.Hex || f.Secret):
		return fmt.Sprintf("0x%0*x", (bits+3)/4, v.Uint())
	default:
		return fmt.Sprint(v)
	}
}
