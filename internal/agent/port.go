package agent

import (
	"fmt"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
)

// A watchedPort shows the SA client the port as the table last heard of it. So a request never reaches an SM that the
// table does not know to be master.
type watchedPort struct {
	mad.Port
	watch    *portwatch.Watch
	unfollow func()
	// view changes only under the agent's lock.
	view atomic.Pointer[portwatch.View]
}

func (p *watchedPort) Attr() (mad.PortAttr, error) {
	v := p.view.Load()
	return v.Attr, v.Err
}

// follow subscribes to a watch, which it starts if that is nil.
func (p *watchedPort) follow(watch *portwatch.Watch, changed func(portwatch.Change)) portwatch.View {
	p.watch = watch
	if watch == nil {
		p.watch = portwatch.Start(p.Port)
	} else {
		watch.CatchUp() // the predecessor may have seen the SM move, and an older view would look like another move
	}
	view, unsubscribe := p.watch.Subscribe(changed)
	p.view.Store(&view)
	p.unfollow = unsubscribe
	if watch == nil {
		p.unfollow = p.watch.Close
	}
	return view
}

func (a *Agent) describePort(v portwatch.View) table.Port {
	p := table.Port{LID: v.Attr.LID}
	if !v.Disrupted.IsZero() {
		p.DisruptedAt = v.Disrupted.Sub(a.origin)
	}
	switch {
	case v.Err != nil:
		p.Unusable = kind.Reword("the device was removed; waiting for it to return", v.Err, mad.ErrPortGone)
	case v.Attr.State == mad.PortDown:
		p.Unusable = kind.Reword("the link is down; check the cable and the switch", mad.ErrPortDown)
	case !v.Usable():
		p.Unusable = kind.Reword("the link is up, but no SM has activated the port; check that an SM is running", kind.ErrNoSA)
	default:
		p.SM = v.Attr.SMLID
	}
	return p
}

func (a *Agent) portChanged(c portwatch.Change) {
	if !a.enter() {
		return
	}
	defer a.leave()
	a.port.view.Store(&c.New)
	if !c.Disrupts() {
		return
	}
	port := a.describePort(c.New)
	why := port.Unusable
	if why == nil {
		why = kind.Reword(describeChange(c), kind.ErrForgotten)
	}
	a.table.PortChanged(port, why)
	a.sa.Reset()
	if a.kernel != nil {
		a.kernel.Forget()
	}
}

func describeChange(c portwatch.Change) string {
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
