package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/health"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const startAnSM = "start a subnet manager on one host of the subnet (systemctl start opensm), or enable the one in a switch"

var (
	notOpen = skip("the port cannot be opened")
	noLink  = skip("the port has no InfiniBand link")
)

func (e *exam) hasLink() bool {
	return e.info.LinkLayer == tool.InfiniBand && e.info.State > mad.PortDown
}

func (e *exam) modules(context.Context) verdict {
	const loadDriver = "see that lspci lists an adapter, then load its driver and ib_umad (modprobe -a mlx5_ib ib_umad); " +
		"a container needs the host's /sys/class/infiniband* and /dev/infiniband"
	switch {
	case e.info == nil && !e.HasClass("infiniband"):
		return verdict{Failed, "this host shows no RDMA adapter, and ib_core is not loaded", loadDriver}
	case e.info == nil:
		return verdict{Failed, "ib_core is loaded, but this host shows no RDMA adapter", loadDriver}
	case !e.HasClass("infiniband_mad"):
		return verdict{Failed, "ib_umad is not loaded", "run modprobe ib_umad, and name it in /etc/modules-load.d for the next boot"}
	}
	return pass("ib_core, ib_umad and the driver of %s are loaded", e.info.Device)
}

func (e *exam) device(context.Context) verdict {
	switch {
	case e.info.LinkLayer != tool.InfiniBand:
		return skip("it is not an InfiniBand port")
	case e.opened == nil:
		return explain(Failed, e.info.Problem, "look in the kernel's log (dmesg), or choose another port with --port")
	case e.info.Caveat != "":
		return verdict{Warned, fmt.Sprintf("this user can open %s, but %s", e.info.DevicePath, e.info.Caveat), "nothing, unless a program needs those"}
	}
	return pass("this user can open %s", e.info.DevicePath)
}

func (e *exam) linkLayer(context.Context) verdict {
	if e.info.LinkLayer == "Omni-Path" {
		return explain(Failed, e.info.Problem, "choose an InfiniBand port (ibsa ports)")
	}
	if e.info.LinkLayer != tool.InfiniBand {
		return verdict{
			Failed, fmt.Sprintf("%s is %s, which has no subnet administrator", e.Port, e.info.LinkLayer),
			"choose an InfiniBand port (ibsa ports), or switch this one over (on ConnectX, with mlxconfig's LINK_TYPE_P1=IB)",
		}
	}
	return pass("%s is InfiniBand", e.Port)
}

func (e *exam) portState(context.Context) verdict {
	switch {
	case e.info.LinkLayer != tool.InfiniBand:
		return noLink
	case e.info.State == 0:
		return skip("its state cannot be read")
	}
	ports, _ := e.Ports() // the port itself was just found by the same listing
	return verdictOf(health.PortState(*e.info, ports))
}

func (e *exam) partition(context.Context) verdict {
	if e.opened == nil {
		return notOpen
	}
	keys, err := e.opened.PKeys()
	if err != nil {
		return explain(Failed, err, "look in the kernel's log (dmesg)")
	}
	v := verdictOf(health.Partition(*e.info, keys, e.PKey))
	if v.result == Failed && e.info.State != mad.PortActive {
		return skip("no subnet manager has set the P_Keys")
	}
	e.cutOff = !slices.ContainsFunc(keys, mad.DefaultPKey.SamePartition)
	if e.PKey == 0 && tool.IsLimited(keys) {
		v.finding += "; counters and keep-alives between those need another partition"
	}
	return v
}

func (e *exam) sm(ctx context.Context) verdict {
	switch {
	case !e.hasLink():
		return noLink
	case e.info.SMLID == 0 || e.info.State != mad.PortActive:
		return verdict{Failed, "no subnet manager has set this port up", startAnSM}
	case e.opened == nil:
		return notOpen
	}
	lid := e.info.SMLID
	smp, err := e.DialSMP(e.opened)
	if err != nil {
		return pass("the port names LID %v, which cannot be asked directly from here (as on a virtual function)", lid)
	}
	defer smp.Close()
	const isSM = 1 << 1
	switch port, err := smp.PortInfo(ctx, lid, 0); {
	case err != nil:
		return verdict{
			Warned, fmt.Sprintf("the port names LID %v, which does not answer directly", lid),
			"if the SA answers, only give --m-key or ignore this; otherwise that node is down, so " + startAnSM,
		}
	case port.CapabilityMask&isSM == 0:
		return verdict{Failed, fmt.Sprintf("the subnet manager at LID %v has stopped", lid), startAnSM}
	}
	return pass("running at LID %v", lid)
}

