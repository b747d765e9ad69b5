package refs

import (
	"errors"
	"fmt"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/kernelref"
)

var errUnfit = errors.New("the kernel cannot join this group")

// fit says why the kernel cannot join a group, whose parameters it copies from the broadcast group.
func fit(group, broadcast sa.MCMemberRecord) error {
	differs := func(field string, have, want any) error {
		return fmt.Errorf("%w: its %s is %v, and the broadcast group's %v", errUnfit, field, have, want)
	}
	switch {
	case group.QKey != kernelref.UDPQKey && (group.QKey != broadcast.QKey || group.QKey == 0):
		return fmt.Errorf("%w: its QKey is neither rdma_cm's %#x nor the broadcast group's %#x", errUnfit, kernelref.UDPQKey, broadcast.QKey)
	case group.SL != broadcast.SL:
		return differs("SL", group.SL, broadcast.SL)
	case group.TClass != broadcast.TClass:
		return differs("TClass", group.TClass, broadcast.TClass)
	case group.FlowLabel != broadcast.FlowLabel:
		return differs("FlowLabel", group.FlowLabel, broadcast.FlowLabel)
	case group.QKey == kernelref.UDPQKey:
		return nil
	case group.MTU != broadcast.MTU:
		return differs("MTU", group.MTU, broadcast.MTU)
	case group.Rate != broadcast.Rate:
		return differs("Rate", group.Rate, broadcast.Rate)
	case group.HopLimit != broadcast.HopLimit:
		return differs("HopLimit", group.HopLimit, broadcast.HopLimit)
	}
	return nil
}

// KernelMayHold reports whether a record is that of an rdma_cm or IPoIB group, as far as it alone can tell.
func KernelMayHold(record string) (mad.PKey, bool) {
	r := kind.GroupRecord(record)
	return r.PKey, kind.IsGroupRecord(record) && (r.QKey == kernelref.UDPQKey || kind.Key{Kind: kind.Multicast, ID: r.MGID}.IsIPoIB())
}
