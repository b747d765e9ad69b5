//go:build linux

package kernelholders

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// newPerftestScene has a group with the Q_Key that ib_send_bw demands.
func newPerftestScene(t *testing.T) *scene {
	scenes++
	return sceneWith(t, mad.GID{0xff, 0x12, 0x7a, 0x11, 0xff, 0xff, 15: scenes}, ib.GroupParams{QKey: 0x11111111})
}

func (s *scene) ibsa(args ...string) *exec.Cmd {
	return exec.Command(lab.Program(s.t, "ibsa"), append(args, "--port", lab.Port(node), "--run-dir", s.dir)...)
}

func (s *scene) adopter() *lab.Process {
	p := lab.Start(s.t, besideIPoIB(s.ibsa("agent", "--adopt")))
	p.Expect("earlier joins are unknown")
	return p
}

func (s *scene) status(args ...string) string {
	cmd := s.ibsa(append([]string{"status"}, args...)...)
	return lab.Run(s.t, cmd.Path, cmd.Args[1:]...)
}

// awaitAdopted waits until ibsa status shows exactly these processes.
func (s *scene) awaitAdopted(pids ...int) {
	s.t.Helper()
	lab.Await(s.t, fmt.Sprint("the adoption of ", pids), func() bool {
		status, shown := s.status("--json"), 0
		for _, pid := range pids {
			shown += strings.Count(status, fmt.Sprintf(`"mgid":"%v","join_state":"FullMember","status":"held","pid":%d,`, s.mgid, pid))
		}
		return shown == len(pids) && strings.Contains(status, fmt.Sprintf(`"adoptions":%d,"gaps":"0","skipped":"0",`, len(pids)))
	})
}

func pidOf(p *lab.Process) int { return p.Cmd.Process.Pid }

// umadjoin starts a program on libibumad, after the words of wrapper.
func (s *scene) umadjoin(qkey uint32, wrapper ...string) *lab.Process {
	args := append(wrapper, lab.Program(s.t, "umadjoin"), lab.Device(node), s.mgid.String(), fmt.Sprint(qkey))
	return lab.Start(s.t, exec.Command(args[0], args[1:]...))
}

func (s *scene) outsider(wrapper ...string) *lab.Process {
	p := s.umadjoin(s.group.State().QKey, wrapper...)
	p.Expect("joined")
	return p
}

// sendBW starts an ib_send_bw that receives the group on our port, and leaves and exits after so many datagrams.
// It joins only once a client has met it. That sends the first five from a third node, and waits for the end.
func (s *scene) sendBW(tcpPort, datagrams int) *lab.Process {
	start := func(node, datagrams int, server ...string) *lab.Process {
		mgid := strings.ReplaceAll(strings.Trim(fmt.Sprint([16]byte(s.mgid)), "[]"), " ", ":")
		line := fmt.Sprintf("-oL ib_send_bw -c UD --mcg -M %s -d %s -p %d -n %d -s 8 -e -F", mgid, lab.Device(node), tcpPort, datagrams)
		return lab.Start(s.t, exec.Command("stdbuf", append(strings.Fields(line), server...)...))
	}
	server := start(node, datagrams)
	lab.Await(s.t, "ib_send_bw to listen", func() bool { return lab.Run(s.t, "ss", "-Hltn", fmt.Sprint("sport = ", tcpPort)) != "" })
	start(standbyNode, 5, "127.0.0.1").Expect(" 8          5 ") // its result
	server.Expect("#bytes")
	return server
}

// twoReceivers returns while the sender is stopped, so that neither can finish early.
func (s *scene) twoReceivers() (leaver, stayer *lab.Process) {
	s.sender.Signal(syscall.SIGSTOP)
	stayer = s.sendBW(18500+2*int(scenes), 400)
	leaver = s.sendBW(18501+2*int(scenes), 50)
	s.receiver.Kill() // it has taken the clients' datagrams for numbered ones
	s.receiver = s.udcast("recv", node)
	return leaver, stayer
}

// longestGap lets 40 more datagrams come, and returns the longest time since the last count in which some went missing.
func (s *scene) longestGap() (longest time.Duration) {
	s.t.Helper()
	_, _, longest = s.tally() // what has come so far may be from before the gap
	received := 0
	lab.Await(s.t, "datagrams", func() bool {
		more, _, gap := s.tally()
		received, longest = received+more, max(longest, gap)
		return received >= 40
	})
	return longest
}

func (s *scene) awaitSender() {
	s.t.Helper()
	lab.Await(s.t, "the sender's membership", func() bool { return lab.JoinState(s.t, senderNode, s.mgid) != 0 && s.group.State().Status.Active() })
}

