package testfabric

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// The components of a ServiceRecord. Each element of the data arrays is one.
const (
	svcID componentMask = 1 << iota
	svcGID
	svcPKey
	_
	svcLease
	svcKey
	svcName
	svcData8

	svcData16 = svcData8 << 16
	svcData32 = svcData16 << 8
	svcData64 = svcData32 << 4
)

// A serviceKey is compared raw: 0x7fff and 0xffff make two services.
type serviceKey struct {
	id   uint64
	gid  mad.GID
	pkey mad.PKey
}

func keyOf(rec *sa.ServiceRecord) serviceKey { return serviceKey{rec.ID, rec.GID, rec.PKey} }

type service struct {
	record sa.ServiceRecord
	expiry *alarm
}

type serviceTable struct {
	byKey  map[serviceKey]*service
	byID   index[uint64, *service]
	byName index[string, *service]
	byPort index[mad.GUID, *service]
}

func newServiceTable() serviceTable {
	return serviceTable{
		map[serviceKey]*service{}, index[uint64, *service]{}, index[string, *service]{}, index[mad.GUID, *service]{},
	}
}

func (t *serviceTable) sorted() []*service {
	return slices.SortedFunc(maps.Values(t.byKey), func(x, y *service) int {
		a, b := &x.record, &y.record
		return cmp.Or(cmp.Compare(a.ID, b.ID), slices.Compare(a.GID[:], b.GID[:]), cmp.Compare(a.PKey, b.PKey))
	})
}

func (sm *subnetManager) removeService(s *service) {
	t := &sm.services
	sm.fabric.cancel(s.expiry)
	delete(t.byKey, keyOf(&s.record))
	t.byID.remove(s.record.ID, s)
	t.byName.remove(s.record.Name, s)
	t.byPort.remove(s.record.GID.GUID(), s)
}

// mayUsePKey makes OpenSM's only check of a service's port and partition, which it skips unless the P_Key is masked.
func (sm *subnetManager) mayUsePKey(r *request, rec *sa.ServiceRecord) bool {
	if !r.mask.has(svcPKey) {
		return true
	}
	n := sm.fabric.byGUID[rec.GID.GUID()]
	return r.from.inPartition(rec.PKey) && (rec.GID.IsMulticast() || n != nil && n.known && n.inPartition(rec.PKey))
}

func (sm *subnetManager) setService(r *request, rec *sa.ServiceRecord) mad.Status {
	if !r.mask.has(svcID|svcGID) || !sm.mayUsePKey(r, rec) {
		return sa.StatusInvalid
	}
	if !r.mask.has(svcLease) {
		rec.Lease = sa.LeaseForever
	}
	t, s := &sm.services, &service{record: *rec}
	if old := t.byKey[keyOf(rec)]; old != nil {
		sm.removeService(old)
	}
	t.byKey[keyOf(rec)] = s
	t.byID.add(rec.ID, s)
	t.byName.add(rec.Name, s)
	t.byPort.add(rec.GID.GUID(), s)
	if f := sm.fabric; rec.Lease != sa.LeaseForever {
		// OpenSM counts from the start of the present second, so a lease can end almost a second early.
		end := f.now().Truncate(time.Second) + time.Duration(max(rec.Lease, 1))*time.Second
		s.expiry = f.at(end, func() { sm.removeService(s) })
	}
	*rec = s.shownTo(r)
	if !r.mask.has(svcPKey) {
		rec.PKey = mad.DefaultPKey
	}
	return 0
}

func (sm *subnetManager) deleteService(r *request, rec *sa.ServiceRecord) mad.Status {
	s := sm.services.byKey[keyOf(rec)]
	if s == nil {
		return sa.StatusNoRecords
	}
	sm.removeService(s)
	*rec = s.shownTo(r)
	return 0
}

func (s *service) shownTo(r *request) sa.ServiceRecord {
	rec := s.record
	if !r.trusted {
		clear(rec.Key[:])
	}
	return rec
}

func (sm *subnetManager) findServices(r *request) records {
	var asked sa.ServiceRecord
	r.decode(&asked)
	return func(yield func(sa.Record) bool) {
		for _, s := range sm.services.candidates(r.mask, &asked) {
			if s == nil || !serviceMatches(r.mask, &asked, &s.record) ||
				r.mask.has(svcPKey) && !r.from.inPartition(s.record.PKey) {
				continue
			}
			if rec := s.shownTo(r); !yield(&rec) {
				return
			}
		}
	}
}

func (t *serviceTable) candidates(m componentMask, asked *sa.ServiceRecord) []*service {
	switch {
	case m.has(svcID | svcGID | svcPKey):
		return []*service{t.byKey[keyOf(asked)]}
	case m.has(svcGID):
		return t.byPort.get(asked.GID.GUID())
	case m.has(svcID):
		return t.byID.get(asked.ID)
	case m.has(svcName):
		return t.byName.get(asked.Name)
	}
	return t.sorted()
}

func serviceMatches(m componentMask, a, b *sa.ServiceRecord) bool {
	return agree(m, svcID, a.ID, b.ID) && agree(m, svcGID, a.GID, b.GID) && agree(m, svcPKey, a.PKey, b.PKey) &&
		agree(m, svcKey, a.Key, b.Key) && agree(m, svcName, a.Name, b.Name) &&
		eachAgrees(m, svcData8, a.Data8[:], b.Data8[:]) && eachAgrees(m, svcData16, a.Data16[:], b.Data16[:]) &&
		eachAgrees(m, svcData32, a.Data32[:], b.Data32[:]) && eachAgrees(m, svcData64, a.Data64[:], b.Data64[:])
}

func eachAgrees[T comparable](m, first componentMask, a, b []T) bool {
	for i := range a {
		if !agree(m, first<<i, a[i], b[i]) {
			return false
		}
	}
	return true
}
