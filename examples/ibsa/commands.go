package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/counters"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/diagnose"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/hold"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/query"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/topo"
)

type command struct {
	name, arguments string // a command with no arguments refuses any
	summary, about  string
	flags           []string          // besides commonFlags
	flagHelp        map[string]string // by flag name, where a flag's usual help does not fit this command
	examples        []string
	run             func(context.Context, *tool.Tool) error
}

var commonFlags = []string{"port", "run-dir", "json"}

var commands = []*command{
	{
		name: "doctor", summary: "check this host, and say how to mend what fails", run: diagnose.Doctor,
		about: "Checks the modules, device, link layer, port state, P_Key, SM, SA, run directory, agent, port\n" +
			"events and eBPF. The last two are optional, so they only warn. So do requests that the SA ignores.",
		flags:    []string{"all-ports", "ports", "rate", "pkey", "sm-key", "m-key", "timeout"},
		examples: []string{"doctor", "doctor --port mlx5_1:1", "doctor --all-ports --ports 8"},
	}, {
		name: "check", summary: "say whether this host's ports are as expected, for a probe", run: diagnose.Check,
		about: "Checks every InfiniBand port at once, and prints one line for each failure. Each port must be active,\n" +
			"run at --rate or faster, be in the partition --pkey, and get an answer from the SA. If --ports N ports\n" +
			"are active and fast enough, the others may be down or slower. Virtual functions are left out if the\n" +
			"host has physical ports. The checks of the SA and of --peer need access to the umad device, and must\n" +
			"finish within 5s unless --timeout is given. The other checks need no privilege.",
		flagHelp: map[string]string{
			"port": "check only mlx5_0, mlx5_0:1 or a GUID (default: every port)",
			"rate": "the lowest acceptable rate in Gb/s, such as 100",
			"v":    "print every result, and not only the failures",
		},
		flags:    []string{"ports", "rate", "pkey", "peer", "since", "save", "no-sa", "node-name-map", "v", "sm-key", "timeout"},
		examples: []string{"check", "check --ports 8 --rate 400 --pkey 0x8001 --peer storage1", "check --since /run/ib.json --save /run/ib.json"},
	}, {
		name: "ports", summary: "list this host's ports", run: diagnose.ListPorts,
		about:    "Lists this host's RDMA ports, and says why any cannot be used. It needs no privilege.",
		examples: []string{"ports"},
	}, {
		name: "query", arguments: "KIND [FIELD=VALUE...]", summary: "list the subnet's nodes, links, groups and more", run: query.Run,
		about: "Lists the SA's records that have all the given values. A FIELD is any that -v shows. In place of\na port's LID you can give a node's name or GUID, which the SA looks up. KIND is one of:\n\n" +
			query.DescribeKinds(),
		flags:    []string{"v", "sm-key", "direct", "m-key", "node-name-map", "watch", "interval", "timeout"},
		examples: []string{"query nodes node_type=switch", "query services --watch", "query groups --sm-key 1", "query ports lid=3 --direct -v"},
	}, {
		name: "topo", arguments: "[FILE]", summary: "list, save, draw or compare the subnet's cables", run: topo.Run,
		about: "Reads the subnet from the SA, or with --direct by directed routes, which needs no SM. Given a FILE of\n" +
			"ibnetdiscover text, it reads that instead. The exit status is 1 if a part could not be read, or if\n" +
			"--diff finds something missing, new, moved or slower.\n\n" +
			"With --watch it prints each change until interrupted. Traps make that prompt, and it also reads the\nsubnet every minute, or every --interval.",
		flags:    []string{"format", "diff", "degraded", "watch", "interval", "node-name-map", "direct", "window", "v", "sm-key", "m-key", "timeout"},
		examples: []string{"topo --degraded", "topo --direct --format ibnetdiscover >good.topo", "topo --diff good.topo", "topo --format slurm >topology.conf", "topo --watch"},
	}, {
		name: "trace", arguments: "[FROM] TO", summary: "list the switches that packets pass between two nodes", run: topo.Trace,
		about: "Follows the forwarding tables, from this port unless FROM is given. A node is a name, a GUID or a LID.\n" +
			"It asks the SA. With --direct it asks the switches, and so can find a switch that has fallen silent.\n" +
			"If packets would not arrive, it gives the cause and exits with 1.",
		flagHelp: map[string]string{"interval": "show what each hop counts during this time"},
		flags:    []string{"interval", "direct", "node-name-map", "sm-key", "m-key", "timeout"},
		examples: []string{"trace node7", "trace node1 node7 --interval 5s", "trace 3 0x0002c90300a1b2c3 --direct"},
	}, {
		name: "path", arguments: "DESTINATION...", summary: "show the path to a port", run: query.Path,
		about:    "Shows the path that a program here would get. A DESTINATION is a name, a LID, a GID or a GUID.",
		flags:    []string{"pkey", "node-name-map", "v", "sm-key", "timeout"},
		examples: []string{"path 3", "path node7", "path fe80::2:c903:a1:b2c3 --pkey 0x8001"},
	}, {
		name: "counters", arguments: "[NODE[/PORT]...]", summary: "read traffic and error counters", run: counters.Run,
		about: "Reads port counters, by default this port's. A NODE is a LID, a GID, a GUID, a node's name or a\n" +
			"host's. A switch with no /PORT stands for all its ports. Only --reset clears any.",
		flags:    []string{"all", "errors", "details", "reset", "node-name-map", "v", "sm-key", "timeout"},
		examples: []string{"counters 2/17", "counters node5 --details", "counters --all --errors"},
	}, {
		name: "join", arguments: "MGID...", summary: "stay in multicast groups until interrupted", run: hold.Join,
		about: "Joins the groups and prints each change, until interrupted. The port stays in a group for as long\n" +
			"as any process holds it. With --create and no MGID, it makes a group with a random one.",
		flags:    []string{"state", "wait", "create", "qkey", "pkey", "sl", "mtu", "rate", "leave-ipoib", "timeout"},
		examples: []string{"join --create --qkey 0x1234 ff12:1234:ffff::1", "join --state send-only-full ff12:1234:ffff::1"},
	}, {
		name: "service", summary: "offer a service until interrupted", run: hold.Service,
		about:    "Registers a service for this port and prints each change, until interrupted. It needs --id and --name.",
		flags:    []string{"id", "name", "pkey", "lease", "key", "data8", "data16", "data32", "data64", "timeout"},
		examples: []string{"service --id 0x1000 --name metadata", "service --id 0x1000 --name store --data16 7471 --lease 30s"},
	}, {
		name: "watch", summary: "print the subnet's notices until interrupted", run: hold.Watch,
		about: "Prints notices until interrupted. A gap is where some may have been missed. Traps with names:\n\n" +
			hold.DescribeTraps(),
		flags:    []string{"trap", "node-name-map", "timeout"},
		examples: []string{"watch", "watch --trap port-up,port-down --json"},
	}, {
		name: "status", summary: "show what this port holds, and for whom", run: agent.Status,
		about: "Shows which process runs the port's agent, and each registration with its state and holders.\n" +
			"What ibsa agent --adopt holds for other programs follows, each with its process.",
		flags:    []string{"all-ports", "timeout"},
		examples: []string{"status", "status --all-ports"},
	}, {
		name: "gc", summary: "delete what dead processes left at the SA", run: agent.GC,
		about: "Deletes what dead processes held on the port, and waits until the SA has been told. It fails if\n" +
			"anything is left. What living processes hold is never touched.",
		flags:    []string{"all-ports", "timeout"},
		examples: []string{"gc --port mlx5_0:1", "gc --all-ports"},
	}, {
		name: "selftest", summary: "try all that Madrigal does on this port, harmlessly", run: diagnose.Selftest,
		about: "Makes a group and a service with random names and subscribes to a trap. With those it tries a Report,\n" +
			"each probe, and sharing and clean-up with a child process; then port events, a path, counters and\n" +
			"snooping. It takes under a minute and leaves nothing at the SA, also when interrupted. The output\n" +
			"has no keys, and with --json suits a bug report.",
		flags:    []string{"sm-key", "timeout"},
		examples: []string{"selftest", "selftest --port mlx5_1:1 --json"},
	}, {
		name: "agent", summary: "run the port's agent, so that clean-up is always prompt", run: agent.Run,
		about: "Runs the port's agent until interrupted, and cleans up after programs that are killed. It is optional.\n" +
			"Without it, the records of a port's last process stay until another process opens the port, or until\n" +
			"ibsa gc runs. With --all-ports it also serves ports that appear later.\n" +
			"\n" +
			"With --serve-paths it answers other programs' path lookups, in place of ibacm. With --adopt it counts,\n" +
			"restores and cleans up the groups that programs on libibumad join. A script that joins and exits then\n" +
			"loses its group.",
		flags:    []string{"all-ports", "adopt", "serve-paths", "acm-socket", "acm-dir", "hosts-file", "follow-traps", "probe-interval"},
		examples: []string{"agent --port mlx5_0:1", "agent --all-ports --serve-paths"},
	},
}

