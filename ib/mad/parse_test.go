package mad

import (
	"encoding"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testGUID GUID = 0x0002c90300a1b2c3

var testGID = MakeGID(0xfe80<<48, testGUID)

// accepts checks each spelling as it is, in upper case, and with what pasting leaves around it.
func accepts[T any](t *testing.T, parse func(string) (T, error), want T, spellings ...string) {
	t.Helper()
	for _, s := range spellings {
		for _, typed := range []string{s, strings.ToUpper(s), " \t" + s + "\r\n", "\ufeff" + s + "\u00a0"} {
			got, err := parse(typed)
			if assert.NoError(t, err) {
				assert.Equal(t, want, got, "%q", typed)
			}
		}
	}
}

func refuses[T any](t *testing.T, parse func(string) (T, error), advice string, spellings ...string) {
	t.Helper()
	for _, s := range spellings {
		_, err := parse(s)
		if assert.ErrorContains(t, err, advice, "%q", s) {
			assert.Less(t, len(err.Error()), 400)
			assert.Equal(t, Printable(err.Error()), err.Error())
		}
	}
}

func TestField15GUIDSpellings(t *testing.T) {
	accepts(t, ParseGUID, testGUID, "0x0002c90300a1b2c3", "0x2c90300a1b2c3", "0002c90300a1b2c3", "0002:c903:00a1:b2c3",
		"2:c903:a1:b2c3", "00:02:c9:03:00:a1:b2:c3", "00-02-c9-03-00-a1-b2-c3", "0:2:c9:3:0:a1:b2:c3")
	accepts(t, ParseGUID, 0x0200000000000301, "0200000000000301")
	refuses(t, ParseGUID, "ambiguous", "1234", "2c90300a1b2c3")
	refuses(t, ParseGUID, "that is a GID; its low half is 0x0002c90300a1b2c3", "fe80::2:c903:a1:b2c3")
	refuses(t, ParseGUID, "want a form", "", "0x", "mlx5_0", "mlx5_0:1", "0x10002c90300a1b2c3", "0002:c903:00a1", "1:2:3:4:",
		"00:02:c9:03:00:a1", "0002:c903-00a1:b2c3", "-1", "0x_1", "\x1b[2J", strings.Repeat("1", 1<<20))
}

func TestField15GIDSpellings(t *testing.T) {
	accepts(t, ParseGID, testGID, "fe80::2:c903:a1:b2c3", "fe80:0000:0000:0000:0002:c903:00a1:b2c3", "[fe80::2:c903:a1:b2c3]",
		"0xfe800000000000000002c90300a1b2c3", "fe800000000000000002c90300a1b2c3", "0xfe80000000000000:0x0002c90300a1b2c3",
		"0xfe80000000000000 : 0x0002c90300a1b2c3", "fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c3")
	accepts(t, ParseGID, GID{}, "::")
	refuses(t, ParseGID, "its GID is fe80::2:c903:a1:b2c3", "0x0002c90300a1b2c3", "0002:c903:00a1:b2c3", "00:02:c9:03:00:a1:b2:c3")
	refuses(t, ParseGID, "IPoIB link address; the GID in it is fe80::2:c903:a1:b2c3",
		"80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c3")
	refuses(t, ParseGID, "want a form", "", "192.0.2.1", "fe80::1%ib0", "fe80::1/64", "fe80:::1", "1:2", strings.Repeat(":", 1<<20))
	assert.Panics(t, func() { MustParseGID("nonsense") })
}

func TestField15LIDAndPKeySpellings(t *testing.T) {
	accepts(t, ParseLID, 0xc001, "49153", "0xc001", "c001")
	accepts(t, ParseLID, 12, "12", "0xc", "0x000c")
	accepts(t, ParseLID, 7, "0007")
	refuses(t, ParseLID, "write 0x0012 if it is hex, or 0x000c if it is decimal", "0012")
	refuses(t, ParseLID, "the largest", "65536", "0x10000")
	refuses(t, ParseLID, "want a decimal number", "", "-1", "+1", "1.0", "1 2", "１")

	accepts(t, ParsePKey, 0xffff, "0xffff", "ffff", "65535")
	accepts(t, ParsePKey, 0x8001, "0x8001", "32769")
	refuses(t, ParsePKey, "write 0x8001 if it is hex", "8001")
	refuses(t, ParsePKey, "want a decimal number", "", "default")
}

func TestValuesSurviveJSONAndABadValueChangesNothing(t *testing.T) {
	type values struct {
		GID      GID
		GUID     GUID
		LID, MID LID
		PKey     PKey
	}
	want := values{testGID, testGUID, 12, 0xc001, 0x8001}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	assert.JSONEq(t, `{"GID":"fe80::2:c903:a1:b2c3","GUID":"0x0002c90300a1b2c3","LID":"12","MID":"0xc001","PKey":"0x8001"}`, string(text))
	var got values
	require.NoError(t, json.Unmarshal(text, &got))
	for _, v := range []encoding.TextUnmarshaler{&got.GID, &got.GUID, &got.LID, &got.PKey} {
		assert.Error(t, v.UnmarshalText([]byte("?")))
	}
	assert.Equal(t, want, got)
}

func TestNumericVerbsPrintTheNumber(t *testing.T) {
	assert.Equal(t, "0x0002c90300a1b2c3 2c90300a1b2c3", fmt.Sprintf("%v %[1]x", testGUID))
	assert.Equal(t, "  12 0x000c 49153", fmt.Sprintf("%4v %#04x %d", LID(12), LID(12), LID(0xc001)))
	assert.Equal(t, `"SA" 03 Get 1 7fff 0x000c`, fmt.Sprintf("%q %02[1]x %v %[2]d %x %#04x", ClassSA, MethodGet, PKey(0x7fff), StatusUnsupportedAttr))
}

func TestNamesFallBackToNumbers(t *testing.T) {
	assert.Equal(t, "Vendor(0x30) Class(0x77) Method(0x77) Active PortState(9) ClientReregister Event(1)",
		fmt.Sprint(Class(0x30), Class(0x77), Method(0x77), PortActive, PortState(9), EventClientReregister, Event(1)))
}

func TestParsingAndAppendingDoNotAllocate(t *testing.T) {
	buf := make([]byte, 0, 128)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		gid, _ := ParseGID("fe80::2:c903:a1:b2c3")
		guid, _ := ParseGUID("00:02:c9:03:00:a1:b2:c3")
		lid, _ := ParseLID("12")
		pkey, _ := ParsePKey("0xffff")
		buf, _ = gid.AppendText(buf[:0])
		buf, _ = guid.AppendText(buf)
		buf, _ = lid.AppendText(buf)
		buf, _ = pkey.AppendText(buf)
	}))
	assert.Equal(t, "fe80::2:c903:a1:b2c30x0002c90300a1b2c3120xffff", string(buf))
}

