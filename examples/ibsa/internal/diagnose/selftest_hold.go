package diagnose

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/agent"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// The tests of selftest that register something, and the steps that undo it.

var (
	noAgent = skip("it needs the SA and the agent")
	noGroup = skip("it needs the group")
)

func (r *trial) joinAgent(ctx context.Context) verdict {
	if r.saInfo == nil {
		return noSA
	}
	client, err := r.Client(ctx)
	if err != nil {
		return failure(err)
	}
	v, err := agent.Look(ctx, client)
	if err != nil {
		_ = client.Shutdown(ctx) // it holds nothing
		return failure(err)
	}
	r.shared, r.agent = client, &v
	if v.Ours {
		return pass("this process runs it")
	}
	return r.agentAnswers(ctx)
}

func (r *trial) subscribe(ctx context.Context) verdict {
	if r.shared == nil {
		return noAgent
	}
	var err error
	r.subscription, err = r.shared.RegisterInform(ctx, ib.Inform{Trap: sa.TrapGroupCreated, Subject: r.mgid})
	if err != nil {
		return failure(err)
	}
	return pass("the SA took one to trap %d", sa.TrapGroupCreated)
}

func (r *trial) joinGroup(ctx context.Context) verdict {
	if r.shared == nil {
		return noAgent
	}
	var err error
	r.membership, err = r.shared.Join(ctx, ib.Group{MGID: r.mgid, Create: &ib.GroupParams{QKey: uint32(r.serviceID) >> 1}})
	if err != nil {
		return failure(err)
	}
	return pass("the SA made %v, with MLID %v", r.mgid, r.membership.State().MLID)
}

func (r *trial) report(ctx context.Context) verdict {
	if r.subscription == nil || r.membership == nil {
		return skip("it needs the subscription and the group")
	}
	for event, err := range r.subscription.Events(ctx) {
		if err == nil && !event.Gap {
			return pass("the SA told of the new group")
		}
	}
	return verdict{Failed, "the SA did not tell of the new group", cmp.Or(r.info.Caveat, "look in the subnet manager's log for Reports that failed")}
}

func (r *trial) offerService(ctx context.Context) verdict {
	if r.shared == nil {
		return noAgent
	}
	var err error
	r.service, err = r.shared.RegisterService(ctx, ib.Service{ID: r.serviceID, Name: "madrigal-selftest", Lease: selftestLease})
	if err != nil {
		return failure(err)
	}
	return pass("the SA took %#016x", r.serviceID)
}

// probeTest looks for one of the registrations in each way that the SA serves, as the agent does to see that it is kept.
func probeTest(name string, attr mad.AttrID) test {
	return test{name, func(r *trial, ctx context.Context) verdict {
		held := map[mad.AttrID]bool{
			sa.AttrMCMemberRecord: r.membership != nil, sa.AttrServiceRecord: r.service != nil, sa.AttrInformInfoRecord: r.subscription != nil,
		}
		if !held[attr] || r.answers == nil {
			return skip("it needs the registration, and to know which requests are served")
		}
		var methods []string
		for _, q := range r.served(attr) {
			records, err := q.ask(ctx, r.opened, 0)
			if err != nil {
				return failure(fmt.Errorf("%v: %w", q.question, mad.Cause(err)))
			}
			if records == 0 {
				return verdict{Failed, fmt.Sprintf("%v does not find it", q.question), "the agent would take it for lost; please report this"}
			}
			methods = append(methods, q.method.String())
		}
		if len(methods) == 0 {
			return verdict{Warned, "the SA serves neither Get nor GetTable", "nothing: the agent registers again instead"}
		}
		return pass("found by %s", strings.Join(methods, " and by "))
	}}
}

// StartChild runs this program again. The child's output is a pipe, so it releases all if this process dies.
// kill returns once the child has ended.
func StartChild(args []string) (output io.Reader, kill func(), _ error) {
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(program, args...)
	output, err = cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	return output, sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended by itself
		_ = cmd.Wait()
	}), nil
}

func (r *trial) share(ctx context.Context) verdict {
	if r.membership == nil {
		return noGroup
	}
	output, kill, err := r.StartChild([]string{
		"join", "--json", "--create", "--port=" + r.Port, "--run-dir=" + cmp.Or(r.RunDir, ib.DefaultRunDir), r.mgid.String(),
	})
	if err != nil {
		return failure(fmt.Errorf("start a child process: %w", err))
	}
	stop := context.AfterFunc(ctx, kill)
	line, _ := bufio.NewReader(output).ReadString('\n')
	if !stop() || !strings.Contains(line, `"status":"held"`) {
		kill()
		return failure(fmt.Errorf("a child process could not join the group: %s", cmp.Or(strings.TrimSpace(line), "it said nothing in time")))
	}
	r.killChild = kill
	err = r.shared.Leave(ctx, r.membership)
	if err == nil {
		err = r.expectGroup(ctx, true)
	}
	if err != nil {
		return failure(err)
	}
	return pass("the port stays in the group when this process leaves and a child holds it%s", r.byWhoseWord(sa.AttrMCMemberRecord))
}

