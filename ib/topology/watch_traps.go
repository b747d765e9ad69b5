package topology

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	// A burst of traps is over after a lull of this length. One that goes on gets a sweep after longestBurst.
	lull         = 250 * time.Millisecond
	longestBurst = 5 * time.Second

	// A switch that raised a trap is looked at again after firstRecheck, and then after twice the wait each time.
	firstRecheck = 500 * time.Millisecond
	lastRecheck  = 16 * time.Second
	// recheckPatience limits one round of those looks.
	recheckPatience = 2 * time.Second
)

// A trapInbox collects the traps that no sweep has served yet. Any goroutine may put.
type trapInbox struct {
	// arrived is full if there is such a trap, and lost has the first loss of the subscription that is yet to be told.
	arrived chan struct{}
	lost    chan error

	mu       sync.Mutex // guards switches
	switches map[mad.LID]bool
}

func newTrapInbox() *trapInbox {
	return &trapInbox{arrived: make(chan struct{}, 1), lost: make(chan error, 1), switches: map[mad.LID]bool{}}
}

func (in *trapInbox) put(n sa.Notice, err error) {
	if err != nil {
		select {
		case in.lost <- err:
		default:
		}
		return
	}
	if lid, ok := n.SubjectLID(); ok && lid.IsUnicast() {
		in.mu.Lock()
		in.switches[lid] = true
		in.mu.Unlock()
	}
	in.signal()
}

func (in *trapInbox) signal() {
	select {
	case in.arrived <- struct{}{}:
	default:
	}
}

// takeSwitches counts all traps so far as served, and returns the switches that said that a link has changed.
func (in *trapInbox) takeSwitches() map[mad.LID]bool {
	select {
	case <-in.arrived:
	default:
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switches := in.switches
	in.switches = map[mad.LID]bool{}
	return switches
}

func (in *trapInbox) awaitLull(ctx context.Context) {
	limit := time.After(longestBurst)
	for {
		select {
		case <-in.arrived:
			continue
		case <-time.After(lull):
		case <-limit:
		case <-ctx.Done():
		}
		return
	}
}

// suspects are the switches that have lately said that a link has changed.
//
// OpenSM passes such a trap on before it has looked at the switch, and for a cable between switches it sends nothing
// when it has. So the sweep that follows the trap may be too early. Asking for these switches' ports a few more times
// costs far less than more sweeps.
type suspects struct {
	switches map[mad.LID]bool
	wait     time.Duration // before the next look
}

func (s *suspects) add(switches map[mad.LID]bool) {
	if len(switches) > 0 {
		maps.Copy(switches, s.switches)
		s.switches, s.wait = switches, firstRecheck
	}
}

// due returns nil, which never delivers, if there are no suspects.
func (s *suspects) due() <-chan time.Time {
	if len(s.switches) == 0 {
		return nil
	}
	return time.After(s.wait)
}

// take returns the switches for one more look, and forgets them after the last.
func (s *suspects) take() map[mad.LID]bool {
	switches := s.switches
	s.wait *= 2
	if s.wait > lastRecheck {
		s.switches = nil
	}
	return switches
}

// differsAtSA reports whether the SA has another state or rate than g for a port of one of the switches. If the SA does
// not tell, the poll will.
func differsAtSA(ctx context.Context, port mad.Port, smKey uint64, g *Graph, switches map[mad.LID]bool) bool {
	ctx, cancel := context.WithTimeout(ctx, recheckPatience)
	defer cancel()
	client, err := sa.Dial(port, sa.Config{SMKey: smKey})
	if err != nil {
		return false
	}
	defer client.Close()
	for _, n := range g.Nodes {
		if !n.isSwitch() || !switches[n.Ports[0].LID] {
			continue
		}
		for r, err := range sa.GetTable(ctx, client, &sa.PortInfoRecord{EndportLID: n.Ports[0].LID}) {
			if err != nil {
				return false
			}
			if p := n.Port(r.PortNum); p != nil && p.Number != 0 && !agrees(p, &r.PortInfo) {
				return true
			}
		}
	}
	return false
}

func agrees(p *Port, info *mad.PortInfo) bool {
	if p.Cable == nil || p.Cable.Link.Gbps() == 0 {
		return p.State == info.PortState
	}
	return p.State == info.PortState && p.Cable.Link.Gbps() == info.Link().Gbps()
}
