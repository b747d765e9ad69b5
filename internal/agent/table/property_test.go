package table

import (
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
)

var seeds = flag.Uint64("seeds", 100, "how many seeds the property test runs")

const (
	start        = 1000 * time.Hour
	worldClients = 3
)

// A world is a table among clients and an SA that do things at random. It has one goroutine and no clock of its own.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    Time
	table  *Table
	port   Port
	// journal is what the Ledger has written, and noted what a kill would lose.
	journal, noted []Line
	clients        [worldClients]*worldClient
	nextID         ClientID

	// records are the master's, and standby what the other SM has kept.
	records, standby map[kind.Key]saRecord
	flights          []*flight
	// abandoned are the groups that a client held on another's behalf when it died. The SA may keep them for ever.
	abandoned map[kind.Key]bool
	// loss is the chance that a request or an answer is lost.
	loss  float64
	trace []string
}

type saRecord struct {
	parts  kind.Parts
	record string
}

// A flight is a job that has started.
type flight struct {
	*Job
	sent                  int
	cancelled, unanswered bool
	// at is when its next copy is due.
	at Time
}

type worldClient struct {
	id      ClientID
	session *Session
	wishes  map[uint64]kind.Wish
	states  map[uint64]State
	serial  uint64
}

func (c *worldClient) Released(uint64)                        {}
func (c *worldClient) Reported(uint64, reports.Report)        {}
func (c *worldClient) Replaced(uint64, Revision, *kind.Fault) {}

func (c *worldClient) Changed(serial uint64, s State) {
	w := c.wishes[serial]
	if s.Revision != 0 {
		w.Record = s.Record
	}
	c.wishes[serial], c.states[serial] = w, s
	if s.Status == Refused {
		delete(c.wishes, serial)
	}
}

func (w *world) Note(l Line) { w.noted = append(w.noted, l) }

func (w *world) Write(l Line, _ iter.Seq[Line], _ int) error {
	w.journal, w.noted = append(append(w.journal, w.noted...), l), nil
	return nil
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: start, port: Port{LID: 5, SM: 1}}
	w.records, w.standby = map[kind.Key]saRecord{}, map[kind.Key]saRecord{}
	w.abandoned = map[kind.Key]bool{}
	for i := range w.clients {
		w.clients[i] = w.newClient()
	}
	w.takeOver()
	return w
}

func (w *world) newClient() *worldClient {
	w.nextID++
	return &worldClient{id: w.nextID, wishes: map[uint64]kind.Wish{}, states: map[uint64]State{}}
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprint(w.now-start, " ")+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(w.trace[max(len(w.trace)-40, 0):], "\n"))
}

// do makes a change as the agent does, and then checks what must always be true.
func (w *world) do(change func()) {
	w.table.Advance(w.now)
	change()
	for j := w.table.Next(); j != nil; j = w.table.Next() {
		f := &flight{Job: j, at: w.now}
		j.Cancel = func() { f.cancelled, f.at = true, w.now }
		w.flights = append(w.flights, f)
	}
	if err := checkInvariants(w.table); err != nil {
		w.fail("%v", err)
	}
	for key, r := range w.records {
		if e := w.table.entries[key]; !w.abandoned[key] && (e == nil || !e.tomb.residue().Has(r.parts)) {
			w.fail("the table has lost sight of %v", key)
		}
	}
}

// takeOver kills the agent, and starts the next from the journal.
func (w *world) takeOver() {
	w.note("a new agent")
	cfg := Config{ClockStep: noStep, Random: w.random, Log: slog.New(slog.DiscardHandler), AuditInterval: 5 * time.Second}
	w.now += time.Millisecond
	w.table, w.flights = New(cfg, w.now, w.port, w.journal), nil
	w.journal, w.noted = slices.Collect(w.table.Lines), nil
	w.table.SetLedger(w)
	for _, c := range w.clients {
		w.do(func() {
			c.session = w.table.Attach(c.id, c)
			for _, serial := range slices.Sorted(maps.Keys(c.wishes)) {
				c.session.Hold(serial, c.wishes[serial], c.states[serial])
			}
			c.session.Synced()
		})
	}
}

