package testfabric_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A conformanceCase runs unchanged against the simulated SA and against OpenSM, on four nodes with the SM on node 0.
type conformanceCase struct {
	name string
	run  func(*testing.T, subnet)
}

var conformance = slices.Concat(generalCases, multicastCases, serviceCases, reportCases, pathCases, lifeCases, topologyCases, queueCases)

// A subnet is what the two have in common. Each method returns once its change is complete, but for linkDown.
type subnet interface {
	port(t *testing.T, node int) mad.Port
	restartSM(t *testing.T, silent bool)
	killSM(t *testing.T)
	pauseSM(t *testing.T) (resume func())
	linkDown(t *testing.T, node int) (up func())
	// partition makes nodes 2 and 3 limited members of the default partition, and puts nodes 1 and 2 in 0x8123.
	partition(t *testing.T)
	// useLMC2 comes before any port is opened.
	useLMC2(t *testing.T)
	failOver(t *testing.T, to int)
	// slowWrites starts a new SM that serves so many Sets and Deletes a second.
	slowWrites(t *testing.T, perSecond int)
}

// labMLIDs is what the lab's switch can forward.
const labMLIDs = 1024

func TestSimulatedSAConforms(t *testing.T) {
	for _, c := range conformance {
		t.Run(c.name, func(t *testing.T) {
			simulate(t, testfabric.Config{MLIDs: labMLIDs}, func(t *testing.T, f *testfabric.Fabric) { c.run(t, &simulated{f}) })
		})
	}
}

func TestLabOpenSMConforms(t *testing.T) {
	lab.Require(t)
	for _, c := range conformance {
		t.Run(c.name, func(t *testing.T) {
			t.Cleanup(func() { lab.Ctl(t, "sm", "restart") })
			c.run(t, openSM{})
		})
	}
}

type simulated struct{ *testfabric.Fabric }

func (s *simulated) port(_ *testing.T, node int) mad.Port { return s.Port(node) }

func (s *simulated) killSM(*testing.T) { s.StopSM() }

func (s *simulated) restartSM(_ *testing.T, silent bool) {
	if silent {
		s.RestartSM(testfabric.Silent)
	} else {
		s.RestartSM()
	}
}

func (s *simulated) pauseSM(*testing.T) func() {
	s.PauseSM()
	return s.ResumeSM
}

func (s *simulated) linkDown(_ *testing.T, node int) func() {
	s.SetLink(node, false)
	return func() {
		s.SetLink(node, true)
		time.Sleep(testfabric.ActivationTime)
		synctest.Wait()
	}
}

func (s *simulated) partition(*testing.T) {
	s.SetPKeys(1, 0xffff, 0x8123)
	s.SetPKeys(2, 0x7fff, 0x8123)
	s.SetPKeys(3, 0x7fff)
}

func (s *simulated) useLMC2(t *testing.T) {
	s.Fabric = testfabric.New(testfabric.Config{LMC: 2})
	t.Cleanup(func() { require.NoError(t, s.Close()) })
}

func (s *simulated) failOver(_ *testing.T, to int) { s.StartSM(to) }

func (s *simulated) slowWrites(_ *testing.T, perSecond int) {
	const openSMsLimit = 10 * time.Second
	s.SetSACapacity(10000, openSMsLimit)
	s.SetSAWriteCapacity(perSecond)
	s.RestartSM()
}

type openSM struct{}

func (openSM) slowWrites(t *testing.T, perSecond int) { lab.SlowSM(t, perSecond) }

func (openSM) useLMC2(t *testing.T) { lab.RestartSM(t, "-l", "2", "-r") }

func (openSM) failOver(t *testing.T, to int) {
	lab.KillSM(t)
	t.Cleanup(func() { lab.Ctl(t, "sm", "kill", strconv.Itoa(to)) })
	lab.Ctl(t, "sm", "start", strconv.Itoa(to))
}

func (openSM) port(t *testing.T, node int) mad.Port {
	port, err := umad.Open(lab.Port(node))
	require.NoError(t, err)
	return port
}

func (openSM) killSM(t *testing.T) { lab.KillSM(t) }

func (openSM) restartSM(t *testing.T, silent bool) {
	lab.RestartSM(t, lab.SMOptions(t, "no_clients_rereg "+strings.ToUpper(strconv.FormatBool(silent)))...)
}

func (openSM) pauseSM(t *testing.T) func() { return lab.PauseSM(t) }