func (r *trial) cleanUpAfterChild(ctx context.Context) verdict {
	if r.killChild == nil {
		return skip("it needs the child process")
	}
	r.killChild()
	start := time.Now()
	if err := eventually(ctx, func() error { return r.expectGroup(ctx, false) }); err != nil {
		return failure(fmt.Errorf("after the child was killed: %w", err))
	}
	return pass("the port left the group %v after the child was killed%s", time.Since(start).Round(time.Millisecond), r.byWhoseWord(sa.AttrMCMemberRecord))
}

// eventually returns nil once check does, or else its last error from before ctx ended.
func eventually(ctx context.Context, check func() error) error {
	err := check()
	for err != nil && tool.Pause(ctx, agent.GCPoll) {
		if next := check(); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	return err
}

// expectGroup asks the agent and, where it tells, the SA.
func (r *trial) expectGroup(ctx context.Context, member bool) error {
	status, err := r.shared.AgentStatus(ctx)
	if err != nil {
		return err
	}
	if listed := slices.ContainsFunc(status.Entries, r.isOurGroup); listed != member {
		return fmt.Errorf("the agent %s the group", hasOrLacks(listed))
	}
	records, known, err := r.recordsAtSA(ctx, sa.AttrMCMemberRecord)
	if err == nil && known && (records > 0) != member {
		err = fmt.Errorf("the SA %s the membership", hasOrLacks(records > 0))
	}
	return err
}

func (r *trial) isOurGroup(e ib.Entry) bool { return e.Group != nil && e.Group.MGID == r.mgid }

func hasOrLacks(has bool) string {
	if has {
		return "still has"
	}
	return "no longer has"
}

func (r *trial) recordsAtSA(ctx context.Context, attr mad.AttrID) (records int, known bool, err error) {
	served := r.served(attr)
	if len(served) == 0 {
		return 0, false, nil
	}
	records, err = served[len(served)-1].ask(ctx, r.opened, 0)
	return records, true, err
}

func (r *trial) byWhoseWord(attr mad.AttrID) string {
	if len(r.served(attr)) == 0 {
		return " (by the agent's word, since the SA does not tell)"
	}
	return ""
}

func (r *trial) releaseAll(ctx context.Context) verdict {
	if r.killChild != nil {
		r.killChild()
	}
	if r.shared == nil {
		return skip("nothing was registered")
	}
	v, err := agent.Look(ctx, r.shared) // which has the agent release what the child held, while there still is an agent
	r.agent = &v
	if err := errors.Join(err, r.shared.Shutdown(ctx)); err != nil {
		return verdict{Failed, mad.Cause(err).Error(), "run ibsa gc once the SA answers"}
	}
	return pass("everything was released")
}

func (r *trial) nothingLeft(ctx context.Context) verdict {
	if r.shared == nil || r.answers == nil {
		return skip("nothing was registered, or the SA cannot be asked")
	}
	allowed := map[mad.AttrID]int{sa.AttrMCMemberRecord: 0, sa.AttrServiceRecord: 0}
	if len(r.agent.Clients) == 1 { // another process may have subscribed meanwhile
		allowed[sa.AttrInformInfoRecord] = r.subscriptionsBefore
	}
	var checked []string
	for _, kind := range []struct {
		name string
		attr mad.AttrID
	}{{"group", sa.AttrMCMemberRecord}, {"service", sa.AttrServiceRecord}, {"subscription", sa.AttrInformInfoRecord}} {
		most, ok := allowed[kind.attr]
		if !ok || len(r.served(kind.attr)) == 0 {
			continue
		}
		err := eventually(ctx, func() error {
			records, _, err := r.recordsAtSA(ctx, kind.attr)
			if err == nil && records > most {
				err = errors.New("the SA still has it")
			}
			return err
		})
		if err != nil {
			return verdict{Failed, fmt.Sprintf("the %s: %v", kind.name, mad.Cause(err)), "run ibsa gc once the SA answers"}
		}
		checked = append(checked, kind.name)
	}
	if len(checked) == 0 {
		return skip("the SA does not tell")
	}
	return pass("the SA no longer has the %s", strings.Join(checked, ", the "))
}
