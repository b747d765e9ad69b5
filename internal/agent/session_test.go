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

// told keeps the last state that a client heard.
type told struct {
	Listener
	State
}

func (l *told) Changed(_ uint64, s State) { l.State = s }

// After a takeover every client claims its holds, which must not cost the square of their number.
func TestClaimThatBringsNoNewsLooksAtNoOtherHold(t *testing.T) {
	wish := InformWish(64)
	a := &Agent{entries: map[Key]*entry{}, informs: map[uint16]*entry{}, clients: map[ClientID]*client{}}
	a.replay([]Line{{OpHold, 1, 1, wish}, {OpHold, 2, 1, wish}})
	e := a.entries[wish.Key]
	e.confirmed, e.retryAt, e.holds[0] = whole, 0, nil

	var second told
	require.NotPanics(t, func() { a.Attach(2, &second).Hold(1, wish, State{Status: Held}) })
	require.Equal(t, Held, second.Status)
}
