package refs

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// freshFor is how long the SA's word that IPoIB has joined is relied on.
const freshFor = time.Second

// broadcasts has the last reading of the port's membership of each broadcast group. Jobs share them, so that a recovery
// of many groups asks once.
type broadcasts struct {
	mu   sync.Mutex
	last map[mad.GID]*reading
}

// A reading is one question to the SA. Its outcome can be read once ended is closed.
type reading struct {
	ended  chan struct{}
	record sa.MCMemberRecord
	err    error
	at     time.Time
}

// read returns the broadcast group, if IPoIB has joined it. group is the one that the answer is to decide about.
func (b *broadcasts) read(x *kind.Exchange, broadcast mad.GID, group sa.MCMemberRecord) (sa.MCMemberRecord, error) {
	r, isNew := b.readingFor(broadcast, group)
	if isNew {
		record, isMember, err := x.ReadMembership(broadcast)
		switch {
		case err != nil:
			err = fmt.Errorf("reading IPoIB's broadcast group: %w", mad.Cause(err))
		case !isMember:
			err = errors.New("IPoIB has not joined its broadcast group")
		}
		r.record, r.err, r.at = kind.GroupRecord(record), err, time.Now()
		close(r.ended)
	}
	select {
	case <-r.ended:
		return r.record, r.err
	case <-x.Ctx.Done():
		return sa.MCMemberRecord{}, x.Ctx.Err()
	}
}

func (b *broadcasts) readingFor(broadcast mad.GID, group sa.MCMemberRecord) (_ *reading, isNew bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r := b.last[broadcast]; r != nil && r.decides(group) {
		return r, false
	}
	if b.last == nil {
		b.last = map[mad.GID]*reading{}
	}
	b.last[broadcast] = &reading{ended: make(chan struct{})}
	return b.last[broadcast], true
}

func (b *broadcasts) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.last)
}

// decides lets a failure stand until the first retry, and a record refuse a group until the subnet changes.
func (r *reading) decides(group sa.MCMemberRecord) bool {
	select {
	case <-r.ended:
	default:
		return true
	}
	if r.err != nil {
		return time.Since(r.at) < table.ReferenceBackoff.First
	}
	return time.Since(r.at) < freshFor || fit(group, r.record) != nil
}
