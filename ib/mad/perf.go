package mad

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/madrigal-ib/madrigal/internal/inflight"
	"github.com/madrigal-ib/madrigal/internal/recent"
)

// A PerfClient reads port counters from any node. Reading leaves the counters as they are, and only Reset clears them.
// It is safe for concurrent use.
type PerfClient struct {
	getter getter
	// keys returns the local port's P_Keys as of the last second. It is a pointer so that a PerfClient can be compared.
	keys *func() ([]PKey, error)
}

// maxSilentNodes is how many requests of a sweep may be overdue. It is the size of Linux's receive queue for MADs, so
// their replies would fit even if they all came at once.
const maxSilentNodes = 512

// A PerfTarget is a port whose counters are wanted.
type PerfTarget struct {
	LID LID
	// Port is the port's number on its node. Numbers start at 1, and 0 is a switch's management port. 255 asks for the
	// sum over all ports, which not every node can give.
	Port uint8
	// SL and PKey are as in [Addr]. Zero suits most subnets.
	SL   uint8
	PKey PKey
	// GUID is the GUID of the port that has the LID. Set it whenever you know it. It is needed if the local port has
	// GRHRequired, as virtual functions do, and is ignored otherwise.
	GUID GUID
	// GID, unless zero, is the target's GID. The requests then carry a GRH, whether or not the local port needs it.
	GID GID
	// SharedLID says that another port has the same LID, so either port might answer. The client then sends nothing,
	// and the error matches ErrSharedLID.
	SharedLID bool
}

// ErrSharedLID means that a port's counters were not read, because another port has the same LID.
var ErrSharedLID = errors.New("another port has the same LID")

// A Reading holds one target's counters, or the error that kept them from being read.
type Reading[C any] struct {
	Target   PerfTarget
	Counters C
	Err      error
	// Incomplete is the error of a request for optional counters. Those counters are then missing from Counters, and
	// the rest are valid.
	Incomplete error
}

// DialPerf returns a client on p. Closing the client leaves p open.
func DialPerf(p Port, cfg ClientConfig) (*PerfClient, error) {
	g, err := dialGetter(p, ClassPerf, 0, cfg)
	if err != nil {
		return nil, err
	}
	keys := recent.Values(p.PKeys)
	return &PerfClient{getter: g, keys: &keys}, nil
}

// ClassPortInfo returns the capabilities of the target's node. They say which fields of [PortCountersExtended] the node
// fills in.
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

// ExtendedCounters reads the 64-bit counters. If the node has none, the error matches StatusUnsupportedAttr.
func (c *PerfClient) ExtendedCounters(ctx context.Context, t PerfTarget) (PortCountersExtended, error) {
	counters := PortCountersExtended{PortSelect: t.Port}
	err := c.get(ctx, "PortCountersExtended", t, &counters)
	return counters, err
}

// CountersOf reads the counters of many ports, as many at once as the client's window allows. It yields exactly one
// Reading for each target, in their order, even after ctx has ended. Leaving the loop stops the requests.
func (c *PerfClient) CountersOf(ctx context.Context, targets []PerfTarget) iter.Seq[Reading[PortCounters]] {
	return readEach(ctx, c, targets, c.Counters)
}

// ExtendedCountersOf is CountersOf for the 64-bit counters.
func (c *PerfClient) ExtendedCountersOf(ctx context.Context, targets []PerfTarget) iter.Seq[Reading[PortCountersExtended]] {
	return readEach(ctx, c, targets, c.ExtendedCounters)
}

// Close ends the calls under way with ErrClosed.
func (c *PerfClient) Close() error { return c.getter.client.Close() }

func (c *PerfClient) get(ctx context.Context, what string, t PerfTarget, attr attribute) error {
	return c.ask(ctx, nil, MethodGet, what, t.addressed(c.getter.port.Attr), attr)
}

// addressed gives t a GID if the local port needs one. If that port cannot be read, the send says why.
func (t PerfTarget) addressed(local func() (PortAttr, error)) PerfTarget {
	if t.GUID == 0 || !t.GID.IsZero() {
		return t
	}
	if attr, err := local(); err == nil && attr.GRHRequired {
		t.GID = MakeGID(attr.GIDPrefix, t.GUID)
	}
	return t
}

func (c *PerfClient) ask(ctx context.Context, window *inflight.Window, method Method, what string, t PerfTarget, attr attribute) error {
	if t.SharedLID {
		return c.opError("reach the counters", t, fmt.Errorf("%w; have the SM assign the LIDs again", ErrSharedLID))
	}
	to := Addr{LID: t.LID, QPN: 1, QKey: GSIQKey, SL: t.SL, PKey: t.PKey, GID: t.GID}
	err := window.Do(ctx, func() error { return c.getter.ask(ctx, Request{To: to, Method: method}, attr) })
	switch {
	case err == nil:
		return nil
	case errors.Is(err, StatusInvalidField):
		err = fmt.Errorf("%w; check the port number, which starts at 1 on an adapter", err)
	case errors.Is(err, ErrTimeout):
		if why := whyCutOff(c.getter.port, *c.keys, t.PKey); why != nil {
			err = fmt.Errorf("%w; %w", err, why)
		}
	}
	if method == MethodSet {
		return c.opError("reset "+what, t, err)
	}
	return c.opError("get "+what, t, err)
}

func (c *PerfClient) opError(op string, t PerfTarget, err error) error {
	return &OpError{Op: fmt.Sprintf("%s of LID %v port %d", op, t.LID, t.Port), Port: c.getter.port.Name(), Err: err}
}

func readEach[C any](
	ctx context.Context, c *PerfClient, targets []PerfTarget, read func(context.Context, PerfTarget) (C, error),
) iter.Seq[Reading[C]] {
	return readMany(ctx, c, targets, len(targets), func(ctx context.Context, window *inflight.Window, i int, report func(int, Reading[C])) {
		var r Reading[C]
		if err := window.Do(ctx, func() error { r.Counters, r.Err = read(ctx, targets[i]); return nil }); err != nil {
			r.Err = c.opError("get the counters", targets[i], err)
		}
		report(i, r)
	})
}

// readMany runs jobs, which between them report on each target once. It lets the workers run ahead of the loop, so
// that a silent target delays its own place in the order but not the requests after it.
func readMany[C any](
	ctx context.Context, c *PerfClient, targets []PerfTarget, jobs int,
	run func(ctx context.Context, window *inflight.Window, job int, report func(target int, r Reading[C])),
) iter.Seq[Reading[C]] {
	return func(yield func(Reading[C]) bool) {
		cfg := &c.getter.client.cfg
		window := inflight.NewWindow(min(cfg.Window, jobs), maxSilentNodes, cfg.Timeout)
		defer window.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		readings := make([]Reading[C], len(targets)) // each is its worker's, until its index is sent to finished
		finished := make(chan int, len(targets))
		report := func(i int, r Reading[C]) {
			r.Target = targets[i]
			readings[i] = r
			finished <- i
		}
		var claimed atomic.Int64
		defer claimed.Store(int64(jobs))
		window.Start(func() {
			for job := int(claimed.Add(1) - 1); job < jobs; job = int(claimed.Add(1) - 1) {
				run(ctx, window, job, report)
			}
		})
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
