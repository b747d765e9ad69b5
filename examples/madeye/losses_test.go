package main

import (
	"bytes"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestField20SummaryGivesACapturesOwnLossesOrSaysThatItHasNoCount(t *testing.T) {
	const udSendOnly, erfInfiniBand = 0x64, 21
	packet := make([]byte, 290)
	packet[1], packet[8] = 2, udSendOnly
	erf := make([]byte, 16)
	erf[8], erf[13] = erfInfiniBand, 5
	for link, c := range map[layers.LinkType]struct {
		data []byte
		says string
	}{197: {append(erf, packet...), "1 MAD; 5 lost\n"}, 247: {packet, "1 MAD; the file does not count losses\n"}} {
		var file bytes.Buffer
		w := pcapgo.NewWriter(&file)
		require.NoError(t, w.WriteFileHeader(65535, link))
		require.NoError(t, w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(c.data), Length: len(c.data)}, c.data))
		assert.Contains(t, madeye(t, file.String(), "-").err, c.says)
	}
}
