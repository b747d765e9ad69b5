package topology

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// When a cable is pulled, thousands of waiting tasks may have routes through it. Tracing a silence back to where it
// starts lets them fail at once, and not after a time-out each.

// traceSilence asks the nodes on the way to one that was silent, from the far end back, until one answers. Going that
// way, a switch that passes SMPs on and answers none is not blamed for what lies beyond it.
func (w *walker) traceSilence(route mad.Route) {
	hops := route.Ports()
	for n := len(hops) - 1; n >= 0; n-- {
		nearer := mad.Route{}.Then(hops[:n]...)
		if w.tracing[nearer] || w.cutOff(nearer) != nil {
			return // another task is tracing it
		}
		w.tracing[nearer] = true
		err := w.wait(w.ctx, func() error {
			_, err := w.smp.NodeInfo(w.ctx, nearer)
			return err
		})
		delete(w.tracing, nearer)
		if !errors.Is(err, mad.ErrTimeout) {
			return
		}
		w.silent[nearer] = true
	}
}

// cutOff returns an error if a route leads to or through a node that has fallen silent.
func (w *walker) cutOff(route mad.Route) error {
	if len(w.silent) == 0 {
		return nil
	}
	hops := route.Ports()
	for n := range len(hops) + 1 {
		nearer := mad.Route{}.Then(hops[:n]...)
		if w.silent[nearer] {
			return fmt.Errorf("%w by route %v any more, so nothing was sent by %v; check the cables on the way", mad.ErrTimeout, nearer, route)
		}
	}
	return nil
}
