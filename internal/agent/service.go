package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	serviceRecordSz = 176
	// MinLease leaves time to renew at an SA that counts whole seconds and can end a lease one early.
	MinLease = 3 * time.Second
)

// The P_Key is masked: OpenSM answers an unmasked one wrongly, and then cannot delete what it answered.
var serviceIdentityMask, servicePKeyMask, serviceLeaseMask = func() (identity, pkey, lease uint64) {
	var r sa.ServiceRecord
	return mustMask(r.Mask(&r.ID, &r.GID, &r.PKey)), mustMask(r.Mask(&r.PKey)), mustMask(r.Mask(&r.Lease))
}()

// ServiceWish returns the wish to offer r on this port, whose GID is filled in when r is sent.
func ServiceWish(r sa.ServiceRecord) (Wish, error) {
	// The SA tells 0x7fff from 0xffff, but they are one partition, and so one service.
	r.GID, r.PKey = mad.GID{}, r.PKey.Full()
	var wire [serviceRecordSz]byte
	if err := r.Encode(wire[:]); err != nil {
		return Wish{Key: serviceKey(&r)}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	w := Wish{Key: serviceKey(&r), Parts: whole, Record: string(wire[:])}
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

func (service) droppable(Parts, Parts) Parts { return 0 }

func (service) lease(record string) time.Duration {
	if seconds := ServiceRecord(record).Lease; seconds != sa.LeaseForever {
		return time.Duration(seconds) * time.Second
	}
	return 0
}

func (service) check(w Wish) error {
	r := ServiceRecord(w.Record)
	switch {
	case len(w.Record) != serviceRecordSz || w.Parts != whole || w.Flags != 0 || w.Key != serviceKey(&r):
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

func (service) send(x *exchange, method mad.Method, mask uint64, r *sa.ServiceRecord) error {
	r.GID = x.gid
	if err := r.Encode(x.buffer[:]); err != nil {
		return err
	}
	return x.do(method, sa.AttrServiceRecord, mask, x.buffer[:serviceRecordSz])
}

func (s service) set(x *exchange, j *job) (string, Parts, error) {
	r := ServiceRecord(j.wish.Record)
	mask, err := r.Mask()
	if err == nil {
		err = s.send(x, mad.MethodSet, mask|serviceIdentityMask|serviceLeaseMask, &r)
	}
	if errors.Is(err, sa.StatusInvalid) {
		err = reword(fmt.Sprintf("the SA refuses the service; check that the port is in partition %v", r.PKey), err)
	}
	return j.wish.Record, whole, err
}

func (s service) remove(x *exchange, j *job) (bool, error) {
	// An SA that enforces the ServiceKey wants it, and the name, here too.
	r := ServiceRecord(j.record)
	r = sa.ServiceRecord{Key: r.Key, Name: r.Name}
	r.ID, r.PKey = j.key.ServiceIdentity()
	var mask uint64
	if r.Key != [16]byte{} {
		mask = mustMask(r.Mask())
	}
	err := s.send(x, mad.MethodDelete, mask|serviceIdentityMask, &r)
	if errors.Is(err, sa.StatusInvalid) {
		// The port has left the partition. OpenSM checks that only of a masked P_Key, and matches an unmasked one too.
		err = s.send(x, mad.MethodDelete, (mask|serviceIdentityMask)&^servicePKeyMask, &r)
	}
	return found(err)
}

func (s service) probe(x *exchange, j *job) (bool, error) {
	var r sa.ServiceRecord
	r.ID, r.PKey = j.key.ServiceIdentity()
	return found(s.send(x, mad.MethodGet, serviceIdentityMask, &r))
}
