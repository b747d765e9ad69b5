package ibsim

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func FuzzMessage(f *testing.F) {
	for _, length := range []uint64{0, 120, mad.Size, 1 << 63} {
		seed := make([]byte, dataSize)
		binary.BigEndian.PutUint64(seed[offsetLength:], length)
		h := mad.Header{BaseVersion: 1, Class: mad.ClassSA, Method: mad.MethodGetTableResp}
		require.NoError(f, h.Encode(seed[offsetMAD:]))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var message [dataSize]byte
		copy(message[:], b)
		new(Port).route(&message)

		var packet mad.Packet
		if err := unpack(&message, &packet); err != nil {
			require.ErrorIs(t, err, sa.ErrTruncated)
			require.Len(t, packet.Data, mad.HeaderSize, "no part of a cut table is given")
		}
		require.GreaterOrEqual(t, len(packet.Data), mad.HeaderSize)
		require.Equal(t, message[offsetMAD:][:len(packet.Data)], packet.Data)
	})
}
