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
	// defaultGrace outlasts the 160 s that a provider's default probe can take to find a silent restart of a hardened SA.
	defaultGrace = 3 * time.Minute
	// The least keeps a slip of units from flooding the SA, and the most keeps the arithmetic in range.
	minWatchTime, maxWatchTime = 100 * time.Millisecond, 24 * time.Hour
)

// A ServiceQuery says which services to watch: those with an ID, those with a Name, or those with both.
type ServiceQuery struct {
	// ID is an ID even if it is 0, unless Name or All is set.
	ID   uint64
	Name string
	// All, instead of ID and Name, watches every service.
	All bool

	// Interval is the mean time between polls: 10 s if zero, and otherwise from 100 ms to 24 h.
	Interval time.Duration
	// Grace is how long a provider has to come back to an SA that may have forgotten it. It has the same range, and is
	// 3 minutes if zero. Give six times the providers' probe interval, if they have chosen a longer one than the default.
	Grace time.Duration
}

// A WatchedProvider is a Provider, and what a watch knows against it.
type WatchedProvider struct {
	Provider
	// Doubtful says that the SA does not list it, but may only have forgotten it, as after an SM restart. It has the
	// values that were last listed, and is most likely still running. A provider is doubtful, too, if it is new or has
	// other values just when another SM has become master, since that SM may have the record from an earlier term.
	Doubtful bool
	// NoPath says that the SA has no path to its port, as when its link is down.
	NoPath bool
}

// A ServiceSet is the providers at one time, and how they differ from the last set that the loop got. A provider is
// known by its GID, ID and PKey, and each slice is in that order. The slices are the receiver's to keep.
type ServiceSet struct {
	Providers []WatchedProvider
	// Changed has the new values, Doubtful and NoPath among them, and Removed the last ones.
	Added, Changed, Removed []WatchedProvider
}

// WatchServices yields all the providers of a service, which are then also the Added, and a new set at each change.
// A slow consumer skips to the latest.
//
// A poll that fails yields its error beside the last Providers, and the loop goes on: do not break on an error. The
// first poll to succeed after that yields a set even if nothing differs. The loop ends by itself, after a last error,
// only for an invalid query, the end of ctx, or the Client's Close.
//
// Loops over equal queries share one poll. While it has any, a Client holds a service named "madrigal watcher", which all
// the watchers on its port share. By that record it tells a provider that has left from an SA that has forgotten.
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
