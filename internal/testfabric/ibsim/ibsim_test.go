//go:build linux

package ibsim_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric/ibsim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

var reportAgent = mad.Agent{Class: mad.ClassSA, ClassVersion: sa.ClassVersion, Methods: []mad.Method{mad.MethodReport}}

func requireSimulator(t *testing.T) {
	t.Helper()
	if os.Getenv("SIMFABRIC") == "" {
		t.Skip("needs ibsim and OpenSM; run: .ci/checks/ibsim")
	}
}

func open(t *testing.T, node string) *ibsim.Port {
	t.Helper()
	requireSimulator(t)
	p, err := ibsim.Open(ibsim.Config{Node: node})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func dial(t *testing.T, p mad.Port) *sa.Client {
	t.Helper()
	c, err := sa.Dial(p, sa.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func attr(t *testing.T, p mad.Port) mad.PortAttr {
	t.Helper()
	a, err := p.Attr()
	require.NoError(t, err)
	return a
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = t.TempDir() // ibsim's preload library writes there
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func hostGID(i int) mad.GID { return mad.MakeGID(0xfe80<<48, mad.GUID(0x0002c90300a00001+16*i)) }

func TestOpenSaysWhenNoSimulatorListens(t *testing.T) {
	_, err := ibsim.Open(ibsim.Config{Socket: fmt.Sprint("madrigal-absent-", os.Getpid())})
	require.ErrorContains(t, err, "no ibsim listens as")
	require.NotContains(t, err.Error(), "\x00")
}

func TestPortDescribesItsNode(t *testing.T) {
	p := open(t, "h3")
	a := attr(t, p)
	assert.Equal(t, hostGID(3), a.GID())
	assert.Equal(t, mad.PortActive, a.State)
	assert.Equal(t, attr(t, open(t, "h0")).LID, a.SMLID)
	pkeys, err := p.PKeys()
	require.NoError(t, err)
	assert.Equal(t, mad.DefaultPKey, pkeys[0])
	_, err = p.Watch()
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = ibsim.Open(ibsim.Config{Node: "nobody"})
	require.ErrorContains(t, err, "no such node")
}

func TestCloseGivesTheSlotsBack(t *testing.T) {
	for range 30 {
		p := open(t, "h1")
		agent, err := p.Register(reportAgent)
		require.NoError(t, err)
		require.NoError(t, p.Close())
		require.ErrorIs(t, agent.Recv(t.Context(), new(mad.Packet)), mad.ErrClosed)
		_, err = p.Attr()
		require.ErrorIs(t, err, mad.ErrClosed)
	}
}

func TestReportsReachTheOneListenerOnANode(t *testing.T) {
	p, rival := open(t, "h1"), open(t, "h1")
	reports, err := p.Register(reportAgent)
	require.NoError(t, err)
	for _, port := range []mad.Port{p, rival} {
		_, err = port.Register(reportAgent)
		require.ErrorIs(t, err, mad.ErrMethodInUse)
	}

	ctx, c := within(t, patience), dial(t, p)
	info := sa.InformInfo{LIDRangeBegin: 0xffff, IsGeneric: true, Subscribe: true, Type: 0xffff, TrapNumber: 66, QPN: 1, ProducerType: 0xffffff}
	require.NoError(t, c.Set(ctx, &info))
	rec := sa.MCMemberRecord{MGID: mad.MustParseGID("ff12:1234::42"), PortGID: hostGID(1), JoinState: sa.FullMember, QKey: 1, PKey: mad.DefaultPKey}
	require.NoError(t, c.Set(ctx, &rec, &rec.TClass, &rec.SL, &rec.FlowLabel))
	require.Contains(t, run(t, "ibsim-run", "saquery", "--smkey", "1", "--mgid", "ff12:1234::42", "MCMR"), hostGID(1).String())

	var packet mad.Packet
	var notice sa.Notice
	require.NoError(t, reports.Recv(ctx, &packet))
	require.NoError(t, notice.Decode(packet.Data[sa.DataOffset:]))
	subject, _ := notice.SubjectGID()
	assert.Equal(t, rec.MGID, subject)
	assert.Equal(t, attr(t, p).SMLID, packet.Addr.LID)
	packet.Data[3] = byte(mad.MethodReportResp)
	require.NoError(t, reports.Send(ctx, &packet))

	info.Subscribe = false
	require.NoError(t, c.Set(ctx, &info))
	require.NoError(t, c.Delete(ctx, &sa.MCMemberRecord{MGID: rec.MGID, PortGID: rec.PortGID, JoinState: sa.FullMember}))
	require.NoError(t, reports.Close())
	_, err = rival.Register(reportAgent)
	require.NoError(t, err)
}

func TestCutTableIsAnErrorAndAShortOneIsWhole(t *testing.T) {
	p := open(t, "h1")
	c := dial(t, p)
	count := func(filter sa.NodeRecord) (n int, err error) {
		for _, err = range sa.GetTable(within(t, patience), c, &filter) {
			if err == nil {
				n++
			}
		}
		return n, err
	}
	n, err := count(sa.NodeRecord{})
	require.ErrorIs(t, err, sa.ErrTruncated)
	require.Zero(t, n)
	for want, name := range []string{"nobody", "h2"} {
		n, err = count(sa.NodeRecord{NodeDescription: name})
		require.NoError(t, err)
		require.Equal(t, want, n)
	}
}

func TestPathToEveryHost(t *testing.T) {
	cache := sa.NewPathCache(dial(t, open(t, "h1")), sa.PathCacheConfig{})
	defer cache.Close()
	hosts, err := strconv.Atoi(os.Getenv("SIMFABRIC_HOSTS"))
	require.NoError(t, err)
	const workers = 64
	lids := make([]mad.LID, hosts)
	var all sync.WaitGroup
	for w := range workers {
		all.Go(func() {
			for i := w; i < hosts; i += workers {
				path, err := cache.ByGID(t.Context(), hostGID(i), mad.DefaultPKey)
				assert.NoError(t, err)
				lids[i] = path.DLID
			}
		})
	}
	all.Wait()
	distinct := map[mad.LID]bool{}
	for _, lid := range lids {
		distinct[lid] = true
	}
	require.Len(t, distinct, hosts)
	require.Equal(t, attr(t, open(t, fmt.Sprint("h", hosts-1))).LID, lids[hosts-1])
}

func classPortInfoGet(t *testing.T, to mad.LID, tid int) *mad.Packet {
	packet := &mad.Packet{Addr: mad.Addr{LID: to}, Data: make([]byte, mad.HeaderSize), ReplyWithin: patience}
	h := mad.Header{BaseVersion: 1, Class: mad.ClassSA, ClassVersion: 2, Method: mad.MethodGet, TID: uint64(tid), Attr: mad.AttrClassPortInfo}
	assert.NoError(t, h.Encode(packet.Data))
	return packet
}

func TestFloodDoesNotDeadlockTheSimulator(t *testing.T) {
	const requests = 4000
	p := open(t, "h1")
	agent, err := p.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: 2})
	require.NoError(t, err)
	ctx, sm := within(t, patience), attr(t, p).SMLID
	for tid := range requests {
		require.NoError(t, agent.Send(ctx, classPortInfoGet(t, sm, tid)))
	}
	for range requests {
		require.NoError(t, agent.Recv(ctx, new(mad.Packet)))
	}
}

func TestSendWaitsForRoom(t *testing.T) {
	p, mute := open(t, "h1"), open(t, "h2")
	server, err := mute.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: 2, Methods: []mad.Method{mad.MethodGet}})
	require.NoError(t, err)
	agent, err := p.Register(mad.Agent{Class: mad.ClassSA, ClassVersion: 2})
	require.NoError(t, err)
	ctx, to := within(t, patience/2), attr(t, mute).LID

	const unusedLID = 0xbfff
	for tid := range 2 * ibsim.MaxInFlight {
		require.NoError(t, agent.Send(ctx, classPortInfoGet(t, unusedLID, 1000+tid)), "what cannot be delivered holds no room")
	}
	for tid := range ibsim.MaxInFlight {
		require.NoError(t, agent.Send(ctx, classPortInfoGet(t, to, tid)))
	}
	extra := classPortInfoGet(t, to, ibsim.MaxInFlight)
	require.ErrorIs(t, agent.Send(within(t, 200*time.Millisecond), extra), context.DeadlineExceeded)

	var packet mad.Packet
	require.NoError(t, server.Recv(ctx, &packet))
	packet.Data[3] = byte(mad.MethodGetResp)
	require.NoError(t, server.Send(ctx, &packet))
	require.NoError(t, agent.Send(ctx, extra))
}

