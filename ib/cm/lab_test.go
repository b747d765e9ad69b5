//go:build linux

package cm_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/cm"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/snoop"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

const (
	near, far      = 1, 2
	keepAliveClass = 0x31
	labInterval    = 1500 * time.Millisecond
)

func TestMain(m *testing.M) {
	lab.Roles{"far": playFarSide, "look-up": playLookUp}.Play()
	os.Exit(m.Run())
}

func watchAll(k *cm.KeepAlive, peer mad.LID, from, to, n int) ([]*cm.Conn, error) {
	conns := make([]*cm.Conn, n)
	for i := range conns {
		var err error
		conns[i], err = k.Watch(cm.Connection{Peer: mad.Addr{LID: peer}, LocalQPN: uint32(from<<20 + i), RemoteQPN: uint32(to<<20 + i)})
		if err != nil {
			return nil, err
		}
	}
	return conns, nil
}

// playFarSide holds connections to the near node, and drops each one whose number it reads.
func playFarSide(args []string) error {
	var lid, n int
	if _, err := fmt.Sscan(args[0], &lid, &n); err != nil {
		return err
	}
	port, err := umad.Open(lab.Port(far))
	if err != nil {
		return err
	}
	k, err := cm.NewKeepAlive(port, cm.KeepAliveConfig{Interval: labInterval})
	if err != nil {
		return err
	}
	conns, err := watchAll(k, mad.LID(lid), far, near, n)
	if err != nil {
		return err
	}
	fmt.Println("ready, responding:", k.Responding())
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		i, err := strconv.Atoi(input.Text())
		if err != nil {
			return err
		}
		fmt.Println("dropped", conns[i].Close())
	}
	return nil
}

func startFarSide(t *testing.T, connections int) *lab.Process {
	p := lab.Start(t, lab.Self(t, "far", fmt.Sprint(uint16(lab.LID(t, near)), connections)))
	p.Expect("ready, responding: true")
	return p
}

// A meteredPort counts the MADs that its agents send and receive.
type meteredPort struct {
	mad.Port
	mads atomic.Int64
}

type meteredTransport struct {
	mad.Transport
	mads *atomic.Int64
}

func (p *meteredPort) Register(a mad.Agent) (mad.Transport, error) {
	t, err := p.Port.Register(a)
	if err != nil {
		return nil, err
	}
	return meteredTransport{t, &p.mads}, nil
}

func (t meteredTransport) Send(ctx context.Context, p *mad.Packet) error {
	t.mads.Add(1)
	return t.Transport.Send(ctx, p)
}

func (t meteredTransport) Recv(ctx context.Context, p *mad.Packet) error {
	err := t.Transport.Recv(ctx, p)
	if err == nil {
		t.mads.Add(1)
	}
	return err
}

func startOn(t *testing.T, node int, cfg cm.KeepAliveConfig) (*cm.KeepAlive, *meteredPort) {
	port, err := umad.Open(lab.Port(node))
	require.NoError(t, err)
	metered := &meteredPort{Port: port}
	k, err := cm.NewKeepAlive(metered, cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, k.Close())
		assert.NoError(t, port.Close())
	})
	return k, metered
}

func mustWatchAll(t *testing.T, k *cm.KeepAlive, from, to, n int) []*cm.Conn {
	conns, err := watchAll(k, lab.LID(t, to), from, to, n)
	require.NoError(t, err)
	return conns
}

func count(v cm.Verdict, conns []*cm.Conn) (n int) {
	for _, c := range conns {
		if c.Verdict() == v {
			n++
		}
	}
	return n
}

func awaitAll(t *testing.T, want cm.Verdict, conns ...*cm.Conn) {
	t.Helper()
	lab.Await(t, "all to be "+want.String(), func() bool {
		if want != cm.Lost {
			require.Zero(t, count(cm.Lost, conns))
		}
		return count(want, conns) == len(conns)
	})
}

