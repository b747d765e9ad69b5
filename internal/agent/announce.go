package agent

import "errors"

// errUnheard bounds the wait of a first registration that an otherwise live SA ignores.
var errUnheard = reword("the SA is not answering this request; check the SM's log", ErrNoSA)

// announce grants or refuses the first registrations that e's state decides, and tells every holder what is new.
func (a *Agent) announce(e *entry) {
	source := a.sourceOf(e)
	for i := 0; i < len(e.holds); i++ {
		h := e.holds[i]
		switch {
		case h.granted:
		case source.confirmed.has(h.wish.Parts) && !a.silent:
			if err := conflict(h.wish, e.record); err != nil {
				a.refuse(h, AsFault(err))
				i--
				continue
			}
			e.establish(h)
		case source.loss != nil && errors.Is(source.loss, ErrHeldByFrozen):
			e.establish(h)
		}
	}
	for _, h := range e.holds {
		h.tell(a.stateOf(h))
	}
}

func (a *Agent) stateOf(h *hold) State {
	e, source := h.entry, a.sourceOf(h.entry)
	s := State{CanCreate: e.flags&Create != 0, Record: e.record, Fault: source.loss}
	switch confirmed := source.confirmed.has(h.wish.Parts); {
	case !h.granted && h.waiting && a.outage == nil:
		return State{Fault: e.loss}
	case !h.granted && source.unheard && a.outage == nil:
		return State{Fault: errUnheard}
	case !h.granted:
		return State{Fault: a.outage}
	case confirmed && !a.silent:
		s.Status, s.Fault = Held, nil
	case a.outage != nil:
		s.Status, s.Fault = Lost, a.outage
	case source.failed:
		s.Status = Failed
	case s.Fault == nil:
		return State{} // inherited: the holder keeps its last state until there is news
	case isBlocked(s.Fault):
		s.Status = Blocked
	default:
		s.Status = Lost
	}
	return s
}

func (h *hold) tell(s State) {
	session := h.client.session
	if session == nil || !h.claimed || h.granted && s.Status == Pending {
		return
	}
	if s.Fault.Same(h.told.Fault) {
		s.Fault = h.told.Fault
	}
	if s != h.told {
		h.told = s
		session.listener.Changed(h.serial, s)
	}
}

func (a *Agent) refuse(h *hold, why *Fault) {
	a.end(h)
	h.tell(State{Status: Refused, Fault: why})
}
