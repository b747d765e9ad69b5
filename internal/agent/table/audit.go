package table

import (
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/timerq"
)

var (
	errMissing    = kind.Reword("the SA no longer has the record, and gave no notice", kind.ErrForgotten)
	errUnverified = kind.Reword("the SA may have forgotten the record, and will not say", kind.ErrForgotten)
)

// A family is the entries that the SA keeps or forgets together, so that one record can speak for all. Each kind is a
// family, but for IPoIB's groups. The kernel restores those by itself, so they cannot speak for other groups.
type family struct {
	entries []*entry
	// generation advances whenever the SA may have forgotten some of the records.
	generation uint64
	// verified says that the records which were confirmed in earlier generations are still at the SA. Without it an audit
	// is due. If the SA will not say, the records are set again, and their holders are told doubt unless that is nil.
	verified bool
	doubt    *kind.Fault

	// audited has the entries that are confirmed and granted. The first is the one that the SA has gone longest without
	// showing, so if any record predates a restart, that does.
	audited timerq.Queue[*entry]
	// due asks for a routine audit, and auditing says that an audit is running.
	due, auditing bool
	auditedAt     Time
	// A hardened SA drops the requests for tables, and mlx4 drops the Get of a membership.
	get, table experience
}

const (
	ipoibFamily = 0 // each other family has the number of its kind
	familyCount = int(kind.Inform) + 1
)

func familyOf(key kind.Key) int {
	if key.IsIPoIB() {
		return ipoibFamily
	}
	return int(key.Kind)
}

// experience is how the present SA has treated one sort of request.
type experience struct {
	// failures counts those in a row that told nothing.
	failures     int
	ignoredUntil Time
}

func (x *experience) isIgnored(now Time) bool { return now < x.ignoredUntil }

// fail gives a request up after three failures, and from then on tries it once an hour.
func (x *experience) fail(now Time) {
	x.failures++
	if x.failures >= 3 {
		x.ignoredUntil = now + time.Hour
	}
}

// saw notes that the SA had e's record at some time.
func (t *Table) saw(e *entry, at Time) {
	e.family.audited.Set(&e.seen, at)
	t.track(e)
}

// track keeps family.audited and auditAt true of e.
func (t *Table) track(e *entry) {
	if !e.isAudited() {
		e.family.audited.Stop(&e.seen)
		return
	}
	if !e.seen.Pending() {
		e.family.audited.Set(&e.seen, e.seen.At())
	}
	if t.auditAt == Never && t.cfg.AuditInterval > 0 {
		t.scheduleAudits()
	}
}

func (t *Table) scheduleAudits() {
	t.auditAt = t.now + t.between(t.cfg.AuditInterval*2/3, t.cfg.AuditInterval*4/3)
}

// chooseAudits makes a routine audit due for the kind that has gone longest without an audit or a Set of all its
// records. IPoIB's groups get one besides.
func (t *Table) chooseAudits() {
	var chosen *family
	chosenAt := Never
	t.auditAt = Never
	for i := range t.families {
		f := &t.families[i]
		seenAt, hasRecords := f.audited.Next()
		if !hasRecords {
			continue
		}
		t.scheduleAudits()
		if at := max(seenAt, f.auditedAt); i == ipoibFamily {
			f.due = true
		} else if at < chosenAt {
			chosen, chosenAt = f, at
		}
	}
	if chosen != nil {
		chosen.due = true
	}
}

// audit finds out whether the SA still has a family's records, if that is called for: by a Get of the oldest, else by a
// table, else by setting them again. It returns the job that asks, if one is needed. An audit never deletes.
func (t *Table) audit(f *family) *Job {
	if f.verified && !f.due || f.auditing || t.sa.isInDoubt() {
		return nil
	}
	if f.audited.Len() == 0 || !f.verified && f.audited.Peek(0).trusted() != 0 {
		t.verify(f) // everything has been set since
		return nil
	}
	oldest, several := f.audited.Peek(0), f.audited.Len() > 1
	canGet, canList := oldest.key.Kind != kind.Inform && !f.get.isIgnored(t.now), !f.table.isIgnored(t.now)
	// A table costs the SA more. It is read only where one record at a time would take too long to go round, and where
	// the oldest record could be missing by itself.
	isStale := f.verified && t.now-oldest.seen.At() > staleAfter(t.cfg.AuditInterval)
	prefersTable := several && (isStale || !f.verified && oldest.key.Evictable(oldest.confirmed))
	// Subscribers get their Gap only afterwards, and so should not wait to learn that a hardened SA drops the table.
	const few = 4
	setsAtOnce := oldest.key.Kind == kind.Inform && !f.verified && f.doubt == nil && f.audited.Len() <= few
	if setsAtOnce || !canGet && !canList {
		t.setAgain(f)
		return nil
	}
	f.auditing = true
	return &Job{Op: Audit, Task: kind.Task{Key: oldest.key}, ByTable: canList && (prefersTable || !canGet), Generation: f.generation, family: f}
}

