//go:build linux

package kernelholders

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// The holders share the port of one node. Another node sends.
const node, senderNode, standbyNode = 1, 2, 3

func TestMain(m *testing.M) {
	lab.Roles{"holder": holderRole}.Play()
	os.Exit(m.Run())
}

// A scene is one group, to which another node sends 100 datagrams a second, and a queue pair on our node that counts them.
// Only the holders under test make the port a member.
type scene struct {
	t    *testing.T
	dir  string
	mgid mad.GID
	// group is the sender's membership.
	group            *ib.Membership
	sender, receiver *lab.Process
	marks            int
}

var scenes byte

// newScene has an rdma_cm group of its own.
func newScene(t *testing.T) *scene {
	scenes++
	return sceneOf(t, mad.GID{0xff, 0x12, 0x40, 0x01, 0xff, 0xff, 15: scenes})
}

// newIPScene has the IPoIB group of an IP address of its own.
func newIPScene(t *testing.T) (_ *scene, address string) {
	scenes++
	return sceneOf(t, mad.GID{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 14: 1, 15: scenes}), fmt.Sprintf("224.0.1.%d", scenes)
}

// sceneOf states none of the group's parameters, so each join of the kernel's shows that it got the right ones.
func sceneOf(t *testing.T, mgid mad.GID) *scene { return sceneWith(t, mgid, ib.GroupParams{}) }

func sceneWith(t *testing.T, mgid mad.GID, params ib.GroupParams) *scene {
	s := &scene{t: t, dir: runDir(t), mgid: mgid}
	var err error
	s.group, err = open(t, senderNode, runDir(t)).Join(t.Context(), ib.Group{MGID: mgid, Create: &params})
	require.NoError(t, err)
	s.receiver, s.sender = s.udcast("recv", node), s.udcast("send", senderNode)
	return s
}

// resume waits until an upset is over, and datagrams flow again on whatever MLID the group has now.
func (s *scene) resume() {
	s.t.Helper()
	lab.Await(s.t, "both ports to be members", func() bool { return len(lab.Members(s.t, s.mgid)) == 2 && s.group.State().Status.Active() })
	for _, p := range []*lab.Process{s.sender, s.receiver} {
		p.Send(fmt.Sprint("mlid ", int(s.group.State().MLID)))
	}
	s.lostSince()
}

func (s *scene) smLID() mad.LID {
	text, err := os.ReadFile("/sys/class/infiniband/" + lab.Device(node) + "/ports/1/sm_lid")
	require.NoError(s.t, err)
	lid, err := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 16)
	require.NoError(s.t, err)
	return mad.LID(lid)
}

func runDir(t *testing.T) string {
	lab.Require(t)
	dir, err := os.MkdirTemp("/run", "madrigal-")
	require.NoError(t, err)
	return dir
}