func TestLabAThousandConnectionsThroughDropLinkLossAndRestart(t *testing.T) {
	lab.Require(t)
	peer := startFarSide(t, 1000)
	k, port := startOn(t, near, cm.KeepAliveConfig{Interval: labInterval})
	conns := mustWatchAll(t, k, near, far, 1000)
	awaitAll(t, cm.Alive, conns...)

	// A busy host can delay a reply until its request is repeated, so the two timed steps may try again.
	lab.Await(t, "four intervals that cost 2 MADs each", func() bool {
		before := port.mads.Load()
		time.Sleep(4 * labInterval)
		cost := port.mads.Load() - before
		t.Logf("%d MADs in 4 intervals", cost)
		return cost == 4*2
	})
	dropped := 0
	lab.Await(t, "a drop that is found within two intervals", func() bool {
		start := time.Now()
		peer.Send(strconv.Itoa(dropped))
		awaitAll(t, cm.Lost, conns[dropped])
		dropped++
		t.Logf("found lost after %.2f intervals", float64(time.Since(start))/float64(labInterval))
		return time.Since(start) < 2*labInterval
	})
	live := conns[dropped:]
	awaitAll(t, cm.Alive, live...)

	up := lab.LinkDown(t, far)
	awaitAll(t, cm.Unreachable, live...)
	up()
	awaitAll(t, cm.Alive, live...)

	peer.Kill()
	awaitAll(t, cm.Unknown, live...) // the far kernel answers for itself
	startFarSide(t, 0)
	awaitAll(t, cm.Lost, live...)
}

func TestLabThirtyPercentLossCallsNoLiveConnectionLost(t *testing.T) {
	lab.Require(t)
	lab.SetFaults(t, far, lab.Faults{Class: keepAliveClass, DropTx: 30, DropRx: 30})
	cfg := cm.KeepAliveConfig{Interval: 300 * time.Millisecond}
	a, port := startOn(t, near, cfg)
	b, _ := startOn(t, far, cfg)
	conns := append(mustWatchAll(t, a, near, far, 1000), mustWatchAll(t, b, far, near, 1000)...)
	awaitAll(t, cm.Alive, conns...)
	listed := port.mads.Load()
	lab.Await(t, "100 more MADs", func() bool { return port.mads.Load() > listed+100 })
	awaitAll(t, cm.Alive, conns...)
}

func TestLabASecondProcessTakesOverAndKeepsItsConnections(t *testing.T) {
	lab.Require(t)
	first := startFarSide(t, 0)
	cfg := cm.KeepAliveConfig{Interval: 500 * time.Millisecond}
	a, port := startOn(t, near, cfg)
	second, _ := startOn(t, far, cfg)
	nearEnds, farEnds := mustWatchAll(t, a, near, far, 2), mustWatchAll(t, second, far, near, 2)
	awaitAll(t, cm.Alive, append(nearEnds, farEnds...)...)
	require.False(t, second.Responding())

	first.Kill()
	lab.Await(t, "the takeover", second.Responding)
	before := port.mads.Load()
	lab.Await(t, "several exchanges", func() bool { return port.mads.Load() > before+12 })
	awaitAll(t, cm.Alive, append(nearEnds, farEnds...)...)
}

// A probeCounter counts the DREQs that the kernel really sent.
type probeCounter struct {
	cm.Snooper
	dreqs atomic.Int64
}

func (p *probeCounter) ReadCM(ctx context.Context, m *cm.Snooped) error {
	if err := p.Snooper.ReadCM(ctx, m); err != nil {
		return err
	}
	if message, err := cm.Parse(m.Data); err == nil && m.Sent && message.Attr() == cm.AttrDREQ {
		p.dreqs.Add(1)
	}
	return nil
}

func TestLabDREQProbeSparesALiveConnectionAndFindsALostOne(t *testing.T) {
	lab.Require(t)
	snooper, err := snoop.OpenCM(t.Context(), lab.Port(near))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, snooper.Close()) })
	probes := &probeCounter{Snooper: snooper}
	k, _ := startOn(t, near, cm.KeepAliveConfig{Interval: 100 * time.Millisecond, Snooper: probes})

	// The near node is the active side of one connection and the passive side of the other.
	connect := func(client, server int, qpn uint32) map[int]*lab.Process {
		number := func(node int) string { return fmt.Sprint(qpn + uint32(node)) }
		program := lab.Program(t, "cmpeer")
		listener := lab.Start(t, exec.CommandContext(t.Context(), program, number(server), lab.GID(server).String()))
		listener.Expect("listening")
		caller := lab.Start(t, exec.CommandContext(t.Context(), program, number(client), lab.GID(client).String(), lab.GID(server).String()))
		listener.Expect("ESTABLISHED")
		return map[int]*lab.Process{client: caller, server: listener}
	}
	var conns []*cm.Conn
	for _, qpn := range []uint32{0x100, 0x200} {
		c, err := k.Watch(cm.Connection{
			Peer: mad.Addr{LID: lab.LID(t, far)}, LocalQPN: qpn + near, RemoteQPN: qpn + far, Probe: cm.DREQProbe,
		})
		require.NoError(t, err)
		conns = append(conns, c)
	}
	ends := []map[int]*lab.Process{connect(near, far, 0x100), connect(far, near, 0x200)}
	awaitAll(t, cm.Alive, conns...)
	before := probes.dreqs.Load()
	lab.Await(t, "100 probes of each", func() bool { return probes.dreqs.Load() >= before+2*100 })

	lab.SetFaults(t, near, lab.Faults{Class: mad.ClassCM, Attr: cm.AttrDREQ, DropRx: 100})
	for i, end := range ends {
		awaitAll(t, cm.Alive, conns[i:]...)
		end[far].Send("disconnect")
		require.NoError(t, end[far].Wait())
		require.NotContains(t, end[far].Output(), "DISCONNECTED", "it survived the probes")
		awaitAll(t, cm.Lost, conns[i])
		require.NotContains(t, end[near].Output(), "DISCONNECTED", "the kernel here never heard of the end")
	}
}

