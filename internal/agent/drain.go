package agent

import (
	"context"
	"time"
)

// Drain waits until every released record is deleted, or the SA is known to be out of reach, or ctx ends, or the agent
// is closed. With a patience, it also gives up when the SA has answered for no released record for that long, counting
// from since at the earliest. It returns how many records are left to delete.
func (a *Agent) Drain(ctx context.Context, patience time.Duration, since time.Time) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	var doomed []*entry
	for _, e := range a.entries {
		if a.deleting(e) {
			doomed = append(doomed, e)
		}
	}
	for len(doomed) > 0 {
		if !a.deleting(doomed[0]) {
			doomed = doomed[1:]
			continue
		}
		var wait time.Duration
		if patience > 0 {
			if wait = patience - min(time.Since(since), time.Since(a.drainedAt)); wait <= 0 {
				break
			}
		}
		if a.closed || a.outage != nil || ctx.Err() != nil {
			break
		}
		if a.progress == nil {
			a.progress = make(chan struct{})
		}
		progress := a.progress
		a.mu.Unlock()
		Await(ctx, progress, wait)
		a.mu.Lock()
	}
	left := 0
	for _, e := range doomed {
		if a.deleting(e) {
			left++
		}
	}
	return left
}

// Await reports whether done was closed before ctx ended and, unless it is 0, before patience ran out.
func Await(ctx context.Context, done <-chan struct{}, patience time.Duration) bool {
	var expired <-chan time.Time
	if patience > 0 {
		timer := time.NewTimer(patience)
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-done:
		return true
	case <-expired:
	case <-ctx.Done():
	}
	return false
}

func (a *Agent) noteProgress() {
	if a.progress != nil {
		close(a.progress)
		a.progress = nil
	}
}

// releasesMustWait reports whether no Delete can be sent for the present.
func (a *Agent) releasesMustWait() bool { return a.outage != nil || a.now() < a.deletesAfter }

func (a *Agent) stopWaitingForSA() {
	if a.outage != nil {
		for e := range a.releases {
			a.acknowledgeReleases(e)
		}
		a.noteProgress()
	}
}
