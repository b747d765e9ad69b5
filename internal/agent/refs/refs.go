package refs

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

// ErrUndroppable leaves the port in the group. A Delete behind the kernel's back would mislead its next joiner.
var ErrUndroppable = errors.New("the port stays in the group, since this process cannot drop the kernel's reference")

// takeOrder has FullMember first, since the kernel's first join deletes the port's other parts.
var takeOrder = [...]kind.Parts{kind.FullMember, kind.SendOnlyFull}

// A Table is a kernelref.Table.
type Table interface {
	Broadcast(mad.PKey) (mad.GID, error)
	Take(ctx context.Context, r kernelref.Ref, pkey mad.PKey, qkey uint32) error
	Drop(kernelref.Ref) error
	Holds(kernelref.Ref) bool
	Notify(ended func(mad.GID))
}

// A Kernel is one port's references. It is safe for concurrent use.
type Kernel struct {
	table      Table
	broadcasts broadcasts
}

// New returns a Kernel that keeps its references in t.
func New(t Table) *Kernel { return &Kernel{table: t} }

func refOf(key kind.Key, part kind.Parts) kernelref.Ref {
	return kernelref.Ref{MGID: key.ID, SendOnly: part == kind.SendOnlyFull}
}

// Referenced returns the parts of a group that have references.
func (k *Kernel) Referenced(key kind.Key) (held kind.Parts) {
	for _, part := range takeOrder {
		if k.table.Holds(refOf(key, part)) {
			held |= part
		}
	}
	return held
}

// Forget says that IPoIB may have lost its broadcast groups.
func (k *Kernel) Forget() { k.broadcasts.forget() }

// Work is one job's dealings with the kernel.
type Work struct {
	*Kernel
	Exchange *kind.Exchange
	Task     table.KernelTask
	Result   *table.KernelResult
	Job      Job
}

// A Job is what the Work needs to ask of the table.
type Job interface {
	// Taking comes before the kernel is asked for a reference, and StillWanted before a reference is dropped.
	Taking()
	StillWanted() bool
}

// Refer takes the references that a group lacks. It follows a Set, so that the group has our parameters and not the
// kernel's. Its failure is not the job's.
func (w Work) Refer(record string) {
	took, err := w.take(record, kind.Referable(w.Task.Maybe))
	*w.Result = table.KernelResult{Tried: true, Failure: err, Unfit: errors.Is(err, errUnfit) || errors.Is(err, kernelref.ErrRefused)}
	if took {
		w.Result.Disturbed = (w.Task.Confirmed | w.Exchange.Parts) &^ w.Referenced(w.Exchange.Key)
	}
	if w.Result.Disturbed != 0 {
		_ = w.letKernelFinish() // the parts are set again later in any case
	}
}

// take adds the references that parts lack.
func (w Work) take(record string, parts kind.Parts) (tookAny bool, err error) {
	x := w.Exchange
	missing, group := parts&^w.Referenced(x.Key), kind.GroupRecord(record)
	if missing == 0 {
		return false, nil
	}
	mgid, err := w.table.Broadcast(group.PKey)
	if err != nil {
		return false, err
	}
	// While IPoIB's own membership is being made, the kernel would copy zeros, and then log a warning instead of answering.
	broadcast, err := w.broadcasts.read(x, mgid, group)
	if err != nil {
		return false, err
	}
	if err := fit(group, broadcast); err != nil {
		return false, err
	}
	w.Job.Taking()
	for _, part := range takeOrder {
		if !missing.Has(part) {
			continue
		}
		if err := w.table.Take(x.Ctx, refOf(x.Key, part), group.PKey, group.QKey); err != nil {
			return tookAny || w.table.Holds(refOf(x.Key, part)), err
		}
		tookAny = true
	}
	return tookAny, nil
}

// letKernelFinish shows that the SA was there to hear the kernel's Delete, which the kernel sends up to four times and
// reports to nobody. The Delete may still be in OpenSM's queue afterwards, since a Get overtakes it.
func (w Work) letKernelFinish() error {
	_, err := w.Exchange.Ping()
	return err
}

// Leave removes the job's parts. Where it can it leaves that to the kernel, which deletes only what it has no other
// holder of.
func (w Work) Leave() (had bool, err error) {
	x := w.Exchange
	if w.Task.Borrow && x.Parts.Has(w.Task.Maybe) {
		if err := w.borrow(); err != nil {
			return false, err
		}
	}
	held := x.Parts & w.Referenced(x.Key)
	x.Parts &^= held
	if w.Task.Spare {
		x.Parts &^= kind.FullParts
	}
	if x.Parts != 0 {
		had, err = x.Remove()
	}
	if err != nil || held == 0 {
		return had, err
	}
	for _, part := range kind.LeaveOrder {
		if !held.Has(part) {
			continue
		}
		if !w.Job.StillWanted() {
			return true, table.ErrWithdrawn
		}
		w.Result.Disturbed |= part
		if err := w.table.Drop(refOf(x.Key, part)); err != nil {
			return true, fmt.Errorf("%w: %w", ErrUndroppable, err)
		}
	}
	return true, w.letKernelFinish()
}

// borrow takes the references that a last release lacks, only to drop them. It fails only if that is worth trying again.
func (w Work) borrow() (err error) {
	x := w.Exchange
	parts, record := x.Parts&kind.FullParts, x.Record
	if w.Referenced(x.Key).Has(parts) {
		return nil
	}
	if record == "" && w.hasIPoIB(x.Key) {
		record, _, err = x.LookUpGroup()
	}
	if record != "" {
		_, err = w.take(record, parts)
	}
	if x.Ctx.Err() != nil || w.Task.Patient && (errors.Is(err, mad.ErrTimeout) || errors.Is(err, syscall.ETIMEDOUT)) {
		return err
	}
	return nil
}

// hasIPoIB guesses the partition of a group whose record was never seen: the default, or the one in its MGID.
func (k *Kernel) hasIPoIB(key kind.Key) bool {
	_, inDefault := k.table.Broadcast(mad.DefaultPKey)
	_, inOwn := k.table.Broadcast(kind.PartitionIn(key.ID))
	return inDefault == nil || inOwn == nil
}