// playLookUp gives up root, and asks the table of a port about a pair of QPs.
func playLookUp(args []string) error {
	const nobody = 65534
	var local, remote uint32
	if _, err := fmt.Sscan(args[1], &local, &remote); err != nil {
		return err
	}
	if err := syscall.Setuid(nobody); err != nil {
		return err
	}
	table, err := cm.OpenKernelTable(args[0])
	if err != nil {
		return err
	}
	defer table.Close()
	connected, err := table.Connected(context.Background(), local, remote)
	fmt.Printf("user %d: connected=%t\n", os.Geteuid(), connected)
	return err
}

func TestLabKernelTableMatchesTheRDMATool(t *testing.T) {
	lab.Require(t)
	lab.Run(t, "modprobe", "-a", "dummy", "rdma_rxe")
	lab.Run(t, "ip", "link", "add", "soft0", "type", "dummy")
	t.Cleanup(func() { lab.Run(t, "ip", "link", "delete", "soft0") })
	lab.Run(t, "ip", "address", "add", "192.0.2.200/32", "dev", "soft0")
	lab.Run(t, "ip", "link", "set", "soft0", "up")
	lab.Run(t, "rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "soft0")
	lab.Await(t, "the address's GID", func() bool {
		_, err := os.ReadFile("/sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1")
		return err == nil
	})
	owner := lab.Start(t, exec.CommandContext(t.Context(), lab.Program(t, "qps"), "rxe0"))
	owner.Expect("ready")

	table, err := cm.OpenKernelTable("rxe0:1")
	require.NoError(t, err)
	defer table.Close()
	connected := func(local, remote uint32) bool {
		yes, err := table.Connected(t.Context(), local, remote)
		require.NoError(t, err)
		return yes
	}
	var listed []struct {
		LQPN, RQPN  uint32
		Type, State string
	}
	require.NoError(t, json.Unmarshal([]byte(lab.Run(t, "rdma", "-j", "resource", "show", "qp", "link", "rxe0")), &listed))
	seen := map[string]int{}
	for _, qp := range listed {
		seen[qp.Type+" "+qp.State]++
		for _, other := range listed {
			want := qp.RQPN == other.LQPN && (qp.State == "RTR" || qp.State == "RTS")
			assert.Equal(t, want, connected(qp.LQPN, other.LQPN), "%+v to %d", qp, other.LQPN)
		}
	}
	for _, state := range []string{"RESET", "INIT", "RTR", "RTS", "ERR"} {
		assert.Equal(t, []int{2, 2}, []int{seen["RC "+state], seen["UC "+state]}, state)
	}

	// A KeepAlive answers from it. The lab's own adapters have no connected QPs, so these stand in.
	cfg := cm.KeepAliveConfig{Interval: 500 * time.Millisecond}
	k, _ := startOn(t, near, cfg)
	cfg.Table = table
	startOn(t, far, cfg)
	var conns []*cm.Conn
	for _, qp := range listed {
		if qp.State == "RTS" && qp.RQPN != 0 {
			c, err := k.Watch(cm.Connection{Peer: mad.Addr{LID: lab.LID(t, far)}, LocalQPN: qp.RQPN, RemoteQPN: qp.LQPN})
			require.NoError(t, err)
			conns = append(conns, c)
		}
	}
	require.Len(t, conns, 4)
	pair := conns[0].Connection()
	lab.Start(t, lab.Self(t, "look-up", "rxe0:1", fmt.Sprint(pair.RemoteQPN, pair.LocalQPN))).Expect("user 65534: connected=true")
	awaitAll(t, cm.Alive, conns...)
	owner.Kill()
	awaitAll(t, cm.Lost, conns...)
}
