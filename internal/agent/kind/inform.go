package kind

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// AllTraps is the trap number of the wildcard subscription.
const AllTraps uint16 = 0xffff

var subscriberMask = func() uint64 {
	var r sa.InformInfoRecord
	return mustMask(r.Mask(&r.SubscriberGID))
}()

// InformWish returns the wish for Reports of one trap, or of AllTraps. Any finer filter is the subscriber's own.
func InformWish(trap uint16) Wish {
	w := Wish{Key: Key{Kind: Inform}, Parts: Whole}
	binary.BigEndian.PutUint16(w.Key.ID[:], trap)
	return w
}

// Trap returns the trap number of a subscription's key.
func (k Key) Trap() uint16 { return binary.BigEndian.Uint16(k.ID[:]) }

type inform struct{}

func (inform) conflict(Wish, string) error { return nil }

func (inform) name(k Key) string {
	if k.Trap() == AllTraps {
		return "all traps"
	}
	return fmt.Sprintf("trap %d", k.Trap())
}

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

func (inform) send(x *Exchange, subscribe bool) error {
	info := informInfo(x.Key.Trap(), subscribe)
	return x.write(mad.MethodSet, 0, &info)
}

func (i inform) set(x *Exchange) (string, Parts, error) {
	err := i.send(x, true)
	if errors.Is(err, sa.StatusInvalid) {
		err = Reword("the SA refuses the subscription; it keeps the security traps (256 to 259) for trusted clients", err)
	}
	return "", Whole, err
}

// remove needs no proof that the subscription is ours: the SA removes only one that is equal in every field.
func (i inform) remove(x *Exchange) (bool, error) {
	if err := i.send(x, false); !errors.Is(err, sa.StatusInvalid) {
		return true, err
	}
	return false, nil
}

// list always reads a table, because the SA cannot select a subscription by its trap.
func (inform) list(x *Exchange, _ bool) (Listing, error) {
	return x.listAll(subscriberMask, &sa.InformInfoRecord{SubscriberGID: x.GID}, func(l Listing, record []byte) {
		var r sa.InformInfoRecord
		err := r.Decode(record)
		ours := informInfo(r.InformInfo.TrapNumber, true)
		r.InformInfo.QPN = ours.QPN // hidden from untrusted clients
		if err == nil && r.InformInfo == ours {
			l[InformWish(ours.TrapNumber).Key] = 0
		}
	})
}
