package mad

import (
	"fmt"
	"strings"
)

// A Status is a reply's status word. Every value but zero is an error. A word can hold several conditions, so test it
// with errors.Is and not with ==.
type Status uint16

// The statuses that all classes share. The top byte belongs to the class.
const (
	StatusBusy              Status = 0x0001
	StatusRedirect          Status = 0x0002
	StatusBadVersion        Status = 0x0004
	StatusUnsupportedMethod Status = 0x0008
	StatusUnsupportedAttr   Status = 0x000c
	StatusInvalidField      Status = 0x001c
)

// The parts of the word: flags that stand alone, and two numbers.
const (
	statusCommonCode Status = 0x001c
	statusReserved   Status = 0x00e0
	statusClassCode  Status = 0x7f00
	statusTopBit     Status = 0x8000 // the direction of a directed-route SMP
	statusFlags             = StatusBusy | StatusRedirect | statusReserved | statusTopBit
)

// Is reports whether s includes the condition target. For example, 0x0003 matches both StatusBusy and StatusRedirect.
// StatusUnsupportedAttr does not match StatusBadVersion, though they share a bit.
func (s Status) Is(target error) bool {
	t, ok := target.(Status)
	if !ok || t == 0 {
		return false
	}
	compared := t & statusFlags
	for _, code := range [...]Status{statusCommonCode, statusClassCode} {
		if t&code != 0 {
			compared |= code
		}
	}
	return s&compared == t
}

// Error gives the status in words, and then in hex.
func (s Status) Error() string {
	var words []string
	if s&StatusBusy != 0 {
		words = append(words, "busy")
	}
	if s&StatusRedirect != 0 {
		words = append(words, "redirected")
	}
	switch code := s & statusCommonCode; code {
	case 0:
	case StatusBadVersion:
		words = append(words, "class or version not supported")
	case StatusUnsupportedMethod:
		words = append(words, "method not supported")
	case StatusUnsupportedAttr:
		words = append(words, "method not supported for this attribute")
	case StatusInvalidField:
		words = append(words, "invalid value in the attribute or its modifier")
	default:
		words = append(words, fmt.Sprintf("reserved code %d", uint16(code>>2)))
	}
	if code := s & statusClassCode; code != 0 {
		words = append(words, fmt.Sprintf("class-specific error %d", uint16(code>>8)))
	}
	switch {
	case s == 0:
		words = append(words, "success")
	case len(words) == 0:
		words = append(words, "no known error")
	}
	return fmt.Sprintf("%s (MAD status %#04x)", strings.Join(words, ", "), uint16(s))
}

// Format prints the words for %v, %s and %q, and the number for other verbs, such as %x.
func (s Status) Format(f fmt.State, verb rune) { format(f, verb, s.Error(), uint64(s)) }
