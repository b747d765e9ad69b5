package snoop

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// vectors returns the MADs from OpenSM and the kernel that packages sa and cm are tested with.
func vectors(t testing.TB) (events []Event) {
	for _, file := range []string{"../sa/testdata/vectors.jsonl", "../cm/testdata/cm-vectors.jsonl"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		for line := range bytes.Lines(text) {
			var v struct{ Hex string }
			require.NoError(t, json.Unmarshal(line, &v))
			wire, err := hex.DecodeString(v.Hex)
			require.NoError(t, err)
			var e Event
			copy(e.MAD[:], wire)
			events = append(events, e)
		}
	}
	return events
}

func newEvent(class mad.Class, method mad.Method, attr mad.AttrID) (e Event) {
	_ = (&mad.Header{BaseVersion: 1, Class: class, Method: method, Attr: attr}).Encode(e.MAD[:])
	return e
}

// segments cuts a table as RMPP does.
func segments(attr mad.AttrID, stride int, table []byte) (events []Event) {
	for data := range slices.Chunk(table, saDataSize) {
		e := newEvent(mad.ClassSA, mad.MethodGetTableResp, attr)
		header := sa.Header{RMPPType: rmppData, RMPPFlags: 1, RMPPData1: uint32(len(events) + 1), AttributeOffset: uint16(stride / 8)}
		if (len(events)+1)*saDataSize >= len(table) {
			header.RMPPFlags, header.RMPPData2 = 5, uint32(20+len(data))
		}
		_ = header.Encode(e.MAD[mad.HeaderSize:])
		copy(e.MAD[sa.DataOffset:], data)
		events = append(events, e)
	}
	return events
}

func words(fields []mad.Field) string {
	var all []string
	for _, f := range fields {
		all = append(all, fmt.Sprintf("%s=%v", f.Name, f))
	}
	return strings.Join(all, " ")
}

func TestRealMADsAreAllPutInWords(t *testing.T) {
	for _, e := range vectors(t) {
		d := Describe(&e)
		if h := e.Header(); h.Status == 0 && h.Method.IsResponse() || h.Class == mad.ClassCM {
			assert.NotContains(t, d.Class+d.Method+d.Attr, "(0x")
			assert.NotEmpty(t, d.Fields)
			assert.Empty(t, d.Status)
		}
	}
}

func TestEverySummaryNamesFieldsThatExist(t *testing.T) {
	for _, attrs := range []map[mad.AttrID]attribute{commonAttrs, smpAttrs, saAttrs, perfAttrs, cmAttrs} {
		for _, attr := range attrs {
			for _, name := range attr.summary {
				exists := slices.ContainsFunc(attr.make().Fields(), func(f mad.Field) bool { return f.Name == name })
				assert.True(t, exists || name == "Subject", "%s.%s", attr.name, name)
			}
		}
	}
}

func TestTableRecordsAreNumberedAcrossSegments(t *testing.T) {
	table := make([]byte, 5*64)
	for i := range 5 {
		require.NoError(t, (&sa.PathRecord{DLID: mad.LID(10 + i)}).Encode(table[64*i:]))
	}
	parts := segments(sa.AttrPathRecord, 64, table)
	first, second := Describe(&parts[0]), Describe(&parts[1])
	assert.Equal(t, "RMPP=data Segment=1 DLID=10", words(first.Summary))
	assert.Contains(t, words(first.Fields), "2.DLID=12")
	assert.Equal(t, "RMPP=data Segment=2 Last=true DLID=14", words(second.Summary))
	assert.Contains(t, words(second.Fields), "4.DLID=14")
	assert.NotContains(t, words(second.Fields), "5.")
	assert.Contains(t, second.Data, byte(13), "record 3 is cut in two, and shown as bytes")
	assert.Equal(t, []bool{false, true}, []bool{first.Continued, second.Continued})
}

