package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

type namedTrap struct {
	number uint16
	name   string
}

var namedTraps = []namedTrap{
	{sa.TrapPortUp, "port-up"}, {sa.TrapPortDown, "port-down"},
	{sa.TrapGroupCreated, "group-created"}, {sa.TrapGroupDeleted, "group-deleted"},
	{sa.TrapLinkChanged, "link-changed"}, {sa.TrapPortChanged, "port-changed"}, {ib.AllTraps, "all"},
}

func trapName(number uint16) string {
	for _, trap := range namedTraps {
		if trap.number == number {
			return trap.name
		}
	}
	return "unnamed"
}

// DescribeTraps lists the traps that have names, for the help text.
func DescribeTraps() string {
	var lines []string
	for _, trap := range namedTraps {
		lines = append(lines, fmt.Sprintf("  %5d  %s", trap.number, trap.name))
	}
	return strings.Join(lines, "\n")
}

// AddTrap reads one item of --trap.
func AddTrap(o *tool.Options, text string) error {
	trap, err := tool.Choose("trap", text, namedTraps, func(t namedTrap) string { return t.name })
	if text[0] >= '0' && text[0] <= '9' {
		var n uint64
		n, err = tool.ParseNumber(text, 16)
		if err == nil && n == 0 {
			err = errors.New("there is no trap 0; leave the flag out to get all")
		}
		trap.number = uint16(n)
	}
	if err == nil && !slices.Contains(o.Traps, trap.number) {
		o.Traps = append(o.Traps, trap.number)
	}
	return err
}

// Watch is ibsa watch.
func Watch(ctx context.Context, t *tool.Tool) error {
	traps := t.Traps
	if len(traps) == 0 || slices.Contains(traps, ib.AllTraps) {
		traps = []uint16{ib.AllTraps}
	}
	return hold(ctx, t, func(ctx context.Context, h *holder) error {
		nodes := newDirectory(h.client.SA())
		for _, trap := range traps {
			done := t.WaitingFor("the SA")
			s, err := h.client.RegisterInform(ctx, ib.Inform{Trap: trap})
			done()
			if err != nil {
				return err
			}
			if trap == sa.TrapPortDown || trap == ib.AllTraps { // other notices can ask for their node
				h.following.Go(func() { nodes.learnAll(context.Background()) }) // it ends with the client
			}
			follow(ctx, h, trapSubject(trap), s.Updates, bare)
			h.following.Go(func() {
				for e, err := range s.Events(context.Background()) {
					if err == nil {
						h.printEvent(trap, &e, nodes)
					}
				}
			})
		}
		return nil
	})
}

// printEvent leaves out a notice's raw details: those of a bad key hold the key, and OpenSM pads with stale memory.
func (h *holder) printEvent(subscribed uint16, e *ib.Event, nodes *directory) {
	port := output.Field{"port", h.client.Port().Name()}
	if e.Gap {
		headline := "gap in " + trapSubject(subscribed).String() + ": notices may have been missed"
		h.Out.Event("gap", headline, output.Row{port, {"trap", subscribed}}, nil)
		return
	}
	n := &e.Notice
	var details output.Row
	if gid, ok := n.SubjectGID(); ok {
		details = append(details, output.Field{"subject_gid", gid})
	}
	if lid, ok := n.SubjectLID(); ok {
		details = append(details, output.Field{"subject_lid", lid})
	}
	if change, ok := n.PortChange(); ok {
		details = append(details, output.Field{"capability_mask", output.Hex(uint64(change.CapabilityMask), 32)})
	}
	details = append(details, output.Field{"issuer_lid", n.IssuerLID})
	if node := nodes.subjectOf(context.Background(), n); node != nil {
		details = append(details, h.NodeFields("subject_", node)...)
	}
	h.Out.Event("notice", "notice "+trapSubject(n.Trap).Label(), output.Row{port, {"trap", n.Trap}, {"issuer_gid", n.IssuerGID}}, details)
}