func (openSM) linkDown(t *testing.T, node int) func() { return lab.LinkDown(t, node) }

func (openSM) partition(t *testing.T) {
	file := filepath.Join(t.TempDir(), "partitions.conf")
	conf := fmt.Sprintf("Default=0x7fff, ipoib : ALL=limited, ALL_SWITCHES=full, SELF=full, %#[1]x=full ;\n"+
		"Other=0x123 : %#[1]x=full, %#[2]x=full ;\n", uint64(lab.GUID(1)), uint64(lab.GUID(2)))
	require.NoError(t, os.WriteFile(file, []byte(conf), 0o600))
	lab.Ctl(t, "sm", "restart", "0", "-P", file)
}

func on(t *testing.T, s subnet, node int) *peer { return newPeer(t, s.port(t, node)) }

// eventually polls on the test's goroutine.
func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !cond(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "still waiting until "+what)
	}
}

const get, set, del = mad.MethodGet, mad.MethodSet, mad.MethodDelete

var generalCases = []conformanceCase{
	{"ClassPortInfo", func(t *testing.T, s subnet) {
		require.Equal(t, mad.ClassPortInfo{
			BaseVersion: 1, ClassVersion: 2, CapabilityMask: 0x2602, CapabilityMask2: 0xb5e8, RespTimeValue: 16,
			RedirectQP: 1, RedirectQKey: mad.GSIQKey, TrapQKey: mad.GSIQKey,
		}, expect(on(t, s, 1), 0, get, 0, mad.ClassPortInfo{}))
	}},
	{"ReplyHeaders", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		p.smKey = testfabric.SMKey
		rec, info := p.service(1), inform(66)
		m := p.call(set, 0x7, &rec)
		assert.Equal(t, mad.MethodGetResp, m.Method)
		assert.Equal(t, sa.Header{AttributeOffset: 22, ComponentMask: 0x7}, m.sa)
		assert.Equal(t, mad.Addr{LID: p.sa.LID, QPN: 1, PKey: mad.DefaultPKey}, m.from)
		assert.Len(t, m.data, mad.Size)
		assert.NotZero(t, m.TID>>32, "the kernel's half")
		assert.Equal(t, mad.MethodDeleteResp, p.call(del, 0x7, &rec).Method)
		assert.EqualValues(t, 4, p.call(set, 0, &info).sa.AttributeOffset)

		m = p.call(del, 0x47, &rec)
		assert.Equal(t, sa.StatusNoRecords, m.Status)
		assert.Equal(t, sa.Header{ComponentMask: 0x47}, m.sa)
		assert.Equal(t, rec, expect(p, sa.StatusNoRecords, del, 0x47, rec), "an error echoes the request")
	}},
	{"TableHeaders", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		empty := p.call(mad.MethodGetTable, 0, new(sa.ServiceRecord))
		assert.Zero(t, empty.Status)
		assert.Len(t, empty.data, sa.DataOffset)
		assert.Equal(t, sa.Header{RMPPVersion: 1, RMPPType: 1, RMPPFlags: 7, RMPPData1: 1, RMPPData2: 20}, empty.sa)
		nodes := p.call(mad.MethodGetTable, 0, new(sa.NodeRecord))
		assert.Len(t, nodes.data, sa.DataOffset+5*112)
		assert.Equal(t, sa.Header{RMPPVersion: 1, RMPPType: 1, RMPPFlags: 3, RMPPData1: 1, RMPPData2: 620, AttributeOffset: 14}, nodes.sa)
	}},
	{"SomeRequestsGetNoAnswer", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		require.NoError(t, p.agent.Send(t.Context(), p.packet(get, 0x7777, 0, new(sa.NodeRecord))))
		p.send(0x22, 0, new(sa.NodeRecord))
		p.send(get, 0, new(sa.Notice))
		p.send(set, 0, new(mad.ClassPortInfo))
		p.send(set, 0, new(sa.NodeRecord))
		p.smKey = 99
		p.send(get, 0, new(mad.ClassPortInfo))
		p.smKey = 0
		expect(p, 0, get, 0, mad.ClassPortInfo{})
		require.Nil(t, receive(t, p.agent, silence))
	}},
	{"KernelRefusesUnclaimedGetAndSet", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		p.sa.LID = on(t, s, 2).lid
		p.send(del, 0x7, new(sa.ServiceRecord))
		p.send(mad.MethodGetTable, 0, new(sa.ServiceRecord))
		expect(p, mad.StatusUnsupportedAttr, get, 0, sa.ServiceRecord{})
		expect(p, mad.StatusUnsupportedAttr, set, 0, sa.ServiceRecord{})
		require.Nil(t, receive(t, p.agent, silence))
	}},
	{"MethodHasOneOwner", func(t *testing.T, s subnet) {
		first, second := on(t, s, 1).port, on(t, s, 1).port
		register := func(p mad.Port, class mad.Class, oui uint32, m mad.Method) (mad.Transport, error) {
			return p.Register(mad.Agent{Class: class, ClassVersion: 2, OUI: oui, Methods: []mad.Method{m}})
		}
		owner, err := register(first, 0x30, 0x123456, get)
		require.NoError(t, err)
		_, err = register(second, 0x30, 0x123456, get)
		require.ErrorIs(t, err, mad.ErrMethodInUse)
		_, err = register(second, 0x30, 0x123457, get)
		require.NoError(t, err, "another OUI")
		require.NoError(t, owner.Close())
		_, err = register(second, 0x30, 0x123456, get)
		require.NoError(t, err)

		home := on(t, s, 0).port
		_, err = register(home, mad.ClassSA, 0, get)
		require.ErrorIs(t, err, mad.ErrMethodInUse)
		_, err = register(home, mad.ClassSA, 0, mad.MethodReport)
		require.NoError(t, err)
	}},
	{"ReplyComesOnceAndOnlyInTime", func(t *testing.T, s subnet) {
		client, server := on(t, s, 1), newPeer(t, s.port(t, 2), get)
		client.sa.LID = server.lid
		ask := func(within time.Duration) *mad.Packet {
			request := client.packet(get, sa.AttrNodeRecord, 0, new(sa.NodeRecord))
			request.ReplyWithin = within
			require.NoError(t, client.agent.Send(t.Context(), request))
			m := receive(t, server.agent, patience)
			require.NotNil(t, m)
			m.data[3] = byte(mad.MethodGetResp)
			return &mad.Packet{Addr: m.from, Data: m.data}
		}
		unasked, late, timely := ask(0), ask(50*time.Millisecond), ask(patience)
		time.Sleep(silence)
		for _, reply := range []*mad.Packet{unasked, late, timely, timely} {
			require.NoError(t, server.agent.Send(t.Context(), reply))
		}
		m := receive(t, client.agent, patience)
		require.NotNil(t, m)
		require.EqualValues(t, client.tid, uint32(m.TID))
		require.Nil(t, receive(t, client.agent, silence))
	}},
}

