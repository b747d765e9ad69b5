package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/examples/internal/cli"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

const (
	// selftestPatience is the time for all tests. The last two steps get checkPatience each on top, which is under a minute.
	selftestPatience = 40 * time.Second
	// selftestLease ends the service even if no process is left to delete it.
	selftestLease = time.Minute
)

// A trial is one run of selftest. Each test skips itself if what it needs is missing.
type trial struct {
	*exam
	mgid      mad.GID
	serviceID uint64
	results   map[string]int

	attr    mad.PortAttr       // zero unless the port is ready
	saInfo  *mad.ClassPortInfo // nil unless the SA answered
	answers answers            // nil before the survey
	// subscriptionsBefore is how many the SA listed for the port at the start.
	subscriptionsBefore int

	shared       *ib.Client
	subscription *ib.Subscription
	membership   *ib.Membership
	service      *ib.Registration
	killChild    func() // nil unless a child holds the group
}

type test struct {
	name string
	run  func(*trial, context.Context) verdict
}

// Tests are the steps of ibsa selftest.
var Tests = []test{
	{"port", (*trial).portIsReady}, {"sa", (*trial).saAnswers}, {"requests", (*trial).requests}, {"agent", (*trial).joinAgent},
	{"subscription", (*trial).subscribe}, {"group", (*trial).joinGroup}, {"report", (*trial).report}, {"service", (*trial).offerService},
	probeTest("probe-group", sa.AttrMCMemberRecord), probeTest("probe-service", sa.AttrServiceRecord),
	probeTest("probe-subscription", sa.AttrInformInfoRecord),
	{"sharing", (*trial).share}, {"clean-up", (*trial).cleanUpAfterChild}, {"events", (*trial).portEvents},
	{"path", (*trial).pathToSM}, {"counters", (*trial).ownCounters}, {"snooping", (*trial).snooping},
}

// LastSteps run even after an interrupt.
var LastSteps = []test{{"release", (*trial).releaseAll}, {"nothing-left", (*trial).nothingLeft}}

// randomNames gives a transient link-local MGID in the default partition, and a locally administered service ID.
func randomNames() (mad.GID, uint64) {
	const prefix, locallyAdministered = 0xff12_4d44_ffff_0000, 0x02 << 56
	return mad.MakeGID(prefix|rand.Uint64()>>48, mad.GUID(rand.Uint64())), locallyAdministered | rand.Uint64()>>8
}

// Selftest is ibsa selftest.
func Selftest(ctx context.Context, t *tool.Tool) error {
	start := time.Now()
	r := &trial{exam: &exam{Tool: t}, results: map[string]int{}}
	r.mgid, r.serviceID = randomNames()
	if err := r.choosePort(); err != nil {
		return err
	}
	if r.opened != nil {
		defer r.opened.Close()
	}
	budget, cancel := context.WithTimeout(ctx, max(selftestPatience, t.Timeout*time.Duration(len(Tests))))
	defer cancel()
	for _, test := range Tests {
		v := verdict{Failed, "there was no time left for it", "give --timeout more time"}
		if budget.Err() == nil {
			v = r.try(budget, test)
		}
		if ctx.Err() != nil {
			break
		}
		r.print(test, v)
	}
	for _, step := range LastSteps {
		r.print(step, r.try(context.WithoutCancel(ctx), step))
	}
	r.printSummary(time.Since(start))
	if n := r.results[Failed]; n > 0 && ctx.Err() == nil {
		return fmt.Errorf("%s failed; see ibsa doctor, and put the output of ibsa selftest --json in a bug report", cli.Plural(n, "test"))
	}
	return ctx.Err()
}

func (r *trial) try(ctx context.Context, test test) verdict {
	ctx, cancel := r.Limited(ctx, checkPatience)
	defer cancel()
	defer r.WaitingFor("the " + test.name + " test")()
	return test.run(r, ctx)
}

func (r *trial) print(test test, v verdict) {
	const nameWidth = len("probe-subscription")
	r.results[v.result]++
	r.Out.Either("test", append(output.Row{{"port", r.portName()}, {"test", test.name}}, v.row()...), v.lines(test.name, nameWidth)...)
}

// printSummary has what a bug report needs to know of the host. What is unknown is null.
func (r *trial) printSummary(took time.Duration) {
	read := func(file string) any {
		text, _ := fs.ReadFile(r.Files, file)
		return output.OrNil(strings.TrimSpace(string(text)))
	}
	p, ready := *cmp.Or(r.info, new(umad.PortInfo)), r.attr.GUID != 0
	cpi := *cmp.Or(r.saInfo, new(mad.ClassPortInfo))
	summary := output.Row{
		{"version", cli.Version()}, {"kernel", read("proc/sys/kernel/osrelease")}, {"port", r.portName()},
		{"driver", output.OrNil(p.Driver)}, {"driver_version", read("sys/module/" + p.Driver + "/version")},
		{"adapter", read("sys/class/infiniband/" + p.Device + "/hca_type")}, {"board", read("sys/class/infiniband/" + p.Device + "/board_id")},
		{"firmware", output.OrNil(p.Firmware)}, {"link_rate", output.OnlyIf(p.Rate != "", linkRate(p))}, {"virtual_function", output.OnlyIf(r.info != nil, p.VirtualFunction)},
		{"grh_required", output.OnlyIf(ready, r.attr.GRHRequired)}, {"caveat", output.OrNil(p.Caveat)},
		{"sa_capability_mask", output.OnlyIf(r.saInfo != nil, output.Hex(uint64(cpi.CapabilityMask), 16))},
		{"sa_capability_mask2", output.OnlyIf(r.saInfo != nil, output.Hex(uint64(cpi.CapabilityMask2), 27))},
		{"sa_resp_time_value", output.OnlyIf(r.saInfo != nil, cpi.RespTimeValue)},
		{"ignored", output.OnlyIf(r.answers != nil, questionNames(r.answers.ignored()))},
		{"mgid", r.mgid}, {"service_id", output.Hex(r.serviceID, 64)},
		{"passed", r.results[Passed]}, {"warned", r.results[Warned]}, {"failed", r.results[Failed]}, {"skipped", r.results[Skipped]},
		{"seconds", took.Round(100 * time.Millisecond).Seconds()},
	}
	lines := []string{""}
	for _, f := range summary {
		if names, ok := f.Value.([]string); ok {
			f.Value = cmp.Or(strings.Join(names, ", "), "none")
		}
		lines = append(lines, fmt.Sprintf("%-19s  %s", f.Name, output.Text(f.Value)))
	}
	r.Out.Either("selftest", summary, lines...)
}
