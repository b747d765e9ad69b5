package sa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A PathQuery is the whole of a question about a path. Queries that differ in any field but StaleAfter and MaxAge
// have separate cache entries.
type PathQuery struct {
	// DGID or DLID is the destination. Exactly one must be set.
	DGID mad.GID
	DLID mad.LID
	// SGID is the source, for a port with several GIDs. Zero stands for the first.
	SGID mad.GID
	// PKey goes to the SA as it is, membership bit included. Zero stands for mad.DefaultPKey.
	PKey mad.PKey
	// ServiceID, unless zero, goes to an SA that has QoS on. With QoS off no path depends on it, so queries that
	// differ only here share an entry.
	ServiceID uint64
	// TClass and QoSClass go to the SA if they are not zero, or if HasTClass or HasQoSClass says that zero is meant.
	TClass                 uint8
	QoSClass               uint16
	HasTClass, HasQoSClass bool
	// OneWay accepts a path that is not reversible.
	OneWay bool
	// StaleAfter, if above zero, makes a cached path count as stale if the SA gave it longer ago. Resolve then asks the SA
	// again, and returns the old path only if there is no answer.
	StaleAfter time.Duration
	// MaxAge is like StaleAfter, but the old path is never returned. It suits a caller that will not notice, or cannot
	// report, that a path has stopped working.
	MaxAge time.Duration
}

// pathDetail is what a PathQuery can ask for, and ByGID and ByLID cannot.
type pathDetail struct {
	sgid                           mad.GID
	serviceID                      uint64
	qosClass                       uint16
	tclass                         uint8
	hasTClass, hasQoSClass, oneWay bool
}

const maxQoSClass = 0xfff

func (q *PathQuery) key() pathKey {
	return pathKey{gid: q.DGID, lid: q.DLID, pkey: cmp.Or(q.PKey, mad.DefaultPKey), pathDetail: pathDetail{
		sgid: q.SGID, serviceID: q.ServiceID, qosClass: q.QoSClass, tclass: q.TClass,
		hasTClass: q.HasTClass || q.TClass != 0, hasQoSClass: q.HasQoSClass || q.QoSClass != 0, oneWay: q.OneWay,
	}}
}

func (q *PathQuery) check() error {
	switch {
	case q.DGID.IsZero() == (q.DLID == 0):
		return errors.New("give the destination as either a GID or a LID")
	case q.QoSClass > maxQoSClass:
		return fmt.Errorf("QoS class %d is above the largest, %d", q.QoSClass, maxQoSClass)
	}
	return nil
}

// Resolve returns the path that q asks for. It differs from ByGID in what it does with a stale path: it asks the SA
// again first. If the SA gives no answer before ctx's deadline, or none at all, Resolve returns a path that is merely
// old. It never returns a path that MarkStale or Recheck has put in doubt. Give ctx a deadline that the caller can afford.
//
// A hit takes a lock, allocates nothing and does not look at ctx. With a ctx that is cancelled already, Resolve sends
// nothing, and fails with context.Canceled wherever it would have had to ask.
func (c *PathCache) Resolve(ctx context.Context, q PathQuery) (PathRecord, error) {
	key := q.key()
	if err := q.check(); err != nil {
		return PathRecord{}, c.lookupError(key, err)
	}
	standIn := key
	if key.serviceID != 0 {
		qos, err := c.learnQoS(ctx)
		if err != nil {
			return PathRecord{}, c.lookupError(key, err)
		}
		if qos.known && !qos.on {
			standIn.serviceID = 0
			if qos.fresh { // in doubt the whole question is asked, which is right either way
				key = standIn
			}
		}
	}
	path, err := c.lookUp(ctx, key, func(e *pathEntry) bool {
		return !e.is(entryStale) && !c.isOlder(e, q.StaleAfter) && !c.isOlder(e, q.MaxAge)
	})
	if err != nil && wentUnanswered(err) {
		path, err = c.lastKnown(err, q.MaxAge, key, standIn)
	}
	if err == nil {
		path.ServiceID = cmp.Or(q.ServiceID, path.ServiceID)
	}
	return path, err
}

// isOlder reports whether the SA gave e's path longer ago than limit. A limit of zero or less is no limit.
func (c *PathCache) isOlder(e *pathEntry, limit time.Duration) bool {
	return limit > 0 && e.age(c.now()) > limit
}

// wentUnanswered reports whether a lookup failed only because the SA was silent or busy.
func wentUnanswered(err error) bool {
	var status mad.Status
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, mad.ErrTimeout) || errors.As(err, &status) && !isVerdict(err)
}

// lastKnown returns the first cached path of the keys that is neither in doubt nor older than maxAge, or else failure.
func (c *PathCache) lastKnown(failure error, maxAge time.Duration, keys ...pathKey) (PathRecord, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		if e := c.table.find(key); e != nil && !e.is(entryNoPath|entryDoubted) && !c.isOlder(e, maxAge) {
			e.state.Or(entryUsed)
			c.stats.ServedStale++
			return e.path, nil
		}
	}
	return PathRecord{}, failure
}

// record returns the query for k, and the fields of it whose zeros count.
func (k *pathKey) record(local mad.GID) (*PathRecord, []any) {
	path := &PathRecord{
		SGID: cmp.Or(k.sgid, local), DGID: k.gid, DLID: k.lid, PKey: k.pkey, Reversible: !k.oneWay, NumbPath: 1,
		ServiceID: k.serviceID, TClass: k.tclass, QoSClass: k.qosClass,
	}
	var zeroes []any
	if k.hasTClass {
		zeroes = append(zeroes, &path.TClass)
	}
	if k.hasQoSClass {
		zeroes = append(zeroes, &path.QoSClass)
	}
	return path, zeroes
}