// nextEvent returns 0 if none comes in time.
func nextEvent(t *testing.T, w mad.Watcher, within time.Duration) mad.Event {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), within)
	defer cancel()
	e, err := w.Next(ctx)
	if !errors.Is(err, context.DeadlineExceeded) {
		require.NoError(t, err)
	}
	return e
}

func (p *peer) watch() mad.Watcher {
	w, err := p.port.Watch()
	require.NoError(p.t, err)
	return w
}

var lifeCases = []conformanceCase{
	{"RestartForgetsEverything", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		events := p.watch()
		p.register()
		require.Equal(t, allRecords, p.probe())
		s.restartSM(t, false)
		require.Equal(t, mad.EventClientReregister, nextEvent(t, events, patience))
		require.Zero(t, p.probe())
		expect(p, sa.StatusInsufficientComponents, set, joinMask, p.member(mgid(1), sa.FullMember))
		require.Len(t, table(p, 0, sa.MCMemberRecord{}), 1, "the broadcast group")
	}},
	{"SilentRestartRaisesNoEvent", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		events := p.watch()
		p.register()
		s.restartSM(t, true)
		require.Zero(t, p.probe())
		require.Zero(t, nextEvent(t, events, silence))
	}},
	{"FailoverMovesTheSA", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		events := p.watch()
		p.register()
		s.failOver(t, 2)
		require.Equal(t, mad.EventSMChange, nextEvent(t, events, patience))
		require.Equal(t, mad.EventClientReregister, nextEvent(t, events, patience))
		expect(p, mad.StatusUnsupportedAttr, get, 0, mad.ClassPortInfo{})
		moved := on(t, s, 1)
		require.Equal(t, on(t, s, 2).lid, moved.sa.LID)
		require.Zero(t, moved.probe())
	}},
	{"DeadSMAnswersGetButNotDelete", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		s.killSM(t)
		p.send(del, 0x7, new(sa.ServiceRecord))
		expect(p, mad.StatusUnsupportedAttr, get, 0, mad.ClassPortInfo{})
		require.Nil(t, receive(t, p.agent, silence))
	}},
	{"PausedSMCarriesOutStaleRequests", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		resume := s.pauseSM(t)
		rec := p.service(1)
		request := p.packet(set, rec.Attr(), 0x7, &rec)
		request.ReplyWithin = 50 * time.Millisecond
		require.NoError(t, p.agent.Send(t.Context(), request))
		require.Nil(t, receive(t, p.agent, silence))
		resume()
		eventually(t, "the service is there", func() bool { return p.probe() == testfabric.ServiceRecords })
	}},
	{"LinkFlapDropsOnlyMemberships", func(t *testing.T, s subnet) {
		p, other := on(t, s, 1), on(t, s, 2)
		events := p.watch()
		p.register()
		up := s.linkDown(t, 1)
		eventually(t, "the SM notices", func() bool { return len(table(other, 0x1, sa.MCMemberRecord{MGID: mgid(1)})) == 0 })
		expect(other, sa.StatusNoRecords, get, 0xc, sa.PathRecord{SGID: other.gid, DGID: p.gid})
		expect(other, 0, get, 0x3, p.service(1))
		up()
		for _, want := range []mad.Event{mad.EventPortError, mad.EventClientReregister, mad.EventPortActive} {
			require.Equal(t, want, nextEvent(t, events, patience))
		}
		require.Equal(t, testfabric.ServiceRecords|testfabric.SubscriptionRecords, p.probe())
	}},
}

