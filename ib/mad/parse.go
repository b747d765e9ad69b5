package mad

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// maxTextLen is longer than any spelling of any value. Longer text is refused unread.
const maxTextLen = 128

const byteGUIDLen = len("00:02:c9:03:00:a1:b2:c3")

// ParseGID reads a GID. It ignores case and surrounding space, and accepts these forms:
//
//   - an IPv6 address, short or full, with or without brackets;
//   - 32 hex digits, with or without "0x";
//   - 16 bytes joined by ':' or '-';
//   - "0xPREFIX:0xGUID".
func ParseGID(s string) (GID, error) {
	s = trim(s)
	if g, ok := scanGID(s); ok {
		return g, nil
	}
	if guid, ok := scanGUID(s); ok {
		return GID{}, errText("GID", s, fmt.Sprintf("that is a GUID, with no subnet prefix; under the default prefix its GID is %v",
			MakeGID(0xfe80<<48, guid)))
	}
	const ipoibHead = len("80:00:00:48:")
	if len(s) > ipoibHead && strings.Count(s, ":") == 19 {
		if g, ok := scanGID(s[ipoibHead:]); ok {
			return GID{}, errText("GID", s, fmt.Sprintf("that is an IPoIB link address; the GID in it is %v", g))
		}
	}
	return GID{}, errText("GID", s, "want a form such as fe80::2:c903:a1:b2c3, or 32 hex digits")
}

// MustParseGID is ParseGID for constants: it panics on an error.
func MustParseGID(s string) GID {
	g, err := ParseGID(s)
	if err != nil {
		panic(err)
	}
	return g
}

// ParseGUID reads a GUID. It ignores case and surrounding space, and accepts these forms:
//
//   - "0x" and up to 16 hex digits;
//   - exactly 16 hex digits;
//   - 4 words or 8 bytes joined by ':' or '-'.
func ParseGUID(s string) (GUID, error) {
	s = trim(s)
	if guid, ok := scanGUID(s); ok {
		return guid, nil
	}
	if g, ok := scanGID(s); ok {
		return 0, errText("GUID", s, fmt.Sprintf("that is a GID; its low half is %v", g.GUID()))
	}
	if v, ok := scanHex(s, 16); ok {
		return 0, errText("GUID", s, fmt.Sprintf("ambiguous with fewer than 16 digits and no 0x; if it is hex and whole, write %v", GUID(v)))
	}
	return 0, errText("GUID", s, "want a form such as 0x0002c90300a1b2c3 or 0002:c903:00a1:b2c3")
}

// ParseLID reads a LID, ignoring surrounding space. The number is decimal unless it has "0x" or a hex letter. A number
// with a leading zero, such as 0012, is refused if it would differ between hex and decimal.
func ParseLID(s string) (LID, error) {
	s = trim(s)
	v, err := parse16("LID", s, strings.HasPrefix(s, "0"))
	return LID(v), err
}

// ParsePKey reads a P_Key, ignoring surrounding space. The number is hex if it has "0x" or a hex letter, and decimal if
// it has five digits. Any other number, such as 8001, is refused if it would differ between hex and decimal.
func ParsePKey(s string) (PKey, error) {
	s = trim(s)
	v, err := parse16("P_Key", s, len(s) <= 4 || s[0] == '0')
	return PKey(v), err
}

// UnmarshalText accepts what ParseGID does. After an error g is unchanged.
func (g *GID) UnmarshalText(text []byte) error { return unmarshal(g, text, ParseGID) }

// UnmarshalText accepts what ParseGUID does. After an error g is unchanged.
func (g *GUID) UnmarshalText(text []byte) error { return unmarshal(g, text, ParseGUID) }

// UnmarshalText accepts what ParseLID does. After an error l is unchanged.
func (l *LID) UnmarshalText(text []byte) error { return unmarshal(l, text, ParseLID) }

// UnmarshalText accepts what ParsePKey does. After an error p is unchanged.
func (p *PKey) UnmarshalText(text []byte) error { return unmarshal(p, text, ParsePKey) }

func unmarshal[T any](dst *T, text []byte, parse func(string) (T, error)) error {
	v, err := parse(string(text))
	if err == nil {
		*dst = v
	}
	return err
}

