package agent

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/reports"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// errNoReports is a failure on this host, such as a want of descriptors, which says nothing of the SA.
var errNoReports = errors.New("cannot receive Reports")

// A receiver has the port's Reports while it has subscriptions. Agent.mu guards it.
type receiver struct {
	transport mad.Transport // nil while Reports are not received
	filter    reports.Filter
	// generation is that of the subscriptions whose Reports the filter has seen.
	generation uint64
	received   uint64
}

func (r *receiver) close() {
	if r.transport != nil {
		_ = r.transport.Close()
	}
	r.transport, r.filter = nil, reports.Filter{}
}

// listen makes sure that Reports are received.
func (a *Agent) listen(generation uint64) error {
	r := &a.receiver
	if r.generation != generation {
		r.generation = generation
		r.filter.ForgetTIDs()
	}
	if r.transport != nil {
		return nil
	}
	t, err := reports.Open(a.port)
	switch {
	case errors.Is(err, kind.ErrHeldByFrozen):
		return kind.Reword(kind.ErrHeldByFrozen.Error(), err)
	case errors.Is(err, mad.ErrMethodInUse):
		return kind.Reword("a program that does not share this agent receives the port's Reports; end it, or give both one run directory", err)
	case errors.Is(err, mad.ErrPortGone), errors.Is(err, mad.ErrPortDown), errors.Is(err, mad.ErrClosed), errors.Is(err, table.ErrSuperseded):
		return err // every request meets these, so they are an outage
	case err != nil:
		return fmt.Errorf("%w: %w", errNoReports, mad.Cause(err))
	}
	r.transport = t
	a.running.Go(func() { a.reportsFailed(t, reports.Receive(t, a.reported)) })
	return nil
}

func (a *Agent) reportsFailed(t mad.Transport, err error) {
	if !a.enter() {
		return
	}
	defer a.leave()
	if a.receiver.transport == t {
		a.receiver.close()
		a.table.LoseSubscriptions(kind.AsFault(fmt.Errorf("%w: %w", errNoReports, mad.Cause(err))))
	}
}

func (a *Agent) reported(r reports.Report) {
	var n sa.Notice
	_ = n.Decode(r.Notice[:])
	if !n.IsGeneric || !a.enter() {
		return
	}
	defer a.leave()
	a.receiver.received++
	switch a.receiver.filter.Sift(r, n.Trap, a.table.Overlaps(n.Trap)) {
	case reports.Deliver:
		a.table.Deliver(r, &n)
	case reports.DropWithGap:
		a.table.DroppedInDoubt()
	case reports.Drop:
	}
}