var topologyCases = []conformanceCase{
	{"NodeRecords", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		expect(p, sa.StatusTooManyRecords, get, 0, sa.NodeRecord{})
		expect(p, sa.StatusNoRecords, get, 0x1, sa.NodeRecord{LID: 999})
		self := expect(p, 0, get, 0x1, sa.NodeRecord{LID: p.lid})
		assert.Equal(t, p.gid.GUID(), self.NodeInfo.PortGUID)
		for _, mask := range []uint64{1 << 7, 1 << 8, 1 << 14} { // node GUID, port GUID, description
			assert.Equal(t, self, expect(p, 0, get, mask, self))
		}
		assert.Len(t, table(p, 1<<4, self), 4, "adapters")
	}},
	{"PortLinkSwitchAndSMRecords", func(t *testing.T, s subnet) {
		p := on(t, s, 1)
		port := expect(p, 0, get, 0x1, sa.PortInfoRecord{EndportLID: p.lid})
		assert.Equal(t, []any{uint8(1), p.lid, p.sa.LID, mad.PortActive, testfabric.DefaultPrefix},
			[]any{port.PortNum, port.PortInfo.LID, port.PortInfo.MasterSMLID, port.PortInfo.PortState, port.PortInfo.GIDPrefix})
		assert.Len(t, table(p, 0, sa.LinkRecord{}), 8)
		out := expect(p, 0, get, 0x1, sa.LinkRecord{FromLID: p.lid})
		back := expect(p, 0, get, 0x8, sa.LinkRecord{ToLID: p.lid})
		assert.Equal(t, sa.LinkRecord{FromLID: out.ToLID, FromPort: out.ToPort, ToPort: 1, ToLID: p.lid}, back)
		assert.Equal(t, out.ToLID, expect(p, 0, get, 0, sa.SwitchInfoRecord{}).LID)
		sm := expect(p, 0, get, 0, sa.SMInfoRecord{})
		assert.Equal(t, []any{p.sa.LID, on(t, s, 0).gid.GUID(), uint8(3)}, []any{sm.LID, sm.SMInfo.GUID, sm.SMInfo.SMState})
		assert.Equal(t, p.gid.GUID(), expect(p, 0, get, 0x3, sa.GUIDInfoRecord{LID: p.lid}).GUIDs[0])
	}},
	{"PKeyTablesNeedTheSMKey", func(t *testing.T, s subnet) {
		s.partition(t)
		p := on(t, s, 2)
		expect(p, sa.StatusInvalid, get, 0x3, sa.PKeyTableRecord{LID: p.lid})
		p.smKey = testfabric.SMKey
		assert.Equal(t, [32]mad.PKey{0x7fff, 0x8123}, expect(p, 0, get, 0x3, sa.PKeyTableRecord{LID: p.lid}).PKeys)
		assert.Len(t, table(p, 0, sa.NodeRecord{}), 4, "all but the other limited member")
	}},
}
