package agent

import (
	"container/list"
	"time"
)

var errProbeMissed = reword("the SA no longer has the record, and gave no notice", ErrForgotten)

// kernelGroups is the rotation of IPoIB's groups. The kernel restores those itself, so they cannot vouch for others.
const kernelGroups Kind = 0

// A prober finds an SA that has forgotten without telling. It asks for one record at a time, taking the kinds in
// turn, and within a kind the record that was verified longest ago: if anything predates a restart, that does.
type prober struct {
	probeInterval time.Duration
	// rotation has the confirmed entries of each kind, and of kernelGroups, least recently verified first.
	rotation [kindLimit]list.List
	lastKind Kind

	probeAt, lastProbe, lastServiceProbe moment
	// evicted says that the last probe missed a membership that the SA may have dropped by itself.
	evicted bool
}

func (p *prober) rotationOf(e *entry) *list.List {
	if isIPoIB(e.key) {
		return &p.rotation[kernelGroups]
	}
	return &p.rotation[e.key.Kind]
}

// verified notes that the SA had e's record at some time after since.
func (a *Agent) verified(e *entry, since moment) {
	e.verifiedAt = since
	a.keepProbing(e)
	a.rotationOf(e).MoveToBack(e.probed)
}

// keepProbing puts e in its rotation. One that was released and taken again goes first, as it has not been watched.
func (a *Agent) keepProbing(e *entry) {
	if e.probed == nil {
		e.probed = a.rotationOf(e).PushFront(e)
	}
	if a.probeAt == 0 && a.probeInterval > 0 {
		a.lastProbe = a.now()
		a.scheduleProbe(a.lastProbe)
	}
}

func (a *Agent) scheduleProbe(now moment) {
	a.probeAt = now + between(a.probeInterval*2/3, a.probeInterval*4/3)
}

func (a *Agent) stopProbing(e *entry) { unlink(a.rotationOf(e), &e.probed) }

// oldest returns the best witness of a kind, or nil.
func (a *Agent) oldest(k Kind) *entry {
	front := a.rotation[k].Front()
	if front == nil {
		return nil
	}
	e, _ := front.Value.(*entry)
	return e
}

func (a *Agent) witnesses() (jobs []job) {
	for k := range kindLimit {
		if e := a.oldest(k); e != nil {
			jobs = append(jobs, job{op: opProbe, key: e.key, record: e.record})
		}
	}
	return jobs
}

// probeNext prefers a record that nothing has restored since the last probe, as only that can show a restart.
func (a *Agent) probeNext(now moment) {
	var choice *entry
	for i := range kindLimit - 1 {
		e := a.oldest(Multicast + (a.lastKind+i)%(kindLimit-1))
		if e == nil {
			continue
		}
		if telling := e.verifiedAt <= a.lastProbe; telling || choice == nil {
			if choice = e; telling {
				break
			}
		}
	}
	shared := a.oldest(kernelGroups)
	if choice == nil && shared == nil {
		a.probeAt = 0
		return
	}
	if choice != nil {
		a.lastKind = choice.key.Kind
	}
	a.lastProbe = now
	a.scheduleProbe(now)
	a.askFor(choice)
	a.askFor(shared)
}

func (a *Agent) askFor(e *entry) {
	if e != nil {
		e.verify = true
		a.review(e)
	}
}

// probeBeforeRenewal reports whether a renewal would hide a loss that no probe has had the chance to see.
func (a *Agent) probeBeforeRenewal(now moment) bool {
	return a.probeInterval > 0 && now-a.lastServiceProbe > a.probeInterval
}

func (a *Agent) probed(e *entry, present bool) {
	a.stats.Probes++
	e.verify = false
	if e.key.Kind == Service {
		a.lastServiceProbe = a.now()
	}
	if !present {
		a.foundMissing(e)
		return
	}
	a.evicted = false
	a.verified(e, min(a.now(), max(a.lastProbe, e.verifiedAt)))
	if e.doubted {
		// A probe sees neither single JoinState bits, nor whose record a service has, nor a subscription's LID.
		e.doubted, e.confirmed = false, 0
	}
}

// foundMissing takes one lost record as a sign that others are lost too.
func (a *Agent) foundMissing(e *entry) {
	// A straggling Delete, or an eviction, explains one loss. A second probe tells whether there is more.
	if alone := e.doubted || e.evictable(); alone && !a.evicted {
		a.evicted, e.doubted = true, false
		a.lose(e, errProbeMissed)
		a.announce(e)
		a.stopProbing(e)
	} else {
		a.evicted, e.doubted = false, false
		a.loseAll(e.key.Kind, errProbeMissed)
	}
	a.askForWitnesses()
}

func (a *Agent) askForWitnesses() {
	for k := range kindLimit {
		a.askFor(a.oldest(k))
	}
}