func (c *command) takes(flag string) bool {
	return slices.Contains(commonFlags, flag) || slices.Contains(c.flags, flag)
}

// help describes a command, or all if c is nil.
func help(c *command) string {
	var b strings.Builder
	names, examples := commonFlags, []string{"doctor", "query nodes", "help join", "--version"}
	var flagHelp map[string]string
	if c == nil {
		b.WriteString("Usage: ibsa COMMAND [flags] [arguments]\n\nTalks to an InfiniBand subnet's administrator (SA).\n\n")
		for _, c := range commands {
			fmt.Fprintf(&b, "  %-10s%s\n", c.name, c.summary)
		}
	} else {
		fmt.Fprintf(&b, "Usage: %s\n\n%s\n", strings.TrimSpace("ibsa "+c.name+" [flags] "+c.arguments), c.about)
		names, examples, flagHelp = slices.Concat(c.flags, commonFlags), c.examples, c.flagHelp
	}
	b.WriteString("\nFlags, in any place:\n")
	for _, name := range names {
		f := flagNamed(name)
		fmt.Fprintf(&b, "  %-23s%s\n", f.String()+" "+f.value, cmp.Or(flagHelp[name], f.help))
	}
	b.WriteString("\nExamples:\n")
	for _, example := range examples {
		fmt.Fprintf(&b, "  ibsa %s\n", example)
	}
	b.WriteString("\nExit status: 0 success, 1 failure, 2 bad usage.\n")
	return b.String()
}