// open makes a client in this process, which sees no IPoIB interface.
func open(t *testing.T, node int, dir string) *ib.Client {
	c, err := ib.Open(t.Context(), ib.WithPort(lab.Port(node)), ib.WithRunDir(dir), ib.WithProbeInterval(0))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func (s *scene) udcast(role string, node int) *lab.Process {
	g := s.group.State()
	p := lab.Start(s.t, exec.Command(lab.Program(s.t, "udcast"), role, lab.Device(node), s.mgid.String(), strconv.Itoa(int(g.MLID)), fmt.Sprint(g.QKey)))
	p.Expect("ready")
	return p
}

// count returns what has come, and what has gone missing, since the last count.
func (s *scene) count() (received, lost int) {
	received, lost, _ = s.tally()
	return received, lost
}

// tally is count, with the longest time between two datagrams that had a loss between them.
func (s *scene) tally() (received, lost int, gap time.Duration) {
	s.marks++
	s.receiver.Send(fmt.Sprint("mark ", s.marks))
	line := s.receiver.Expect(fmt.Sprint(s.marks, ": received"))
	var millis int
	_, err := fmt.Sscanf(line, "%d: received %d, lost %d, longest gap %d ms", new(int), &received, &lost, &millis)
	require.NoError(s.t, err)
	return received, lost, time.Duration(millis) * time.Millisecond
}

// lostSince waits for 40 more datagrams, which outlasts any Delete that is on its way, and returns how many went missing.
func (s *scene) lostSince() (lost int) {
	s.t.Helper()
	_, lost = s.count()
	received := 0
	lab.Await(s.t, "datagrams", func() bool {
		more, missing := s.count()
		received, lost = received+more, lost+missing
		return received >= 40
	})
	return lost
}

// losesNothing does something while datagrams flow.
func (s *scene) losesNothing(what string, do func()) {
	s.t.Helper()
	do()
	require.Zero(s.t, s.lostSince(), "datagrams lost when %s", what)
}

func (s *scene) awaitFlow() {
	s.t.Helper()
	s.count()
	lab.Await(s.t, "the first datagram", func() bool {
		received, _ := s.count()
		return received > 0
	})
}

func (s *scene) awaitJoinState(want ib.JoinState) {
	s.t.Helper()
	lab.Await(s.t, fmt.Sprint("JoinState ", uint8(want)), func() bool { return lab.JoinState(s.t, node, s.mgid) == uint8(want) })
}

// awaitOut demands that the port has left, and that its datagrams stop with that.
func (s *scene) awaitOut() {
	s.t.Helper()
	s.awaitJoinState(0)
	lab.Await(s.t, "the datagrams to stop", func() bool {
		time.Sleep(100 * time.Millisecond)
		received, _ := s.count()
		return received == 0
	})
}

// besideIPoIB runs a command in the network namespace that has the node's interface.
func besideIPoIB(cmd *exec.Cmd) *exec.Cmd {
	wrapped := exec.Command("nsenter", append([]string{fmt.Sprint("--net=/run/netns/node", node), cmd.Path}, cmd.Args[1:]...)...)
	wrapped.Env = cmd.Env
	return wrapped
}

func (s *scene) rdmajoin(flags ...string) *lab.Process {
	args := append(flags, fmt.Sprint("192.0.2.", node+1), "gid:"+s.mgid.String())
	p := lab.Start(s.t, besideIPoIB(exec.Command(lab.Program(s.t, "rdmajoin"), args...)))
	p.Expect("rdmajoin: joined")
	return p
}

func terminate(t *testing.T, p *lab.Process) {
	p.Signal(syscall.SIGTERM)
	require.NoError(t, p.Wait())
}

func ip(t *testing.T, line string) {
	lab.Run(t, "ip", append([]string{"-n", fmt.Sprint("node", node)}, strings.Fields(line)...)...)
}

// A holder is a process with a client, which does as it is told.
type holder struct {
	*lab.Process
	scene *scene
}

func (s *scene) start(cmd *exec.Cmd) holder {
	h := holder{lab.Start(s.t, cmd), s}
	h.Expect("open")
	return h
}

// holder takes the names of holderOptions.
func (s *scene) holder(options ...string) holder {
	return s.start(besideIPoIB(lab.Self(s.t, "holder", append([]string{s.dir}, options...)...)))
}

// holderElsewhere is in a network namespace without IPoIB.
func (s *scene) holderElsewhere() holder { return s.start(lab.Self(s.t, "holder", s.dir)) }

func (h holder) ask(line string) string {
	h.scene.t.Helper()
	h.Send(line)
	_, answer, _ := strings.Cut(h.Expect("answer: "), "answer: ")
	return answer
}

func (h holder) do(line string) {
	h.scene.t.Helper()
	require.Equal(h.scene.t, "ok", h.ask(line))
}

func (h holder) joinAs(state ib.JoinState) holder {
	h.scene.t.Helper()
	h.do(fmt.Sprint("join ", h.scene.mgid, " ", uint8(state)))
	return h
}

func (h holder) join() holder { return h.joinAs(ib.FullMember) }
func (h holder) leave()       { h.do("leave") }

func (h holder) stop() (resume func()) {
	h.Signal(syscall.SIGSTOP)
	return func() { h.Signal(syscall.SIGCONT) }
}

func (h holder) exit() {
	require.NoError(h.scene.t, h.Stdin.Close())
	require.NoError(h.scene.t, h.Wait())
}

func (h holder) awaitProtection(want string) {
	h.scene.t.Helper()
	lab.Await(h.scene.t, "the protection to be: "+want, func() bool { return strings.Contains(h.ask("protection"), want) })
}

const protected = "protected"

var holderOptions = map[string]ib.Option{"ownership": ib.WithOwnership(), "no references": ib.WithoutKernelReferences()}

func holderRole(args []string) error {
	ctx, opts := context.Background(), []ib.Option{ib.WithPort(lab.Port(node)), ib.WithRunDir(args[0]), ib.WithProbeInterval(0)}
	for _, name := range args[1:] {
		opts = append(opts, holderOptions[name])
	}
	c, err := ib.Open(ctx, opts...)
	if err != nil {
		return err
	}
	fmt.Println("open")
	var held []*ib.Membership
	for verb := ""; ; {
		if _, err := fmt.Scan(&verb); err != nil {
			return c.Close()
		}
		answer, err := "ok", error(nil)
		switch verb {
		case "join":
			var mgid string
			var state uint8
			_, _ = fmt.Scan(&mgid, &state)
			var m *ib.Membership
			m, err = c.Join(ctx, ib.Group{MGID: ib.MustParseGID(mgid), State: ib.JoinState(state)})
			held = append(held, m)
		case "create":
			mgid := ib.MustParseGID("ff12:4001:ffff::1:0")
			_, _ = fmt.Scan(&mgid[15])
			_, err = c.Join(ctx, ib.Group{MGID: mgid, Create: &ib.GroupParams{}})
		case "leave":
			err, held = held[len(held)-1].Close(), held[:len(held)-1]
		case "setuid":
			err = syscall.Setuid(65534)
		case "protection":
			answer, err = protectionOf(ctx, c)
		}
		if err != nil {
			answer = err.Error()
		}
		fmt.Println("answer:", answer)
	}
}

func protectionOf(ctx context.Context, c *ib.Client) (string, error) {
	status, err := c.AgentStatus(ctx)
	switch {
	case err != nil || len(status.Entries) == 0:
		return "nothing", err
	case status.Entries[0].Protected && status.Entries[0].Status.Active():
		return protected, nil
	}
	return status.Entries[0].Unprotected, nil
}
