//go:build verbs && linux && cgo

package verbs_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/verbs"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestLabStories(t *testing.T) {
	lab.Require(t)
	for name, story := range stories {
		t.Run(name, func(t *testing.T) { story(t, labSubnet(t)) })
	}
}

func TestLabUdcastGetsTenThousandDatagrams(t *testing.T) {
	publisher, m := listen(t, labClient(t, 1), testGroup, verbs.Config{})
	witness, _ := listen(t, labClient(t, 2), testGroup, verbs.Config{})
	labSettle(t, publisher, witness)
	require.NoError(t, witness.Close())
	receiver := lab.Start(t, udcast(t, "recv", 2, m.State().GroupInfo))
	receiver.Expect("ready")

	// UD has no flow control, so each round stays within udcast's 1,024 buffers.
	const round = 1000
	for first := 0; first < 10_000; first += round {
		require.Equal(t, round, must(publisher.WriteBatch(numbered(first, round)))(t))
		total := 0
		lab.Await(t, "udcast to count the round", func() bool {
			var received, lost int
			receiver.Send("mark round")
			must(fmt.Sscanf(receiver.Expect("round:"), "round: received %d, lost %d", &received, &lost))(t)
			require.Zero(t, lost)
			total += received
			return total == round
		})
	}
	assert.Zero(t, publisher.Stats().SendErrors)
}

func TestLabTenThousandDatagramsComeFromUdcast(t *testing.T) {
	// The guest has one processor, so a sender that goes flat out needs a deep queue.
	subscriber, m := listen(t, labClient(t, 2), testGroup, verbs.Config{Queue: 16384})
	witness, _ := listen(t, labClient(t, 1), testGroup, verbs.Config{})
	labSettle(t, witness, subscriber)
	require.NoError(t, witness.Close())
	publisher := lab.Start(t, udcast(t, "send", 1, m.State().GroupInfo, "10000", "0"))
	assert.Equal(t, numbered(0, 10_000), readMany(t, subscriber, 10_000))
	require.NoError(t, publisher.Wait())
	assert.Zero(t, subscriber.Stats().Dropped)
}

func TestLabAConnFollowsANewQKey(t *testing.T) {
	anyKeys := ib.Group{MGID: testGroup.MGID, Create: &ib.GroupParams{}}
	witness, first := listen(t, labClient(t, 1), anyKeys, verbs.Config{})
	subscriber, second := listen(t, labClient(t, 2), anyKeys, verbs.Config{})
	lab.SetFaults(t, 2, lab.Faults{FailSend: 100})
	must(subscriber.Write(nil))(t) // its queue pair is in SQE when the Q_Key changes
	lab.SetFaults(t, 2, lab.Faults{})
	t.Cleanup(func() { lab.RestartSM(t) })
	restartSMWith(t, "Default=0x7fff,ipoib:\nmgid="+anyKeys.MGID.String()+",Q_Key=0x99\nALL=full;\n")
	lab.Await(t, "the new Q_Key", func() bool { return first.State().QKey == 0x99 && second.State().QKey == 0x99 })
	labSettle(t, witness, subscriber)
	require.NoError(t, udcast(t, "send", 1, first.State().GroupInfo, "3", "0").Run())
	assert.Equal(t, numbered(0, 3), readMany(t, subscriber, 3))
}

func TestLabADatagramAllocatesNothing(t *testing.T) {
	a, b := labSubnet(t).pair(t, verbs.Config{})
	buf, batch := make([]byte, 100), make([]verbs.Message, 1)
	group, datagrams := a.RemoteAddr(), [][]byte{buf}
	var failure error
	note := func(_ int, err error) {
		if err != nil {
			failure = err
		}
	}
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		note(a.Write(buf))
		note(b.Read(buf))
		note(a.WriteBatch(datagrams))
		note(b.ReadBatch(batch))
		note(a.WriteTo(buf, group))
		n, from, err := b.ReadFrom(buf)
		note(n, err)
		note(b.WriteTo(buf, from))
		note(a.Read(buf))
	}))
	require.NoError(t, failure)
}

func TestLabAFailedSendIsCountedAndTheNextOneLeaves(t *testing.T) {
	a, b := labSubnet(t).pair(t, verbs.Config{})
	for round := range 2 {
		lab.SetFaults(t, 1, lab.Faults{FailSendNext: 1})
		must(a.WriteBatch(numbered(0, 3)))(t)
		must(a.WriteBatch(numbered(3, 1)))(t)
		assert.Equal(t, numbered(3, 1), readMany(t, b, 1))
		assert.EqualValues(t, 3*(round+1), a.Stats().SendErrors, "the adapter flushes the rest of the batch")
	}
}

