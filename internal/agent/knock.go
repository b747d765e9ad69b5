package agent

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// missedSA notes a request that no SA answered. One is not yet an outage: the knock decides.
func (a *Agent) missedSA(err error) {
	if !a.unsure {
		a.log.Debug("the SA did not answer", "err", err)
		a.unsure, a.knockAt = true, a.now()+backoff(firstSABackoff, a.knocks)/2
		a.knocks = min(a.knocks+1, 100)
	}
}

// knock asks whether an SA is there and, after a silence, whether it is the one that knew us.
func (a *Agent) knock() {
	a.mu.Lock()
	x := &exchange{ctx: a.era, sa: a.sa, gid: a.view.Attr.GID()}
	var witnesses []job
	if a.silent {
		witnesses = a.witnesses()
	}
	a.mu.Unlock()

	err := x.do(mad.MethodGet, mad.AttrClassPortInfo, 0, nil)
	if refusedBySA(err) {
		err = nil
	}
	var forgotten []Kind
	for i := 0; err == nil && i < len(witnesses); i++ {
		var present bool
		j := &witnesses[i]
		if present, err = kinds[j.key.Kind].probe(x, j); refusedBySA(err) {
			err = nil
		} else if err == nil && !present {
			forgotten = append(forgotten, j.key.Kind)
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.knocking = false
	switch {
	case x.ctx.Err() != nil:
	case err != nil:
		a.knockFailed(err)
	default:
		for _, k := range forgotten {
			a.loseAll(k, errProbeMissed)
		}
		a.unsure = false
		if a.outage != nil {
			a.log.Info("the SA answers again")
			a.outage, a.silent = nil, false
			a.reviewAll()
		}
	}
	a.dispatch()
}

func (a *Agent) knockFailed(err error) {
	a.knockAt = a.now() + backoff(firstSABackoff, a.knocks)
	a.knocks = min(a.knocks+1, 100)
	// The kernel of the SM's host gives this status while no SM runs there, so the next one will know nothing.
	dead := errors.Is(err, mad.StatusUnsupportedAttr)
	var outage *Fault
	switch {
	case dead:
		outage = reword("the SA is not answering: no SM runs at its address; start one", ErrNoSA)
	case errors.Is(err, mad.ErrTimeout):
		outage = reword("the SA is not answering: requests time out; check the SM and its host", ErrNoSA, mad.ErrTimeout)
	case errors.Is(err, mad.ErrPortDown), errors.Is(err, mad.ErrPortGone):
		outage = AsFault(Cause(err))
	default:
		outage = AsFault(fmt.Errorf("%w: %w", ErrNoSA, Cause(err)))
	}
	if outage.Same(a.outage) {
		return
	}
	a.log.Warn("cannot reach the SA", "err", outage)
	a.outage, a.silent = outage, !dead
	if dead {
		a.loseAll(0, outage)
	} else {
		a.reviewAll()
	}
	a.stopWaitingForSA()
}

// Cause strips the operation and port from err, since the holder's call adds its own.
func Cause(err error) error {
	if op := (*mad.OpError)(nil); errors.As(err, &op) {
		return op.Err
	}
	return err
}
