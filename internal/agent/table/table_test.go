package table

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

var activePort = Port{LID: 5, SM: 1}

func noStep() time.Duration { return 0 }

func newTable(port Port, inherited ...Line) *Table {
	return New(Config{ClockStep: noStep, Random: rand.New(rand.NewPCG(0, 0)), Log: slog.New(slog.DiscardHandler)}, start, port, inherited)
}

func groupWish(t testing.TB, n int, parts kind.Parts) kind.Wish {
	w, err := kind.GroupWish(mad.GID{0xff, 14: byte(n >> 8), byte(n)}, sa.JoinState(parts), 0, nil)
	require.NoError(t, err)
	return w
}

// confirmedLine is a hold that the SA confirmed a second ago.
func confirmedLine(client ClientID, serial uint64, w kind.Wish) Line {
	return Line{Op: OpHold, Client: client, Serial: serial, Wish: w, Granted: true, Standing: Standing{
		Summary: Summary{Confirmed: w.Parts, Maybe: w.Parts, SM: activePort.SM}, LID: activePort.LID, SetAt: start - time.Second,
	}}
}

// holding returns a table that trusts the records of some lines.
func holding(lines ...Line) *Table {
	t := newTable(activePort, lines...)
	for i := range t.families {
		t.verify(&t.families[i])
	}
	return t
}

func TestPlan(t *testing.T) {
	const soon = start + time.Second
	lose := func(e *entry) { e.lose(errMissing) }
	addCaller := func(e *entry) { e.addHold(&hold{wish: groupWish(t, 1, kind.NonMember)}) }
	addWaiter := func(e *entry) { addCaller(e); e.holds.setPhase(e.holds.all[1], waiting) }
	stoppedBy := func(o obstacle, until Time) func(*entry) {
		return func(e *entry) { e.setback = setback{obstacle: o, retryAt: until} }
	}
	type changes = []func(*entry)
	for name, c := range map[string]struct {
		changes changes
		s       situation
		want    Op
		again   Time
	}{
		"at rest":                          {},
		"a first registration":             {changes: changes{addCaller}, want: Register},
		"covered by another":               {changes: changes{lose, addCaller}, s: situation{covered: true}},
		"waiting, too early":               {changes: changes{addWaiter, stoppedBy(refusedForNow, soon)}, again: soon},
		"waiting, due":                     {changes: changes{addWaiter, stoppedBy(refusedForNow, start)}, want: Register},
		"a caller does not wait for that":  {changes: changes{addCaller, stoppedBy(refusedForNow, soon)}, want: Register, again: soon},
		"a caller waits after silence":     {changes: changes{addCaller, stoppedBy(unanswered, soon)}, again: soon},
		"a Delete waits after silence":     {changes: changes{stoppedBy(ignored, soon)}, s: situation{unwanted: kind.NonMember}, again: soon},
		"lost, with a caller":              {changes: changes{lose, addCaller}, want: Restore},
		"refused for good":                 {changes: changes{lose, stoppedBy(refusedForGood, 0)}},
		"a renewal":                        {changes: changes{func(e *entry) { e.renewAt = start }}, want: Restore},
		"a proposal goes before a renewal": {changes: changes{lose, func(e *entry) { e.proposal.Revision = 2 }}, want: Replace},
		"spare parts":                      {s: situation{unwanted: kind.NonMember, wantsReference: true}, want: Delete},
		"spare parts, Deletes waiting":     {s: situation{unwanted: kind.NonMember, deletesAfter: soon}, again: soon},
		"no reference":                     {s: situation{wantsReference: true}, want: Refer},
		"a late request":                   {changes: changes{func(e *entry) { e.tomb.settleAt = soon }}, again: soon},
		"a late Delete whose time is up":   {changes: changes{func(e *entry) { e.tomb.lateUndo, e.tomb.settleAt = 1, start; e.settle(start) }}, want: Restore},
		"a late Set of what is held":       {changes: changes{func(e *entry) { e.tomb.lateSets, e.tomb.settleAt = 1, start; e.settle(start) }}},
	} {
		e := holding(confirmedLine(1, 1, groupWish(t, 1, kind.FullMember))).all()[0]
		for _, change := range c.changes {
			change(e)
		}
		c.s.now = start
		op, again := plan(e, c.s)
		require.Equal(t, c.want, op, name)
		require.Equal(t, cmp.Or(c.again, Never), again, name)
	}
}

