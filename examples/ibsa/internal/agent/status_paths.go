package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/acm"
)

// printPathService shows the host's path service, if there is one, with its counts for this port.
func printPathService(ctx context.Context, t *tool.Tool, port string) {
	s, err := t.PathStats(ctx, t.RunDir)
	if err != nil {
		if !errors.Is(err, acm.ErrNotRunning) {
			t.Note("%v", err)
		}
		return
	}
	var askers []string
	if s.Kernel {
		askers = append(askers, "the kernel")
	}
	if s.Socket {
		askers = append(askers, fmt.Sprintf("librdmacm (connections %d, refused %d, throttled %d)", s.Connections, s.Refused, s.Throttled))
	}
	lines := []string{
		"", fmt.Sprintf("paths    served by %d to %s", s.PID, strings.Join(askers, " and ")),
		fmt.Sprintf("failed   with no port %d, malformed %d", s.Unplaced, s.Malformed),
	}
	warnings := []any{}
	for _, warning := range s.Warnings {
		lines, warnings = append(lines, "warning  "+output.Text(warning)), append(warnings, warning)
	}
	t.Out.Either("path_service", output.Row{
		{"pid", s.PID}, {"kernel", s.Kernel}, {"socket", s.Socket}, {"unplaced", s.Unplaced}, {"malformed", s.Malformed},
		{"connections", s.Connections}, {"refused", s.Refused}, {"throttled", s.Throttled}, {"warnings", warnings},
	}, lines...)
	if i := slices.IndexFunc(s.Ports, func(p acm.PortStats) bool { return p.Port == port }); i >= 0 {
		printPortPaths(t, &s.Ports[i])
	} else {
		t.Out.Either("paths", output.Row{{"port", port}, {"served", false}}, "", "paths of "+output.Text(port)+" are not served")
	}
}

func printPortPaths(t *tool.Tool, p *acm.PortStats) {
	lookups := func(l acm.Lookups) string {
		return fmt.Sprintf("hits %d, misses %d, failures %d", l.Hits, l.Misses, l.Failures)
	}
	healing := "failed connections correct the cache"
	if !p.Healing {
		healing = "none: " + output.Text(p.NoHealing)
	}
	c := p.Cache
	queries := c.Misses + c.Renewals + c.Refreshes
	t.Out.Either("paths", output.Row{
		{"port", p.Port}, {"served", true}, {"healing", p.Healing}, {"no_healing", output.OrNil(p.NoHealing)},
		{"kernel_hits", p.Kernel.Hits}, {"kernel_misses", p.Kernel.Misses}, {"kernel_failures", p.Kernel.Failures},
		{"kernel_declined", p.Kernel.Declined},
		{"socket_hits", p.Socket.Hits}, {"socket_misses", p.Socket.Misses}, {"socket_failures", p.Socket.Failures},
		{"entries", c.Entries}, {"queries", queries}, {"timeouts", c.SATimeouts}, {"served_stale", c.ServedStale},
		{"rechecked", c.Rechecked}, {"invalidated", c.Invalidated}, {"changed", c.Changed},
	}, "", "paths of "+output.Text(p.Port),
		fmt.Sprintf("kernel   %s, declined %d", lookups(p.Kernel), p.Kernel.Declined), "socket   "+lookups(p.Socket),
		fmt.Sprintf("cache    entries %d, queries %d, timeouts %d, served stale %d, rechecked %d, invalidated %d, changed %d",
			c.Entries, queries, c.SATimeouts, c.ServedStale, c.Rechecked, c.Invalidated, c.Changed),
		"healing  "+healing)
}
