package table

import (
	"errors"
	"slices"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
)

var errUnanswered = kind.Reword("the SA has not answered this request; check the SM and its log", kind.ErrNoSA)

// An outlook is all that the States of one key's holds follow from. Holders are visited only when it changes.
type outlook struct {
	trusted   kind.Parts
	obstacle  obstacle
	canCreate bool
	// away says that the SA is out of reach.
	away bool
	// fault is why parts are missing, or nil if that is not known.
	fault *kind.Fault
	// setAt stands for the record and its lease, which change only with a Set.
	setAt Time
}

func (t *Table) outlookOf(e *entry) outlook {
	source := t.source(e)
	o := outlook{
		trusted: source.trusted(), obstacle: source.setback.obstacle, canCreate: e.flags()&kind.Create != 0,
		fault: source.loss, setAt: source.setAt,
	}
	if t.sa.outage != nil {
		o.trusted, o.away, o.fault = 0, true, t.sa.outage
	} else if o.obstacle == ignored {
		o.fault = e.key.Kind.Ignored()
	}
	if o.fault.Same(e.shown.fault) {
		o.fault = e.shown.fault
	}
	return o
}

// status returns how a hold stands, and why. A granted hold is Pending while nothing is known of it, as after a
// takeover. Its holder then keeps the state that it has.
func (o outlook) status(h *hold) (Status, *kind.Fault) {
	switch {
	case h.phase != granted && !o.away && o.obstacle == unanswered:
		return Pending, errUnanswered
	case h.phase == asking && !o.away && o.obstacle != ignored:
		return Pending, nil
	case h.phase != granted:
		return Pending, o.fault
	case o.trusted.Has(h.wish.Parts):
		return Held, nil
	case o.fault == nil:
		return Pending, nil
	case o.away:
		return Lost, o.fault
	case o.obstacle == refusedForGood:
		return Failed, o.fault
	case isBlocked(o.fault):
		return Blocked, o.fault
	}
	return Lost, o.fault
}

// isBlocked reports whether err says that another program receives the port's Reports.
func isBlocked(err error) bool { return errors.Is(err, mad.ErrMethodInUse) }

// admission decides a hold that is not granted: it is granted, refused with an error, or neither as yet.
func (o outlook) admission(w kind.Wish, record string) (grant bool, refusal error) {
	if o.trusted.Has(w.Parts) {
		refusal = w.Conflict(record)
		return refusal == nil, refusal
	}
	// Only waking a stopped process can mend this, so the caller gets a handle that is Blocked.
	return o.fault != nil && errors.Is(o.fault, kind.ErrHeldByFrozen), nil
}

func (t *Table) stateOf(h *hold, o outlook) (s State) {
	e := h.entry
	s.Status, s.Fault = o.status(h)
	if s.Status != Pending {
		s.CanCreate, s.Record, s.Revision = o.canCreate, e.record, e.revision
	}
	if at := e.expiresAt(); s.Status == Held && at != 0 {
		s.Expires = t.cfg.Origin.Add(at)
	}
	return s
}

// announce grants or refuses the first registrations that a change to e decides, and tells every holder what is new.
func (t *Table) announce(e *entry) {
	before, o := e.shown, t.outlookOf(e)
	if o == before {
		return
	}
	grantedBefore := int(e.holds.granted)
	for _, h := range slices.Clone(e.holds.ungranted()) {
		if grant, refusal := o.admission(h.wish, e.record); refusal != nil {
			t.refuse(h, kind.AsFault(refusal))
		} else if grant {
			e.holds.setPhase(h, granted)
			t.recordGrant(h)
		}
	}
	e.shown = t.outlookOf(e) // a grant may have brought Create
	for i, h := range e.holds.all {
		s, justGranted := t.stateOf(h, e.shown), i >= grantedBefore && h.phase == granted
		if justGranted || s.Status == Held && o.setAt != before.setAt || s != t.stateOf(h, before) {
			h.tell(s)
		}
	}
}

func (h *hold) tell(s State) {
	if h.phase == granted && s.Status == Pending {
		return
	}
	if l := h.listener(); l != nil {
		l.Changed(h.serial, s)
	}
}

// listener returns nil unless the client is attached, and has named the hold.
func (h *hold) listener() Listener {
	if h.client.session == nil || !h.claimed {
		return nil
	}
	return h.client.session.listener
}

func (t *Table) refuse(h *hold, why *kind.Fault) {
	t.endHold(h, true)
	h.tell(State{Status: Refused, Fault: why})
}