func TestTrapAndDirectionAreUnderstood(t *testing.T) {
	e := newEvent(mad.ClassSMP, mad.MethodTrap, mad.AttrNotice)
	require.NoError(t, (&sa.Notice{IsGeneric: true, Trap: 128, IssuerLID: 2, Details: [54]byte{0, 9}}).Encode(e.MAD[64:]))
	assert.Equal(t, "Trap=128 IssuerLID=2 Subject=9", words(Describe(&e).Summary))

	e = newEvent(mad.ClassDirectedSMP, mad.MethodGetResp, 0x19)
	e.MAD[4], e.MAD[7], e.MAD[129], e.MAD[130], e.MAD[131] = 0x80, 2, 1, 7, 99
	d := Describe(&e)
	assert.Equal(t, []string{"LinearForwardingTable", "", "InitialPath=0,1,7"}, []string{d.Attr, d.Status, words(d.Summary)})
}

// The records' own tags are the judge here: what they call secret goes, and nothing else.
func TestField16BlankKeysClearsExactlyTheSecretFields(t *testing.T) {
	ones := func(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }
	blanked := func(attr attribute, size int) []byte {
		b := ones(size)
		for _, f := range attr.make().Fields() {
			if f.Secret {
				clear(b[f.Offset/8:][:f.Bits/8])
			}
		}
		return b
	}
	for id, attr := range smpAttrs {
		for _, class := range []mad.Class{mad.ClassSMP, mad.ClassDirectedSMP} {
			if attr.make != nil {
				e := newEvent(class, mad.MethodSet, id)
				copy(e.MAD[24:], ones(232))
				e.BlankKeys()
				assert.Equal(t, slices.Concat(make([]byte, 8), ones(32), blanked(attr, 192)), e.MAD[24:], attr.name)
			}
		}
	}
	for id, attr := range saAttrs {
		if attr.make == nil {
			continue
		}
		const records = 50 // enough for a key to be cut at every place that it can be
		stride := (sa.NewRecord(id).Size() + 7) / 8 * 8
		var got []byte
		for _, e := range segments(id, stride, ones(records*stride)) {
			copy(e.MAD[36:], ones(8))
			e.BlankKeys()
			assert.Zero(t, binary.BigEndian.Uint64(e.MAD[36:]))
			got = append(got, e.MAD[sa.DataOffset:]...)
		}
		assert.Equal(t, bytes.Repeat(blanked(attr, stride), records), got[:records*stride], attr.name)
	}
}

func TestField16KeysInOddPlacesAreBlanked(t *testing.T) {
	const key = "SECRET!!"
	badMKey := sa.Notice{IsGeneric: true, Trap: 256}
	copy(badMKey.Details[14:], key)
	trap, report := newEvent(mad.ClassSMP, mad.MethodTrap, mad.AttrNotice), newEvent(mad.ClassSA, mad.MethodReport, mad.AttrNotice)
	require.NoError(t, badMKey.Encode(trap.MAD[64:]))
	require.NoError(t, badMKey.Encode(report.MAD[sa.DataOffset:]))
	noStride := segments(sa.AttrServiceRecord, 0, bytes.Repeat([]byte(key), 75))
	for i, e := range append(noStride, trap, report) {
		e.BlankKeys()
		assert.NotContains(t, string(e.MAD[:]), key, i)
	}
}

func FuzzDescribe(f *testing.F) {
	for _, e := range append(vectors(f), segments(sa.AttrServiceRecord, 176, bytes.Repeat([]byte{1}, 528))...) {
		f.Add(e.MAD[:])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var e Event
		copy(e.MAD[:], b)
		e.BlankKeys()
		d := Describe(&e)
		text := d.Class + d.Method + d.Attr + d.Status + words(d.Summary) + words(d.Fields)
		assert.Equal(t, mad.Printable(text), text)
		for _, f := range d.Fields {
			assert.False(t, f.Secret && f.String() == "(hidden)", "%s is left", f.Name)
		}
	})
}
