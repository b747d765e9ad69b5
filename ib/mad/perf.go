package mad

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
)

// A PerfClient reads port counters from any node. It clears none. It is safe for concurrent use.
type PerfClient struct {
	getter getter
	window int
}

// A PerfTarget is a port whose counters are wanted.
type PerfTarget struct {
	LID LID
	// Port is the number on the node: from 1, or 0 for a switch's management port. 255 asks for the sum of all, which
	// not every node can give.
	Port uint8
	// SL and PKey are as in Addr. Their zeros suit most subnets.
	SL   uint8
	PKey PKey
	// GID, unless zero, is the target's. It is needed where the local port has GRHRequired, as virtual functions do.
	GID GID
}

// A Reading is one target's counters, or why there are none.
type Reading[C any] struct {
	Target   PerfTarget
	Counters C
	Err      error
}

// DialPerf returns a client on p. Closing the client leaves p open.
func DialPerf(p Port, cfg ClientConfig) (*PerfClient, error) {
	g, err := dialGetter(p, ClassPerf, 0, cfg)
	if err != nil {
		return nil, err
	}
	window := cfg.Window
	if window <= 0 {
		window = defaultWindow
	}
	return &PerfClient{getter: g, window: window}, nil
}

// ClassPortInfo returns the capabilities of the target's node, which say what PortCountersExtended holds there.
func (c *PerfClient) ClassPortInfo(ctx context.Context, t PerfTarget) (info ClassPortInfo, err error) {
	err = c.get(ctx, "ClassPortInfo", t, &info)
	return info, err
}

// Counters reads the counters that every port has.
func (c *PerfClient) Counters(ctx context.Context, t PerfTarget) (PortCounters, error) {
	counters := PortCounters{PortSelect: t.Port}
	err := c.get(ctx, "PortCounters", t, &counters)
	return counters, err
}

// ExtendedCounters reads the 64-bit counters. Where a node has none, the error matches StatusUnsupportedAttr.
func (c *PerfClient) ExtendedCounters(ctx context.Context, t PerfTarget) (PortCountersExtended, error) {
	counters := PortCountersExtended{PortSelect: t.Port}
	err := c.get(ctx, "PortCountersExtended", t, &counters)
	return counters, err
}

// CountersOf reads the counters of many ports, as many at once as the client's window allows. It yields exactly one
// Reading for each target, in their order, even after ctx has ended. Leaving the loop stops the requests.
func (c *PerfClient) CountersOf(ctx context.Context, targets []PerfTarget) iter.Seq[Reading[PortCounters]] {
	return readMany(ctx, targets, c.window, c.Counters)
}

// ExtendedCountersOf is CountersOf for the 64-bit counters.
func (c *PerfClient) ExtendedCountersOf(ctx context.Context, targets []PerfTarget) iter.Seq[Reading[PortCountersExtended]] {
	return readMany(ctx, targets, c.window, c.ExtendedCounters)
}

// Close ends the calls under way with ErrClosed.
func (c *PerfClient) Close() error { return c.getter.client.Close() }

func (c *PerfClient) get(ctx context.Context, what string, t PerfTarget, attr attribute) error {
	err := c.getter.get(ctx, Addr{LID: t.LID, QPN: 1, QKey: GSIQKey, SL: t.SL, PKey: t.PKey, GID: t.GID}, attr, 0)
	if err == nil {
		return nil
	}
	if errors.Is(err, StatusInvalidField) {
		err = fmt.Errorf("%w; check the port number, which starts at 1 on an adapter", err)
	}
	return &OpError{Op: fmt.Sprintf("get %s of LID %v port %d", what, t.LID, t.Port), Port: c.getter.port.Name(), Err: err}
}

// readMany lets the workers run ahead of the loop, so that a silent target delays its own place in the order but not
// the requests after it.
func readMany[C any](
	ctx context.Context, targets []PerfTarget, workers int, read func(context.Context, PerfTarget) (C, error),
) iter.Seq[Reading[C]] {
	return func(yield func(Reading[C]) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		readings := make([]Reading[C], len(targets)) // each is its worker's, until its index is sent to finished
		finished := make(chan int, len(targets))
		var claimed atomic.Int64
		defer claimed.Store(int64(len(targets)))
		for range min(workers, len(targets)) {
			running.Go(func() {
				for i := int(claimed.Add(1) - 1); i < len(targets); i = int(claimed.Add(1) - 1) {
					counters, err := read(ctx, targets[i])
					readings[i] = Reading[C]{Target: targets[i], Counters: counters, Err: err}
					finished <- i
				}
			})
		}
		ready := make([]bool, len(targets))
		for i := range targets {
			for !ready[i] {
				ready[<-finished] = true
			}
			if !yield(readings[i]) {
				return
			}
		}
	}
}
