package testfabric_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/ib/umad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A sender has one agent, and puts bare Gets to a live LID or a dead one.
type sender struct {
	t     *testing.T
	class mad.Class
	agent mad.Transport
	live  mad.LID
	tid   uint64
}

func newSender(t *testing.T, port mad.Port, class mad.Class) *sender {
	attr, err := port.Attr()
	require.NoError(t, err)
	s := &sender{t: t, class: class, live: attr.SMLID}
	s.agent, err = port.Register(mad.Agent{Class: class, ClassVersion: s.version()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.agent.Close()) })
	return s
}

func (s *sender) version() uint8 {
	if s.class == mad.ClassSA || s.class == mad.ClassCM {
		return 2
	}
	return 1
}

func (s *sender) get(to mad.LID, within time.Duration) {
	s.tid++
	h := mad.Header{BaseVersion: 1, Class: s.class, ClassVersion: s.version(), Method: get, TID: s.tid, Attr: mad.AttrClassPortInfo}
	if s.class == mad.ClassSMP {
		h.Attr = mad.AttrNodeInfo
	}
	p := &mad.Packet{Addr: mad.Addr{LID: to}, Data: make([]byte, mad.Size), ReplyWithin: within}
	require.NoError(s.t, errors.Join(h.Encode(p.Data), s.agent.Send(s.t.Context(), p)))
}

func (s *sender) lose(n int, within time.Duration) {
	for range n {
		s.get(999, within)
	}
}

func (s *sender) isAnswered(within time.Duration) bool {
	s.get(s.live, patience)
	return receive(s.t, s.agent, within) != nil
}

// checkFlowControl runs unchanged against the imitation and against Linux 7.2.
func checkFlowControl(t *testing.T, run func(name string, test func(*testing.T, mad.Port))) {
	t.Helper()
	for class, places := range map[mad.Class]int{mad.ClassSA: 16, mad.ClassCM: 128, mad.ClassSMP: 128} {
		run(fmt.Sprintf("%v has %d places for each agent", class, places), func(t *testing.T, port mad.Port) {
			s := newSender(t, port, class)
			s.lose(places-1, time.Hour)
			require.True(t, s.isAnswered(patience))
			require.True(t, s.isAnswered(patience), "a reply frees its place")
			s.lose(1, 0)
			require.True(t, s.isAnswered(patience), "a MAD that expects no reply takes none")
			s.lose(1, time.Hour)
			require.False(t, s.isAnswered(silence))
			require.True(t, newSender(t, port, class).isAnswered(patience))
		})
	}
	run("other classes have no limit", func(t *testing.T, port mad.Port) {
		s := newSender(t, port, mad.ClassPerf)
		s.lose(200, time.Hour)
		require.True(t, s.isAnswered(patience))
	})
	run("the backlog leaves in order and its time-outs start then", func(t *testing.T, port mad.Port) {
		s := newSender(t, port, mad.ClassSA)
		s.lose(15, time.Hour)
		began := time.Now()
		s.lose(2, time.Second)
		require.True(t, s.isAnswered(patience))
		assert.Greater(t, time.Since(began), 1900*time.Millisecond)
	})
}

func TestSimulatedFlowControlConforms(t *testing.T) {
	checkFlowControl(t, func(name string, test func(*testing.T, mad.Port)) {
		t.Run(name, func(t *testing.T) {
			simulate(t, testfabric.Config{FlowControl: true}, func(t *testing.T, f *testfabric.Fabric) { test(t, f.Port(1)) })
		})
	})
}

func TestPortFlowControlIsSharedByAllAgentsAndLetsRequestsExpireUnsent(t *testing.T) {
	simulate(t, testfabric.Config{PortFlowControl: true}, func(t *testing.T, f *testfabric.Fabric) {
		first, second := newSender(t, f.Port(1), mad.ClassSA), newSender(t, f.Port(1), mad.ClassSA)
		first.lose(15, time.Hour)
		require.True(t, second.isAnswered(patience))
		first.lose(1, time.Hour)
		sent := len(f.Log())
		second.lose(5, time.Second)
		time.Sleep(2 * time.Second)
		require.False(t, second.isAnswered(silence))
		require.True(t, newSender(t, f.Port(2), mad.ClassSA).isAnswered(patience), "another port has places of its own")

		require.NoError(t, first.agent.Close())
		require.NotNil(t, receive(t, second.agent, silence), "closing an agent frees its places")
		require.Len(t, f.Log(), sent+2*2, "two requests and their answers")
	})
}

func TestLabFlowControlConforms(t *testing.T) {
	lab.Require(t)
	port, err := umad.Open(lab.Port(1))
	require.NoError(t, err)
	defer port.Close()
	checkFlowControl(t, func(name string, test func(*testing.T, mad.Port)) {
		t.Run(name, func(t *testing.T) { test(t, port) })
	})
}

func TestClosingAnAgentDropsItsBacklog(t *testing.T) {
	simulate(t, testfabric.Config{FlowControl: true}, func(t *testing.T, f *testfabric.Fabric) {
		s := newSender(t, f.Port(1), mad.ClassSA)
		s.lose(20, time.Second)
		require.NoError(t, s.agent.Close())
		time.Sleep(time.Minute)
		assert.Equal(t, 16, f.Count(get, mad.AttrClassPortInfo))
	})
}

