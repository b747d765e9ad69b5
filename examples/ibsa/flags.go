package main

import (
	"fmt"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/hold"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/topo"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// options is a command line.
type options struct {
	tool.Options
	command       *command
	help, version bool
}

// A flag means the same to every command that takes it, so it can be read before the command is known.
type flag struct {
	name  string
	value string // the value's name in help; empty for a switch
	help  string
	// bind returns what stores the flag's value.
	bind func(*options) setter
}

type setter = func(string) error

func (f *flag) String() string {
	if len(f.name) == 1 {
		return "-" + f.name
	}
	return "--" + f.name
}

func (f *flag) repeats() bool { return f.value == "LIST" }

func into[T any](to *T, parse func(string) (T, error)) setter {
	return func(text string) (err error) {
		*to, err = parse(text)
		return err
	}
}

func asTyped(text string) (string, error) { return text, nil }

func asNode(text string) (string, error) { return text, tool.CheckNode(text) }

var flags = []*flag{
	{"port", "PORT", "mlx5_0, mlx5_0:1 or a GUID (default: the first active port)", func(o *options) setter { return into(&o.Port, asTyped) }},
	{"run-dir", "DIR", "where a port's processes meet (default " + ib.DefaultRunDir + ")", func(o *options) setter { return into(&o.RunDir, asTyped) }},
	{"json", "", "print one JSON object a line", func(o *options) setter { return into(&o.JSON, tool.ParseBool) }},
	{"v", "", "print every field", func(o *options) setter { return into(&o.Verbose, tool.ParseBool) }},
	{"timeout", "TIME", "how long to wait for answers, such as 5s", func(o *options) setter { return into(&o.Timeout, tool.ParseTimeout) }},
	{"sm-key", "KEY", "the SA's SM_Key, or @FILE to read it from", func(o *options) setter { return into(&o.SMKey, tool.ParseKey) }},
	{"m-key", "KEY", "the nodes' M_Key, or @FILE to read it from", func(o *options) setter { return into(&o.MKey, tool.ParseKey) }},
	{"direct", "", "ask the nodes themselves, not the SA", func(o *options) setter { return into(&o.Direct, tool.ParseBool) }},
	{"all", "", "every port of the subnet", func(o *options) setter { return into(&o.All, tool.ParseBool) }},
	{"errors", "", "only ports that have counted errors", func(o *options) setter { return into(&o.Errors, tool.ParseBool) }},
	{"details", "", "also the causes of receive errors and of discards", func(o *options) setter { return into(&o.Details, tool.ParseBool) }},
	{"reset", "", "afterwards, clear the counters of the ports shown, for every reader", func(o *options) setter { return into(&o.Reset, tool.ParseBool) }},
	{"node-name-map", "FILE", "names for nodes, by GUID", func(o *options) setter { return into(&o.NameMap, asTyped) }},
	{"format", "FORMAT", "table (default), json, ibnetdiscover, dot or slurm", func(o *options) setter { return into(&o.Format, topo.ParseFormat) }},
	{"diff", "FILE", "list what differs from this ibnetdiscover text", func(o *options) setter { return into(&o.Diff, asTyped) }},
	{"degraded", "", "only cables that run below what both ends allow, or are not Active", func(o *options) setter { return into(&o.Degraded, tool.ParseBool) }},
	{"window", "N", "the most SMPs in flight (default 8)", func(o *options) setter { return into(&o.Window, topo.ParseWindow) }},
	{"pkey", "PKEY", "the partition (default 0xffff)", func(o *options) setter { return into(&o.PKey, mad.ParsePKey) }},
	{"state", "STATE", "full (default), non, send-only-non or send-only-full", func(o *options) setter { return into(&o.Group.State, sa.ParseJoinState) }},
	{"wait", "", "wait for a group that does not exist yet", func(o *options) setter { return into(&o.Group.Wait, tool.ParseBool) }},
	{"leave-ipoib", "", "leave an IPoIB group at the end, though the kernel may need it", func(o *options) setter { return into(&o.Group.LeaveIPoIB, tool.ParseBool) }},
	{"create", "", "make the group if need be, with the next five values", func(o *options) setter { return into(&o.Create, tool.ParseBool) }},
	{"qkey", "QKEY", "the Q_Key", func(o *options) setter { return into(&o.Params.QKey, tool.Unsigned[uint32](32)) }},
	{"sl", "SL", "the service level, 0 to 15", func(o *options) setter { return into(&o.Params.SL, tool.Unsigned[uint8](4)) }},
	{"mtu", "BYTES", "256, 512, 1024, 2048 or 4096 (default: the SA's choice)", func(o *options) setter { return into(&o.Params.MTU, tool.ParseMTU) }},
	{"rate", "GBPS", "a rate in Gb/s, such as 100", func(o *options) setter { return into(&o.Params.Rate, tool.ParseRate) }},
	{"id", "ID", "the service's 64-bit ID", func(o *options) setter { return into(&o.Offer.ID, tool.Unsigned[uint64](64)) }},
	{"name", "NAME", "its name, of at most 64 bytes", func(o *options) setter { return into(&o.Offer.Name, asTyped) }},
	{
		"lease", "TIME", fmt.Sprintf("how long it outlives a crash, or \"forever\" (default %.0fm)", ib.DefaultLease.Minutes()),
		func(o *options) setter { return into(&o.Offer.Lease, tool.ParseLease) },
	},
	{"key", "KEY", "its ServiceKey in 32 hex digits, or @FILE to read it from", func(o *options) setter { return into(&o.Offer.Key, hold.ParseServiceKey) }},
	{"data8", "N,...", "up to 16 numbers of 8 bits; the rest are 0", func(o *options) setter { return hold.ServiceData(o.Offer.Data8[:], 8) }},
	{"data16", "N,...", "up to 8 of 16 bits", func(o *options) setter { return hold.ServiceData(o.Offer.Data16[:], 16) }},
	{"data32", "N,...", "up to 4 of 32 bits", func(o *options) setter { return hold.ServiceData(o.Offer.Data32[:], 32) }},
	{"data64", "N,...", "up to 2 of 64 bits", func(o *options) setter { return hold.ServiceData(o.Offer.Data64[:], 64) }},
	{"watch", "", "print the changes, until interrupted", func(o *options) setter { return into(&o.Follow, tool.ParseBool) }},
	{"interval", "TIME", "how often --watch asks", func(o *options) setter { return into(&o.Interval, tool.ParseTimeout) }},
	{"trap", "LIST", "only these traps, by number or name (default: all)", func(o *options) setter {
		return cli.Each(func(text string) error { return hold.AddTrap(&o.Options, text) })
	}},
	{
		"probe-interval", "TIME", "how often to check that the SA remembers; 0 for never (default 30s)",
		func(o *options) setter { return into(&o.ProbeInterval, tool.ParseDuration) },
	},
	{"ports", "N", "how many ports must be active (default: all that the host shows)", func(o *options) setter { return into(&o.ExpectedPorts, tool.ParseCount) }},
	{"peer", "NODE", "a node that must answer every port", func(o *options) setter { return into(&o.Peer, asNode) }},
	{"since", "FILE", "allow no errors or link downs since this saved reading", func(o *options) setter { return into(&o.Since, asTyped) }},
	{"save", "FILE", "save a reading of the error counters", func(o *options) setter { return into(&o.Save, asTyped) }},
	{"no-sa", "", "do not check that the SA answers", func(o *options) setter { return into(&o.NoSA, tool.ParseBool) }},
	{"all-ports", "", "every InfiniBand port of this host", func(o *options) setter { return into(&o.AllPorts, tool.ParseBool) }},
	{"adopt", "", "hold the groups that programs on libibumad join, until they end", func(o *options) setter { return into(&o.Adopt, tool.ParseBool) }},
	{"serve-paths", "", "answer the kernel's path lookups from a cache", func(o *options) setter { return into(&o.PathService.Kernel, tool.ParseBool) }},
	{"acm-socket", "", "also answer librdmacm and ib_acme; stopping ibsa then kills its clients", func(o *options) setter { return into(&o.PathService.Socket, tool.ParseBool) }},
	{"acm-dir", "DIR", "where --acm-socket makes its sockets (default /run)", func(o *options) setter { return into(&o.PathService.SocketDir, asTyped) }},
	{"hosts-file", "FILE", "names and their GIDs (default: ibacm's, if it exists)", func(o *options) setter { return into(&o.PathService.HostsFile, asTyped) }},
	{"follow-traps", "", "drop the paths to ports that come or go; for small subnets", func(o *options) setter { return into(&o.FollowTraps, tool.ParseBool) }},
}

// flagNamed also knows other tools' spellings, such as smkey and m_key.
func flagNamed(name string) *flag {
	if name == "verbose" {
		name = "v"
	}
	for _, f := range flags {
		if cli.SameName(name, f.name) {
			return f
		}
	}
	return nil
}
