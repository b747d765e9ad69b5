package ibtest

import (
	"time"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// An SMOption changes how an SM starts.
type SMOption uint8

const (
	// Silent raises no port event, so that only the clients' probes find the change.
	Silent SMOption = iota + 1
	// NewMLIDs gives groups different MLIDs from those that they had before.
	NewMLIDs
)

func simOptions(op string, opts []SMOption) (sim []testfabric.SMOption, err error) {
	for _, o := range opts {
		switch o {
		case Silent:
			sim = append(sim, testfabric.Silent, testfabric.NoSMChange)
		case NewMLIDs:
			sim = append(sim, testfabric.ShuffleMLIDs)
		default:
			return nil, invalid(op, "there is no SMOption %d", o)
		}
	}
	return sim, nil
}

// RestartSM starts a new SM where the last one ran. Its SA has forgotten every membership, service and subscription.
func (f *Fabric) RestartSM(opts ...SMOption) {
	if sim, err := simOptions("restart the SM", opts); f.accept(err) {
		f.sim.RestartSM(sim...)
	}
}

// MoveSM is RestartSM on another node, as in a failover.
func (f *Fabric) MoveSM(node int, opts ...SMOption) {
	const op = "move the SM"
	if sim, err := simOptions(op, opts); f.accept(err) && f.accept(f.checkNode(op, node)) {
		f.sim.StartSM(node, sim...)
	}
}

// StopSM leaves the subnet with no SM or SA until RestartSM or MoveSM. It raises no event.
func (f *Fabric) StopSM() { f.sim.StopSM() }

// SetLink pulls or restores a node's cable. A port that goes down loses its memberships. A port that comes up is active
// 20 ms after an SM finds it.
func (f *Fabric) SetLink(node int, up bool) {
	if f.accept(f.checkNode("set a link", node)) {
		f.sim.SetLink(node, up)
	}
}

// SetLID gives a node another LID. It fails if that is taken, or is not a unicast LID.
func (f *Fabric) SetLID(node int, lid mad.LID) error {
	const op = "set a LID"
	if err := f.checkNode(op, node); err != nil {
		return err
	}
	if err := f.sim.SetLID(node, lid); err != nil {
		return invalid(op, "%v", err)
	}
	return nil
}

// Faults say what goes wrong with MADs, including replies and Reports. With the zero value every MAD arrives at once.
type Faults struct {
	// Each of these is a probability from 0 to 1, drawn for each MAD. Loss drops the MAD, Duplicate delivers it twice,
	// and Reorder lets later MADs overtake it. Busy answers a request with StatusBusy.
	Loss, Duplicate, Reorder, Busy float64
	// Delay, at most an hour, is added to every MAD.
	Delay time.Duration
}

func (x Faults) check() error {
	const op = "set faults"
	for _, chance := range []float64{x.Loss, x.Duplicate, x.Reorder, x.Busy} {
		if valid := chance >= 0 && chance <= 1; !valid { // NaN fails both
			return invalid(op, "a chance of %v; give 0 to 1, such as 0.3 for 30%%", chance)
		}
	}
	if x.Delay < 0 || x.Delay > time.Hour {
		return invalid(op, "a delay of %v; give 0 to an hour", x.Delay)
	}
	return nil
}

// SetFaults replaces the faults of the whole fabric.
func (f *Fabric) SetFaults(x Faults) {
	if f.accept(x.check()) {
		f.sim.SetFaults(testfabric.Faults{Loss: x.Loss, Duplicate: x.Duplicate, Reorder: x.Reorder, Busy: x.Busy, Delay: x.Delay})
	}
}

// RaiseTrap makes the SA report a notice to its subscribers, unless the SM is stopped. If the notice has no issuer, the
// SM is its issuer. RaiseTrap fails if a field is too wide for the wire, or if a notice that is not generic has no
// vendor.
//
// The SM raises traps 64 to 67 and 128 by itself when those events happen.
func (f *Fabric) RaiseTrap(n ib.Notice) error {
	const op = "raise a trap"
	if !n.IsGeneric && n.ProducerType == 0 {
		return invalid(op, "set IsGeneric, or no ib.Subscription gets it; a vendor's notice needs its ProducerType")
	}
	if err := f.sim.RaiseTrap(n); err != nil {
		return invalid(op, "%v", err)
	}
	return nil
}

// NoticeAbout returns trap 64, 65, 66 or 67 about a port or group, for RaiseTrap.
func NoticeAbout(trap uint16, subject ib.GID) ib.Notice {
	return testfabric.SubjectNotice(trap, subject)
}