func TestInheritedRecordIsAuditedOnlyIfNothingCastsDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Standing, *Port)
		want   bool
	}{
		"at rest":          {func(*Standing, *Port) {}, true},
		"an earlier event": {func(_ *Standing, p *Port) { p.DisruptedAt = start - time.Minute }, true},
		"a later event":    {func(_ *Standing, p *Port) { p.DisruptedAt = start }, false},
		"no link":          {func(_ *Standing, p *Port) { p.SM, p.Unusable = 0, errMissing }, false},
		"another SM":       {func(s *Standing, _ *Port) { s.SM = 2 }, false},
		"another LID":      {func(s *Standing, _ *Port) { s.LID = 9 }, false},
		"a Set under way":  {func(s *Standing, _ *Port) { s.LateSets = kind.FullMember }, false},
		"from the future":  {func(s *Standing, _ *Port) { s.SetAt = start + time.Hour }, false},
	} {
		line, port := confirmedLine(1, 1, groupWish(t, 1, kind.FullMember)), activePort
		c.change(&line.Standing, &port)
		e := newTable(port, line).all()[0]
		require.Equal(t, c.want, e.isAudited(), name)
		require.Zero(t, e.trusted(), name)
	}
}

func TestAbsentSAIsCheckedEverMoreRarelyAndOnlyWhenNeeded(t *testing.T) {
	table := holding(confirmedLine(1, 1, kind.InformWish(64)))
	table.wantCheck()
	var pause time.Duration
	for range 20 {
		pause = table.WakeAt() - table.now
		table.Advance(table.WakeAt())
		j := table.Next()
		require.Equal(t, Check, j.Op)
		require.Nil(t, table.Next())
		table.Done(j, &Result{Verdict: Silent, Err: mad.ErrTimeout})
	}
	require.True(t, table.Away())
	require.InDelta(t, saBackoff.Max*3/4, pause, float64(saBackoff.Max/4))

	empty := newTable(activePort)
	empty.wantCheck()
	empty.Done(empty.Next(), &Result{Verdict: Silent, Err: mad.StatusUnsupportedAttr})
	require.Equal(t, Never, empty.WakeAt())
}

func TestWhichDeletesDoHarm(t *testing.T) {
	for name, c := range map[string]struct {
		held, deleted kind.Parts
		at            Time
		want          bool
	}{
		"of what is held":                    {kind.FullMember, kind.FullMember, start, true},
		"of one of its bits":                 {kind.FullMember | kind.NonMember, kind.NonMember, start, true},
		"of another bit":                     {kind.FullMember, kind.NonMember | kind.SendOnlyFull, start, false},
		"of the full member beside a weaker": {kind.NonMember, kind.FullMember, start, true},
		"before the last Set":                {kind.FullMember, kind.FullMember, start - time.Minute, false},
	} {
		w := groupWish(t, 1, c.held)
		table := holding(confirmedLine(1, 1, w))
		table.Deleted(w.Key, c.deleted, c.at)
		require.Equal(t, c.want, table.Next() != nil, name)
	}
}

func TestFightOverManyRecordsIsPacedForThePort(t *testing.T) {
	var lines []Line
	for n := range 1000 {
		lines = append(lines, confirmedLine(1, uint64(n), groupWish(t, n, kind.FullMember)))
	}
	table := holding(lines...)
	for _, want := range []Time{start, start + (1000-256)*50*time.Millisecond} { // a first loss never waits
		var last Time
		for _, e := range table.all() {
			e.confirmed = kind.FullMember
			table.Deleted(e.key, kind.FullMember, start)
			last = e.setback.retryAt
		}
		require.Equal(t, want, last)
	}
}

