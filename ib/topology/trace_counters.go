package topology

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// Count reads the counters of every port on the route, waits for the interval, and reads them again. Each port's
// Reading has the growth of its counters, as from [mad.Counts.Since], or an error. Count resets no counter.
//
// The counters cover all the traffic through a port, and not only the traffic of this route.
func (hops Hops) Count(ctx context.Context, port mad.Port, interval time.Duration) (map[*Port]mad.Reading[mad.Counts], error) {
	var ports []*Port
	var targets []mad.PerfTarget
	for _, h := range hops {
		for _, p := range []*Port{h.In, h.Out} {
			if p != nil && !slices.Contains(ports, p) {
				ports, targets = append(ports, p), append(targets, p.PerfTarget())
			}
		}
	}
	perf, err := mad.DialPerf(port, mad.ClientConfig{Attempts: smpAttempts, Timeout: defaultTimeout, Fixed: true})
	if err != nil {
		return nil, err
	}
	defer perf.Close()
	before := slices.Collect(perf.Sweep(ctx, targets, mad.SweepOptions{}))
	pause(ctx, interval)
	after := slices.Collect(perf.Sweep(ctx, targets, mad.SweepOptions{}))
	if err := ctx.Err(); err != nil {
		return nil, &mad.OpError{Op: "count along the way", Port: port.Name(), Err: err}
	}
	counted := map[*Port]mad.Reading[mad.Counts]{}
	for i, p := range ports {
		counted[p] = mad.Reading[mad.Counts]{
			Target: targets[i], Counters: after[i].Counters.Since(before[i].Counters), Err: cmp.Or(before[i].Err, after[i].Err),
		}
	}
	return counted, nil
}

// pause returns after d, or when ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
