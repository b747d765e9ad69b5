package topology

import (
	"context"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A walker explores a subnet by directed routes, nearest nodes first. Each task has one SMP in flight.
type walker struct {
	*survey
	queue
	ctx  context.Context
	stop context.CancelCauseFunc
	smp  *mad.DirectedClient
	// silent has the routes to nodes that were found, and then stopped answering. tracing has those that are being asked
	// whether they have.
	silent, tracing map[mad.Route]bool
}

func (s *survey) walk(ctx context.Context, port mad.Port) error {
	smp, err := mad.DialDirected(port, s.smpConfig())
	if err != nil {
		return err
	}
	defer smp.Close()
	info, err := smp.NodeInfo(ctx, mad.Route{})
	if err != nil {
		return err
	}
	local, _, err := s.meet(&info)
	if err != nil {
		return err
	}
	w := &walker{survey: s, smp: smp, silent: map[mad.Route]bool{}, tracing: map[mad.Route]bool{}}
	w.ctx, w.stop = context.WithCancelCause(ctx)
	defer w.stop(nil)
	w.add(func() { w.start(local, &info) })
	w.run(w.ctx, s.cfg)
	if w.ctx.Err() != nil {
		s.cutShort = context.Cause(w.ctx)
	}
	s.layCables()
	s.finish()
	return nil
}

func (w *walker) start(local *Node, info *mad.NodeInfo) {
	if local.isSwitch() {
		w.readSwitch(local.Ports[0], mad.Route{})
		return
	}
	p := local.addPort(info.LocalPortNum)
	p.GUID = info.PortGUID
	switch {
	case !w.readName(p, mad.Route{}) || !w.readPort(p, mad.Route{}):
	case mayLeadOn(p):
		w.follow(p, mad.Route{})
	default:
		w.problem(p, "%w", mad.PortAttr{State: mad.PortDown, DownState: p.PhysState.String()}.WhyInactive())
	}
}

// mayLeadOn includes a port that is held down with its link up, whose cable would otherwise be left out unnoticed.
func mayLeadOn(p *Port) bool { return hasLink(p) || p.Number != 0 && p.PhysState == mad.PhysLinkUp }

// ask runs a request about a port, and reports whether it was answered. If not, it records why.
func (w *walker) ask(p *Port, route mad.Route, lacking string, request func() error) bool {
	err := w.cutOff(route)
	if err == nil {
		err = w.wait(w.ctx, request)
	}
	switch {
	case err == nil:
		return true
	case w.ctx.Err() != nil:
	case errors.Is(err, mad.ErrPortGone) || errors.Is(err, mad.ErrClosed):
		w.stop(err)
	default:
		w.problem(p, "%s: %w", lacking, err)
		if errors.Is(err, mad.ErrTimeout) && w.cutOff(route) == nil {
			w.traceSilence(route)
		}
	}
	return false
}

// follow finds what the cable of a port leads to, and explores that if it is new. A cable between two known switches
// is followed from both ends, since only a disagreement shows that two switches have one GUID.
func (w *walker) follow(from *Port, route mad.Route) {
	route = route.Then(from.Number)
	var info mad.NodeInfo
	if !w.ask(from, route, "what the cable leads to is unknown", func() (err error) {
		info, err = w.smp.NodeInfo(w.ctx, route)
		return err
	}) {
		return
	}
	node, isNew, err := w.meet(&info)
	if err == nil && info.LocalPortNum == 0 {
		err = fmt.Errorf("%w: the switch there says that the cable ends at port 0", mad.ErrMalformed)
	}
	if err != nil {
		w.problem(from, "what the cable leads to is left out: %w", err)
		return
	}
	isNewPort := node.Port(info.LocalPortNum) == nil
	to := node.addPort(info.LocalPortNum)
	from.heard.far = to
	switch {
	case node.isSwitch() && isNew:
		to.heard.far = from
		w.readSwitch(to, route)
	case !node.isSwitch() && isNewPort:
		to.heard.far, to.GUID = from, info.PortGUID
		if !isNew || w.readName(to, route) {
			w.readPort(to, route)
		}
	}
}

// readSwitch gives up at the first failure, so that a switch that has gone costs one time-out.
func (w *walker) readSwitch(arrival *Port, route mad.Route) {
	node := arrival.Node
	var info mad.SwitchInfo
	if !w.readName(arrival, route) || !w.ask(arrival, route, unread(node), func() (err error) {
		info, err = w.smp.SwitchInfo(w.ctx, route)
		return err
	}) {
		return
	}
	node.EnhancedPort0 = info.EnhancedPort0
	for number := range int(node.NumPorts) + 1 {
		p := node.addPort(uint8(number))
		if !w.readPort(p, route) {
			return
		}
		if mayLeadOn(p) && p != arrival {
			w.add(func() { w.follow(p, route) })
		}
	}
}

func unread(n *Node) string {
	if n.isSwitch() {
		return "the rest of this switch is unknown, and so is what lies only beyond it"
	}
	return "the port's LID and state are unknown"
}

func (w *walker) readName(p *Port, route mad.Route) bool {
	var name string
	answered := w.ask(p, route, unread(p.Node), func() (err error) {
		name, err = w.smp.NodeDescription(w.ctx, route)
		return err
	})
	p.Node.Description, p.Node.Name = name, name
	return answered
}

func (w *walker) readPort(p *Port, route mad.Route) bool {
	var info mad.PortInfo
	if !w.ask(p, route, unread(p.Node), func() (err error) {
		info, err = w.smp.PortInfo(w.ctx, route, p.Number)
		return err
	}) {
		return false
	}
	setInfo(p, info)
	if !mayBeFDR10(p) {
		return true
	}
	var mellanox mad.MellanoxPortInfo
	if w.ask(p, route, unknownFDR10, func() (err error) {
		mellanox, err = w.smp.MellanoxPortInfo(w.ctx, route, p.Number)
		return unlessRefused(err)
	}) {
		p.heard.mellanox = &mellanox
	}
	return true
}

const unknownFDR10 = "whether it runs at QDR or FDR10 is unknown"

// unlessRefused takes a refusal for an answer: the node lacks the attribute.
func unlessRefused(err error) error {
	if errors.As(err, new(mad.Status)) {
		return nil
	}
	return err
}