// staleAfter is the age at which a record cannot wait for its own Get, if every loss is to be found within ten intervals.
func staleAfter(interval time.Duration) time.Duration {
	const kinds = 3
	longestPause := interval * 4 / 3
	return 10*interval - kinds*longestPause - interval/3 // the last is for the audit itself
}

// setAgain stands in for an audit that the SA would not answer. A routine one costs a single Set.
func (t *Table) setAgain(f *family) {
	for _, e := range slices.Collect(f.audited.All()) {
		if f.verified && e == f.audited.Peek(0) {
			e.lose(nil)
			t.review(e)
			break
		} else if e.trusted() == 0 {
			e.lose(f.doubt)
		}
	}
	t.verify(f)
}

// verify ends an audit.
func (t *Table) verify(f *family) {
	wasVerified := f.verified
	f.verified, f.due, f.doubt, f.auditedAt = true, false, nil, t.now
	if !wasVerified {
		t.reviewFamily(f)
	}
}

// audited acts on the result of an audit. If that tells nothing, the audit is still due.
func (t *Table) audited(j *Job, r *Result) {
	f, x := j.family, &j.family.get
	f.auditing = false
	if j.ByTable {
		x = &f.table
	}
	switch {
	case j.Generation != f.generation || r.Verdict == Withdrawn:
	case r.Verdict == NotYet: // Reports cannot be received, which the Sets will tell the holders
		t.setAgain(f)
	case r.Verdict != Done:
		x.fail(t.now)
	default:
		*x = experience{}
		t.stats.Probes++
		if j.ByTable {
			t.compareAll(j, r.Listing)
		} else {
			t.compareOne(j, r.Listing)
		}
	}
}

// speaksOf reports whether an audit's answer says anything of e.
func (j *Job) speaksOf(e *entry) bool { return e != nil && e.isAudited() && e.seen.At() < j.began }

func (t *Table) compareOne(j *Job, l kind.Listing) {
	switch e := t.entries[j.Key]; {
	case !j.speaksOf(e):
		j.family.due = false
	case l.Has(e.key, e.record):
		t.saw(e, t.now)
		t.verify(j.family)
	default:
		t.foundMissing(e)
	}
}

func (t *Table) compareAll(j *Job, l kind.Listing) {
	f, anyMissing := j.family, false
	for _, e := range f.entries {
		switch {
		case !j.speaksOf(e):
		case l.Has(e.key, e.record):
			t.saw(e, t.now)
		default:
			e.lose(errMissing)
			anyMissing = true
		}
	}
	if anyMissing {
		t.noteRecovery(errMissing)
		t.suspectOthers(f)
		f.generation++
		f.verified = false // so that verify reviews them
	}
	t.verify(f)
}

// foundMissing restores all the records of e's family, unless the SA may have dropped this one alone. Then another
// audit decides.
func (t *Table) foundMissing(e *entry) {
	f := e.family
	t.suspectOthers(f)
	if !e.key.Evictable(e.confirmed) {
		t.noteRecovery(errMissing)
		t.loseFamily(f, errMissing)
		return
	}
	e.lose(errMissing)
	if f.verified {
		t.doubt(f, errUnverified)
	}
	t.review(e)
}

// suspectOthers takes an unexpected loss in one family as a sign that the SA has forgotten the others too.
func (t *Table) suspectOthers(f *family) {
	for i := range t.families {
		if other := &t.families[i]; f.verified && other != f && other.verified {
			t.doubt(other, errUnverified)
		}
	}
}

// doubt stops trusting a family's records until they have been audited.
func (t *Table) doubt(f *family, why *kind.Fault) {
	f.generation++
	f.verified, f.doubt = false, why
	for _, e := range f.entries {
		if e.holds.granted == 0 {
			e.confirmed = 0 // no audit would ask for it
		}
	}
	t.reviewFamily(f)
}

// loseFamily has all of a family's records set again. It deletes nothing, so whatever the SA has kept goes on working.
func (t *Table) loseFamily(f *family, why *kind.Fault) {
	f.generation++
	f.verified, f.due, f.doubt = true, false, nil
	for _, e := range f.entries {
		e.lose(why)
	}
	t.reviewFamily(f)
}

// LoseAll has every record set again.
func (t *Table) LoseAll(why *kind.Fault) {
	if len(t.entries) > t.dormant {
		t.noteRecovery(why)
	}
	for i := range t.families {
		t.loseFamily(&t.families[i], why)
	}
}

func (t *Table) noteRecovery(why *kind.Fault) {
	t.cfg.Log.Info("restoring registrations", "why", why.Text)
	t.stats.Recoveries++
}
