package table

import (
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
	"github.com/madrigal-ib/madrigal/internal/backoff"
	"github.com/madrigal-ib/madrigal/internal/timerq"
)

// Limits on what a table keeps. A hold is one client's wish for one key, however many handles share it.
const (
	MaxEntries        = 1 << 18
	MaxHolds          = 1 << 20
	MaxHoldsPerClient = 1 << 17
	MaxHoldsPerKey    = 4096
)

// A Time counts from 1970, so that it means the same in a journal as in the table. Zero stands for none.
type Time = time.Duration

// Never is later than any Time.
const Never Time = queue.Never

// Config is what a Table is given.
type Config struct {
	// Origin is Time 0, with a reading of the monotonic clock.
	Origin time.Time
	// ClockStep returns by how much the system's clock has been put forward since Origin was read. The table's time does not step.
	ClockStep func() time.Duration
	Random    *rand.Rand
	Log       *slog.Logger
	// AuditInterval is the mean time between routine audits, or 0 for none.
	AuditInterval time.Duration
	// DeletesAfter holds all Deletes back until then.
	DeletesAfter Time
	// Referenced returns the parts of a group that have references in the kernel. It is nil on a port without a kernel.
	Referenced func(kind.Key) kind.Parts
	// WhyNoReferences, if set, stops the taking of references. Inherited ones are still dropped.
	WhyNoReferences string
}

// A Table has all that the agent knows of one port.
type Table struct {
	cfg Config
	// now grows with each Advance, so it also orders events that the clock cannot tell apart.
	now, began Time
	ledger     Ledger
	// lines is t.Lines, made once so that a write allocates nothing.
	lines iter.Seq[Line]

	entries map[kind.Key]*entry
	// families has each entry once. Visit entries through it, since the order of a map differs from run to run.
	families [familyCount]family
	clients  map[ClientID]*client
	// nobody is the caller of an entry that no client has asked for.
	nobody client
	// holds counts those of all clients, and dormant the entries with that flag.
	holds, dormant int

	// timers has each entry that is to be reviewed at some time, whatever else happens.
	timers  timerq.Queue[*entry]
	queue   *queue.Queue[*entry]
	running []*Job
	// auditAt is the time of the next routine audit. It is Never while there is nothing to audit.
	auditAt Time

	sa            reachability
	subscriptions subscriptions
	references    referenceRetry
	// repairsPaidAt belongs to portAllowance.
	repairsPaidAt Time
	stats         Stats
}

// New returns a table that starts from what its predecessors wrote. Each line must be Understood.
func New(cfg Config, now Time, port Port, inherited []Line) *Table {
	t := &Table{
		cfg: cfg, now: now, began: now, entries: map[kind.Key]*entry{}, clients: map[ClientID]*client{},
		queue: queue.New[*entry](cfg.Random), auditAt: Never,
		sa:            reachability{port: port, outage: port.Unusable, checkAt: Never},
		subscriptions: subscriptions{overlapUntil: map[uint16]Time{}, gapAt: Never},
		references:    referenceRetry{at: Never},
	}
	t.inherit(inherited)
	return t
}

// Advance sets the time, and does what has become due. It must come before each other call, or series of calls.
func (t *Table) Advance(now Time) {
	t.now = max(now, t.now+1)
	for e, due := t.timers.PopDue(t.now); due; e, due = t.timers.PopDue(t.now) {
		t.review(e)
	}
	if t.now >= t.auditAt {
		t.chooseAudits()
	}
	if t.now >= t.references.at {
		t.retryReference()
	}
	if t.now >= t.subscriptions.gapAt {
		t.giveGap()
	}
}

// WakeAt returns when to call Advance and Next again, if nothing else happens by then.
func (t *Table) WakeAt() Time {
	at := min(t.auditAt, t.references.at, t.subscriptions.gapAt, t.nextCheck())
	if first, ok := t.timers.Next(); ok {
		at = min(at, first)
	}
	if t.sa.outage == nil {
		at = min(at, t.queue.NextAt())
	}
	return at
}

// between returns a random duration from lo to hi.
func (t *Table) between(lo, hi time.Duration) time.Duration {
	return lo + time.Duration(t.cfg.Random.Int64N(int64(hi-lo)+1))
}

// pause returns a policy's pause, shortened at random by up to half.
func (t *Table) pause(p backoff.Policy, tries int) time.Duration {
	limit := p.Limit(tries)
	return t.between(limit/2, limit)
}

// all returns the entries in a slice of their own, which stays as it is while some of them end.
func (t *Table) all() (entries []*entry) {
	for i := range t.families {
		entries = append(entries, t.families[i].entries...)
	}
	return entries
}

// entry returns a key's entry, which it makes if there is none.
func (t *Table) entry(key kind.Key) *entry {
	e := t.entries[key]
	if e == nil {
		f := &t.families[familyOf(key)]
		e = &entry{key: key, family: f, index: len(f.entries), caller: &t.nobody}
		e.timer.Value, e.seen.Value, e.reference.waiting.Value = e, e, e
		e.tomb.sm = t.sa.port.SM
		t.entries[key], f.entries = e, append(f.entries, e)
	}
	return e
}

// remove takes an entry that has no holds and no job out of the table.
func (t *Table) remove(e *entry) {
	f := e.family
	last := f.entries[len(f.entries)-1]
	f.entries[e.index], last.index = last, e.index
	f.entries = slices.Delete(f.entries, len(f.entries)-1, len(f.entries))
	delete(t.entries, e.key)
	t.timers.Stop(&e.timer)
	t.queue.Remove(&e.item)
	t.references.waiting.Stop(&e.reference.waiting)
}

// admit refuses a hold that is malformed, one too many, or at odds with the others of its key.
func (t *Table) admit(c *client, w kind.Wish) error {
	if err := w.Check(); err != nil {
		return err
	}
	switch e := t.entries[w.Key]; {
	case len(c.holds) >= MaxHoldsPerClient:
		return errLimit("registrations for one client", MaxHoldsPerClient)
	case t.holds >= MaxHolds:
		return errLimit("holds on one port", MaxHolds)
	case e == nil && len(t.entries) >= MaxEntries:
		return errLimit("registrations on one port", MaxEntries)
	case e == nil || e.holds.empty():
		return nil
	case len(e.holds.all) >= MaxHoldsPerKey:
		return errLimit("different holds of one registration", MaxHoldsPerKey)
	case w.Key.Replaceable():
		return w.Conflict(e.record)
	}
	return nil
}

func errLimit(what string, limit int) error {
	return fmt.Errorf("%w: at most %d %s; release some", kind.ErrLimit, limit, what)
}
