package snoop

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// reopenEvery is how often a Feed that has gone deaf tries again.
const reopenEvery = 2 * time.Second

// A Feed corrects a path cache from the requests that get no answer on its port, whichever program made them.
type Feed struct {
	cache  *sa.PathCache
	open   func(context.Context, Config) (*Snooper, error)
	cancel context.CancelFunc
	done   chan struct{}

	mu    sync.Mutex // guards the rest
	stats FeedStats
	err   error
}

// FeedStats counts the failures that a Feed has seen. The cache's own Stats say how many paths they affected.
type FeedStats struct {
	// FailedREQs and SATimeouts include the requests that were withdrawn.
	FailedREQs, RetriedREQs, SATimeouts uint64
	// Unmatched counts the failed REQs that matched no cached path. That includes REQs whose path was already
	// corrected.
	Unmatched uint64
	// Gaps counts the times that failures may have been missed. Each made the whole cache stale.
	Gaps uint64
}

// FeedPathCache corrects a cache from the failures on its port, until Close:
//
//   - When a CM REQ fails or is withdrawn, the cache drops the paths that have the REQ's primary or alternate LIDs or
//     GIDs.
//   - A REQ takes over a minute to fail. So at its first retry the cache already asks the SA about those paths, in the
//     background. A path that gets new LIDs in this way is kept when the REQ fails.
//   - When an SA request times out or is withdrawn, the cache pauses its background queries and keeps its paths.
//
// ctx limits only the start, and the errors are those of [Open]. The cache works without a Feed, so you may log an
// error and go on.
func FeedPathCache(ctx context.Context, cache *sa.PathCache) (*Feed, error) {
	return startFeed(ctx, cache, Open)
}

func startFeed(ctx context.Context, cache *sa.PathCache, open func(context.Context, Config) (*Snooper, error)) (*Feed, error) {
	if cache == nil {
		return nil, &mad.OpError{Op: "snoop", Err: errors.New("there is no path cache to feed")}
	}
	f := &Feed{cache: cache, open: open, done: make(chan struct{})}
	s, err := f.listen(ctx)
	if err != nil {
		return nil, err
	}
	ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go f.run(ctx, s)
	return f, nil
}

func (f *Feed) listen(ctx context.Context) (*Snooper, error) {
	return f.open(ctx, Config{
		Failures: true, Withdrawals: true, Retries: true,
		Port: f.cache.LocalPort(), Classes: []mad.Class{mad.ClassCM, mad.ClassSA},
	})
}

func (f *Feed) run(ctx context.Context, s *Snooper) {
	defer close(f.done)
	for {
		var e Event
		err := s.Read(ctx, &e)
		for ; err == nil; err = s.Read(ctx, &e) {
			f.apply(&e)
		}
		s = reopen(ctx, s, err, f.listen, f.setErr)
		if s == nil {
			return
		}
		f.apply(&Event{Kind: Gap})
		f.setErr(nil)
	}
}

// reopen replaces a Snooper that has ended with err, and tells failed why there is none meanwhile. It returns nil once
// ctx ends.
func reopen(ctx context.Context, s *Snooper, err error, open func(context.Context) (*Snooper, error), failed func(error)) *Snooper {
	for err = errors.Join(err, s.Close()); err != nil; s, err = open(ctx) {
		failed(err)
		select {
		case <-time.After(reopenEvery):
		case <-ctx.Done():
			return nil
		}
	}
	return s
}

func (f *Feed) apply(e *Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := e.Header()
	var req cm.REQ
	switch {
	case e.Kind == Gap:
		f.stats.Gaps++
		f.cache.MarkStale()
	case h.Class == mad.ClassSA:
		// An SM on this port also sends in this class. Its Reports time out when a client is slow.
		if e.Unanswered() && e.Kind != SendError && h.Method != mad.MethodReport {
			f.stats.SATimeouts++
			f.cache.SATimedOut()
		}
	case h.Class != mad.ClassCM || h.Attr != cm.AttrREQ || req.Decode(e.MAD[mad.HeaderSize:]) != nil:
	case e.Kind == Retried:
		f.stats.RetriedREQs++
		eachPath(&req, f.cache.Recheck)
	case e.Unanswered():
		f.stats.FailedREQs++
		if eachPath(&req, f.cache.Invalidate) == 0 {
			f.stats.Unmatched++
		}
	}
}

// eachPath names no partition, since a LID that is wrong in one is wrong in all.
func eachPath(req *cm.REQ, act func(sa.PathMatch) int) (matched int) {
	for _, p := range [...]cm.Path{req.Primary, req.Alternate} {
		if p.RemoteLID != 0 || !p.RemoteGID.IsZero() {
			matched += act(sa.PathMatch{SLID: p.LocalLID, DLID: p.RemoteLID, SGID: p.LocalGID, DGID: p.RemoteGID})
		}
	}
	return matched
}

func (f *Feed) setErr(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = err
}

// Err returns nil while the Feed is working. It returns an error while a kernel module or the device is missing. The
// Feed then tries again every two seconds, and marks the cache stale once it works again. After Close the error matches
// mad.ErrClosed.
func (f *Feed) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// Stats returns the counts so far.
func (f *Feed) Stats() FeedStats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}

// Close removes the hooks and leaves the cache open. It may be repeated.
func (f *Feed) Close() error {
	f.cancel()
	<-f.done
	f.setErr(&mad.OpError{Op: "snoop", Port: f.cache.LocalPort(), Err: mad.ErrClosed})
	return nil
}