func (p *peer) isIgnored(method mad.Method, mask uint64, rec sa.Record) bool {
	p.t.Helper()
	p.send(method, mask, rec)
	return receive(p.t, p.agent, silence) == nil
}

func TestHardenedSAServesOnlyItsListWithoutTheKey(t *testing.T) {
	simulate(t, testfabric.Config{HardenedSA: true}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		p.register()
		for _, c := range []struct {
			method  mad.Method
			rec     sa.Record
			ignored bool
		}{
			{get, new(mad.ClassPortInfo), false},
			{get, new(sa.PathRecord), false}, {mad.MethodGetTable, new(sa.PathRecord), false},
			{get, new(sa.MCMemberRecord), false}, {del, new(sa.MCMemberRecord), false}, {mad.MethodGetTable, new(sa.MCMemberRecord), true},
			{get, new(sa.ServiceRecord), false}, {del, new(sa.ServiceRecord), false}, {mad.MethodGetTable, new(sa.ServiceRecord), true},
			{get, new(sa.InformInfoRecord), true}, {mad.MethodGetTable, new(sa.InformInfoRecord), true},
			{get, new(sa.NodeRecord), true}, {mad.MethodGetTable, new(sa.NodeRecord), true},
		} {
			p.smKey = 0
			assert.Equal(t, c.ignored, p.isIgnored(c.method, 0, c.rec), "%v of %T", c.method, c.rec)
			p.smKey = testfabric.SMKey
			assert.False(t, p.isIgnored(c.method, 0, c.rec), "trusted %v of %T", c.method, c.rec)
		}
	})
}

func TestHardenedSACapsEachPortsNewRecords(t *testing.T) {
	for kind, c := range map[string]struct {
		limit, usual int
		set          func(p *peer, n byte) (ignored bool)
		remove       func(p *peer, n byte)
	}{
		"groups": {2, 128,
			func(p *peer, n byte) bool {
				r := p.member(mgid(n), sa.FullMember)
				return p.isIgnored(set, createMask, &r)
			},
			func(p *peer, n byte) { p.leave(mgid(n), sa.FullMember) }},
		"services": {3, 32,
			func(p *peer, n byte) bool { r := p.service(uint64(n)); return p.isIgnored(set, 0x7, &r) },
			func(p *peer, n byte) { expect(p, 0, del, 0x7, p.service(uint64(n))) }},
		"subscriptions": {4, 32,
			func(p *peer, n byte) bool { r := inform(uint16(n)); return p.isIgnored(set, 0, &r) },
			func(p *peer, n byte) { expect(p, 0, set, 0, unsubscribing(inform(uint16(n)))) }},
	} {
		for limit, caps := range map[int]testfabric.Caps{c.limit: {Groups: 2, Services: 3, Subscriptions: 4}, c.usual: {}} {
			t.Run(fmt.Sprint(limit, " ", kind), func(t *testing.T) {
				simulate(t, testfabric.Config{HardenedSA: true, Caps: caps}, func(t *testing.T, f *testfabric.Fabric) {
					p, extra := newPeer(t, f.Port(1)), byte(limit)
					for n := range extra {
						require.False(t, c.set(p, n))
					}
					assert.True(t, c.set(p, extra))
					assert.False(t, c.set(p, 0), "one that it has already")
					assert.False(t, c.set(newPeer(t, f.Port(2)), extra), "another port")
					c.remove(p, 0)
					assert.False(t, c.set(p, extra))
					p.smKey = testfabric.SMKey
					assert.False(t, c.set(p, extra+1), "with the key")
				})
			})
		}
	}
	assert.ErrorContains(t, testfabric.Config{Caps: testfabric.Caps{Groups: 1}}.Validate(), "set HardenedSA")
	assert.ErrorContains(t, testfabric.Config{HardenedSA: true, Caps: testfabric.Caps{Services: -1}}.Validate(), "negative")
}

func TestMLX4LosesMemberGetsAndUnknownConnections(t *testing.T) {
	simulate(t, testfabric.Config{MLX4: true}, func(t *testing.T, f *testfabric.Fabric) {
		p := newPeer(t, f.Port(1))
		p.register()
		assert.True(t, p.isIgnored(get, 0, new(sa.MCMemberRecord)))
		assert.Len(t, table(p, 0x1, sa.MCMemberRecord{MGID: mgid(1)}), 1)
		assert.False(t, p.isIgnored(get, 0, new(sa.ServiceRecord)))

		const req, dreq = 0x10, 0x15
		cm := newSender(t, f.Port(1), mad.ClassCM)
		fate := func(attr mad.AttrID, id uint32) testfabric.Fate {
			h := mad.Header{BaseVersion: 1, Class: mad.ClassCM, ClassVersion: 2, Method: mad.MethodSend, Attr: attr}
			packet := &mad.Packet{Addr: mad.Addr{LID: f.LID(2)}, Data: binary.BigEndian.AppendUint32(make([]byte, mad.HeaderSize), id)}
			f.ResetLog()
			require.NoError(t, errors.Join(h.Encode(packet.Data), cm.agent.Send(t.Context(), packet)))
			return f.Log()[0].Fate
		}
		assert.Equal(t, testfabric.Lost, fate(dreq, 7))
		assert.Equal(t, testfabric.Carried, fate(req, 7))
		assert.Equal(t, testfabric.Carried, fate(dreq, 7))
		assert.Equal(t, testfabric.Lost, fate(dreq, 8))
	})
}
