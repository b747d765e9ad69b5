package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A kind is what differs between the sorts of registration. Its methods have no state and run outside the lock.
type kind interface {
	name(Key) string
	// check refuses a wish that is not well formed. The other methods rely on it.
	check(Wish) error
	// conflict compares a wish with a record that the SA has, or is about to.
	conflict(w Wish, record string) error
	// droppable returns which of the unwanted parts can go while others stay.
	droppable(unwanted, confirmed Parts) Parts
	// lease is how long the SA keeps a record; 0 is for ever.
	lease(record string) time.Duration

	// set returns the SA's record and the parts that the port now has.
	set(x *exchange, j *job) (record string, have Parts, err error)
	// remove succeeds if the SA is left without j.parts, whether or not it had them.
	remove(x *exchange, j *job) (had bool, err error)
	probe(x *exchange, j *job) (present bool, err error)
}

var kinds = [kindLimit]kind{Multicast: multicast{}, Service: service{}, Inform: inform{}}

// Check refuses a wish that this version cannot serve.
func (w Wish) Check() error {
	if !w.Key.Kind.Known() || w.Flags&^knownFlags != 0 {
		return fmt.Errorf("%w: the port's agent is older than this program; restart the process that owns it", errors.ErrUnsupported)
	}
	return kinds[w.Key.Kind].check(w)
}

// attemptsPerJob bounds how long one key keeps a place in the window. The agent itself never gives up.
const attemptsPerJob = 4

// An exchange carries one job's requests, and notes what they may have left behind. It belongs to one worker.
type exchange struct {
	ctx    context.Context
	sa     *sa.Client
	gid    mad.GID
	guard  func() error
	reply  sa.Reply
	buffer [mad.Size - sa.DataOffset]byte
	// unanswered says that a Set or Delete got no reply, and so may take effect at any time.
	unanswered bool
}

// do sends a record under a mask. The answer, or the first of a table, is in x.reply.
func (x *exchange) do(method mad.Method, attr mad.AttrID, mask uint64, record []byte) error {
	request := sa.Request{Method: method, Attr: attr, Mask: mask, Data: record, Attempts: attemptsPerJob}
	changes := method == mad.MethodSet || method == mad.MethodDelete
	if changes {
		request.BeforeSend = x.guard
	}
	x.reply.Unanswered = 0
	err := x.sa.Do(x.ctx, &request, &x.reply)
	x.unanswered = x.unanswered || changes && x.reply.Unanswered > 0
	return err
}

// found turns the outcome of a Get into the answer of a probe.
func found(err error) (bool, error) {
	switch {
	case err == nil, errors.Is(err, sa.StatusTooManyRecords):
		return true, nil
	case errors.Is(err, sa.StatusNoRecords):
		return false, nil
	}
	return false, err
}

// refusedBySA reports whether err is a verdict of the SA, as opposed to its absence.
func refusedBySA(err error) bool {
	var status mad.Status
	return errors.As(err, &status) && !errors.Is(status, mad.StatusUnsupportedAttr) &&
		!errors.Is(status, mad.StatusBusy) && !errors.Is(status, mad.StatusRedirect)
}

func mustMask(mask uint64, err error) uint64 {
	if err != nil {
		panic(err) // a field of another record: a mistake here, not in any input
	}
	return mask
}
