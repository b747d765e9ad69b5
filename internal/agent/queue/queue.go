package queue

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/madrigal-ib/madrigal/internal/timerq"
)

// Never is later than any time.
const Never time.Duration = math.MaxInt64

const (
	// So many calls, and so many renewals, may run beside what the pace allows.
	maxExpressCalls, maxExpressRenewals = 2, 8
	// ShortLease is a lease, or the rest of one, that cannot wait for the pace.
	ShortLease = time.Minute
)

// A Queue has three classes of work. Renewals go in the order of their deadlines, and get every other turn. The turns in
// between go round the lines of the callers and the line of the background work.
//
// The pace cannot tell a write that the SA ignores from a write that waits in the SA's queue. A client's ignored writes
// would therefore hold up all other work. So a few express jobs start without the pace: the renewal of a short lease,
// and a call from a line that has no job running.
type Queue[T any] struct {
	pace                 pace
	renewals, background Line[T]
	// turns has the lines that have work, except renewals. idleCallers has the clients among them with no job running.
	turns, idleCallers            timerq.Queue[*Line[T]]
	expressCalls, expressRenewals int
	// renewedLast says that the last turn went to a renewal.
	renewedLast bool
}

// An Item is one piece of work, which is in one Line at most. The zero Item is in none.
type Item[T any] struct {
	order timerq.Timer[T]
	line  *Line[T]
}

// Queued reports whether the item waits in a Line.
func (it *Item[T]) Queued() bool { return it.line != nil }

// A Line has some callers' work, or that of one of the other classes. The zero Line is empty.
type Line[T any] struct {
	items           timerq.Queue[T]
	running         int
	inTurns, inIdle timerq.Timer[*Line[T]]
}

// Len returns how many items wait in l.
func (l *Line[T]) Len() int { return l.items.Len() }

// A Ticket stands for a running job, until it is given back to Done.
type Ticket[T any] struct {
	line    *Line[T]
	express bool
}

// New returns an empty Queue.
func New[T any](random *rand.Rand) *Queue[T] {
	q := &Queue[T]{pace: pace{random: random}}
	q.pace.forget(UsualWait)
	return q
}

// Renewal queues work that must be done by a deadline.
func (q *Queue[T]) Renewal(it *Item[T], work T, deadline time.Duration) {
	q.put(it, work, &q.renewals, deadline)
}

// Call queues work that a client waits for.
func (q *Queue[T]) Call(it *Item[T], work T, client *Line[T]) { q.put(it, work, client, 0) }

// Background queues any other work. A lower rank goes first.
func (q *Queue[T]) Background(it *Item[T], work T, rank int) {
	q.put(it, work, &q.background, time.Duration(rank))
}

// put leaves an item where it stands if it is in the right line already.
func (q *Queue[T]) put(it *Item[T], work T, l *Line[T], order time.Duration) {
	if it.line == l && it.order.At() == order {
		return
	}
	if it.line != l {
		q.Remove(it)
	}
	it.line, it.order.Value = l, work
	l.items.Set(&it.order, order)
	q.relist(l)
}

// Remove takes an item out of its line, if it is in one.
func (q *Queue[T]) Remove(it *Item[T]) {
	if l := it.line; l != nil {
		it.line = nil
		l.items.Stop(&it.order)
		q.relist(l)
	}
}

// relist keeps turns and idleCallers true of l.
func (q *Queue[T]) relist(l *Line[T]) {
	if l == &q.renewals {
		return
	}
	keepListed(&q.turns, &l.inTurns, l, l.Len() > 0)
	keepListed(&q.idleCallers, &l.inIdle, l, l.Len() > 0 && l.running == 0 && l != &q.background)
}

// keepListed adds a value at the back of a list, or takes it out.
func keepListed[V any](list *timerq.Queue[V], node *timerq.Timer[V], value V, listed bool) {
	switch {
	case !listed:
		list.Stop(node)
	case !node.Pending():
		node.Value = value
		list.Set(node, 0)
	}
}

// Waiting reports whether any work is queued.
func (q *Queue[T]) Waiting() bool { return q.turns.Len() > 0 || q.renewals.Len() > 0 }

// NextAt returns when Next will have work, unless something else happens first.
func (q *Queue[T]) NextAt() time.Duration {
	if !q.Waiting() {
		return Never
	}
	if q.hasExpressCall() {
		return 0
	}
	return min(q.pace.opensAt(), q.expressRenewalAt())
}

// hasExpressCall is false while the SA answers slowly. The call would gain nothing in its queue.
func (q *Queue[T]) hasExpressCall() bool {
	return q.idleCallers.Len() > 0 && q.expressCalls < maxExpressCalls && (!q.pace.isSlow() || q.pace.silence > 0)
}

// expressRenewalAt is Never until the SA has answered a write, since every port of the subnet may be starting too.
func (q *Queue[T]) expressRenewalAt() time.Duration {
	if deadline, ok := q.renewals.items.Next(); ok && q.expressRenewals < maxExpressRenewals && q.pace.trip >= 0 {
		return deadline - ShortLease
	}
	return Never
}

// Next starts the next job, if one may start now. The caller must Remove its item.
func (q *Queue[T]) Next(now time.Duration) (work T, ticket Ticket[T], ok bool) {
	switch paced := now >= q.pace.opensAt(); {
	case paced && q.renewals.Len() > 0 && (!q.renewedLast || q.turns.Len() == 0):
		ticket.line, q.renewedLast = &q.renewals, true
	case paced && q.turns.Len() > 0:
		ticket.line, q.renewedLast = q.turns.Peek(0), false
		q.turns.Set(&ticket.line.inTurns, 0) // to the back
	case now >= q.expressRenewalAt():
		ticket = Ticket[T]{&q.renewals, true}
	case q.hasExpressCall():
		ticket = Ticket[T]{q.idleCallers.Peek(0), true}
	default:
		return work, ticket, false
	}
	q.count(ticket, 1)
	q.pace.start(now, ticket.express)
	return ticket.line.items.Peek(0), ticket, true
}

func (q *Queue[T]) count(t Ticket[T], n int) {
	t.line.running += n
	switch {
	case t.express && t.line == &q.renewals:
		q.expressRenewals += n
	case t.express:
		q.expressCalls += n
	}
	q.relist(t.line)
}

// Done ends a job.
func (q *Queue[T]) Done(now time.Duration, t Ticket[T], o Outcome) {
	q.count(t, -1)
	q.pace.end(now, o)
}

// Turn decides whether a running job sends a write now, of which it has sent so many copies. If nothing is answered
// meanwhile, the job asks again after wait.
func (q *Queue[T]) Turn(now time.Duration, t Ticket[T], sent int) (send bool, wait time.Duration) {
	p := &q.pace
	switch {
	case sent == 0:
		return true, p.wait(0)
	case t.express && t.line == &q.renewals && !p.isSlow():
		return true, p.wait(sent)
	case now < p.turnAt:
		return false, p.turnAt - now + p.upTo(5*time.Millisecond) // chance decides among several jobs
	case q.Waiting() && now >= p.opensAt():
		return false, p.wait(0) // Next is about to give this turn to another record
	}
	p.send(now)
	return true, p.turnAt - now
}

// Restart is for an SA of which nothing is known. Only express jobs start before startAt. The first wait for an
// answer is firstWait.
func (q *Queue[T]) Restart(now, startAt, firstWait time.Duration) {
	q.pace.forget(firstWait)
	q.pace.startAt, q.pace.activeAt = startAt, now
}