// This shows that the other tests can fail: without the flag, each event has the opposite outcome.
func TestLabAdoptionLeftOut(t *testing.T) {
	s := newPerftestScene(t)
	lab.Start(t, s.ibsa("agent")).Expect("watching for other programs' deletes")
	leaver, stayer := s.twoReceivers()
	s.sender.Signal(syscall.SIGCONT)
	require.NoError(t, leaver.Wait())
	s.awaitOut()
	stayer.Kill() // or it would go on counting, and leave in the middle of a later step

	cutOff := s.outsider()
	s.awaitFlow()
	s.holder().join().exit()
	s.awaitOut()
	cutOff.Kill()

	s.outsider().Kill()
	s.awaitFlow()
	s.longestGap()
	require.EqualValues(t, ib.FullMember, lab.JoinState(t, node, s.mgid))

	s.outsider()
	lab.RestartSM(t)
	s.awaitSender()
	s.awaitOut()
}

func TestLabAdoptionMendsTheLeaveOfAnotherProgram(t *testing.T) {
	s := newPerftestScene(t)
	s.adopter()
	leaver, stayer := s.twoReceivers()
	s.awaitAdopted(pidOf(leaver), pidOf(stayer))
	t.Log("\n" + s.status())
	s.sender.Signal(syscall.SIGCONT)
	require.NoError(t, leaver.Wait())
	gap := s.longestGap()
	t.Logf("when one ib_send_bw left, the longest gap with a loss was %v", gap)
	assert.Less(t, gap, repairBound())
	require.NoError(t, stayer.Wait(), "it ends once it has all its datagrams")
	s.awaitOut()
	s.awaitAdopted()
}

func TestLabAdoptionCountsRestoresAndCleansUp(t *testing.T) {
	s := newScene(t)
	s.adopter()
	before := s.group.State().GroupInfo
	wrapper := s.outsider("unshare", "--pid", "--fork", "--kill-child")
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pidOf(wrapper)))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(children)))
	require.NoError(t, err)
	s.awaitAdopted(pid)
	s.awaitFlow()

	s.losesNothing("a Go program joined and left", func() {
		h := s.holder().join()
		h.leave()
		h.exit()
	})

	// Neither a refused join, nor the kernel's, nor that of an agent in another process is adopted.
	s.umadjoin(before.QKey + 1).Expect("refused")
	kernels := s.rdmajoin()
	unshared, err := ib.Open(t.Context(), ib.WithPort(lab.Port(node)), ib.WithoutSharing())
	require.NoError(t, err)
	_, err = unshared.Join(t.Context(), ib.Group{Create: &ib.GroupParams{}})
	require.NoError(t, err)
	last := s.outsider()
	s.awaitAdopted(pid, pidOf(last))
	require.NoError(t, unshared.Close())
	terminate(t, kernels)
	s.lostSince()
	terminate(t, last)
	t.Logf("when a second program left, the longest gap with a loss was %v", s.longestGap())

	lab.RestartSM(t)
	s.awaitJoinState(ib.FullMember)
	s.awaitSender()
	t.Logf("when the SM restarted, the longest gap with a loss was %v", s.longestGap())
	require.Equal(t, before, s.group.State().GroupInfo)

	// The datagrams are 10 ms apart, so their number tells how long the port stayed.
	s.count()
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	late := 0
	lab.Await(t, "the datagrams to stop", func() bool {
		time.Sleep(200 * time.Millisecond)
		more, _ := s.count()
		late += more
		return more == 0
	})
	t.Logf("%d datagrams came after the last program was killed", late)
	assert.Less(t, time.Duration(late)*10*time.Millisecond, max(time.Second, repairBound()))
	s.awaitOut()
}

// The group is one for which the agent would otherwise take a reference in the kernel.
func TestLabAdoptionEndsWithoutCuttingOffTheProgram(t *testing.T) {
	s := newScene(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		adopter, program := s.adopter(), s.outsider()
		s.awaitAdopted(pidOf(program))
		s.awaitFlow()
		s.losesNothing(fmt.Sprint("the adopter was ", signal), func() {
			h := s.holder().join()
			adopter.Signal(signal)
			require.Equal(t, signal == syscall.SIGTERM, adopter.Wait() == nil)
			h.leave()
			h.exit()
			require.NotContains(t, s.status(), "adopted")
		})
		terminate(t, program)
		s.awaitOut()
	}

	inContainer := s.ibsa("agent", "--adopt")
	said, err := exec.Command("unshare", append([]string{"--pid", "--fork"}, inContainer.Args...)...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(said), "hostPID")
}
