package kind

import "github.com/madrigal-ib/madrigal/ib/sa"

// RemovedBy names what a Delete of a record removes, or an unsubscribe. It returns no parts if no agent could hold that.
func RemovedBy(record sa.Record) (Key, Parts) {
	switch r := record.(type) {
	case *sa.MCMemberRecord:
		if r != nil {
			return Key{Multicast, r.MGID}, Parts(r.JoinState) & allJoinStates
		}
	case *sa.ServiceRecord:
		if r != nil {
			return serviceKey(&sa.ServiceRecord{ID: r.ID, PKey: r.PKey.Full()}), Whole
		}
	case *sa.InformInfo:
		if r != nil && *r == informInfo(r.TrapNumber, false) { // the SA removes only what is equal in every field
			return InformWish(r.TrapNumber).Key, Whole
		}
	}
	return Key{}, 0
}
