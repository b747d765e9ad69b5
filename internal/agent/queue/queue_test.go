package queue

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type work struct {
	name string
	item Item[*work]
}

// A desk is a Queue with its running jobs, oldest first.
type desk struct {
	*Queue[*work]
	now     time.Duration
	clients map[string]*Line[*work]
	tickets []Ticket[*work]
}

func newDesk() *desk {
	return &desk{Queue: New[*work](rand.New(rand.NewPCG(0, 0))), now: time.Hour, clients: map[string]*Line[*work]{}}
}

func (d *desk) call(client string, n int) {
	if d.clients[client] == nil {
		d.clients[client] = new(Line[*work])
	}
	for range n {
		w := &work{name: client}
		d.Call(&w.item, w, d.clients[client])
	}
}

func (d *desk) background(name string, rank, n int) {
	for range n {
		w := &work{name: name}
		d.Background(&w.item, w, rank)
	}
}

func (d *desk) renewal(name string, left time.Duration) {
	w := &work{name: name}
	d.Renewal(&w.item, w, d.now+left)
}

// startAll returns the names of the jobs that can start now.
func (d *desk) startAll() (names string) {
	for w, ticket, ok := d.Next(d.now); ok; w, ticket, ok = d.Next(d.now) {
		d.Remove(&w.item)
		names, d.tickets = names+w.name, append(d.tickets, ticket)
	}
	return names
}

// answer ends the oldest job after a round trip.
func (d *desk) answer(trip time.Duration) {
	d.now += trip
	d.Done(d.now, d.tickets[0], Outcome{Answered: true, Trip: trip})
	d.tickets = d.tickets[1:]
}

func TestRenewalsGetEveryOtherTurnAndClientsAndTheBackgroundShareTheRest(t *testing.T) {
	d := newDesk()
	d.call("-", 1)
	d.startAll()
	d.answer(time.Second) // so that jobs run one at a time, and none is express

	d.call("a", 3)
	d.call("b", 1)
	d.background("y", 1, 1)
	d.background("x", 0, 1)
	d.renewal("2", 2*time.Hour)
	d.renewal("1", time.Hour)
	order := ""
	for d.Waiting() {
		order += d.startAll()
		d.answer(time.Second)
	}
	require.Equal(t, "1a2bxaya", order)
}

func TestWindowOpensOnlyWhileItIsFullAndAnswersAreQuick(t *testing.T) {
	d := newDesk()
	for range 50 {
		d.background("x", 0, 1)
		d.startAll()
		d.answer(time.Millisecond)
	}
	d.background("x", 0, 200)
	require.Len(t, d.startAll(), 2, "one job at a time has shown no more")
	for range 50 {
		d.answer(time.Millisecond)
		d.startAll()
	}
	require.Len(t, d.tickets, Window)
	for range Window {
		d.answer(quickTrip)
		d.startAll()
	}
	require.Len(t, d.tickets, 1)
}

func TestSilenceGivesOneTurnAfterEachDoubledWaitAndAnotherRecordGetsIt(t *testing.T) {
	d := newDesk()
	d.background("x", 0, 10)
	d.startAll()
	for wait := UsualWait; len(d.tickets) < maxUnanswered; wait *= 2 {
		require.InDelta(t, wait*7/8, d.NextAt()-d.now, float64(wait/8))
		d.now = d.NextAt()
		send, _ := d.Turn(d.now, d.tickets[0], 1)
		require.False(t, send)
		require.Equal(t, "x", d.startAll())
	}
	require.Equal(t, Never, d.NextAt())

	_, wait := d.Turn(d.now, d.tickets[0], 1)
	d.now += wait
	first, _ := d.Turn(d.now, d.tickets[0], 1)
	second, _ := d.Turn(d.now, d.tickets[1], 1)
	require.Equal(t, []bool{true, false}, []bool{first, second}, "now the turns go to copies")
}

func TestIdleClientsAndShortLeasesDoNotWaitForThePace(t *testing.T) {
	d := newDesk()
	d.call("a", 100)
	d.startAll()
	d.answer(time.Millisecond)
	require.Equal(t, "aa", d.startAll())
	d.renewal("long", time.Hour)
	for _, name := range []string{"b", "c", "d"} {
		d.call(name, 2)
	}
	for range 10 {
		d.renewal("r", ShortLease)
	}
	require.Equal(t, "rrrrrrrrbc", d.startAll(), "express jobs are limited")
}
