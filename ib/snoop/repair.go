package snoop

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Holder is the part of an *ib.Client that a Repairer uses. Pass an *ib.Client.
type Holder interface {
	Port() mad.Port
	NoteDelete(ctx context.Context, record sa.Record, at time.Time) error
}

// A Repairer makes a port's agent restore the registrations that other programs on the host delete.
type Repairer struct {
	holder  Holder
	deletes *deletes
	// observe, if set, sees each Event with its outsider before the Repairer acts on it.
	observe func(*Event)
	cancel  context.CancelFunc
	done    chan struct{}

	mu    sync.Mutex // guards the rest
	stats RepairStats
	err   error
}

// RepairStats counts what a Repairer has seen.
type RepairStats struct {
	// Deletes counts the Deletes that were passed to the agent. The agent acts only on those of a record that is held.
	Deletes uint64
	// Gaps counts the times that Deletes may have been missed. The agent's probe then finds the loss.
	Gaps uint64
}

// RepairDeletes watches the Deletes that leave a client's port, until Close. If a Delete removes something that any of
// the port's clients holds, the agent sets it again at once. That covers memberships, single JoinState bits, services
// and subscriptions. The handles become Lost and then Restored.
//
// One Repairer for each port is enough, and its process need not run the agent. If a program keeps deleting a record,
// the first 16 repairs are immediate, and later repairs are 2 s apart.
//
// ctx limits only the start, and the errors are those of [Open]. Close the Repairer before the client.
func RepairDeletes(ctx context.Context, client Holder) (*Repairer, error) {
	return startRepairer(ctx, client, nil)
}

func startRepairer(ctx context.Context, client Holder, observe func(*Event)) (*Repairer, error) {
	if client == nil {
		return nil, &mad.OpError{Op: "snoop", Err: errors.New("there is no client to repair")}
	}
	attr, err := client.Port().Attr()
	if err != nil {
		return nil, err
	}
	r := &Repairer{holder: client, deletes: newDeletes(attr.GUID), observe: observe, done: make(chan struct{})}
	s, err := r.listen(ctx)
	if err != nil {
		return nil, err
	}
	ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(r.done)
		for {
			s = reopen(ctx, s, r.read(ctx, s), r.listen, r.setErr)
			if s == nil {
				return
			}
			r.count(&r.stats.Gaps)
			r.setErr(nil)
		}
	}()
	return r, nil
}

func (r *Repairer) listen(ctx context.Context) (*Snooper, error) {
	return Open(ctx, Config{
		Traffic: true, Port: r.deletes.port.String(), Classes: []mad.Class{mad.ClassSA},
		Attrs: []mad.AttrID{sa.AttrMCMemberRecord, sa.AttrServiceRecord, mad.AttrInformInfo}, outsiders: r.observe != nil,
	})
}

// read goes on until the Snooper or ctx ends.
func (r *Repairer) read(ctx context.Context, s *Snooper) error {
	var e Event
	for {
		err := r.next(ctx, s, &e)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			e.Time = time.Now()
		case err != nil:
			return err
		case e.Kind == Gap:
			r.count(&r.stats.Gaps)
			continue
		default:
			e.Time = s.steady(e.Time)
			if r.observe != nil {
				r.observe(&e)
			}
			if d, ok := r.deletes.see(&e); ok {
				r.report(ctx, d)
			}
		}
		for _, d := range r.deletes.overdue(e.Time) {
			r.report(ctx, d)
		}
	}
}

// next waits until the next Delete is overdue. If that time has passed, Events that are buffered still come first.
func (r *Repairer) next(ctx context.Context, s *Snooper, e *Event) error {
	if deadline, ok := r.deletes.deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(time.Until(deadline), 2*batchDelay))
		defer cancel()
	}
	return s.Read(ctx, e)
}

func (r *Repairer) report(ctx context.Context, d deletion) {
	r.setErr(r.holder.NoteDelete(ctx, d.record, d.at))
	r.count(&r.stats.Deletes)
}

func (r *Repairer) count(counter *uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*counter++
}

func (r *Repairer) setErr(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
}

// Err returns nil while the Repairer is working. It returns an error while a kernel module or the device is missing, or
// if the last Delete could not be passed to the agent. After Close the error matches mad.ErrClosed.
func (r *Repairer) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Stats returns the counts so far.
func (r *Repairer) Stats() RepairStats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

// Close removes the hooks and leaves the client open. It may be repeated.
func (r *Repairer) Close() error {
	r.cancel()
	<-r.done
	r.setErr(&mad.OpError{Op: "snoop", Port: r.holder.Port().Name(), Err: mad.ErrClosed})
	return nil
}