func (w *world) randomWish() (wish kind.Wish) {
	var err error
	switch n := w.random.IntN(3); w.random.IntN(3) {
	case 0:
		state := []sa.JoinState{sa.FullMember, sa.SendOnlyFullMember, sa.FullMember | sa.NonMember}[w.random.IntN(3)]
		flags := kind.Create
		if n == 0 && w.random.IntN(2) == 0 { // the other groups keep every check for leaks
			flags |= kind.OnBehalf
		}
		wish, err = kind.GroupWish(mad.GID{0xff, 15: byte(n)}, state, flags, &sa.MCMemberRecord{})
	case 1:
		wish, err = w.service(uint64(n))
	default:
		wish = kind.InformWish([]uint16{64, 65, kind.AllTraps}[n])
	}
	require.NoError(w.t, err)
	return wish
}

func (w *world) service(id uint64) (kind.Wish, error) {
	return kind.ServiceWish(sa.ServiceRecord{ID: id, Lease: sa.LeaseForever, Data8: [16]uint8{uint8(w.random.IntN(2))}})
}

// act does what a client or a subnet might.
func (w *world) act() {
	i := w.random.IntN(worldClients)
	c := w.clients[i]
	serials := slices.Sorted(maps.Keys(c.wishes))
	switch roll := w.random.IntN(100); {
	case roll < 40 || roll < 80 && len(serials) == 0:
		c.serial++
		c.wishes[c.serial] = w.randomWish()
		w.note("client %d holds %v, parts %d", c.id, c.wishes[c.serial].Key, c.wishes[c.serial].Parts)
		w.do(func() { c.session.Hold(c.serial, c.wishes[c.serial], State{}) })
	case roll < 70:
		serial := serials[w.random.IntN(len(serials))]
		w.note("client %d releases %v", c.id, c.wishes[serial].Key)
		delete(c.wishes, serial)
		w.do(func() { c.session.Release(serial) })
	case roll < 80:
		serial := serials[w.random.IntN(len(serials))]
		id, _ := c.wishes[serial].Key.ServiceIdentity()
		next, _ := w.service(id)
		w.note("client %d replaces %v", c.id, c.wishes[serial].Key)
		w.do(func() { c.session.Replace(serial, Proposal{Revision(w.table.now), next.Record}) })
	case roll < 84:
		w.note("client %d dies", c.id)
		w.clients[i] = w.newClient()
		w.do(func() {
			w.drop(c)
			w.clients[i].session = w.table.Attach(w.nextID, w.clients[i])
		})
	case roll < 88:
		w.takeOver()
	case roll < 91:
		w.note("the SM restarts, and tells no one")
		clear(w.records)
	case roll < 95:
		w.handOver()
	default:
		w.loss = []float64{0, 0, 0.3, 1}[w.random.IntN(4)]
		w.note("loss %v", w.loss)
	}
}

// drop buries a client, which must not lead to a Delete of what it held on another's behalf.
func (w *world) drop(c *worldClient) {
	w.table.Drop(c.id)
	for _, wish := range c.wishes {
		if wish.Flags&kind.OnBehalf == 0 {
			continue
		}
		w.abandoned[wish.Key] = true
		if e := w.table.entries[wish.Key]; e != nil && w.table.unwanted(e) != 0 {
			w.fail("%v is to be deleted, though client %d held it on another's behalf", wish.Key, c.id)
		}
	}
	clear(c.wishes)
}

func (w *world) handOver() {
	w.port.SM, w.port.DisruptedAt = 3-w.port.SM, w.now
	w.note("SM %d is master", w.port.SM)
	maps.DeleteFunc(w.records, func(key kind.Key, _ saRecord) bool { return key.Kind == kind.Multicast })
	w.records, w.standby = w.standby, w.records
	w.do(func() { w.table.PortChanged(w.port, errMissing) })
}

// pass lets time go by, in which each request is answered within a few milliseconds or lost.
func (w *world) pass(d time.Duration) {
	for end := w.now + d; ; {
		var next *flight
		at := w.table.WakeAt()
		for _, f := range w.flights {
			if f.at < at {
				next, at = f, f.at
			}
		}
		if at > end {
			w.now = max(w.now, end)
			return
		}
		w.now = max(w.now, at) + time.Duration(w.random.IntN(3))*time.Millisecond
		w.do(func() {
			if next == nil {
				return
			}
			if r := w.send(next); r != nil {
				w.note("  job %d for %v ends with verdict %d", next.Op, next.Key.ID[:], r.Verdict)
				r.Unanswered = next.unanswered
				w.flights = slices.DeleteFunc(w.flights, func(f *flight) bool { return f == next })
				w.table.Done(next.Job, r)
			}
		})
	}
}