func TestLabAStoppedProcessCountsAnOverrun(t *testing.T) {
	subscriber, m := listen(t, labClient(t, 2), testGroup, verbs.Config{Queue: 128})
	witness, _ := listen(t, labClient(t, 1), testGroup, verbs.Config{})
	labSettle(t, witness, subscriber)
	require.Zero(t, subscriber.Stats().Overruns)
	script := `kill -STOP $PPID; "$@"; kill -CONT $PPID`
	lab.Run(t, "sh", append([]string{"-c", script, "sh"}, udcast(t, "send", 1, m.State().GroupInfo, "1000", "0").Args...)...)
	lab.Await(t, "the overrun", func() bool { return subscriber.Stats().Overruns > 0 })
}

func TestLabRepliesReachMorePeersThanThereAreAddressHandles(t *testing.T) {
	a, b := labSubnet(t).pair(t, verbs.Config{})
	peer := b.LocalAddr().(verbs.Addr)
	for n := range uint32(1100) {
		must(a.WriteTo(nil, verbs.Addr{GID: peer.GID, LID: peer.LID, QPN: 0x10000 + n}))(t)
	}
	must(a.WriteTo(numbered(1, 1)[0], peer))(t)
	must(a.WriteBatch(numbered(2, 1)))(t)
	assert.Equal(t, numbered(1, 2), readMany(t, b, 2))
	assert.Zero(t, a.Stats().SendErrors)
}

// holdings is what the process has of the kernel.
type holdings struct {
	Descriptors []string
	Mappings    int
	Pinned      string
}

func readHoldings(t *testing.T) (h holdings) {
	for _, fd := range must(os.ReadDir("/proc/self/fd"))(t) {
		// Sockets are the client's. While there is no IPoIB interface, it opens one now and then to look again.
		if target, err := os.Readlink("/proc/self/fd/" + fd.Name()); err == nil && !strings.HasPrefix(target, "socket:") {
			h.Descriptors = append(h.Descriptors, target)
		}
	}
	slices.Sort(h.Descriptors)
	h.Mappings = strings.Count(string(must(os.ReadFile("/proc/self/maps"))(t)), "/dev/infiniband/")
	_, rest, found := strings.Cut(string(must(os.ReadFile("/proc/self/status"))(t)), "VmPin:")
	require.True(t, found)
	h.Pinned = strings.Fields(rest)[0]
	return h
}

func TestLabCloseFreesEverything(t *testing.T) {
	client := labClient(t, 1)
	m := must(client.Join(t.Context(), testGroup))(t)
	before := readHoldings(t)
	for range 3 {
		conn := must(verbs.Listen(t.Context(), m, verbs.Config{}))(t)
		transport := must(verbs.OpenTransport(client.Port(), verbs.TransportConfig{}))(t)
		must(conn.Write(nil))(t)
		require.NotEqual(t, before.Pinned, readHoldings(t).Pinned)
		require.NoError(t, conn.Close())
		require.NoError(t, transport.Close())
	}
	assert.Equal(t, before, readHoldings(t))
}

func TestLabUnpluggingEndsAConnAndListenWorksAgain(t *testing.T) {
	for _, removalWaits := range []int{0, 1} { // as with mlx5, and as with hfi1
		t.Run(fmt.Sprint("removal_waits=", removalWaits), func(t *testing.T) {
			lab.Require(t)
			lab.SetKnob(t, 3, "removal_waits", removalWaits)
			peer, _ := listen(t, labClient(t, 1), testGroup, verbs.Config{})
			conn, m := listen(t, labClient(t, 3), testGroup, verbs.Config{})
			labSettle(t, peer, conn)
			plug := lab.Unplug(t, 3)
			_, err := conn.Read(nil)
			assert.ErrorIs(t, err, ib.ErrPortGone)
			_, err = conn.Write(nil)
			assert.ErrorIs(t, err, ib.ErrPortGone)
			require.NoError(t, conn.Close())

			plug()
			lab.Await(t, "the membership", func() bool { return m.State().Status == ib.Restored })
			conn = must(verbs.Listen(t.Context(), m, verbs.Config{}))(t)
			defer conn.Close()
			labSettle(t, peer, conn)
		})
	}
}