func (e *exam) sa(ctx context.Context) verdict {
	switch {
	case e.opened == nil:
		return notOpen
	case e.info.State != mad.PortActive:
		return skip("the port is not active")
	case e.cutOff:
		return skip("the port is not in its partition")
	}
	result, _ := health.SA(ctx, e.opened)
	answered := verdictOf(result)
	if answered.result != Passed {
		return answered
	}
	if e.SMKey != 0 {
		if _, err := e.greetSA(ctx, e.SMKey); err != nil {
			return verdict{Failed, "it answers, but not with this --sm-key", "give the sa_key of the SM's opensm.conf"}
		}
		answered.finding += ", and also with the SM_Key"
	}
	v := e.servedRequests(ctx)
	if v.result == Passed {
		return answered
	}
	v.finding = answered.finding + ", but " + v.finding
	return v
}

func (e *exam) servedRequests(ctx context.Context) verdict {
	attr, err := e.opened.Attr()
	if err != nil {
		return explain(Failed, err, "look in the kernel's log (dmesg)")
	}
	mgid, serviceID := randomNames()
	all, err := survey(ctx, e.opened, 0, ownQuestions(attr, mgid, serviceID))
	if err != nil {
		return explain(Warned, err, "try again with a longer --timeout")
	}
	e.ignored = all.ignored()
	if len(e.ignored) > 0 {
		return judgeIgnored(ctx, e.Tool, e.opened, e.ignored)
	}
	return verdict{result: Passed}
}

func (e *exam) greetSA(ctx context.Context, key uint64) (info mad.ClassPortInfo, _ error) {
	client, err := sa.Dial(e.opened, sa.Config{SMKey: key})
	if err != nil {
		return info, err
	}
	defer client.Close()
	err = client.Get(ctx, &info)
	return info, err
}

// runDirectory joins the agent as any program would, which is the only full test of the folder.
func (e *exam) runDirectory(ctx context.Context) verdict {
	if e.opened == nil {
		return notOpen
	}
	client, err := e.Client(ctx)
	if err == nil {
		var v agent.View
		v, err = agent.Look(ctx, client)
		if err == nil {
			e.agent = &v
		}
		_ = client.Shutdown(ctx) // what it could not delete is in the view
	}
	if errors.Is(err, ib.ErrRunDir) {
		return explain(Failed, err, "give --run-dir a folder that every process on the port can write")
	}
	e.agentErr = err
	return pass("%s can be used", cmp.Or(e.RunDir, ib.DefaultRunDir))
}

func (e *exam) agentAnswers(context.Context) verdict {
	v := e.agent
	switch {
	case e.agentErr != nil:
		return explain(Failed, e.agentErr, "look for a stopped process that has the umad device open (fuser -v "+e.info.DevicePath+")")
	case v == nil:
		return skip("it needs the port and the run directory")
	case v.Stats.Warning != "":
		return explain(Warned, errors.New(v.Stats.Warning), "see ibsa status")
	case agent.FirstError(v.Entries) != nil:
		return verdict{Warned, "a registration is in trouble: " + agent.FirstError(v.Entries).Error(), "see ibsa status"}
	case v.Ours:
		return pass("no other process runs one, and this one could")
	}
	return pass("process %s runs it, with %s", agent.DescribeProcess(v.Owner), tool.Registrations(len(v.Entries)))
}

func (e *exam) events(context.Context) verdict {
	if e.opened == nil {
		return notOpen
	}
	const fix = "load ib_uverbs, and give the user read and write access to /dev/infiniband/uverbs*"
	watcher, err := e.opened.Watch()
	if err != nil {
		v := explain(Warned, err, fix)
		v.finding += ", so a restarted SM is noticed later"
		return v
	}
	_ = watcher.Close()
	if v := e.agent; v != nil && !v.Stats.PortEvents && v.Stats.NoPortEvents != "" {
		return explain(Warned, errors.New("the agent gets none: "+v.Stats.NoPortEvents), fix)
	}
	return pass("this user can get port events from %s", e.info.EventsPath)
}

func (e *exam) ebpf(context.Context) verdict {
	if err := e.ProbeEBPF(); err != nil {
		v := explain(Warned, err, "see what snooping needs in the manual")
		v.finding += " (only madeye and package snoop need this)"
		return v
	}
	if missing := e.MissingEBPF(); missing != "" {
		return explain(Warned, errors.New(missing), "update the kernel")
	}
	return pass("the kernel's MADs can be watched")
}
