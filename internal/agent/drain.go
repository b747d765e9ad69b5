package agent

import (
	"context"
	"time"
)

// Drain waits until every released record is deleted, or the SA is known to be out of reach, or ctx ends, or the agent
// is closed. With a patience, it also gives up when the SA has answered for no released record for that long, counting
// from since at the earliest. It returns how many records are left, and why the Delete of one was refused, if any was.
func (a *Agent) Drain(ctx context.Context, patience time.Duration, since time.Time) (left int, refusal error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	released := a.table.Released()
	for rest := released; len(rest) > 0 && !a.closed && !a.table.Away() && ctx.Err() == nil; {
		if pending, _ := a.table.Deletion(rest[0]); !pending {
			rest = rest[1:]
			continue
		}
		var wait time.Duration
		if patience > 0 {
			wait = patience - min(time.Since(since), max(a.now()-a.table.Stats().ReleaseAnsweredAt, 0))
			if wait <= 0 {
				break
			}
		}
		if a.progress == nil {
			a.progress = make(chan struct{})
		}
		progress := a.progress
		a.mu.Unlock()
		Await(ctx, progress, wait)
		a.mu.Lock()
	}
	for _, key := range released {
		pending, refused := a.table.Deletion(key)
		if refused != nil {
			refusal = refused
		}
		if pending || refused != nil {
			left++
		}
	}
	return left, refusal
}

func (a *Agent) noteProgress() {
	if a.progress != nil {
		close(a.progress)
		a.progress = nil
	}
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