// trim also drops the byte-order marks and zero-width spaces that come along with pasted text.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
}

func scanGID(s string) (GID, bool) {
	if len(s) > maxTextLen {
		return GID{}, false
	}
	if digits, _ := cutHexPrefix(s); len(digits) == 32 && !strings.Contains(s, ":") {
		return scanHalves(digits[:16], digits[16:])
	}
	if prefix, guid, ok := strings.Cut(s, ":"); ok && !strings.Contains(guid, ":") {
		return scanHalves(trim(prefix), trim(guid))
	}
	const half = byteGUIDLen
	if len(s) == 2*half+1 && (s[half] == ':' || s[half] == '-') {
		if g, ok := scanHalves(s[:half], s[half+1:]); ok {
			return g, true
		}
	}
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		s = s[1 : len(s)-1]
	}
	// Eight bytes joined by colons are valid IPv6 too, but whoever types them means a GUID.
	if _, isGUID := scanGroups(s, 8); isGUID && len(s) == half {
		return GID{}, false
	}
	addr, err := netip.ParseAddr(s)
	return addr.As16(), err == nil && addr.Is6() && addr.Zone() == ""
}

func scanHalves(prefix, guid string) (GID, bool) {
	hi, okHi := scanGUID(prefix)
	lo, okLo := scanGUID(guid)
	return MakeGID(uint64(hi), lo), okHi && okLo
}

func scanGUID(s string) (GUID, bool) {
	if digits, prefixed := cutHexPrefix(s); prefixed || len(s) == 16 {
		if v, ok := scanHex(digits, 16); ok {
			return GUID(v), true
		}
	}
	v, ok := scanGroups(s, 4)
	if !ok {
		v, ok = scanGroups(s, 8)
	}
	return GUID(v), ok
}

// scanGroups reads 64 bits written as n equal groups of hex digits, whose leading zeros may be missing.
func scanGroups(s string, n int) (v uint64, ok bool) {
	if len(s) > maxTextLen {
		return 0, false
	}
	sep := ":"
	if !strings.Contains(s, sep) {
		sep = "-"
	}
	for i := range n {
		group, rest, more := strings.Cut(s, sep)
		bits, ok := scanHex(group, 16/n)
		if !ok || more != (i < n-1) {
			return 0, false
		}
		v, s = v<<(64/n)|bits, rest
	}
	return v, true
}

func scanHex(s string, maxDigits int) (v uint64, ok bool) {
	if s == "" || len(s) > maxDigits {
		return 0, false
	}
	for i := range len(s) {
		switch c, lower := s[i], s[i]|0x20; {
		case '0' <= c && c <= '9':
			v = v<<4 | uint64(c-'0')
		case 'a' <= lower && lower <= 'f':
			v = v<<4 | uint64(lower-'a'+10)
		default:
			return 0, false
		}
	}
	return v, true
}

func cutHexPrefix(s string) (string, bool) {
	if len(s) >= 2 && s[0] == '0' && s[1]|0x20 == 'x' {
		return s[2:], true
	}
	return s, false
}

// parse16 reads a 16-bit number. mayBeHex says that people also write such bare digits to mean hex.
func parse16(kind, s string, mayBeHex bool) (uint16, error) {
	digits, prefixed := cutHexPrefix(s)
	v, ok := scanHex(digits, 16)
	if !ok {
		return 0, errText(kind, s, "want a decimal number, or 0x and hex digits")
	}
	if !prefixed && !strings.ContainsAny(s, "abcdefABCDEF") {
		decimal, _ := strconv.ParseUint(s, 10, 64) // at most 16 digits, so it cannot fail
		if mayBeHex && decimal != v && v <= 0xffff {
			return 0, errText(kind, s, fmt.Sprintf("ambiguous; write %#04x if it is hex, or %#04x if it is decimal", v, decimal))
		}
		v = decimal
	}
	if v > 0xffff {
		return 0, errText(kind, s, "the largest is 65535, or 0xffff")
	}
	return uint16(v), nil
}

func errText(kind, s, advice string) error {
	if len(s) > maxTextLen {
		s = s[:maxTextLen] + "..."
	}
	return fmt.Errorf("invalid %s %q: %s", kind, s, advice)
}
