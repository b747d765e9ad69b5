package directory

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Provider is a record, and what else is known of it.
type Provider struct {
	Record sa.ServiceRecord
	// Doubtful says that the SA may have forgotten it, or may list it only from an earlier term as master.
	// NoPath says that the SA has no path to it.
	Doubtful, NoPath bool
}

// Compare orders providers by what identifies them.
func Compare(a, b Provider) int {
	x, y := &a.Record, &b.Record
	return cmp.Or(bytes.Compare(x.GID[:], y.GID[:]), cmp.Compare(x.ID, y.ID), cmp.Compare(x.PKey, y.PKey))
}

// A member is a provider on a roster.
type member struct {
	Provider
	// period is the one in which the SA last listed the provider or, if it is missing, in which its grace began.
	period period
	// missingSince is when the grace began. It is zero while the SA lists the provider.
	missingSince time.Time
	// atRiskUntil is set after the SA has stalled. The provider's agent pauses between its tries to renew, so the lease of
	// a live provider can still end after the SA answers again. Until then a missing provider gets its grace.
	atRiskUntil time.Time
}

func (m member) missing() bool { return !m.missingSince.IsZero() }

// A reading is one answer of the SA.
type reading struct {
	// listed is in order.
	listed []Provider
	// began is the period before the question, and ended the one after the answer.
	began, ended period
	// sm is the SM that answered.
	sm mad.LID
	at time.Time
	// took is how long the SA kept the watch waiting, counted from the first of any failed polls before this one.
	took time.Duration
	// vouched says that the marker, read after the table, showed that the SA had forgotten nothing since the question.
	vouched bool
	// afterFailure says that the poll before got no answer.
	afterFailure bool
}

// A fate is what becomes of a member that a reading lacks.
type fate uint8

const (
	removed fate = iota
	// graceBegins may follow graceRuns, if the SA forgets again.
	graceBegins
	graceRuns
)

func (p Provider) lease() time.Duration { return time.Duration(p.Record.Lease) * time.Second }

// stalled reports whether the SA kept us waiting for so long that it may have missed the renewal of a provider that lives.
func (r reading) stalled(p Provider) bool { return r.took > p.lease()/4 }

func fateOf(m member, r reading, grace time.Duration) fate {
	switch {
	case m.period != r.ended, r.afterFailure:
		return graceBegins
	case m.missing() && r.at.Sub(m.missingSince) < grace:
		return graceRuns
	case m.missing(), r.vouched && !r.stalled(m.Provider) && m.atRiskUntil.IsZero():
		return removed
	}
	return graceBegins
}

// A roster is the providers of one query, in order.
type roster []member

func (r reading) lists(p Provider) bool {
	_, listed := slices.BinarySearchFunc(r.listed, p, Compare)
	return listed
}

// find returns the member with the identity of p.
func (ro roster) find(p Provider) (member, bool) {
	i, known := slices.BinarySearchFunc(ro, p, func(m member, p Provider) int { return Compare(m.Provider, p) })
	if !known {
		return member{}, false
	}
	return ro[i], true
}

// riskEnds returns the atRiskUntil of a provider that r lists.
func (ro roster) riskEnds(p Provider, r reading, grace time.Duration) (none time.Time) {
	if r.stalled(p) {
		return r.at.Add(min(p.lease(), grace))
	}
	if m, _ := ro.find(p); r.at.Before(m.atRiskUntil) {
		return m.atRiskUntil
	}
	return none
}

// after returns the roster that follows from a reading.
func (ro roster) after(r reading, grace time.Duration) roster {
	next := make(roster, 0, len(r.listed))
	for _, p := range r.listed {
		next = append(next, member{Provider: p, period: r.began, atRiskUntil: ro.riskEnds(p, r, grace)})
	}
	for _, m := range ro {
		if r.lists(m.Provider) {
			continue
		}
		switch fateOf(m, r, grace) {
		case graceBegins:
			m.Doubtful, m.period, m.missingSince = true, r.ended, r.at
			next = append(next, m)
		case graceRuns:
			next = append(next, m)
		case removed:
		}
	}
	slices.SortFunc(next, func(a, b member) int { return Compare(a.Provider, b.Provider) })
	return next
}
