package agent

import (
	"fmt"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// printAdoptions shows what an agent with --adopt holds for other programs, and what it may have missed.
func printAdoptions(t *tool.Tool, port string, s *snoop.AdopterStatus) {
	lines := []string{"", fmt.Sprintf("adopted  %d since %s; earlier joins are unknown", len(s.Adoptions), s.Since.Format(time.DateTime))}
	if s.Gaps > 0 {
		lines = append(lines, fmt.Sprintf("gaps     %d, in which joins and leaves may have been missed", s.Gaps))
	}
	if s.Skipped > 0 {
		lines = append(lines, fmt.Sprintf("skipped  %d; the last was %s", s.Skipped, output.Text(s.WhySkipped)))
	}
	if len(s.Adoptions) > 0 {
		lines = append(lines, "")
	}
	t.Out.Either("adopter", output.Row{
		{"port", port}, {"since", s.Since.UTC().Format(time.RFC3339)}, {"adoptions", len(s.Adoptions)}, {"gaps", s.Gaps},
		{"skipped", s.Skipped}, {"why_skipped", output.OrNil(s.WhySkipped)},
	}, lines...)
	var rows []output.Row
	for _, a := range s.Adoptions {
		status := "held"
		if a.Pending {
			status = "pending"
		}
		rows = append(rows, output.Row{
			{"port", port}, {"mgid", a.MGID}, {"join_state", a.JoinState}, {"status", status}, {"pid", a.PID}, {"command", output.OrNil(a.Command)},
		})
	}
	t.Out.List(output.Layout{Kind: "adoption", Columns: "mgid join_state status pid command"}, false, slices.Values(rows))
}
