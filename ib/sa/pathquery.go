package sa

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A PathQuery describes the path that [PathCache.Resolve] is to find. Queries have separate cache entries if they
// differ in any field but StaleAfter and MaxAge.
type PathQuery struct {
	// DGID or DLID is the destination. Exactly one must be set.
	DGID mad.GID
	DLID mad.LID
	// SGID is the source, for a port with several GIDs. The default is the port's first GID.
	SGID mad.GID
	// PKey is sent to the SA unchanged, with its membership bit. The default is mad.DefaultPKey.
	PKey mad.PKey
	// ServiceID, unless zero, is sent to an SA that has QoS on. With QoS off it is ignored, and queries that differ
	// only in ServiceID share a cache entry.
	ServiceID uint64
	// TClass and QoSClass are sent to the SA if they are not zero. To ask for a zero, set HasTClass or HasQoSClass.
	TClass                 uint8
	QoSClass               uint16
	HasTClass, HasQoSClass bool
	// OneWay accepts a path that is not reversible.
	OneWay bool
	// StaleAfter, if above zero, is the age at which a cached path counts as stale for this query. Resolve then asks
	// the SA again, and returns the old path only if the SA does not answer. By default only the cache's TTL applies.
	StaleAfter time.Duration
	// MaxAge is like StaleAfter, but Resolve never returns a path that is older. Use it if your program would not
	// notice, or could not report, that a path has stopped working.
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

// Resolve returns the path that q asks for. Unlike ByGID, it asks the SA again before it returns a stale path. Give ctx
// a deadline that you can afford to wait for.
//
// If the SA does not answer in time, Resolve returns the stale path. The exceptions are a path that MarkStale or
// Recheck has put in doubt, and a path older than q.MaxAge. For those Resolve returns an error.
//
// A hit takes a lock, allocates nothing and ignores ctx. To look only in the cache, pass a ctx that is already
// cancelled. Resolve then sends nothing, and fails with context.Canceled if it would have had to ask.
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
