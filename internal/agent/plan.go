package agent

// An op is a sort of job.
type op uint8

const (
	opNone op = iota
	opSet
	opDelete
	opProbe
)

// A job is the next step for one key, with a copy of all that its kind needs to take it outside the lock.
type job struct {
	op    op
	lane  lane
	key   Key
	parts Parts
	// wish is the first registration that a Set serves or, when restoring, the one that can create the record.
	wish      Wish
	record    string
	create    bool
	restoring bool
}

// plan returns what to do for e now or, if nothing, when to look again. It changes nothing.
func (a *Agent) plan(e *entry, now moment) (j job, due moment) {
	j = job{key: e.key, record: e.record}
	later := func(t moment) {
		if t != 0 && (due == 0 || t < due) {
			due = t
		}
	}
	later(e.late.until)

	if a.sourceOf(e) == e {
		lead, tried := e.firstRegistration()
		_, granted := e.wanted()
		missing := granted &^ e.confirmed
		retry := lead != nil && tried || missing != 0 && !e.failed
		switch {
		case missing != 0 && !e.failed && now >= e.retryAt:
			return e.restoration(j, granted), 0
		case lead != nil && (!tried || now >= e.retryAt):
			j.op, j.parts, j.wish, j.create = opSet, lead.wish.Parts, lead.wish, lead.wish.Flags&Create != 0
			if tried {
				j.lane = laneWaiting
			}
			return j, 0
		case retry:
			later(e.retryAt)
		case e.verify && e.confirmed != 0 && granted != 0:
			j.op = opProbe
			return j, 0
		case e.renewAt != 0 && e.confirmed != 0 && granted != 0 && !e.failed:
			if at := max(e.renewAt, e.retryAt); now < at {
				later(at)
				break
			}
			if a.probeBeforeRenewal(now) {
				j.op = opProbe
				return j, 0
			}
			j = e.restoration(j, granted)
			j.lane = laneUrgent
			return j, 0
		}
	}

	if j.parts = a.unwanted(e); j.parts != 0 {
		if now >= a.deletesAfter {
			if j.op = opDelete; e.key.Kind != Inform { // those are few, and may be doubling Reports
				j.lane = laneLeaving
			}
			return j, 0
		}
		later(a.deletesAfter)
	}
	return j, due
}

// firstRegistration picks the hold to ask the SA for: one that can create before one that cannot, and a new one
// before one that is waiting. The others follow once the record is known.
func (e *entry) firstRegistration() (lead *hold, tried bool) {
	rank := func(h *hold) (n int) {
		if !h.waiting {
			n += 2
		}
		if h.wish.Flags&Create != 0 {
			n++
		}
		return n
	}
	for _, h := range e.holds {
		if !h.granted && !e.confirmed.has(h.wish.Parts) && (lead == nil || rank(h) > rank(lead)) {
			lead = h
		}
	}
	return lead, lead != nil && lead.waiting
}

func (e *entry) restoration(j job, granted Parts) job {
	j.op, j.parts, j.restoring = opSet, granted, true
	for _, h := range e.holds {
		if h.granted && j.wish.Record == "" {
			j.wish = h.wish
		}
	}
	j.create = e.flags&Create != 0 && granted&creatorParts != 0 && (j.record != "" || j.wish.Record != "")
	switch {
	case e.key.Kind == Inform:
		j.lane = laneUrgent // few, and deaf until restored
	case e.tries > 0 || e.key.Kind == Multicast && !j.create:
		j.lane = laneWaiting
	default:
		j.lane = laneRestoring
	}
	return j
}

// unwanted returns the parts that the SA may have and can be rid of now.
func (a *Agent) unwanted(e *entry) Parts {
	if e.maybe == 0 || e.keptForKernel() {
		return 0
	}
	wanted, _ := e.wanted()
	switch {
	case e.key.Kind == Inform && !a.subscriptionIsSpare(e):
		return 0
	case wanted == 0 || e.key.Kind == Inform:
		return e.residue() // leaving as a FullMember without a straggler's bits would leak the group
	}
	return e.kind().droppable(e.maybe&^wanted, e.confirmed)
}

// deleting reports whether e has a Delete ahead of it or under way.
func (a *Agent) deleting(e *entry) bool {
	if len(e.holds) == 0 {
		return (e.maybe != 0 || e.busy) && !e.keptForKernel()
	}
	return e.key.Kind != Inform && a.unwanted(e) != 0
}

// settle acts on the stragglers whose time is up: a Set that may have overtaken its Delete is deleted again, and a
// Delete that may have overtaken its Set is checked for. So is a Set that could hide the loss of other parts.
func (e *entry) settle(now moment) {
	if e.late.until == 0 || now < e.late.until {
		return
	}
	e.maybe |= e.late.sets
	if e.confirmed != 0 && (e.late.deletes != 0 || !e.late.inherited && !e.confirmed.has(e.late.sets)) {
		e.verify, e.doubted = true, true
	}
	e.late = stragglers{}
}

// review brings the holders, the queues and the timers into line with e. Every change to an entry ends with it.
func (a *Agent) review(e *entry) {
	if e.key.Kind == Inform {
		a.reviewSubscription(e)
	} else {
		a.reviewOne(e)
	}
	a.dispatch()
}

func (a *Agent) reviewOne(e *entry) {
	now := a.now()
	a.expireLease(e, now)
	a.announce(e)
	if len(a.releases) > 0 && !a.deleting(e) {
		a.acknowledgeReleases(e)
	}
	if e.confirmed == 0 || len(e.holds) == 0 {
		a.stopProbing(e)
	} else {
		a.keepProbing(e)
	}
	if e.busy {
		return
	}
	e.settle(now)
	j, due := a.plan(e, now)
	a.place(e, j, due)
	if len(e.holds) == 0 && (e.keptForKernel() || e.residue()|e.late.deletes == 0) && a.entries[e.key] == e {
		a.place(e, job{}, 0)
		delete(a.entries, e.key)
		_ = a.record(Line{Op: OpClear, Wish: Wish{Key: e.key}}) // else a successor sends one needless Delete
	}
}
