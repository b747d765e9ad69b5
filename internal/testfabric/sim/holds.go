package sim

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

// MGID returns the MGID of the stories' group n.
func MGID(n int) ib.GID {
	return ib.MustParseGID(fmt.Sprintf("ff12:1234:ffff::%x:%x", n>>16, n&0xffff))
}

// Creatable returns group n, with the parameters that create it.
func Creatable(n int) ib.Group { return ib.Group{MGID: MGID(n), Create: &ib.GroupParams{QKey: 0x1234}} }

// A Trio is one registration of each kind.
type Trio struct {
	Group        *ib.Membership
	Service      *ib.Registration
	Subscription *ib.Subscription
}

// HoldTrio joins group 1, registers service 0x1000 and subscribes to trap 64.
func HoldTrio(t testing.TB, c *ib.Client) Trio {
	t.Helper()
	return Trio{
		Must(c.Join(t.Context(), Creatable(1)))(t),
		Must(c.RegisterService(t.Context(), ib.Service{ID: 0x1000, Name: "metadata"}))(t),
		Must(c.RegisterInform(t.Context(), ib.Inform{Trap: 64}))(t),
	}
}

// Statuses returns the status of the group, the service and the subscription.
func (h Trio) Statuses() [3]ib.Status {
	return [3]ib.Status{h.Group.State().Status, h.Service.State().Status, h.Subscription.State().Status}
}

// OneOfEach is what the SA has while one Trio is held.
var OneOfEach = testfabric.Totals{Groups: 1, Memberships: 1, Services: 1, Subscriptions: 1}

// An Item is a registration: a group, a service and a subscription take turns.
type Item int

// Trap returns the trap number of an Item that is a subscription.
func (i Item) Trap() uint16 { return 1000 + uint16(i) }

// Take makes the registration.
func (i Item) Take(ctx context.Context, c *ib.Client) (io.Closer, error) {
	switch i % 3 {
	case 0:
		return c.Join(ctx, Creatable(int(i)))
	case 1:
		return c.RegisterService(ctx, ib.Service{ID: uint64(i), Name: "shared", Lease: ib.LeaseForever})
	}
	return c.RegisterInform(ctx, ib.Inform{Trap: i.Trap()})
}

// HoldMany has a member hold so many of each kind, and returns the owner, which holds nothing.
func (w *World) HoldMany(each int) (owner, member *host.Process) {
	owner, member = w.Start(1), w.Start(1)
	for n := range each {
		Must(member.Join(w.T.Context(), Creatable(n)))(w.T)
		Must(member.RegisterService(w.T.Context(), ib.Service{ID: uint64(n), Lease: []time.Duration{time.Hour, ib.LeaseForever}[n%2]}))(w.T)
		Must(member.RegisterInform(w.T.Context(), ib.Inform{Trap: uint16(1000 + n%10)}))(w.T)
	}
	return owner, member
}

// LeaveBehind has a client of node 1 join groups and die.
func (w *World) LeaveBehind(groups int, beforeDeath func()) {
	dead := w.Start(1)
	for n := range groups {
		Must(dead.Join(w.T.Context(), Creatable(1000+n)))(w.T)
	}
	beforeDeath()
	dead.Kill()
	Pass(10 * time.Millisecond)
}
