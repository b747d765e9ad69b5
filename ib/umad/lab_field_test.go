//go:build linux

package umad_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

func TestLabField02VirtualFunctionReachesTheSAWithoutQP0(t *testing.T) {
	lab.Require(t)
	lab.VirtualFunction(t, 2)
	p := open(t, 2)
	_, err := p.Register(mad.Agent{Class: mad.ClassSMP, ClassVersion: 1})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "no QP0")

	a := attr(t, p)
	require.True(t, a.GRHRequired)
	assert.False(t, attr(t, open(t, 1)).GRHRequired)
	tr := register(t, p, saClient)
	req := classPortInfo(t, p)
	assert.ErrorContains(t, tr.Send(t.Context(), req), "needs a GRH")
	const wellKnownSA = 0x0200000000000002
	req.Addr.GID = mad.MakeGID(a.GIDPrefix, wellKnownSA)
	exchange(t, tr, req)

	perf, err := mad.DialPerf(p, mad.ClientConfig{})
	require.NoError(t, err)
	defer perf.Close()
	target := mad.PerfTarget{LID: lab.LID(t, 1), Port: 1}
	_, err = perf.Counters(patient(t), target)
	require.ErrorContains(t, err, "needs a GRH")
	target.GID = lab.GID(1)
	counters, err := perf.Counters(patient(t), target)
	require.NoError(t, err)
	assert.NotZero(t, counters.PortRcvPkts)
}

func TestLabField03ListingAgreesWithIbstat(t *testing.T) {
	lab.Require(t)
	ports, err := umad.Ports()
	require.NoError(t, err)
	require.Len(t, ports, lab.Nodes())
	for node, p := range ports {
		require.NoError(t, p.Problem)
		assert.Equal(t, lab.Port(node), p.Name())
		assert.FileExists(t, p.EventsPath)
		ibstat := lab.Run(t, "ibstat", p.Device)
		for _, line := range []string{
			"Node GUID: " + p.NodeGUID.String(), "Port GUID: " + p.GUID.String(), "Link layer: " + p.LinkLayer,
			"Physical state: " + p.PhysState, "Base lid: " + strconv.Itoa(int(p.LID)), "SM lid: " + strconv.Itoa(int(p.SMLID)),
		} {
			assert.Contains(t, ibstat, line+"\n")
		}
		assert.Equal(t, mad.PortActive, p.State)
	}
}

func TestLabField04DefaultIsAPortThatOpens(t *testing.T) {
	path := open(t, 0).DevicePath()
	require.NoError(t, os.Rename(path, path+".hidden"))
	t.Cleanup(func() { assert.NoError(t, os.Rename(path+".hidden", path)) })
	p, err := umad.Open("")
	require.NoError(t, err)
	assert.Equal(t, lab.Port(1), p.Name())
	require.NoError(t, p.Close())
	_, err = umad.Open(lab.Port(0))
	assert.ErrorContains(t, err, "pass the device in")
}

func TestLabOrdinaryUserNeedsOnlyTheUmadDevice(t *testing.T) {
	path := open(t, 1).DevicePath()
	asNobody := func() *lab.Process {
		cmd := lab.Self(t, "watch", lab.Port(1))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		cmd.Dir = "/"
		return lab.Start(t, cmd)
	}
	assert.Contains(t, asNobody().Expect("permission denied"), "udev rule")

	require.NoError(t, os.Chmod(path, 0o666))
	t.Cleanup(func() { assert.NoError(t, os.Chmod(path, 0o600)) })
	child := asNobody()
	child.Expect("watching")
	lab.Event(t, 1, "client_reregister")
	child.Expect(mad.EventClientReregister.String())
}

// partition restarts the SM with these partitions.
func partition(t *testing.T, conf string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "partitions.conf")
	require.NoError(t, os.WriteFile(path, []byte(conf), 0o600))
	lab.RestartSM(t, "-P", path)
}

func pkeyIndex(t *testing.T, p mad.Port, key mad.PKey) (index int) {
	t.Helper()
	lab.Await(t, "P_Key "+key.String(), func() bool {
		keys, err := p.PKeys()
		require.NoError(t, err)
		index = slices.Index(keys, key)
		return index >= 0
	})
	return index
}

func TestLabField05LimitedMemberAndSecondPartition(t *testing.T) {
	client, server := open(t, 1), open(t, 2)
	ask, answer := register(t, client, vendorAgent), register(t, server, vendorAgent)
	req := request(vendorAgent, mad.MethodGet, 1, mad.Addr{LID: lab.LID(t, 2), PKey: 0x0042})
	assert.ErrorContains(t, ask.Send(t.Context(), req), "not in partition 0x8042")

	// The default partition comes second in each table.
	partition(t, "Default=0x7fff : ALL=limited, SELF=full ;\nblue=0x42, indx0 : ALL=full ;\n")
	require.NotZero(t, pkeyIndex(t, open(t, 1), 0x7fff))
	pkeyIndex(t, open(t, 2), 0x8042)

	// The ports' own tables are out of date until this miss.
	require.NoError(t, ask.Send(t.Context(), req))
	_, err := server.PKeys()
	require.NoError(t, err)
	assert.Equal(t, mad.PKey(0x8042), recv(t, answer).Addr.PKey)
	reply := exchange(t, register(t, client, saClient), classPortInfo(t, client))
	assert.Equal(t, mad.PKey(0x7fff), reply.Addr.PKey)
}

