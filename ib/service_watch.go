package ib

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/directory"
)

const (
	defaultWatchInterval = 10 * time.Second
	// defaultGrace outlasts the three probes, of up to 40 s each, that a provider can need to find a silent restart of a hardened SA.
	defaultGrace = 3 * time.Minute
	// The least keeps a slip of units from flooding the SA, and the most keeps the arithmetic in range.
	minWatchTime, maxWatchTime = 100 * time.Millisecond, 24 * time.Hour
)

// A ServiceQuery says which services to watch. If both ID and Name are set, a service must match both.
type ServiceQuery struct {
	// ID is the service ID. An ID of 0 matches any service if Name or All is set, and otherwise only service 0.
	ID   uint64
	Name string
	// All watches every service. ID and Name must then be zero.
	All bool

	// Interval is the mean time between polls of the SA. The default is 10 s, and the range is 100 ms to 24 h.
	Interval time.Duration
	// Grace is how long a provider has to register again after the SA may have forgotten it. The provider is Doubtful
	// during that time, and is removed afterwards. The default is 3 minutes, and the range is 100 ms to 24 h. If the
	// providers have raised their probe interval, give six times that interval.
	Grace time.Duration
}

// A WatchedProvider is a Provider, with any signs that it may be out of reach.
type WatchedProvider struct {
	Provider
	// Doubtful says that the SA does not list the provider, but may only have forgotten it, as after an SM restart. The
	// provider is most likely still running, so go on using it. It keeps the values that were last listed.
	//
	// A provider is also Doubtful if it appears or changes just when another SM becomes master. That SM may have kept
	// an old record from the last time that it was master.
	Doubtful bool
	// NoPath says that the SA has no path to the provider's port, as when that port's link is down.
	NoPath bool
}

// A ServiceSet lists the present providers, and how they differ from the previous set that the loop received. GID, ID
// and PKey together identify a provider, and each slice is sorted by them. The caller may keep the slices.
type ServiceSet struct {
	Providers []WatchedProvider
	// Changed has each provider's new values. A change of Doubtful or NoPath counts as a change. Removed has each
	// provider's last values.
	Added, Changed, Removed []WatchedProvider
}

// WatchServices polls the SA for the providers of a service. It yields the present set, and then a new set at each
// change. In the first set every provider is also in Added. A slow loop skips to the latest set.
//
// Do not break out of the loop on an error. A poll that fails yields its error with the last Providers, and the watch
// goes on. The next poll that succeeds yields a set even if nothing has changed. The loop ends by itself, after a last
// error, only if the query is invalid, ctx ends or the Client is closed.
//
// Watchers on different nodes can see different sets at the same time, so do not use a watch to elect a leader.
//
// Loops with equal queries on one Client share one poll. While a Client has a watch, it registers a service named
// "madrigal watcher", which all watchers on the port share. If that record disappears, the watch knows that the SA has
// forgotten its records, and that missing providers have not necessarily left.
func (c *Client) WatchServices(ctx context.Context, q ServiceQuery) iter.Seq2[ServiceSet, error] {
	const op = "watch services"
	return func(yield func(ServiceSet, error) bool) {
		var last []directory.Provider
		settled := false // the last thing yielded was a set
		see := func(v *directory.View) bool {
			if v.Err != nil {
				settled = false
				return yield(setAfter(last, last), c.opError(op, mad.Cause(v.Err)))
			}
			if settled && slices.Equal(last, v.Providers) {
				return true
			}
			set := setAfter(last, v.Providers)
			last, settled = v.Providers, true
			return yield(set, nil)
		}
		query, err := q.resolve()
		if err == nil {
			err = c.directory.Watch(ctx, query, see)
		}
		if err != nil {
			yield(setAfter(last, last), c.opError(op, err))
		}
	}
}

func (q ServiceQuery) resolve() (directory.Query, error) {
	query := directory.Query{
		Filter:   directory.Filter{ID: q.ID, Name: q.Name, ByID: q.ID != 0 || q.Name == "" && !q.All, ByName: q.Name != ""},
		Interval: cmp.Or(q.Interval, defaultWatchInterval), Grace: cmp.Or(q.Grace, defaultGrace),
	}
	switch err := query.Check(); {
	case err != nil:
		return query, invalid("%v", err)
	case q.All && (query.ByID || query.ByName):
		return query, invalid("All goes with no ID and no Name")
	case query.Interval < minWatchTime || query.Interval > maxWatchTime:
		return query, invalid("an Interval of %v; give from %v to %v", q.Interval, minWatchTime, maxWatchTime)
	case query.Grace < minWatchTime || query.Grace > maxWatchTime:
		return query, invalid("a Grace of %v; give from %v to %v", q.Grace, minWatchTime, maxWatchTime)
	}
	return query, nil
}

func setAfter(before, now []directory.Provider) (set ServiceSet) {
	for _, p := range now {
		set.Providers = append(set.Providers, watched(p))
		switch i, known := slices.BinarySearchFunc(before, p, directory.Compare); {
		case !known:
			set.Added = append(set.Added, watched(p))
		case watched(before[i]) != watched(p):
			set.Changed = append(set.Changed, watched(p))
		}
	}
	for _, p := range before {
		if _, stays := slices.BinarySearchFunc(now, p, directory.Compare); !stays {
			set.Removed = append(set.Removed, watched(p))
		}
	}
	return set
}

func watched(p directory.Provider) WatchedProvider {
	return WatchedProvider{Provider{p.Record.GID, serviceOf(p.Record)}, p.Doubtful, p.NoPath}
}

// markerKey names the marker to the port's agent. A watch holds nothing of its program's, so the marker must not keep
// another run directory off the port.
func markerKey() kind.Key {
	wish, _ := serviceOf(directory.Marker()).wish() // it is valid
	return wish.Key
}

// holdMarker is a directory.Holder.
func (c *Client) holdMarker(ctx context.Context, restored func()) (func(context.Context), error) {
	patient, cancel := context.WithTimeout(ctx, math.MaxInt64) // a call with no deadline would give up in an outage
	defer cancel()
	r, err := c.RegisterService(patient, serviceOf(directory.Marker()))
	if err != nil {
		return nil, err
	}
	var following sync.WaitGroup
	following.Go(func() {
		for u := range r.Updates(ctx) {
			if u.Status == Restored {
				restored()
			}
		}
	})
	return func(ctx context.Context) {
		_ = UnregisterService(ctx, r) // it always takes effect
		following.Wait()
	}, nil
}

// forgetPath has the path cache agree with what a watch has found.
func (c *Client) forgetPath(m sa.PathMatch) {
	if cache := c.paths.Load(); cache != nil {
		cache.Invalidate(m)
	}
}
