package agent

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHoldBeyondALimitIsRefused(t *testing.T) {
	wish := InformWish(64)
	for text, fill := range map[string]func(a *Agent, c *client){
		"4096 different holds of one registration": func(a *Agent, c *client) {
			for serial := range uint64(MaxHoldsPerKey - 1) {
				a.addHold(c, serial, wish)
			}
		},
		"131072 registrations for one client": func(_ *Agent, c *client) {
			for serial := range uint64(MaxHoldsPerClient - 1) {
				c.holds[serial] = nil
			}
		},
		"262144 registrations on one port": func(a *Agent, _ *client) {
			var key Key
			for n := range uint32(MaxEntries - 1) {
				binary.BigEndian.PutUint32(key.ID[:], n)
				a.entries[key] = nil
			}
		},
		"1048576 holds on one port": func(a *Agent, _ *client) { a.holds = MaxHolds - 1 },
	} {
		a := &Agent{entries: map[Key]*entry{}, clients: map[ClientID]*client{}}
		c := a.client(1)
		fill(a, c)
		const last = 1 << 32
		require.NoError(t, a.admit(c, last, wish, false))
		a.addHold(c, last, wish)
		err := a.admit(c, last+1, wish, false)
		if len(a.entries) == MaxEntries {
			require.NoError(t, err, "another hold of a known record takes no entry")
			err = a.admit(c, last+1, InformWish(65), false)
		}
		require.ErrorIs(t, err, ErrLimit)
		require.ErrorContains(t, err, "at most "+text)
	}
}
