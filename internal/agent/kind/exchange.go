package kind

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// queryAttempts is how often a query is sent before its task fails. The agent then starts the task again.
const queryAttempts = 4

// A Task has all that the requests for one key need, so that they can be sent without a lock.
type Task struct {
	Key Key
	// Parts are those to set or delete.
	Parts Parts
	// Wish is the first registration that a Set serves. When Restoring, it is a granted wish that has a record, or zero.
	Wish Wish
	// Record is the last that the SA is known to have had, or was sent.
	Record string
	// Create lets a Set make the group. Restoring says that its holders have been granted already.
	Create, Restoring bool
	// ReadFirst makes the Delete of a service spare a record that has another name than Record.
	ReadFirst bool
	// AvoidGet says that the SA is known to ignore Gets of this kind.
	AvoidGet bool
}

// An Exchange sends the requests of one Task, and notes how they fared. It belongs to one goroutine.
type Exchange struct {
	Task
	Ctx context.Context
	SA  *sa.Client
	// GID is the port's.
	GID mad.GID
	// Pacer decides when each copy of a Set or Delete is sent, and when to give up.
	Pacer mad.Pacer
	Traffic

	request sa.Request
	reply   sa.Reply
	encoded [serviceRecordSize]byte
}

// Traffic is what the requests of an Exchange have shown of the SA.
type Traffic struct {
	// Heard says that the SA answered some request.
	Heard bool
	// Unanswered says that some copy of a Set or Delete got no answer, and so may still take effect.
	Unanswered bool
	// Wrote says that the SA answered the last Set or Delete, and WriteTrip is how long that took.
	Wrote     bool
	WriteTrip time.Duration
}

// Set registers the Task's parts. It returns the SA's record, and all the parts that the port now has.
func (x *Exchange) Set() (record string, have Parts, err error) { return x.Key.rules().set(x) }

// Remove deletes the Task's parts. It succeeds if the SA is left without them, whether or not it had them.
func (x *Exchange) Remove() (had bool, err error) { return x.Key.rules().remove(x) }

// List asks for the Task's record, or with byTable for all the port's records of its kind. It sends one copy, since
// silence most likely means that the SA ignores the request.
func (x *Exchange) List(byTable bool) (Listing, error) { return x.Key.rules().list(x, byTable) }

// Ping asks for ClassPortInfo, which every SA answers and which changes nothing. justStarted says that the SA let a copy
// go by and then answered another at once, as one does that has just finished its first sweep.
func (x *Exchange) Ping() (justStarted bool, err error) {
	const atOnce = 50 * time.Millisecond
	x.request = sa.Request{Method: mad.MethodGet, Attr: mad.AttrClassPortInfo, Attempts: queryAttempts}
	err = x.do()
	return err == nil && x.reply.Sent > 1 && x.reply.RoundTrip < atOnce, err
}

// write sends a Set or Delete. The answer is in x.reply.
func (x *Exchange) write(method mad.Method, mask uint64, record sa.Record) error {
	x.request = sa.Request{Method: method, Mask: mask, Pacer: x.Pacer}
	err := x.send(record)
	x.Wrote, x.WriteTrip = isAnswer(err), x.reply.RoundTrip
	x.Unanswered = x.Unanswered || x.reply.Unanswered > 0
	return err
}

// query sends a Get or GetTable. The answer is in x.reply.
func (x *Exchange) query(method mad.Method, mask uint64, record sa.Record, attempts int) error {
	x.request = sa.Request{Method: method, Mask: mask, Attempts: attempts}
	return x.send(record)
}

func (x *Exchange) send(record sa.Record) error {
	x.request.Attr, x.request.Data = record.Attr(), x.encoded[:record.Size()]
	if err := record.Encode(x.request.Data); err != nil {
		return err
	}
	return x.do()
}

// do skips the SA client's window. The agent limits its jobs itself, and one that the SA ignores must hold up no other.
func (x *Exchange) do() error {
	x.request.Urgent = true
	err := x.SA.Do(x.Ctx, &x.request, &x.reply)
	x.Heard = x.Heard || isAnswer(err)
	return err
}

func isAnswer(err error) bool { return err == nil || RefusedBySA(err) }

// RefusedBySA reports whether err is a verdict of the SA, as opposed to its absence.
func RefusedBySA(err error) bool {
	var status mad.Status
	return errors.As(err, &status) && !errors.Is(status, mad.StatusUnsupportedAttr) &&
		!errors.Is(status, mad.StatusBusy) && !errors.Is(status, mad.StatusRedirect)
}

// found tells a record that is absent from a request that failed.
func found(err error) (bool, error) {
	switch {
	case err == nil, errors.Is(err, sa.StatusTooManyRecords):
		return true, nil
	case errors.Is(err, sa.StatusNoRecords):
		return false, nil
	}
	return false, err
}

// A Listing has the records that the SA was found to have. A group comes with its MLID, unless that is unknown.
type Listing map[Key]mad.LID

// Has reports whether l shows a record. A membership in a group with another MLID does not count: the group has been
// made anew since, by the kernel or by a late Set.
func (l Listing) Has(key Key, record string) bool {
	mlid, listed := l[key]
	return listed && (mlid == 0 || mlid == GroupRecord(record).MLID)
}

// listOne turns the outcome of a Get into a Listing.
func listOne(key Key, mlid mad.LID, err error) (Listing, error) {
	if present, err := found(err); !present {
		return nil, err
	}
	return Listing{key: mlid}, nil
}

// listAll reads a table of the port's records, and has add put each in the Listing.
func (x *Exchange) listAll(mask uint64, filter sa.Record, add func(l Listing, record []byte)) (Listing, error) {
	if present, err := found(x.query(mad.MethodGetTable, mask, filter, 1)); !present {
		return nil, err
	}
	all := Listing{}
	for record := range x.records() {
		add(all, record)
	}
	return all, nil
}

// records yields each record of the answer, in wire format.
func (x *Exchange) records() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest, size := x.reply.Data, x.reply.RecordSize; size > 0 && len(rest) >= size && yield(rest[:size]); {
			rest = rest[size:]
		}
	}
}

func mustMask(mask uint64, err error) uint64 {
	if err != nil {
		panic(err) // a field of another record: a mistake here, not in any input
	}
	return mask
}
