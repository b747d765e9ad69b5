package agent

import (
	"context"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
)

// reach is what the agent knows of its way to the SA.
type reach struct {
	view portwatch.View
	// An era lasts from one disruption to the next. Its end cancels the requests that went to the old SM.
	era    context.Context
	endEra context.CancelFunc

	// While unsure, the only request sent is a knock: a Get that changes nothing, so that a starting or absent SA
	// costs one request at a time and leaves no Set in doubt.
	unsure, knocking bool
	knockAt          moment
	knocks           uint8
	// outage is why the SA is known to be out of reach.
	outage *Fault
	// silent is an outage in which the SA may well have kept everything.
	silent bool
}

func (a *Agent) setView(v portwatch.View) {
	a.view, a.outage, a.silent = v, nil, false
	switch {
	case v.Err != nil:
		a.outage = reword("the device was removed; waiting for it to return", v.Err, mad.ErrPortGone)
	case v.Attr.State == mad.PortDown:
		a.outage = reword("the link is down; check the cable and the switch", mad.ErrPortDown)
	case !v.Usable():
		a.outage = reword("the link is up, but no SM has activated the port; check that an SM is running", ErrNoSA)
	}
}

func (a *Agent) portChanged(c portwatch.Change) {
	if !c.Disrupts() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.view = c.New
		return
	}
	if c.New.Err == nil {
		_, _ = a.port.PKeys() // the management P_Key may have moved; a failure shows in the next send
	}
	a.disrupt(func() *Fault {
		a.setView(c.New)
		if a.outage != nil {
			return a.outage
		}
		return reword(describe(c), ErrForgotten)
	})
}

func describe(c portwatch.Change) string {
	switch was, is := c.Old.Attr, c.New.Attr; {
	case !c.Old.Usable():
		return "the port is active again"
	case was.SMLID != is.SMLID:
		return fmt.Sprintf("the SM moved from LID %d to %d", was.SMLID, is.SMLID)
	case was.LID != is.LID:
		return fmt.Sprintf("the port's LID changed from %d to %d", was.LID, is.LID)
	case c.Event == mad.EventClientReregister:
		return "the SM asked for all registrations again"
	case c.Event == mad.EventPortError, c.Event == mad.EventPortActive:
		return "the link went down and came back"
	case c.Event != 0:
		return fmt.Sprintf("the port reported %v", c.Event)
	}
	return "the SM reconfigured the port"
}

// Resync sets every record again, for when someone else may have deleted some.
func (a *Agent) Resync(why string) {
	a.disrupt(func() *Fault { return reword(why, ErrForgotten) })
}

// disrupt starts a new era in which nothing is confirmed. cause runs under the lock.
func (a *Agent) disrupt(cause func() *Fault) {
	a.sa.Reset()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return
	}
	why := cause()
	a.endEra()
	a.era, a.endEra = context.WithCancel(a.ctx)
	if len(a.entries) == 0 {
		a.unsure, a.knockAt = a.outage != nil && a.view.Usable(), 0 // only a knock ends the SA's outage
		return
	}
	// Events come in clusters, and share one delay.
	if now := a.now(); !a.unsure || a.knockAt <= now || a.knockAt > now+a.spread {
		a.knockAt = now + between(a.spread/20, a.spread)
	}
	a.unsure, a.knocks = true, 0
	a.loseAll(0, why)
	a.stopWaitingForSA()
}

// loseAll marks the records of one kind, or with 0 of all, as forgotten. It deletes nothing, so whatever the SA
// has kept goes on working.
func (a *Agent) loseAll(k Kind, why *Fault) {
	a.log.Info("restoring registrations", "why", why.Text)
	a.stats.Recoveries++
	for _, e := range a.entries {
		if k == 0 || e.key.Kind == k {
			a.lose(e, why)
		}
	}
	a.reviewAll()
}

func (a *Agent) lose(e *entry, why *Fault) {
	e.confirmed, e.overtaken, e.verify, e.doubted = 0, e.busy, false, false
	e.failed, e.tries, e.retryAt = false, 0, 0
	if len(e.holds) > 0 {
		e.loss = why
	}
}

// reviewAll queues everything before it starts anything, so that the lanes decide the order.
func (a *Agent) reviewAll() {
	for _, e := range a.entries {
		a.reviewOne(e)
	}
	a.pruneSubscriptions()
	a.dispatch()
}