func TestLabField05TimeOutRevealsAMovedPKey(t *testing.T) {
	p := open(t, 3)
	tr := register(t, p, saClient)
	exchange(t, tr, classPortInfo(t, p))
	before := pkeyIndex(t, p, mad.DefaultPKey)
	// The SM's own port stays out of the partition that takes the old index.
	partition(t, "Default=0x7fff : ALL=full ;\nred=0x43, indx0 : "+lab.GUID(3).String()+"=full ;\n")
	require.Equal(t, before, pkeyIndex(t, open(t, 3), 0x8043))

	replies := make(chan error, 1)
	go func() { replies <- tr.Recv(patient(t), new(mad.Packet)) }()
	sent := 0
	lab.Await(t, "a reply", func() bool {
		req := classPortInfo(t, p)
		req.ReplyWithin = time.Duration(sent+1) * 100 * time.Millisecond
		require.NoError(t, tr.Send(t.Context(), req))
		sent++
		return len(replies) > 0
	})
	require.NoError(t, <-replies)
}

func TestLabField06ReplyLeavesFromTheLIDAddressed(t *testing.T) {
	client, server := open(t, 1), open(t, 2)
	t.Cleanup(func() { lab.Ctl(t, "sm", "restart", "0", "-r") })
	lab.Ctl(t, "sm", "restart", "0", "-l", "2", "-r")
	a := attr(t, server)
	require.EqualValues(t, 2, a.LMC)
	ask, answer := register(t, client, vendorAgent), register(t, server, vendorAgent)
	for bits := range uint8(4) {
		to := mad.Addr{LID: a.LID + mad.LID(bits), PathBits: 3 - bits}
		require.NoError(t, ask.Send(t.Context(), request(vendorAgent, mad.MethodGet, 1, to)))
		got := recv(t, answer)
		assert.Equal(t, attr(t, client).LID+mad.LID(3-bits), got.Addr.LID)
		got.Data[3] = byte(mad.MethodGetResp)
		require.NoError(t, answer.Send(t.Context(), got))
		assert.Equal(t, to.LID, recv(t, ask).Addr.LID)
	}
}

func TestLabField06GRHCrossesTheWire(t *testing.T) {
	ask, answer := register(t, open(t, 1), vendorAgent), register(t, open(t, 2), vendorAgent)
	to := mad.Addr{LID: lab.LID(t, 2), GID: lab.GID(2), HopLimit: 7, TClass: 0x5a, FlowLabel: 0xabcde, SL: 3}
	require.NoError(t, ask.Send(t.Context(), request(vendorAgent, mad.MethodGet, 1, to)))
	got := recv(t, answer)
	assert.Equal(t, mad.Addr{
		LID: lab.LID(t, 1), QPN: 1, SL: 3, PKey: mad.DefaultPKey,
		GID: lab.GID(1), HopLimit: 255, TClass: 0x5a, FlowLabel: 0xabcde, // the kernel gives the hop limit for a reply
	}, got.Addr)
	got.Data[3] = byte(mad.MethodGetResp)
	require.NoError(t, answer.Send(t.Context(), got))
	assert.Equal(t, lab.GID(2), recv(t, ask).Addr.GID)
}

func TestLabSMPReachesAnotherNode(t *testing.T) {
	smp := mad.Agent{Class: mad.ClassSMP, ClassVersion: 1}
	const nodeInfo, offPortGUID = 0x11, 64 + 20
	reply := exchange(t, register(t, open(t, 1), smp), request(smp, mad.MethodGet, nodeInfo, mad.Addr{LID: lab.LID(t, 2)}))
	assert.EqualValues(t, lab.GUID(2), binary.BigEndian.Uint64(reply.Data[offPortGUID:]))
}

func TestLabField19AnNVLinkPortIsPassedOverAndAskedForItsErrorsOnce(t *testing.T) {
	lab.Require(t)
	refusals := lab.ManageNVLink(t, 0)
	for name, want := range map[string]int{"": 1, lab.Device(0): 0} {
		p, err := umad.Open(name)
		require.NoError(t, err)
		assert.Equal(t, lab.Port(want), p.Name())
		require.NoError(t, p.Close())
	}
	ports, err := umad.Ports()
	require.NoError(t, err)
	require.True(t, ports[0].ManagesNVLink)
	for range 3 {
		counts, err := ports[0].Counters()
		require.NoError(t, err)
		assert.NotEqual(t, "-", counts.Get(mad.PortRcvData).String())
		assert.Equal(t, "-", counts.Get(mad.SymbolErrorCounter).String())
	}
	assert.Equal(t, 1, refusals())
}
