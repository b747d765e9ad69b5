package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// AllTraps is the trap number of the wildcard subscription.
const AllTraps uint16 = 0xffff

var (
	wildcardKey    = InformWish(AllTraps).Key
	subscriberMask = func() uint64 {
		var r sa.InformInfoRecord
		return mustMask(r.Mask(&r.SubscriberGID))
	}()
)

// InformWish returns the wish for Reports of one trap, or of AllTraps. Any finer filter is the subscriber's own.
func InformWish(trap uint16) Wish {
	w := Wish{Key: Key{Kind: Inform}, Parts: whole}
	binary.BigEndian.PutUint16(w.Key.ID[:], trap)
	return w
}

// Trap returns the trap number of a subscription's key.
func (k Key) Trap() uint16 { return binary.BigEndian.Uint16(k.ID[:]) }

type inform struct{}

func (inform) name(k Key) string {
	if k == wildcardKey {
		return "all traps"
	}
	return fmt.Sprintf("trap %d", k.Trap())
}

func (inform) conflict(Wish, string) error  { return nil }
func (inform) droppable(Parts, Parts) Parts { return 0 }
func (inform) lease(string) time.Duration   { return 0 }

func (inform) check(w Wish) error {
	if w != InformWish(w.Key.Trap()) {
		return invalid("not a subscription")
	}
	return nil
}

// informInfo serves both directions, since an unsubscribe that differs from its subscribe removes nothing. For the
// same reason its values must never change between releases. Type and ProducerType differ from trap to trap, so
// they are wildcards.
func informInfo(trap uint16, subscribe bool) sa.InformInfo {
	return sa.InformInfo{
		LIDRangeBegin: mad.PermissiveLID, IsGeneric: true, Subscribe: subscribe, Type: 0xffff, TrapNumber: trap,
		QPN: 1, RespTimeValue: 18, ProducerType: 0xffffff,
	}
}

func (inform) send(x *exchange, key Key, subscribe bool) error {
	info := informInfo(key.Trap(), subscribe)
	if err := info.Encode(x.buffer[:]); err != nil {
		return err
	}
	return x.do(mad.MethodSet, mad.AttrInformInfo, 0, x.buffer[:info.Size()])
}

func (i inform) set(x *exchange, j *job) (string, Parts, error) {
	err := i.send(x, j.key, true)
	if errors.Is(err, sa.StatusInvalid) {
		err = reword("the SA refuses the subscription; it keeps the security traps (256 to 259) for trusted clients", err)
	}
	return "", whole, err
}

func (i inform) remove(x *exchange, j *job) (bool, error) {
	if err := i.send(x, j.key, false); !errors.Is(err, sa.StatusInvalid) {
		return true, err
	}
	return false, nil
}

// probe reads the port's subscriptions, because the SA cannot select one by its trap.
func (inform) probe(x *exchange, j *job) (bool, error) {
	r := sa.InformInfoRecord{SubscriberGID: x.gid}
	if err := r.Encode(x.buffer[:]); err != nil {
		return false, err
	}
	err := x.do(mad.MethodGetTable, sa.AttrInformInfoRecord, subscriberMask, x.buffer[:r.Size()])
	if errors.Is(err, sa.ErrTruncated) {
		return true, nil // it has some, and that is all that can be learnt
	}
	if present, err := found(err); !present {
		return false, err
	}
	want := informInfo(j.key.Trap(), true)
	for table, size := x.reply.Data, x.reply.RecordSize; size > 0 && r.Decode(table) == nil; table = table[min(size, len(table)):] {
		r.InformInfo.QPN = want.QPN // hidden from untrusted clients
		if r.InformInfo == want {
			return true, nil
		}
	}
	return false, nil
}
