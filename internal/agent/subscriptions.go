package agent

// The SA sends a Report for each subscription that matches, so a port has either the wildcard or one subscription
// for each trap. A change between the two makes the new before it deletes the old.

// sourceOf returns the entry whose record at the SA serves e's holders: the wildcard's, if that covers e.
func (a *Agent) sourceOf(e *entry) *entry {
	if e.key.Kind != Inform {
		return e
	}
	all := a.entries[wildcardKey]
	switch {
	case all == nil || all.failed:
		return e
	case len(all.holds) > 0 && (all.confirmed != 0 || e.confirmed == 0 && !e.busy && all.hasGranted()):
		return all
	}
	return e
}

func (e *entry) hasGranted() bool {
	_, granted := e.wanted()
	return granted != 0
}

// subscriptionIsSpare reports whether no holder would miss a Report without e's record.
func (a *Agent) subscriptionIsSpare(e *entry) bool {
	if e.key != wildcardKey {
		source := a.sourceOf(e)
		return len(e.holds) == 0 || source != e && source.confirmed != 0
	}
	if len(e.holds) > 0 {
		return false
	}
	for _, other := range a.informs {
		if other.confirmed == 0 && !other.failed && other.hasGranted() {
			return false
		}
	}
	return true
}

// reviewSubscription reviews e and the subscriptions that depend on it.
func (a *Agent) reviewSubscription(e *entry) {
	a.informs[e.key.Trap()] = e
	if e.key == wildcardKey {
		a.reviewOne(e)
		for _, other := range a.informs {
			if other != e {
				if other.confirmed == 0 && other.loss == nil {
					other.loss = e.loss
				} else if e.confirmed != 0 {
					other.loss = nil
				}
				a.reviewOne(other)
			}
		}
		a.pruneSubscriptions()
		return
	}
	a.reviewOne(e)
	a.forgetIfGone(e)
	if all := a.entries[wildcardKey]; all != nil {
		a.reviewOne(all)
		a.forgetIfGone(all)
	}
}

func (a *Agent) pruneSubscriptions() {
	for _, e := range a.informs {
		a.forgetIfGone(e)
	}
}

// forgetIfGone frees the Report method, for other programs, with the last subscription.
func (a *Agent) forgetIfGone(e *entry) {
	if a.entries[e.key] == nil {
		if delete(a.informs, e.key.Trap()); len(a.informs) == 0 {
			a.closeReports()
		}
	}
}

// doubled reports whether the SA may have both the wildcard and a subscription for trap.
func (a *Agent) doubled(trap uint16) bool {
	one, all := a.informs[trap], a.informs[AllTraps]
	return one != nil && all != nil && one != all && one.residue() != 0 && all.residue() != 0
}

// overlaps reports whether the SA may send, or may just have sent, two Reports for one notice of a trap.
func (a *Agent) overlaps(trap uint16) bool {
	return a.doubled(trap) || a.now() < a.reports.lingering[trap]
}

// noteUnsubscribed extends an overlap past the Delete that ends it, for Reports that are already on their way.
func (a *Agent) noteUnsubscribed(j *job) {
	if j.op != opDelete || j.key.Kind != Inform {
		return
	}
	now, rs := a.now(), &a.reports
	linger := func(trap uint16) {
		if !a.doubled(trap) {
			return
		}
		if now > rs.lingerUntil {
			rs.lingering = map[uint16]moment{}
		}
		rs.lingerUntil = now + twinWindow
		rs.lingering[trap] = rs.lingerUntil
	}
	if j.key != wildcardKey {
		linger(j.key.Trap())
		return
	}
	for trap := range a.informs {
		linger(trap)
	}
}
