package share

import (
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/agent/refs"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

// A vantage knows whether this member could take references that the owner cannot, because the port's IPoIB interface
// is in its network namespace and so in no other.
type vantage struct {
	// ours and owners are namespaces, or 0 for a process that takes no references.
	ours, owners uint64
	reaches      func(mad.PKey) bool
	// used bounds the takeovers, since another member may have another partition's interface.
	used bool
}

func newVantage(port mad.GUID) vantage {
	return vantage{ours: namespaceFor(port), reaches: kernelref.New(kernelref.Config{Port: port}).Reaches}
}

func namespaceFor(kernelPort mad.GUID) uint64 {
	if kernelPort == 0 {
		return 0
	}
	return kernelref.Namespace()
}

// callsForTakeover reports, at most once, that a hold would be protected if this member ran the agent.
func (v *vantage) callsForTakeover(s table.State) bool {
	if v.used || v.ours == 0 || v.owners == 0 || v.ours == v.owners || s.Status != table.Held {
		return false
	}
	pkey, likely := refs.KernelMayHold(s.Record)
	v.used = likely && v.reaches(pkey)
	return v.used
}
