package ibtest

import (
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Member is a port in a group. The SA does not know how many programs there hold it.
type Member struct {
	Node  int
	State ib.JoinState
}

// Members returns a group's members at the SA, by node.
func (f *Fabric) Members(mgid ib.GID) (members []Member) {
	for _, m := range f.sim.Members(mgid) {
		members = append(members, Member{m.Node, m.JoinState})
	}
	return members
}

// Groups returns the SA's groups, by MGID. It leaves out the IPoIB broadcast group while that is empty.
func (f *Fabric) Groups() []sa.MCMemberRecord { return f.sim.Groups() }

// Services returns the SA's services, by ID and then GID.
func (f *Fabric) Services() []sa.ServiceRecord { return f.sim.Services() }

// A Subscription is a port's subscription at the SA.
type Subscription struct {
	Node int
	// Trap is a trap's number, or ib.AllTraps.
	Trap uint16
}

// Subscriptions returns the SA's subscriptions, by node and then trap. As with OpenSM, a subscription that was made
// before a node's LID changed stays until the SM restarts.
func (f *Fabric) Subscriptions() (subs []Subscription) {
	for _, s := range f.sim.Subscriptions() {
		subs = append(subs, Subscription{s.Node, s.TrapNumber})
	}
	return subs
}

// Totals counts what the SA holds. After every client has closed, anything but zero is a leak.
type Totals struct{ Groups, Memberships, Services, Subscriptions int }

// Totals returns the SA's present counts.
func (f *Fabric) Totals() Totals { return Totals(f.sim.Totals()) }

// Count returns how many MADs of the SA's class with this method and attribute were sent, lost ones included.
func (f *Fabric) Count(method mad.Method, attr mad.AttrID) int { return f.sim.Count(method, attr) }

// ResetCounts starts Count from zero.
func (f *Fabric) ResetCounts() { f.sim.ResetLog() }
