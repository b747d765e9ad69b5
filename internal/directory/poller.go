package directory

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

// A Query is what a poller asks, and how often.
type Query struct {
	Filter
	Interval time.Duration
	// Grace is how long a provider has to come back to an SA that may have forgotten it.
	Grace time.Duration
}

// longestPause is where backing off ends.
func (q Query) longestPause() time.Duration { return max(4*q.Interval, 15*time.Second) }

// pause returns the time to the next poll, after one that took so long, or after some failures in a row.
func (q Query) pause(took time.Duration, failures int) time.Duration {
	if failures > 0 {
		return backoff.Policy{First: 2 * q.Interval, Max: q.longestPause()}.Pause(failures - 1)
	}
	mean := min(max(q.Interval, 4*took), q.longestPause())
	return backoff.Between(mean*3/4, mean*5/4)
}

// pathPatience is how long a poll's news waits for its path checks, after a table that took so long.
func (q Query) pathPatience(took time.Duration) time.Duration { return max(q.Interval/4, 4*took) }

// A View is the outcome of a poll. It is never changed.
type View struct {
	// Providers is in the order of Compare. With an Err it is as before.
	Providers []Provider
	Err       error
	// outdated is closed when there is a later View.
	outdated chan struct{}
}

// A poller serves all the watchers of one query.
type poller struct {
	directory *Directory
	marker    *marker
	query     Query
	stop      context.CancelFunc
	stopped   chan struct{}
	// blank stands for the view before the first.
	blank  *View
	latest atomic.Pointer[View]
	// watchers is guarded by Directory.mu. The rest belongs to the poller's goroutine.
	watchers int

	roster   roster
	handBack handBack
	paths    pathChecks
	failures int
	// started is when the present poll began, or the first of the failed ones before it.
	started time.Time
}

func startPoller(d *Directory, q Query) *poller {
	ctx, stop := context.WithCancel(context.Background())
	p := &poller{directory: d, marker: d.marker, query: q, stop: stop, stopped: make(chan struct{}), blank: &View{outdated: make(chan struct{})}}
	p.latest.Store(p.blank)
	go p.run(ctx)
	return p
}

func (p *poller) run(ctx context.Context) {
	defer close(p.stopped)
	select {
	case <-p.marker.settled: // so that the marker can vouch for the providers in the first table
	case <-ctx.Done():
	}
	for {
		took, err := p.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			p.failures = 0
		} else {
			p.failures++
		}
		// Leases may be running out at an SA that hears no renewal. Further failures may be of this query alone, and must
		// not keep the other pollers in doubt.
		if p.failures == 1 {
			p.directory.memory.doubt()
		}
		p.publish(err)
		select {
		case <-time.After(p.query.pause(took, p.failures)):
		case <-ctx.Done():
			return
		}
	}
}

// poll returns how long the SA took over the table.
func (p *poller) poll(ctx context.Context) (time.Duration, error) {
	d := p.directory
	if p.failures == 0 {
		p.started = time.Now()
	}
	asked := time.Now()
	r, err := p.read(ctx)
	if err != nil {
		return 0, err
	}
	r.listed = p.handBack.sift(r, p.roster, p.query.Grace)
	p.roster = p.roster.after(r, p.query.Grace)
	took := r.at.Sub(asked)
	checking, cancel := context.WithTimeout(ctx, p.query.pathPatience(took))
	defer cancel()
	d.checkPaths(checking, &p.paths, p.roster)
	return took, nil
}

// read asks for the table, and then for the marker.
func (p *poller) read(ctx context.Context) (reading, error) {
	d := p.directory
	r := reading{began: d.memory.now(), afterFailure: p.failures > 0}
	records, sm, err := d.readFromOneSM(ctx, p.query.Filter)
	if err != nil {
		return r, err
	}
	r.listed, r.sm, r.at, r.took = providersOf(records), sm, time.Now(), time.Since(p.started)
	r.vouched = p.marker.vouches(ctx, r.began)
	r.ended = d.memory.now()
	return r, nil
}

func providersOf(records []sa.ServiceRecord) []Provider {
	providers := make([]Provider, 0, len(records))
	for _, r := range records {
		if !isMarker(&r) {
			r.Key = [16]byte{} // an SA shows it to a client that it trusts, but no watcher is told
			providers = append(providers, Provider{Record: r})
		}
	}
	slices.SortFunc(providers, Compare)
	return slices.CompactFunc(providers, func(a, b Provider) bool { return Compare(a, b) == 0 })
}

// publish wakes the watchers, unless there is no news.
func (p *poller) publish(err error) {
	last, next := p.latest.Load(), &View{Err: err, outdated: make(chan struct{})}
	for _, m := range p.roster {
		m.NoPath = p.paths.last[destinationOf(&m.Record)].noPath
		next.Providers = append(next.Providers, m.Provider)
	}
	if last != p.blank && last.Err == nil && err == nil && slices.Equal(last.Providers, next.Providers) {
		return
	}
	p.latest.Store(next)
	close(last.outdated)
}