func TestPrintableEscapesWhatATerminalWouldObey(t *testing.T) {
	assert.Equal(t, `nœud "1" \ HCA`, Printable(`nœud "1" \ HCA`))
	assert.Equal(t, `a\x1b[2J\r\n\x00\xff\u009b\u202eé`, Printable("a\x1b[2J\r\n\x00\xff\u009b\u202eé"))
}

func roundTrip[T fmt.Stringer](t *testing.T, parse func(string) (T, error), s string) {
	t.Helper()
	if v, err := parse(s); err == nil {
		again, err := parse(v.String())
		require.NoError(t, err)
		require.Equal(t, v, again)
	}
}

func FuzzText(f *testing.F) {
	for _, s := range []string{"fe80::1", "0x1:0x2", "00:02:c9:03:00:a1:b2:c3", "11:22:33:44:55:66:77:088", "0012", "c001", "::ffff:1.2.3.4", "\x1b"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		roundTrip(t, ParseGID, s)
		roundTrip(t, ParseGUID, s)
		roundTrip(t, ParseLID, s)
		roundTrip(t, ParsePKey, s)
		safe := Printable(s)
		require.True(t, utf8.ValidString(safe) && !strings.ContainsFunc(safe, unicode.IsControl), "%q", safe)
	})
}