func TestAttrFollowsTheSM(t *testing.T) {
	p := open(t, "h1")
	c, simfabric := dial(t, p), os.Getenv("SIMFABRIC")
	require.NoError(t, c.Get(within(t, patience), new(mad.ClassPortInfo)))
	run(t, simfabric, "sm-stop", "KILL")
	run(t, simfabric, "sm-start", "h5")
	require.Equal(t, attr(t, open(t, "h5")).LID, attr(t, p).SMLID)
	var sm sa.SMInfoRecord
	require.NoError(t, c.Get(within(t, patience), &sm))
	require.Equal(t, hostGID(5).GUID(), sm.SMInfo.GUID)
	run(t, simfabric, "sm-stop")
	run(t, simfabric, "sm-start")
}

func TestPortIsGoneWhenItsSimulatorEnds(t *testing.T) {
	requireSimulator(t)
	own := exec.Command(os.Getenv("SIMFABRIC"), "-n", "2", "sh", "-c", `echo "$SIMFABRIC_DIR"; cat`)
	stdin, err := own.StdinPipe()
	require.NoError(t, err)
	defer stdin.Close()
	stdout, err := own.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, own.Start())
	dir, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	p, err := ibsim.Open(ibsim.Config{Socket: filepath.Base(strings.TrimSpace(dir)), Node: "h1"})
	require.NoError(t, err)
	reports, err := p.Register(reportAgent)
	require.NoError(t, err)

	require.NoError(t, errors.Join(stdin.Close(), own.Wait()))
	_, err = p.Attr()
	require.ErrorIs(t, err, mad.ErrPortGone)
	require.ErrorIs(t, reports.Recv(within(t, patience), new(mad.Packet)), mad.ErrPortGone)
	require.NoError(t, p.Close())
}