// send takes a job one step on, and returns its result if it has ended.
func (w *world) send(f *flight) *Result {
	isLost := func() bool { return w.random.Float64() < w.loss }
	switch {
	case f.cancelled:
		return &Result{Verdict: Withdrawn, Err: ErrWithdrawn}
	case f.Op >= Audit && f.sent > 0:
		return &Result{Verdict: Silent, Err: mad.ErrTimeout}
	case f.Op >= Audit && isLost():
		f.sent, f.at = 1, w.now+time.Second
		return nil
	case f.Op >= Audit:
		return &Result{Traffic: kind.Traffic{Heard: true}, Listing: w.listing()}
	}
	turn, err := w.table.Turn(f.Job, f.sent)
	if err != nil {
		return &Result{Verdict: Withdrawn, Err: err}
	}
	f.at = w.now + turn.Wait
	if !turn.Send {
		return nil
	}
	f.sent++
	if !isLost() {
		if r := w.serve(f.Job); !isLost() {
			return r
		}
	}
	f.unanswered = true
	return nil
}

func (w *world) listing() kind.Listing {
	l := kind.Listing{}
	for key := range w.records {
		l[key] = 0
	}
	return l
}

// serve carries a Set or Delete out.
func (w *world) serve(j *Job) *Result {
	had, exists := w.records[j.Key]
	r := &Result{Traffic: kind.Traffic{Heard: true, Wrote: true}, Had: exists, Missing: j.Verify && !exists}
	if j.Op == Delete {
		had.parts &^= j.Parts
	} else {
		had = saRecord{had.parts | j.Parts, j.Wish.Record}
	}
	w.records[j.Key], r.Have, r.Record = had, had.parts, had.record
	if had.parts == 0 {
		delete(w.records, j.Key)
	}
	if j.Op == Delete {
		w.requireNoEarlyLeave(j)
	}
	return r
}

func (w *world) requireNoEarlyLeave(j *Job) {
	for _, c := range w.clients {
		for serial, wish := range c.wishes {
			all := w.table.entries[wildcardKey]
			covered := wish.Key.Kind == kind.Inform && all != nil && all.trusted() != 0
			if wish.Key == j.Key && wish.Parts&j.Parts != 0 && c.states[serial].Established() && !covered {
				w.fail("%v was deleted while client %d held it", j.Key, c.id)
			}
		}
	}
}

// requireAgreement checks that the SA has what is held and nothing else, and that every holder has been told so.
func (w *world) requireAgreement() {
	wanted := map[kind.Key]kind.Parts{}
	for _, c := range w.clients {
		for serial, wish := range c.wishes {
			source := w.table.source(w.table.entries[wish.Key]).key
			wanted[source] |= wish.Parts
			at := w.records[source]
			if c.states[serial].Status != Held || !at.parts.Has(wish.Parts) || wish.Key.Replaceable() && at.record != wish.Record {
				w.fail("client %d has %v as %+v, and the SA has parts %d", c.id, wish.Key, c.states[serial], at.parts)
			}
		}
	}
	for key, at := range w.records {
		if !w.abandoned[key] && (wanted[key] == 0 || at.parts&^wanted[key]&kind.NonMember != 0) {
			w.fail("the SA still has parts %d of %v", at.parts, key)
		}
	}
}

func run(t *testing.T, seed uint64) (trace []string) {
	w := newWorld(t, seed)
	for range 3 {
		for range 60 {
			w.act()
			w.pass([]time.Duration{0, 0, time.Millisecond, 300 * time.Millisecond, 5 * time.Second}[w.random.IntN(5)])
		}
		w.loss = 0
		w.pass(3 * time.Minute)
		w.requireAgreement()
	}
	for _, c := range w.clients {
		w.do(func() { w.drop(c) })
	}
	for range MaxRevivals + 1 {
		w.pass(time.Minute)
		w.requireAgreement()
		w.handOver()
	}
	w.pass(time.Minute)
	require.Empty(t, w.table.entries, "every tombstone ends")
	require.Equal(t, Never, w.table.WakeAt(), "an empty table has nothing to wake for")
	return w.trace
}

func TestRandomEventsKeepTheInvariantsAndEndInAgreement(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { run(t, seed) })
	}
}

func TestSeedFixesARun(t *testing.T) {
	for seed := range uint64(5) {
		first, second := run(t, seed), run(t, seed)
		require.Equal(t, first, second)
	}
}