func TestHoldBeyondALimitIsRefused(t *testing.T) {
	wish := kind.InformWish(64)
	for text, fill := range map[string]func(table *Table, c *client){
		"4096 different holds of one registration": func(table *Table, c *client) {
			for serial := range uint64(MaxHoldsPerKey - 1) {
				table.addHold(c, serial, wish)
			}
		},
		"131072 registrations for one client": func(_ *Table, c *client) {
			for serial := range uint64(MaxHoldsPerClient - 1) {
				c.holds[serial] = nil
			}
		},
		"262144 registrations on one port": func(table *Table, _ *client) {
			var key kind.Key
			for n := range uint32(MaxEntries - 1) {
				binary.BigEndian.PutUint32(key.ID[:], n)
				table.entries[key] = nil
			}
		},
		"1048576 holds on one port": func(table *Table, _ *client) { table.holds = MaxHolds - 1 },
	} {
		table := newTable(activePort)
		c := table.client(1)
		fill(table, c)
		const last = 1 << 32
		require.NoError(t, table.admit(c, wish))
		table.addHold(c, last, wish)
		err := table.admit(c, wish)
		if len(table.entries) == MaxEntries {
			require.NoError(t, err, "another hold of a known record takes no entry")
			err = table.admit(c, kind.InformWish(65))
		}
		require.ErrorIs(t, err, kind.ErrLimit)
		require.ErrorContains(t, err, "at most "+text)
	}
}

// told keeps the last state that a client heard.
type told struct {
	Listener
	State
	released int
}

func (l *told) Changed(_ uint64, s State) { l.State = s }
func (l *told) Released(uint64)           { l.released++ }

// withUnvisitableHold returns a table with a confirmed record of clients 1 to 3. Visiting client 1's hold panics.
func withUnvisitableHold(wish kind.Wish) *Table {
	table := holding(confirmedLine(1, 1, wish), confirmedLine(2, 1, wish), confirmedLine(3, 1, wish))
	table.entries[wish.Key].holds.all[0] = nil
	return table
}

// After a takeover every client claims its holds, which must not cost the square of their number.
func TestClaimThatBringsNoNewsLooksAtNoOtherHold(t *testing.T) {
	wish := kind.InformWish(64)
	var second told
	require.NotPanics(t, func() { withUnvisitableHold(wish).Attach(2, &second).Hold(1, wish, State{Status: Held}) })
	require.Equal(t, Held, second.Status)
}

func TestFirstHoldAndLastReleaseOfAClientLookAtNoOtherHold(t *testing.T) {
	for _, wish := range []kind.Wish{kind.InformWish(64), groupWish(t, 1, kind.FullMember)} {
		var newcomer told
		require.NotPanics(t, func() {
			session := withUnvisitableHold(wish).Attach(4, &newcomer)
			session.Hold(1, wish, State{})
			session.Release(1)
		})
		require.Equal(t, Held, newcomer.Status)
		require.Equal(t, 1, newcomer.released)
	}
}

func TestClaimWithTheHigherRevisionWins(t *testing.T) {
	service := func(load uint8) kind.Wish {
		w, err := kind.ServiceWish(sa.ServiceRecord{Lease: sa.LeaseForever, Data8: [16]uint8{load}})
		require.NoError(t, err)
		return w
	}
	ours, theirs := service(1), service(2)
	for name, c := range map[string]struct {
		client   ClientID
		revision Revision
		want     kind.Wish
		status   Status
	}{
		"a holder that missed a replacement":  {1, 4, ours, Held},
		"a stranger that missed it":           {2, 4, ours, Held},
		"a holder that knows of a later one":  {1, 6, theirs, Pending},
		"a stranger with a record of its own": {2, 5, ours, Refused},
	} {
		line := confirmedLine(1, 1, ours)
		line.Standing.Revision = 5
		table, claimant := holding(line), new(told)
		table.Attach(c.client, claimant).Hold(1, theirs, State{Status: Held, Revision: c.revision})
		require.Equal(t, c.want.Record, table.entries[ours.Key].record, name)
		require.Equal(t, c.status, claimant.Status, name)
		require.NoError(t, checkInvariants(table), name)
	}
}

// The time for each hold must not depend on how many clients share a group.
func BenchmarkClientsInAThousandGroups(b *testing.B) {
	const groups = 1000
	var lines []Line
	for n := range groups {
		lines = append(lines, confirmedLine(1, uint64(n), groupWish(b, n, kind.FullMember)))
	}
	for _, clients := range []ClientID{10, 100, 1000} {
		b.Run(fmt.Sprint(clients), func(b *testing.B) {
			table := holding(lines...)
			for b.Loop() {
				for id := range clients {
					session := table.Attach(2+id, &told{})
					for _, l := range lines {
						session.Hold(l.Serial, l.Wish, State{})
					}
				}
				for id := range clients {
					require.Equal(b, groups, table.Drop(2+id))
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*groups*int(clients)), "ns/hold")
		})
	}
}
