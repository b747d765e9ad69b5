package mad

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// String returns the short IPv6 form.
func (g GID) String() string { return string(g.appendTo(make([]byte, 0, maxGIDLen))) }

// AppendText appends what String returns.
func (g GID) AppendText(b []byte) ([]byte, error) { return g.appendTo(b), nil }

// MarshalText returns what String returns.
func (g GID) MarshalText() ([]byte, error) { return g.AppendText(make([]byte, 0, maxGIDLen)) }

const maxGIDLen = len("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")

func (g GID) appendTo(b []byte) []byte {
	out := netip.AddrFrom16(g).AppendTo(b)
	if text := out[len(b):]; len(text) == byteGUIDLen {
		if _, readsAsGUID := scanGroups(string(text), 8); readsAsGUID {
			return append(b, netip.AddrFrom16(g).StringExpanded()...)
		}
	}
	return out
}

// String returns "0x" and 16 hex digits.
func (g GUID) String() string { return string(appendHex(make([]byte, 0, 18), uint64(g), 16)) }

// AppendText appends what String returns.
func (g GUID) AppendText(b []byte) ([]byte, error) { return appendHex(b, uint64(g), 16), nil }

// MarshalText returns what String returns.
func (g GUID) MarshalText() ([]byte, error) { return g.AppendText(make([]byte, 0, 18)) }

// Format prints what String returns for %v, %s and %q, and the number for other verbs, such as %x.
func (g GUID) Format(f fmt.State, verb rune) { format(f, verb, g.String(), uint64(g)) }

// String returns a port's LID in decimal, and a multicast or the permissive LID in hex.
func (l LID) String() string { return string(l.appendTo(make([]byte, 0, 6))) }

// AppendText appends what String returns.
func (l LID) AppendText(b []byte) ([]byte, error) { return l.appendTo(b), nil }

// MarshalText returns what String returns.
func (l LID) MarshalText() ([]byte, error) { return l.AppendText(make([]byte, 0, 6)) }

// Format prints what String returns for %v, %s and %q, and the number for other verbs, such as %x.
func (l LID) Format(f fmt.State, verb rune) { format(f, verb, l.String(), uint64(l)) }

func (l LID) appendTo(b []byte) []byte {
	if l == 0 || l.IsUnicast() {
		return strconv.AppendUint(b, uint64(l), 10)
	}
	return appendHex(b, uint64(l), 4)
}

// String returns "0x" and 4 hex digits.
func (p PKey) String() string { return string(appendHex(make([]byte, 0, 6), uint64(p), 4)) }

// AppendText appends what String returns.
func (p PKey) AppendText(b []byte) ([]byte, error) { return appendHex(b, uint64(p), 4), nil }

// MarshalText returns what String returns.
func (p PKey) MarshalText() ([]byte, error) { return p.AppendText(make([]byte, 0, 6)) }

// Format prints what String returns for %v, %s and %q, and the number for other verbs, such as %x.
func (p PKey) Format(f fmt.State, verb rune) { format(f, verb, p.String(), uint64(p)) }

func appendHex(b []byte, v uint64, digits int) []byte {
	b = append(b, "0x"...)
	for shift := 4 * (digits - 1); shift >= 0; shift -= 4 {
		b = append(b, "0123456789abcdef"[v>>shift&0xf])
	}
	return b
}

// format exists because fmt applies %x to the result of a String or Error method, and so prints the hex of the text.
func format(f fmt.State, verb rune, text string, number uint64) {
	var arg any = number
	if verb == 's' || verb == 'q' || verb == 'v' && !f.Flag('#') {
		arg = text
	}
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), arg)
}

// Printable makes text from the fabric, such as a node description, safe for a terminal. Control characters, invisible
// ones and bytes that are not UTF-8 become Go escapes such as \x1b. Other text is returned as it is.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; unicode.IsPrint(r) && utf8.ValidString(char) {
			out.WriteString(char)
		} else {
			quoted := strconv.Quote(char)
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}
