package ib

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

// attachPatience is how long Follow tries an Attach that is refused.
const attachPatience = 30 * time.Second

// The other queue pairs of a port usually let go of an old MLID within milliseconds, and every pause loses datagrams.
var attachBackoff = backoff.Policy{First: time.Millisecond, Max: 250 * time.Millisecond}

// A QueuePair is the application's UD queue pair, as [Membership.Follow] needs it. Follow calls one method at a time,
// on the goroutine that called Follow. An error should wrap the [syscall.Errno] that verbs gave.
type QueuePair interface {
	// Configure sets the queue pair's Q_Key and partition, and makes the address handle for sending to the group.
	// Follow calls it first, and again whenever g has changed.
	Configure(g GroupInfo) error
	// Attach calls ibv_attach_mcast. Follow does not call it for a send-only member, or while the queue pair is
	// attached.
	Attach(mgid GID, mlid LID) error
	// Detach calls ibv_detach_mcast. Follow calls it once for each Attach that succeeded, with the same arguments.
	Detach(mgid GID, mlid LID) error
}

// Follow keeps qp configured for the group and attached to it. When the MLID changes, Follow detaches, configures and
// attaches, in that order. qp stays attached while m is Lost or Failed, because the switches may still forward. A
// restoration that changes nothing causes no call of qp.
//
// Follow blocks until it has one of these errors to return:
//
//   - the context's error, when ctx ends;
//   - [ErrClosed], when m is released;
//   - [ErrPortGone], when the device was removed, even if it has come back since;
//   - the error of a method of qp.
//
// Follow detaches qp before it returns, so you may then destroy qp.
//
// If Attach fails with EINVAL, or with an error that has no Errno, Follow tries again for 30 s. The drivers hfi1 and
// qib answer EINVAL until every queue pair on the port has left the old MLID. Any other Errno ends Follow at once.
func (m *Membership) Follow(ctx context.Context, qp QueuePair) error {
	if qp == nil {
		return m.handle.fail("follow", invalid("the queue pair is nil"))
	}
	f := follower{m: m, qp: qp}
	err := f.runWhilePlugged(ctx)
	if detachErr := f.detach(); detachErr != nil {
		err = fmt.Errorf("%w; then %w", err, detachErr)
	}
	return m.handle.fail("follow", err)
}

// JoinState returns how m belongs to its group.
func (m *Membership) JoinState() JoinState { return m.joinState }

// Port returns the port on which m was joined. A queue pair for the group must be on this port. Do not close it: the
// Client does.
func (m *Membership) Port() mad.Port {
	if m.handle.client == nil {
		return nil
	}
	return m.handle.client.port
}

// A follower knows what a queue pair has been told.
type follower struct {
	m        *Membership
	qp       QueuePair
	group    GroupInfo // as last configured
	attached bool      // to group's MGID and MLID
}

// runWhilePlugged is run, but also ends when the device is removed.
func (f *follower) runWhilePlugged(ctx context.Context) error {
	c := f.m.handle.client
	if c == nil {
		return ErrClosed
	}
	device, done, err := c.device.present(c.port)
	if err != nil {
		return withRemedy(mad.Cause(err))
	}
	defer done()
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(device, stop)()
	err = f.run(running)
	if ctx.Err() == nil && device.Err() != nil {
		err = context.Cause(device) // whatever else has failed, it did so because of that
	}
	return withRemedy(err)
}

func withRemedy(err error) error {
	if errors.Is(err, ErrPortGone) {
		return fmt.Errorf("%w; make a new queue pair once the membership is restored", err)
	}
	return err
}

// run ends only with an error.
func (f *follower) run(ctx context.Context) (err error) {
	for _, err = range f.m.Updates(ctx) {
		if err == nil {
			err = f.catchUp(ctx)
		}
		if err != nil {
			break
		}
	}
	return mad.Cause(err)
}

// catchUp brings the queue pair to the present state, which it reads anew for each try.
func (f *follower) catchUp(ctx context.Context) error {
	start := time.Now()
	for tries := 0; ; tries++ {
		if err := f.configure(f.m.State()); err != nil {
			return err
		}
		err := f.attach()
		if err == nil || !mayPass(err) {
			return err
		}
		if time.Since(start) >= attachPatience {
			return fmt.Errorf("%w, for %v; another queue pair on the port may still be attached to the group's old MLID", err, attachPatience)
		}
		select {
		case <-time.After(attachBackoff.Pause(tries)):
		case <-ctx.Done():
			return fmt.Errorf("%w; before that, %w", ctx.Err(), err)
		}
	}
}

func (f *follower) configure(u GroupUpdate) error {
	switch {
	case u.Status == Released:
		return ErrClosed
	case errors.Is(u.Err, ErrPortGone):
		return ErrPortGone
	case u.GroupInfo == f.group:
		return nil
	}
	// mlx4 and mlx5 know an attachment by its MGID alone, so a detach after the new attach would undo that.
	if u.MLID != f.group.MLID {
		if err := f.detach(); err != nil {
			return err
		}
	}
	if err := f.qp.Configure(u.GroupInfo); err != nil {
		return fmt.Errorf("configure the queue pair: %w", err)
	}
	f.group = u.GroupInfo
	return nil
}

func (f *follower) attach() error {
	if f.attached || f.m.joinState&(FullMember|NonMember) == 0 {
		return nil
	}
	if err := f.qp.Attach(f.group.MGID, f.group.MLID); err != nil {
		return fmt.Errorf("attach to MLID %v: %w", f.group.MLID, err)
	}
	f.attached = true
	return nil
}

func (f *follower) detach() error {
	if !f.attached {
		return nil
	}
	f.attached = false
	if err := f.qp.Detach(f.group.MGID, f.group.MLID); err != nil {
		return fmt.Errorf("detach from MLID %v: %w", f.group.MLID, err)
	}
	return nil
}

// mayPass reports whether the failure of an Attach could be hfi1's refusal. A binding that hides the Errno gets the
// benefit of the doubt.
func mayPass(err error) bool {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return errno == syscall.EINVAL
	}
	return !errors.Is(err, ErrClosed) && !errors.Is(err, ErrPortGone)
}
