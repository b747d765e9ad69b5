package capture

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// afterLosing returns the ERF record of a MAD whose loss counter is n.
func afterLosing(n uint16) []byte {
	record := appendERF(nil, &snoop.Event{Time: time.Unix(1, 0), Route: snoop.Route{SrcQPN: 1, DestQPN: 1}})
	be.PutUint16(record[12:], n)
	return record
}

// losses returns each event's Lost, which is 0 for a MAD.
func losses(t *testing.T, file []byte) (lost []uint64) {
	events, err := readAll(file)
	require.NoError(t, err)
	for _, e := range events {
		assert.Equal(t, e.Lost > 0, e.Kind == snoop.Gap)
		lost = append(lost, e.Lost)
	}
	return lost
}

func TestField20LossCounterOfARecordIsAGapBeforeIt(t *testing.T) {
	const opcodeOffset, erfColouredEthernet = erfSize + lrhSize, 11
	notAMAD, coloured := afterLosing(2), afterLosing(77)
	notAMAD[opcodeOffset], coloured[8] = 0, erfColouredEthernet
	assert.Equal(t, []uint64{0, 5, 0, 2}, losses(t, pcapOf(t, linkERF, afterLosing(0), afterLosing(5), coloured, notAMAD)))
}

func TestLossThatAFileTellsOfSeveralTimesCountsOnce(t *testing.T) {
	var file bytes.Buffer
	w, err := pcapgo.NewNgWriter(&file, linkERF)
	require.NoError(t, err)
	for _, p := range []struct {
		record    []byte
		dropCount uint64
	}{{afterLosing(0), 3}, {afterLosing(4), 4}} {
		info := gopacket.CaptureInfo{Timestamp: time.Unix(1, 0), CaptureLength: len(p.record), Length: len(p.record)}
		require.NoError(t, w.WritePacketWithOptions(info, p.record, pcapgo.NgPacketOptions{DropCount: &p.dropCount}))
	}
	require.NoError(t, w.WriteInterfaceStats(0, pcapgo.NgInterfaceStatistics{PacketsDropped: 9}))
	require.NoError(t, w.Flush())
	assert.Equal(t, []uint64{3, 0, 4, 0, 2}, losses(t, file.Bytes()))
}

func TestDropCountOfABigEndianFileIsReadInItsOrder(t *testing.T) {
	block := func(kind uint32, parts ...any) []byte {
		var body []byte
		for _, part := range parts {
			var err error
			body, err = binary.Append(body, be, part)
			require.NoError(t, err)
		}
		length := be.AppendUint32(nil, uint32(12+len(body)))
		return slices.Concat(be.AppendUint32(nil, kind), length, body, length)
	}
	const section, iface, packet, dropCount = 0x0a0d0d0a, 1, 6, 4
	record := append(afterLosing(0), 0, 0)
	size := uint32(len(record))
	assert.Equal(t, []uint64{6, 0}, losses(t, slices.Concat(
		block(section, uint32(0x1a2b3c4d), []uint16{1, 0}, int64(-1)),
		block(iface, []uint16{uint16(linkERF), 0}, uint32(0)),
		block(packet, []uint32{0, 0, 1, size, size}, record, []uint16{dropCount, 8}, uint64(6), uint32(0)))))
}

func TestLossCounterIsWhereWiresharkReadsIt(t *testing.T) {
	if _, err := exec.LookPath("tshark"); err != nil {
		t.Skip("needs tshark")
	}
	name := filepath.Join(t.TempDir(), "loss.pcap")
	require.NoError(t, os.WriteFile(name, pcapOf(t, linkERF, afterLosing(0), afterLosing(300)), 0o600))
	out, err := exec.CommandContext(t.Context(), "tshark", "-r", name, "-T", "fields", "-e", "erf.lctr").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"0", "300"}, strings.Fields(string(out)))
}
