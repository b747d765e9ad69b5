package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

const (
	seeKernelLog = "look in the kernel's log (dmesg)"
	startAnSM    = "start a subnet manager on one host of the subnet (systemctl start opensm), or enable the one in a switch"
)

// PortState runs only the check "port-state". The Result says whether p is active, and if not, why. Pass all the host's
// ports in all, so that the check can warn of a plane of p that is not active.
func PortState(p umad.PortInfo, all []umad.PortInfo) Result {
	here := check{p.Name(), "port-state"}
	switch {
	case p.State == 0:
		return here.result(Fail, "its state cannot be read", seeKernelLog)
	case p.State == mad.PortActive:
		r := here.pass("Active with LID %v, at %s", p.LID, p.Rate)
		if planes := inactivePlanes(p, all); len(planes) > 0 {
			return here.result(Warn, r.Finding+", but of its planes "+someOf(planes), "check the cable, and the switch of each such plane")
		}
		return r
	case p.State > mad.PortDown && p.VirtualFunction:
		return here.result(Fail, fmt.Sprintf("%v: no subnet manager has made this virtual function active", p.State),
			"if its host's port is active, turn on virtualization in the subnet manager (virt_enabled 2); otherwise "+startAnSM)
	case p.State > mad.PortDown:
		return here.result(Fail, fmt.Sprintf("%v: the link is up, but no subnet manager has made it active", p.State), startAnSM)
	case p.PhysState == "Disabled":
		return here.result(Fail, "Down: the port is disabled", fmt.Sprintf("enable it (ibportstate -C %s -P %d -D 0 %[2]d enable)", p.Device, p.Number))
	}
	r := here.failWith(mad.PortAttr{State: mad.PortDown, DownState: p.PhysState}.WhyInactive(), "")
	r.Finding = fmt.Sprintf("Down (%s): %s", p.PhysState, strings.TrimPrefix(r.Finding, mad.ErrPortDown.Error()+": "))
	return r
}

func inactivePlanes(whole umad.PortInfo, all []umad.PortInfo) (planes []string) {
	for _, p := range all {
		if p.PartOf == whole.Name() && p.State != mad.PortActive {
			planes = append(planes, fmt.Sprintf("%s is %v", p.Name(), p.State))
		}
	}
	return planes
}

func (e *exam) rate() Result {
	here, link := e.check("rate"), e.port.Link()
	switch {
	case link.Gbps() == 0:
		return here.result(Fail, fmt.Sprintf("the rate is unknown: the kernel says %q", e.port.Rate), seeKernelLog)
	case link.Gbps() < e.cfg.Rate:
		return here.result(Fail, fmt.Sprintf("%v Gb/s (%v), and not %v", link.Gbps(), link, e.cfg.Rate),
			"reseat or replace the cable, and check what the switch's port allows")
	}
	return here.pass("%v Gb/s (%v)", link.Gbps(), link)
}

func (e *exam) partition() Result {
	keys, err := e.cfg.Host.PKeys(e.port, mad.DefaultPKey, cmp.Or(e.cfg.PKey, mad.DefaultPKey).Full())
	if err != nil {
		return e.check("pkey").failWith(err, seeKernelLog)
	}
	e.pkeys = keys
	return Partition(e.port, keys, e.cfg.PKey)
}

// Partition runs only the check "pkey", on a port and its P_Key table. The port must be in the default partition.
// Unless want is 0, it must also be in that partition, as [Config.PKey] describes.
func Partition(p umad.PortInfo, table []mad.PKey, want mad.PKey) Result {
	here := check{p.Name(), "pkey"}
	add := func(partition string) string {
		return fmt.Sprintf("add port %v to %s in the SM's partitions.conf", p.GUID, partition)
	}
	switch {
	case !slices.ContainsFunc(table, mad.DefaultPKey.SamePartition):
		return here.result(Fail, "the port has neither P_Key 0xffff nor 0x7fff, so it cannot reach the SA", add("the default partition"))
	case want == 0 && slices.Contains(table, mad.DefaultPKey):
		return here.pass("a full member of the default partition")
	case want == 0:
		return here.pass("a limited member of the default partition, where it reaches the SA, but neither itself nor other limited members")
	case want.SamePartition(0) || !slices.ContainsFunc(table, want.SamePartition): // 0x8000 would match an empty slot
		return here.result(Fail, fmt.Sprintf("the port is not in partition %v", want), add("it"))
	case slices.Contains(table, want.Full()):
		return here.pass("a full member of partition %v", want.Full())
	case want.IsFull():
		return here.result(Fail, fmt.Sprintf("the port is only a limited member of partition %v", want),
			fmt.Sprintf("make it a full member in the SM's partitions.conf, or expect P_Key %v", want&^0x8000))
	}
	return here.pass("a limited member of partition %v", want.Full())
}
