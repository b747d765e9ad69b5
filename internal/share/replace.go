package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// ErrPending is a replacement whose caller has stopped waiting, and which goes ahead.
var ErrPending = errors.New("the change will be made when the SA answers")

// lastRevision is shared by all tables, so that the clients of a simulation are in order though its clock stands still.
var lastRevision atomic.Uint64

// newRevision is the time, unless a clock that was set back makes that no later than one which is known.
func newRevision(known table.Revision) table.Revision {
	for {
		last := lastRevision.Load()
		next := max(uint64(max(time.Now().UnixNano(), 0)), last+1, uint64(known)+1)
		if lastRevision.CompareAndSwap(last, next) {
			return table.Revision(next)
		}
	}
}

// A replacing is what a hold has asked for, and no agent has answered. holds.mu guards it.
type replacing struct {
	latest table.Proposal
	calls  []*Replacement
	// refusal is the answer to the latest, if no call was left to take it. It stays until the record changes or the
	// hold asks again.
	refusal *kind.Fault
}

// A Replacement is one call's wait. holds.mu guards it.
type Replacement struct {
	handle   *Handle
	revision table.Revision
	answered bool
	refusal  *kind.Fault
}

// Replace asks for another record, which edit makes of the present one. The caller must Await or Abandon the result.
func (h *Handle) Replace(edit func(present string) (string, error)) (*Replacement, error) {
	t := h.holds
	if t == nil {
		return nil, mad.ErrClosed
	}
	t.sendMu.Lock()
	defer t.sendMu.Unlock()
	call, p, err := t.propose(h, edit)
	switch {
	case err != nil:
	case t.link != nil:
		t.link.Replace(h.hold.serial, p)
	default:
		poke(t.needed)
	}
	return call, err
}

func (t *holds) propose(h *Handle, edit func(string) (string, error)) (_ *Replacement, p table.Proposal, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.released || t.closed {
		return nil, p, mad.ErrClosed
	}
	r := cmp.Or(t.replacing[h.hold], new(replacing))
	p.Record, err = edit(cmp.Or(r.latest.Record, h.hold.wish.Record))
	if err != nil {
		return nil, p, err
	}
	if r.refusal != nil {
		h.hold.wake()
	}
	p.Revision = newRevision(h.hold.state.Revision)
	call := &Replacement{handle: h, revision: p.Revision}
	r.latest, r.calls, r.refusal = p, append(r.calls, call), nil
	t.replacing[h.hold] = r
	return call, p, nil
}

// Await returns the outcome. With no deadline it waits for OutagePatience.
func (c *Replacement) Await(ctx context.Context) error {
	h, t := c.handle, c.handle.holds
	_, hasDeadline := ctx.Deadline()
	giveUpAt := time.Now().Add(OutagePatience)
	t.mu.Lock()
	defer t.mu.Unlock()
	defer c.abandon()
	for {
		var patience time.Duration
		if !hasDeadline {
			patience = time.Until(giveUpAt)
		}
		switch {
		case c.answered && c.refusal != nil:
			return c.refusal
		case c.answered:
			return nil
		case h.released || t.closed:
			return mad.ErrClosed
		case ctx.Err() != nil || !hasDeadline && patience <= 0:
			return errPending(ctx.Err(), h.hold.state.Fault)
		}
		changed := h.hold.nextChange()
		t.mu.Unlock()
		agent.Await(ctx, changed, patience)
		t.mu.Lock()
	}
}

// Abandon lets the replacement go ahead with nobody waiting, so that a refusal shows in the Snapshot.
func (c *Replacement) Abandon() {
	h, t := c.handle.hold, c.handle.holds
	t.mu.Lock()
	defer t.mu.Unlock()
	c.abandon()
	if c.refusal != nil && t.replacing[h] == nil && t.bySerial[h.serial] == h {
		t.replacing[h] = &replacing{refusal: c.refusal}
		h.wake()
	}
}

func (c *Replacement) abandon() {
	if r := c.handle.holds.replacing[c.handle.hold]; r != nil {
		r.calls = slices.DeleteFunc(r.calls, func(other *Replacement) bool { return other == c })
	}
}

func errPending(ended error, obstacle *kind.Fault) error {
	switch {
	case ended != nil && obstacle != nil:
		return fmt.Errorf("%w: %w; %w", ended, obstacle, ErrPending)
	case obstacle != nil:
		return fmt.Errorf("%w; %w", obstacle, ErrPending)
	}
	return fmt.Errorf("%w; %w", cmp.Or(ended, kind.ErrNoSA), ErrPending)
}

// Replaced implements table.Listener.
func (t *holds) Replaced(serial uint64, revision table.Revision, refusal *kind.Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.bySerial[serial]
	r := t.replacing[h]
	if r == nil || r.latest.Revision == 0 {
		return
	}
	defer h.wake()
	heard := false
	for len(r.calls) > 0 && r.calls[0].revision <= revision {
		call := r.calls[0]
		call.answered, call.refusal, heard = true, refusal, call.revision == r.latest.Revision
		r.calls = r.calls[1:]
	}
	switch {
	case revision < r.latest.Revision:
	case refusal == nil || heard:
		delete(t.replacing, h)
	default:
		*r = replacing{refusal: refusal}
	}
}

// follow gives h the record that its key now has, whoever asked for that.
func (t *holds) follow(h *hold, record string) {
	if record == "" || record == h.wish.Record || !h.wish.Key.Replaceable() {
		return
	}
	h.wish.Record = record
	if h.state.Established() {
		h.state.Record = record // which keeps it from counting as a restoration
	}
	if r := t.replacing[h]; r != nil && r.refusal != nil {
		delete(t.replacing, h)
	}
	h.wake()
}

func (t *holds) refusalOf(h *hold) *kind.Fault {
	if r := t.replacing[h]; r != nil {
		return r.refusal
	}
	return nil
}

// repeatReplacements tells a new agent of the unanswered ones.
func (t *holds) repeatReplacements(l link) {
	unanswered := map[uint64]table.Proposal{}
	t.mu.Lock()
	for h, r := range t.replacing {
		if r.latest.Revision != 0 {
			unanswered[h.serial] = r.latest
		}
	}
	t.mu.Unlock()
	for serial, p := range unanswered {
		l.Replace(serial, p)
	}
}
