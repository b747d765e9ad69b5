package mad

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatusMatchesFieldByField(t *testing.T) {
	for _, c := range []struct {
		got, target Status
		want        bool
	}{
		{0x0003, StatusBusy, true},
		{0x0003, StatusRedirect, true},
		{StatusBusy, 0x0003, false},
		{StatusUnsupportedAttr, StatusBadVersion, false},
		{StatusInvalidField, StatusUnsupportedAttr, false},
		{0x801c, StatusInvalidField, true},
		{0x0301, 0x0300, true},
		{0x0300, 0x0100, false},
		{0x0300, 0x0200, false},
		{0x030c, StatusUnsupportedAttr, true},
		{StatusBusy, 0, false},
	} {
		assert.Equal(t, c.want, errors.Is(fmt.Errorf("op: %w", c.got), c.target), "%#04x is %#04x", c.got, c.target)
	}
}

func TestStatusIsSaidInWords(t *testing.T) {
	assert.EqualError(t, Status(0x030d), "busy, method not supported for this attribute, class-specific error 3 (MAD status 0x030d)")
}

func TestDirectionBitIsNoError(t *testing.T) {
	assert.NoError(t, (&Header{Class: ClassDirectedSMP, Status: 0x8000}).Err())
	assert.Equal(t, StatusInvalidField, (&Header{Class: ClassDirectedSMP, Status: 0x801c}).Err())
	assert.Error(t, (&Header{Class: ClassSA, Status: 0x8000}).Err())
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte("\x01\x03\x02\x81\x03\x00\x00\x00transact\x00\x35\x00\x00\x00\x00\x00\x01"))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, wire []byte) {
		var h Header
		if err := h.Decode(wire); len(wire) < HeaderSize {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		again := make([]byte, HeaderSize)
		require.NoError(t, h.Encode(again))
		copy(again[18:20], wire[18:20]) // reserved
		require.Equal(t, wire[:HeaderSize], again)
	})
}
