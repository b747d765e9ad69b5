package table

import (
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/queue"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

// saBackoff paces the checks of an SA that is away, and the jobs of an entry that gets no answer.
var saBackoff = backoff.Policy{First: 100 * time.Millisecond, Max: 15 * time.Second}

// outageAfter is how long the SA may be silent before holders are told. OpenSM pauses for seconds in a heavy sweep.
const outageAfter = 4 * time.Second

// A Port is what the table needs to know of its port.
type Port struct {
	// SM is 0 if there is an Unusable.
	LID, SM mad.LID
	// Unusable says why the port cannot reach any SA, or is nil.
	Unusable *kind.Fault
	// DisruptedAt is when this process last saw the subnet change, or 0.
	DisruptedAt Time
}

// reachability is what the table knows of its way to the SA.
type reachability struct {
	port Port
	// outage is why the SA is out of reach, or nil. During an outage only checks are sent.
	outage *kind.Fault
	// checkAt is Never unless there is an outage, or a request has gone unanswered. The SA has been silent from silentSince on.
	checkAt, silentSince Time
	checking             bool
	failedChecks         int
	// answeredAt is when the SA last answered. answeredWriteSentAt is when the latest write left that it has answered.
	answeredAt, answeredWriteSentAt Time
}

func (r *reachability) isInDoubt() bool { return r.checkAt != Never }

// Away reports whether the SA is known to be out of reach.
func (t *Table) Away() bool { return t.sa.outage != nil }

// PortChanged takes in an event after which the SA may have forgotten the port. why is for the holders.
func (t *Table) PortChanged(port Port, why *kind.Fault) {
	t.stopAll(anyJob)
	t.sa = reachability{port: port, outage: port.Unusable, checkAt: Never}
	t.forgetWhatIsIgnored()
	// All ports of the subnet may have had this event, so they start in turn: within a few milliseconds on a small subnet.
	const step, spread = 3 * time.Millisecond, 300 * time.Millisecond
	t.queue.Restart(t.now, t.now+step+time.Duration(port.LID)*step%spread, firstWait(port.LID))
	for _, e := range t.all() {
		e.followSM(port.SM, t.now)
	}
	t.LoseAll(why)
}

// firstWait returns how long a port waits for its first answer after an event. OpenSM asks for registrations during its
// first sweep, and ignores them until its end. On a small subnet that comes well before the usual wait is over. Each
// lower LID is a port that lengthens the sweep, or whose request is ahead in the SA's queue.
func firstWait(lid mad.LID) time.Duration {
	const least, perPort = 150 * time.Millisecond, 10 * time.Millisecond
	return min(least+time.Duration(lid)*perPort, queue.UsualWait)
}

func (t *Table) forgetWhatIsIgnored() {
	for i := range t.families {
		t.families[i].get, t.families[i].table = experience{}, experience{}
	}
}

func (t *Table) wantCheck() {
	if !t.sa.isInDoubt() {
		t.sa.checkAt, t.sa.silentSince = t.now, t.now
	}
}

// nextCheck returns when to start a check. With nothing to do or to hold, an SA that is away is left alone.
func (t *Table) nextCheck() Time {
	r := &t.sa
	if r.checking || r.port.Unusable != nil || r.outage != nil && t.holds == 0 && !t.queue.Waiting() {
		return Never
	}
	return r.checkAt
}

func (t *Table) startCheck() *Job {
	t.sa.checking = true
	return &Job{Op: Check, AfterOutage: t.sa.outage != nil}
}

// checked acts on the result of a check. One that was stopped by a change of the port says nothing.
func (t *Table) checked(j *Job, r *Result, wasRunning bool) {
	if !wasRunning {
		return
	}
	t.sa.checking = false
	if t.sa.answeredAt > j.began {
		t.saAnswered(r.JustStarted)
		return
	}
	t.sa.failedChecks++
	t.sa.checkAt = t.now + t.pause(saBackoff, t.sa.failedChecks)
	outage := outageFrom(r.Err)
	if outage.Same(t.sa.outage) || errors.Is(r.Err, mad.ErrTimeout) && t.sa.outage == nil && t.now-t.sa.silentSince < outageAfter {
		return
	}
	t.cfg.Log.Warn("cannot reach the SA", "err", outage)
	t.sa.outage = outage
	t.stopAll(anyJob)
	t.forgetWhatIsIgnored() // the silence was not about any one request
	if noSMRuns(r.Err) {
		t.LoseAll(outage)
	} else {
		t.reviewAll()
	}
}

// saAnswered ends a doubt or an outage. After an outage it may be another SA, so audits must show what it has.
func (t *Table) saAnswered(justStarted bool) {
	wasAway := t.sa.outage != nil
	t.sa.outage, t.sa.checkAt, t.sa.failedChecks = nil, Never, 0
	if wasAway || justStarted { // the writes so far are in no queue
		t.stopAll(func(j *Job) bool { return j.late })
		t.queue.Restart(t.now, t.now, queue.UsualWait)
	}
	if !wasAway {
		return
	}
	t.cfg.Log.Info("the SA answers again")
	for _, e := range t.all() {
		if e.setback.obstacle.isSilence() {
			e.setback = setback{}
		}
	}
	for i := range t.families {
		t.doubt(&t.families[i], nil)
	}
}

// noSMRuns reports whether err came from the kernel of the SM's host, which answers while no SM runs there. The next SM
// will then know nothing.
func noSMRuns(err error) bool { return errors.Is(err, mad.StatusUnsupportedAttr) }

func outageFrom(err error) *kind.Fault {
	switch {
	case noSMRuns(err):
		return kind.Reword("the SA is not answering: no SM runs at its address; start one", kind.ErrNoSA)
	case errors.Is(err, mad.ErrPortDown), errors.Is(err, mad.ErrPortGone):
		return kind.AsFault(mad.Cause(err))
	case errors.Is(err, mad.ErrTimeout):
		return kind.Reword("the SA is not answering: requests time out; check the SM and its host", kind.ErrNoSA, mad.ErrTimeout)
	case errors.Is(err, kind.ErrNoSA):
		return kind.AsFault(mad.Cause(err))
	}
	return kind.AsFault(fmt.Errorf("%w: %w", kind.ErrNoSA, mad.Cause(err)))
}
