package acm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A port is one that the Server answers for.
type port struct {
	mad.Port
	sa      *sa.Client
	paths   *sa.PathCache
	healing func() error

	kernel, socket lookupCounters

	lastView atomic.Pointer[view]
}

const (
	// staleAge is the age at which a path is asked for again. It bounds the life of a wrong path that healing cannot see,
	// as when the destination's old LID belongs to another host, which rejects the connection at once. Only a lookup
	// causes the query, so the SA never gets more of them than the kernel alone would send.
	staleAge = time.Minute
	// unwatchedAge is the greatest age of an answer while nothing corrects the cache. It is about the time that healing
	// takes to notice a stalled connection, so a new attempt gets the right path as soon either way.
	unwatchedAge = 5 * time.Second
)

var errNoHealing = errors.New("nothing watches for failed connections")

// whyNoHealing is nil while failed connections correct the cache.
func (p *port) whyNoHealing() error {
	if p.healing == nil {
		return errNoHealing
	}
	return p.healing()
}

// resolve is the only way to the cache's paths.
func (p *port) resolve(ctx context.Context, q sa.PathQuery) (sa.PathRecord, error) {
	q.StaleAfter = staleAge
	if p.whyNoHealing() != nil {
		q.MaxAge = unwatchedAge
	}
	return p.paths.Resolve(ctx, q)
}

// byName puts mlx5_2 before mlx5_10.
func byName(a, b *port) int {
	x, y := a.Name(), b.Name()
	return cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(x, y))
}

// place returns the port's device, and its number there.
func (p *port) place() (device string, number uint8) {
	device, digits, _ := strings.Cut(p.Name(), ":")
	n, _ := strconv.ParseUint(digits, 10, 8)
	return device, uint8(n)
}

// viewLife bounds the age of a view, for a port whose events are lost. Reading one can take many commands to the adapter.
const viewLife = 10 * time.Second

// A view is a port's settings as they were read after its last event.
type view struct {
	// PortAttr is zero for a port that cannot be read, which therefore is not active.
	mad.PortAttr
	// partitions returns a key for each partition that the port is in, in the order of its table.
	partitions func() []mad.PKey

	epoch uint64 // the cache's
	read  time.Time
}

func (p *port) view() *view {
	epoch := p.paths.Epoch()
	if v := p.lastView.Load(); v != nil && v.epoch == epoch && time.Since(v.read) < viewLife {
		return v
	}
	v := &view{partitions: sync.OnceValue(p.readPartitions), epoch: epoch, read: time.Now()}
	if attr, err := p.Attr(); err == nil {
		v.PortAttr = attr
	}
	p.lastView.Store(v)
	return v
}

func (p *port) readPartitions() (keys []mad.PKey) {
	table, _ := p.PKeys()
	for _, key := range table {
		if !key.SamePartition(0) && !slices.ContainsFunc(keys, key.SamePartition) {
			keys = append(keys, key)
		}
	}
	return keys
}

type lookupCounters struct{ hits, misses, failures, declined atomic.Uint64 }

func (c *lookupCounters) count(waited bool, err error) {
	switch {
	case err != nil:
		c.failures.Add(1)
	case waited:
		c.misses.Add(1)
	default:
		c.hits.Add(1)
	}
}

func (c *lookupCounters) load() Lookups {
	return Lookups{Hits: c.hits.Load(), Misses: c.misses.Load(), Failures: c.failures.Load(), Declined: c.declined.Load()}
}
