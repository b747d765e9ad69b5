//go:build linux

package multiprocess

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// An item names a registration alike for the clients, saquery and the wire.
type item struct {
	Kind string
	N    int
}

func group(n int) item   { return item{"group", n} }
func service(n int) item { return item{"service", n} }
func trap(n uint16) item { return item{"trap", int(n)} }

func (i item) String() string { return fmt.Sprintf("%s/%d", i.Kind, i.N) }

const shortLease = 3 * time.Second

var (
	// leased is the one service with shortLease.
	leased = service(999)
	// notices is the subscription that hears of beacons.
	notices = trap(sa.TrapGroupCreated)
	// shared is what every client of a story holds.
	shared = []item{group(1), service(1), notices}
)

// privateTo returns one item of each kind for the nth client of a story alone.
func privateTo(n int) []item {
	traps := []uint16{64, 65, 67, 128, 144}
	return []item{group(100 + n), service(100 + n), trap(traps[n%len(traps)])}
}

// A series is the MGIDs that differ only in their last two bytes.
type series ib.GID

var (
	groups = series(ib.MustParseGID("ff12:1234:ffff::"))
	// beacons are groups that another node creates, only to raise notices.
	beacons = series(ib.MustParseGID("ff12:beac:ffff::"))
)

func (s series) mgid(n int) ib.GID {
	binary.BigEndian.PutUint16(s[14:], uint16(n))
	return ib.GID(s)
}

func (s series) number(mgid ib.GID) (n int, ok bool) {
	n = int(binary.BigEndian.Uint16(mgid[14:]))
	return n, s.mgid(n) == mgid
}

type handle struct {
	io.Closer
	state func() ib.Update
}

func (i item) acquire(ctx context.Context, c *ib.Client) (handle, error) {
	switch i.Kind {
	case "group":
		m, err := c.Join(ctx, ib.Group{MGID: groups.mgid(i.N), Create: &ib.GroupParams{QKey: 0x1234}})
		return handle{m, func() ib.Update { return m.State().Update }}, err
	case "service":
		s := ib.Service{ID: uint64(i.N), Name: i.String()}
		if i == leased {
			s.Lease = shortLease
		}
		r, err := c.RegisterService(ctx, s)
		return handle{r, r.State}, err
	default:
		s, err := c.RegisterInform(ctx, ib.Inform{Trap: uint16(i.N)})
		return handle{s, s.State}, err
	}
}
