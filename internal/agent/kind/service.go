package kind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	serviceRecordSize = 176
	// MinLease leaves time to renew at an SA that counts whole seconds and can end a lease one early.
	MinLease = 3 * time.Second
)

// The P_Key is masked: OpenSM answers an unmasked one wrongly, and then cannot delete what it answered.
var (
	anyService          sa.ServiceRecord
	servicePortMask     = mustMask(anyService.Mask(&anyService.GID))
	servicePKeyMask     = mustMask(anyService.Mask(&anyService.PKey))
	serviceIdentityMask = servicePortMask | servicePKeyMask | mustMask(anyService.Mask(&anyService.ID))
	serviceLeaseMask    = mustMask(anyService.Mask(&anyService.Lease))
)

// ServiceWish returns the wish to offer r on this port, whose GID is filled in when r is sent.
func ServiceWish(r sa.ServiceRecord) (Wish, error) {
	// The SA tells 0x7fff from 0xffff, but they are one partition, and so one service.
	r.GID, r.PKey = mad.GID{}, r.PKey.Full()
	var wire [serviceRecordSize]byte
	if err := r.Encode(wire[:]); err != nil {
		return Wish{Key: serviceKey(&r)}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	w := Wish{Key: serviceKey(&r), Parts: Whole, Record: string(wire[:])}
	return w, service{}.check(w)
}

// ServiceRecord decodes the Record of a service's Wish or State.
func ServiceRecord(record string) (r sa.ServiceRecord) {
	_ = r.Decode([]byte(record))
	return r
}

func serviceKey(r *sa.ServiceRecord) Key {
	k := Key{Kind: Service}
	binary.BigEndian.PutUint64(k.ID[:], r.ID)
	binary.BigEndian.PutUint16(k.ID[8:], uint16(r.PKey))
	return k
}

// ServiceIdentity returns the ServiceID and P_Key of a service's key.
func (k Key) ServiceIdentity() (uint64, mad.PKey) {
	return binary.BigEndian.Uint64(k.ID[:]), mad.PKey(binary.BigEndian.Uint16(k.ID[8:]))
}

type service struct{}

func (service) name(k Key) string {
	id, _ := k.ServiceIdentity()
	return fmt.Sprintf("service %#x", id)
}

// Lease returns how long the SA is sure to keep a record, or 0 if it has no lease. That is a second less than the record
// says, since the SA counts whole seconds and may end a lease one early.
func Lease(record string) time.Duration {
	const leaseOffset = 28 // read in place, since this runs at every review
	if len(record) != serviceRecordSize {
		return 0
	}
	seconds := binary.BigEndian.Uint32([]byte(record[leaseOffset : leaseOffset+4]))
	if seconds == sa.LeaseForever {
		return 0
	}
	return time.Duration(seconds)*time.Second - time.Second
}

// Public returns a record without its ServiceKey.
func Public(record string) string {
	if len(record) != serviceRecordSize {
		return record
	}
	r := ServiceRecord(record)
	r.Key = [16]byte{}
	w, _ := ServiceWish(r)
	return w.Record
}

func (service) check(w Wish) error {
	r := ServiceRecord(w.Record)
	switch {
	case len(w.Record) != serviceRecordSize || w.Parts != Whole || w.Flags != 0 || w.Key != serviceKey(&r):
		return invalid("not a service record")
	case time.Duration(r.Lease)*time.Second < MinLease:
		return invalid("a lease must last %v or more", MinLease)
	}
	return nil
}

func (service) conflict(w Wish, record string) error {
	if record == "" || record == w.Record {
		return nil
	}
	const what = "the service that this port already offers"
	switch want, have := ServiceRecord(w.Record), ServiceRecord(record); {
	case want.Name != have.Name:
		return conflictFault(what, "Name", fmt.Sprintf("%q", have.Name), fmt.Sprintf("%q", want.Name))
	case want.Key != have.Key:
		return conflictFault(what, "Key", "(secret)", "this one")
	case want.Data8 != have.Data8:
		return conflictFault(what, "Data8", fmt.Sprint(have.Data8), fmt.Sprint(want.Data8))
	case want.Data16 != have.Data16:
		return conflictFault(what, "Data16", fmt.Sprint(have.Data16), fmt.Sprint(want.Data16))
	case want.Data32 != have.Data32:
		return conflictFault(what, "Data32", fmt.Sprint(have.Data32), fmt.Sprint(want.Data32))
	case want.Data64 != have.Data64:
		return conflictFault(what, "Data64", fmt.Sprint(have.Data64), fmt.Sprint(want.Data64))
	case want.Lease != have.Lease:
		return conflictFault(what, "Lease", leaseText(have.Lease), leaseText(want.Lease))
	}
	return nil
}

func leaseText(seconds uint32) string {
	if seconds == sa.LeaseForever {
		return "forever"
	}
	return (time.Duration(seconds) * time.Second).String()
}

func (service) send(x *Exchange, method mad.Method, mask uint64, r sa.ServiceRecord) error {
	r.GID = x.GID
	return x.write(method, mask, &r)
}

func (s service) set(x *Exchange) (string, Parts, error) {
	r := ServiceRecord(x.Wish.Record)
	mask, err := r.Mask()
	if err == nil {
		err = s.send(x, mad.MethodSet, mask|serviceIdentityMask|serviceLeaseMask, r)
	}
	if errors.Is(err, sa.StatusInvalid) {
		err = Reword(fmt.Sprintf("the SA refuses the service; check that the port is in partition %v", r.PKey), err)
	}
	return x.Wish.Record, Whole, err
}

func (s service) remove(x *Exchange) (bool, error) {
	r := ServiceRecord(x.Record)
	if x.ReadFirst {
		// A record that is absent is deleted all the same, since the Get may have overtaken a Set in the SA's queue.
		if present, err := found(s.get(x, queryAttempts)); err != nil || present && ServiceRecord(string(x.reply.Data)).Name != r.Name {
			return false, err
		}
	}
	// An SA that enforces the ServiceKey wants it, and the name, here too.
	r = sa.ServiceRecord{Key: r.Key, Name: r.Name}
	r.ID, r.PKey = x.Key.ServiceIdentity()
	mask := serviceIdentityMask
	if r.Key != [16]byte{} {
		mask |= mustMask(r.Mask())
	}
	err := s.send(x, mad.MethodDelete, mask, r)
	if errors.Is(err, sa.StatusInvalid) {
		// The port has left the partition. OpenSM checks that only of a masked P_Key, and matches an unmasked one too.
		err = s.send(x, mad.MethodDelete, mask&^servicePKeyMask, r)
	}
	return found(err)
}

func (service) get(x *Exchange, attempts int) error {
	r := sa.ServiceRecord{GID: x.GID}
	r.ID, r.PKey = x.Key.ServiceIdentity()
	return x.query(mad.MethodGet, serviceIdentityMask, &r, attempts)
}

func (s service) list(x *Exchange, byTable bool) (Listing, error) {
	if !byTable {
		return listOne(x.Key, 0, s.get(x, 1))
	}
	return x.listAll(servicePortMask, &sa.ServiceRecord{GID: x.GID}, func(l Listing, record []byte) {
		r := ServiceRecord(string(record))
		l[serviceKey(&r)] = 0
	})
}
