package mad

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUrgentRequestDoesNotWaitForTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 100 * time.Millisecond
		slow := func(w *wire, p Packet) error {
			w.putAfter(trip, replyTo(p, 0))
			return nil
		}
		c := NewClient(newWire(slow), perfAgent, ClientConfig{Window: 1})
		defer c.Close()
		go together(t.Context(), c, 10, get(1))
		synctest.Wait()

		urgent, began := get(1), time.Now()
		urgent.Urgent = true
		require.NoError(t, c.Do(t.Context(), urgent, new(Reply)))
		require.Equal(t, trip, time.Since(began))
	})
}

func TestOpErrorIsTextInJSON(t *testing.T) {
	out, err := json.Marshal(struct{ Err error }{&OpError{Op: "join", Port: "mlx5_0:1", Err: ErrTimeout}})
	require.NoError(t, err)
	require.JSONEq(t, `{"Err": "join on mlx5_0:1: no reply"}`, string(out))
}

func TestPacerTimesTheCopiesAndAnEarlierOneIsStillHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 40 * time.Second
		c, w := newTestClient(t, ClientConfig{}, echoAfter(trip))
		var asked []int
		request := get(1)
		request.Pacer = func(sent int) (Turn, error) {
			asked = append(asked, sent)
			return Turn{Send: len(asked) != 2, Wait: 15 * time.Second, Listen: time.Minute}, nil
		}
		var reply Reply
		require.NoError(t, c.Do(t.Context(), request, &reply))
		require.Equal(t, []int{0, 1, 1}, asked)
		require.Len(t, w.log(), 2)
		require.Equal(t, []any{trip, 1}, []any{reply.RoundTrip, reply.Unanswered})

		request.Pacer = func(int) (Turn, error) { return Turn{}, ErrClosed }
		require.ErrorIs(t, c.Do(t.Context(), request, &reply), ErrClosed)
		require.Zero(t, reply.Sent)
	})
}
