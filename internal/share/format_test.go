package share

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/rundir"
)

// sample reads a file of hexadecimal lines, each followed by a comment.
func sample(t testing.TB, name string) (pieces [][]byte) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		digits, _, _ := strings.Cut(line, "#")
		piece, err := hex.DecodeString(strings.TrimSpace(digits))
		require.NoError(t, err)
		if len(piece) > 0 {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

func groupWish(t testing.TB, n int) kind.Wish {
	t.Helper()
	mgid := mad.GID{0xff, 0x12, 0x12, 0x34, 0xff, 0xff, 13: byte(n >> 16), byte(n >> 8), byte(n)}
	w, err := kind.GroupWish(mgid, sa.FullMember, kind.Create, &sa.MCMemberRecord{QKey: 0x1234})
	require.NoError(t, err)
	return w
}

// firstLines are those of journal1.hex, which have no standing.
func firstLines(t testing.TB) []table.Line {
	t.Helper()
	group := groupWish(t, 1)
	service, err := kind.ServiceWish(sa.ServiceRecord{ID: 0x1000, Name: "metadata", PKey: 0xffff, Lease: 300})
	require.NoError(t, err)
	return []table.Line{
		{Op: table.OpHold, Client: 0x1122334455667788, Serial: 1, Wish: group},
		{Op: table.OpHold, Client: 0x1122334455667788, Serial: 2, Wish: service},
		{Op: table.OpHold, Client: 0x99, Serial: 1, Wish: kind.InformWish(64)},
		{Op: table.OpRelease, Client: 0x1122334455667788, Serial: 1, Wish: kind.Wish{Key: group.Key}},
		{Op: table.OpClear, Wish: kind.Wish{Key: group.Key}},
		{Op: table.OpResidue, Wish: kind.Wish{Key: groupWish(t, 2).Key, Parts: 9, Flags: kind.LeaveIPoIB}},
	}
}

// sampleLines are the same steps as this version writes them.
func sampleLines(t testing.TB) []table.Line {
	t.Helper()
	lines := firstLines(t)
	for i := range lines {
		if l := &lines[i]; l.Op != table.OpClear {
			l.Standing.Maybe = max(l.Wish.Parts, 1)
		}
	}
	return lines
}

func sampleFrames(t testing.TB) []frame {
	t.Helper()
	fault := &kind.Fault{Text: "no", Causes: 1 << 3, Status: 0x200, Errno: 28, Field: "QKey", Have: "1", Want: "2"}
	held := table.State{Status: table.Held, CanCreate: true, Record: "record"}
	stats := &Stats{Epoch: 1, DeadClients: 8, DeadHolds: 9, Warning: "full", Stats: agent.Stats{
		Requests: 2, Sent: 3, Timeouts: 4, Probes: 5, Recoveries: 6, Reports: 7, Entries: 10, ProbeInterval: time.Second, NoEvents: "none",
	}}
	return []frame{
		{verb: verbHello, version: 1, secret: secret{1, 15: 16}},
		{verb: verbHold, serial: 7, wish: groupWish(t, 1), state: held},
		{verb: verbSynced},
		{verb: verbRelease, serial: 7},
		{verb: verbStatus},
		{verb: verbWelcome, version: 1},
		{verb: verbRefuse, state: table.State{Fault: fault}},
		{verb: verbBeat, stats: stats},
		{verb: verbChanged, serial: 7, state: table.State{Status: table.Refused, Fault: fault}},
		{verb: verbReleased, serial: 7},
		{verb: verbReported, serial: 8, report: reports.Report{TID: 9, Notice: [reports.NoticeSize]byte{0x83, 79: 1}}},
		{verb: verbClient, client: &Client{ID: 0x99, Presence: Away, Note: "12 ibsa"}},
		{verb: verbRow, wish: kind.InformWish(64), state: held, holders: []table.ClientID{1, 2}},
		{verb: verbStatusEnd, stats: stats},
	}
}

func journalOf(lines ...table.Line) []byte {
	data := appendJournalHeader(nil)
	for _, l := range lines {
		data = appendLine(data, l)
	}
	return data
}

func TestFramesAreReadAndWrittenAsStored(t *testing.T) {
	stored, frames := sample(t, "protocol1.hex"), sampleFrames(t)
	require.Len(t, stored, len(frames))
	for i, want := range frames {
		var got frame
		require.NoError(t, got.parse(stored[i][2:]))
		require.Equal(t, want, got)
		if want.verb != verbRow { // which now always has its protection
			require.Equal(t, stored[i], want.appendTo(nil))
		}

		require.NoError(t, got.parse(append(stored[i][2:], "a later version's field"...)))
		require.Equal(t, want, got)
		for end := 2; end < len(stored[i]); end++ {
			require.ErrorIs(t, got.parse(stored[i][2:end]), errBadFrame)
		}
	}
}

// requireStored checks what a stored line says, before it is upgraded.
func requireStored(t *testing.T, want storedLine, line []byte) {
	t.Helper()
	got, understood := parseLine(wholeLine(line)[2 : len(line)-4])
	require.True(t, understood)
	require.Equal(t, want, got)
}

func TestJournal1IsReadAsStored(t *testing.T) {
	stored := sample(t, "journal1.hex")
	require.Equal(t, journalOf(), stored[0])
	require.Len(t, stored, 1+len(firstLines(t)))
	for i, want := range firstLines(t) {
		requireStored(t, storedLine{Line: want}, stored[1+i])
	}
}

func TestLineIsReadAndWrittenAsStored(t *testing.T) {
	line := table.Line{Op: table.OpHold, Client: 1, Serial: 2, Wish: kind.InformWish(64), Granted: true, Standing: table.Standing{
		Summary: table.Summary{
			Kept: kind.LeaveIPoIB, Confirmed: 1, Maybe: 2, LateSets: 3, LateUndo: 4, Referenced: true, Revivals: 2, SM: 6, SettleAt: 8, GoneAt: 9,
		},
		LID: 5, SetAt: 7, Record: "record", Revision: 10, Proposal: table.Proposal{Revision: 11, Record: "next"},
	}}
	stored := sample(t, "line.hex")[0]
	require.Equal(t, stored, appendLine(nil, line))
	h, err := parseJournal(append(journalOf(), stored...))
	require.NoError(t, err)
	require.Equal(t, []table.Line{line}, h.lines)
}

func TestExtensionsAreReadAndWrittenAsStored(t *testing.T) {
	held, wish := table.State{Status: table.Held}, kind.InformWish(64)
	frames := []frame{
		{verb: verbWelcome, version: 2, namespace: 5},
		{verb: verbChanged, serial: 7, state: held, expires: 9},
		{verb: verbRow, wish: wish, state: held, holders: []table.ClientID{1}, protection: table.Protection{WhyNot: "why"}},
	}
	stored := sample(t, "extensions.hex")
	require.Len(t, stored, len(frames)+1)
	for i, want := range frames {
		var got frame
		require.NoError(t, got.parse(stored[i][2:]))
		require.Equal(t, want, got)
		require.Equal(t, stored[i], want.appendTo(nil))
	}

	requireStored(t, storedLine{marks: 0x7f, Line: table.Line{Op: table.OpResidue, Wish: wish, Granted: true, Standing: table.Standing{
		Summary: table.Summary{Kept: kind.LeaveIPoIB, Confirmed: 1, Maybe: 2, LateSets: 3, LateUndo: 4, Referenced: true, SM: 6, SettleAt: 8},
		LID:     5, SetAt: 7, Record: "record",
	}}}, stored[len(frames)])
}

func TestClientIDOfASecretNeverChanges(t *testing.T) {
	require.Equal(t, "client.374708fff7719dd5", clientFile(secret{}.id()))
}

// A trickle is a connection that gives a few bytes at a time.
type trickle struct {
	rundir.Conn
	data *bytes.Reader
	most int
}

func (c trickle) Read(p []byte) (int, error) { return c.data.Read(p[:min(len(p), c.most)]) }

func readFrames(data []byte, most, limit int) (frames []frame, err error) {
	in := frameReader{conn: trickle{data: bytes.NewReader(data), most: most}, limit: limit}
	for {
		var f frame
		if err := in.next(&f); err != nil {
			return frames, err
		}
		frames = append(frames, f)
	}
}

func FuzzFrames(f *testing.F) {
	extended := sample(f, "extensions.hex")
	stored := slices.Concat(sample(f, "protocol1.hex"), sample(f, "protocol2.hex")[:len(replacingFrames())], extended[:len(extended)-1])
	for _, piece := range append(stored, slices.Concat(stored...)) {
		f.Add(piece, uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, chunk uint8) {
		frames, err := readFrames(data, len(data)+1, maxOwnerFrame)
		require.True(t, errors.Is(err, io.EOF) || errors.Is(err, errBadFrame), "%v", err)
		inPieces, _ := readFrames(data, int(chunk)+1, maxOwnerFrame)
		require.Equal(t, frames, inPieces)

		var written []byte
		for _, one := range frames {
			written = one.appendTo(written)
		}
		again, err := readFrames(written, len(written)+1, maxOwnerFrame)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, frames, again)
	})
}

func FuzzJournal(f *testing.F) {
	stored := slices.Concat(sample(f, "journal1.hex")...)
	f.Add(stored, []byte{})
	f.Add(stored[:100], []byte{0xff})
	f.Add(slices.Concat(sample(f, "journal-ffced86.hex")...), sample(f, "line.hex")[0][2:])
	extended := sample(f, "extensions.hex")
	for _, line := range slices.Concat(sample(f, "journal1.hex")[1:], sample(f, "protocol2.hex")[len(replacingFrames()):], extended[len(extended)-1:]) {
		f.Add(journalOf(), line[2:len(line)-4])
	}
	f.Fuzz(func(t *testing.T, data, body []byte) {
		// The fuzzer would never find a checksum by itself.
		if len(body) > 0 && len(body) <= maxLineBody {
			data = append(slices.Clip(data), sealed(body)...)
		}
		h, err := parseJournal(data)
		if err != nil {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		again, err := parseJournal(append(journalOf(h.lines...), h.foreign...))
		require.NoError(t, err)
		h.damaged = false
		require.Equal(t, h, again)
	})
}

// sealed makes a journal line of any body.
func sealed(body []byte) []byte {
	line := append(be.AppendUint16(nil, uint16(len(body))), body...)
	return be.AppendUint32(line, crc32.Checksum(line, castagnoli))
}
