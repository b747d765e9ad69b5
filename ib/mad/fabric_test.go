package mad_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const attrWhoAreYou mad.AttrID = 0x0f10

// A scene holds the servers and clients of one class, on the simulated fabric or in the lab.
type scene struct {
	t     *testing.T
	agent mad.Agent
	port  func(node int) mad.Port
}

// nameAt is where, in the data after the common header, a server puts its name.
func (s scene) nameAt() int { return s.agent.Class.DataOffset() - mad.HeaderSize }

// serve answers on tr with the given name, until the test ends.
func (s scene) serve(tr mad.Transport, name byte, redirect func(*mad.ServerRequest) (mad.Addr, bool)) *mad.Server {
	server := mad.NewServer(s.agent, mad.ServerConfig{
		Handlers: map[mad.HandlerKey]mad.Handler{
			{Method: mad.MethodGet, Attr: attrWhoAreYou}: func(_ context.Context, _ *mad.ServerRequest, reply []byte) mad.Status {
				reply[s.nameAt()] = name
				return 0
			},
		},
		Redirect: redirect,
		OnError:  func(err error) { s.t.Error(err) },
	})
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(s.t.Context(), tr) })
	s.t.Cleanup(func() { wg.Wait(); tr.Close() })
	return server
}

// serveNode answers on a node's QP1, under the node's number.
func (s scene) serveNode(node int, redirect func(*mad.ServerRequest) (mad.Addr, bool)) *mad.Server {
	agent := s.agent
	agent.Methods = []mad.Method{mad.MethodGet}
	tr, err := s.port(node).Register(agent)
	require.NoError(s.t, err)
	return s.serve(tr, byte(node), redirect)
}

func (s scene) dial(node int, cfg mad.ClientConfig) *mad.Client {
	c, err := mad.Dial(s.port(node), s.agent, cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { c.Close() })
	return c
}

// who asks the server at lid for its name.
func (s scene) who(c *mad.Client, lid mad.LID) int {
	s.t.Helper()
	var reply mad.Reply
	require.NoError(s.t, c.Do(s.t.Context(), whoAreYou(lid), &reply))
	return int(reply.Data[s.nameAt()])
}

func whoAreYou(lid mad.LID) *mad.Request {
	return &mad.Request{To: mad.Addr{LID: lid}, Method: mad.MethodGet, Attr: attrWhoAreYou}
}

func byLID(targets map[mad.LID]mad.Addr) func(*mad.ServerRequest) (mad.Addr, bool) {
	return func(q *mad.ServerRequest) (mad.Addr, bool) { to, ok := targets[q.From.LID]; return to, ok }
}

var vendorClass = mad.Agent{Class: 0x31, ClassVersion: 1, OUI: 0x020001}

func onFabric(t *testing.T, agent mad.Agent, story func(*testing.T, scene, *testfabric.Fabric)) {
	synctest.Test(t, func(t *testing.T) {
		f := testfabric.New(testfabric.Config{Nodes: 4})
		t.Cleanup(func() { f.Close() })
		story(t, scene{t, agent, f.Port}, f)
	})
}

func serveQP(s scene, f *testfabric.Fabric, node int, qpn, qkey uint32) mad.Transport {
	tr, err := f.QP(node, qpn, qkey)
	require.NoError(s.t, err)
	s.serve(tr, byte(qpn), nil)
	return tr
}

func TestField14TwoRequestersGoToTheirOwnQPsAndAreRedirectedOnce(t *testing.T) {
	for _, agent := range []mad.Agent{vendorClass, {Class: 0x09, ClassVersion: 1}, {Class: 0x06, ClassVersion: 1}, {Class: mad.ClassSA, ClassVersion: 2}} {
		t.Run(fmt.Sprint(agent.Class), func(t *testing.T) {
			onFabric(t, agent, func(t *testing.T, s scene, f *testfabric.Fabric) {
				serveQP(s, f, 1, 23, 0)
				serveQP(s, f, 1, 34, 0)
				server := s.serveNode(1, byLID(map[mad.LID]mad.Addr{f.LID(2): {LID: f.LID(1), QPN: 23}, f.LID(3): {LID: f.LID(1), QPN: 34}}))
				two, three, other := s.dial(2, mad.ClientConfig{}), s.dial(3, mad.ClientConfig{}), s.dial(0, mad.ClientConfig{})
				for range 5 {
					assert.Equal(t, []int{23, 34, 1}, []int{s.who(two, f.LID(1)), s.who(three, f.LID(1)), s.who(other, f.LID(1))})
				}
				assert.Equal(t, mad.ServerStats{Requests: 2 + 5, Redirects: 2}, server.Stats())
			})
		})
	}
}

func TestClientsOnOnePortHaveSeparateTables(t *testing.T) {
	onFabric(t, vendorClass, func(t *testing.T, s scene, f *testfabric.Fabric) {
		serveQP(s, f, 1, 23, 0)
		serveQP(s, f, 1, 34, 0)
		s.serveNode(1, byLID(map[mad.LID]mad.Addr{f.LID(2): {LID: f.LID(1), QPN: 23}}))
		first, second := s.dial(2, mad.ClientConfig{}), s.dial(2, mad.ClientConfig{})
		assert.Equal(t, 23, s.who(first, f.LID(1)))
		assert.Empty(t, second.Redirects())
		require.NoError(t, second.SetRedirect(mad.Addr{LID: f.LID(1)}, mad.Addr{LID: f.LID(1), QPN: 34}))
		assert.Equal(t, []int{23, 34}, []int{s.who(first, f.LID(1)), s.who(second, f.LID(1))})
	})
}

func TestField14RequesterMovesOnWhenItsQPCloses(t *testing.T) {
	onFabric(t, vendorClass, func(t *testing.T, s scene, f *testfabric.Fabric) {
		first := serveQP(s, f, 1, 23, 0)
		serveQP(s, f, 3, 34, 0)
		targets := make(chan mad.Addr, 2)
		targets <- mad.Addr{LID: f.LID(1), QPN: 23}
		targets <- mad.Addr{GID: f.GID(3), QPN: 34}
		s.serveNode(1, func(*mad.ServerRequest) (mad.Addr, bool) { return <-targets, true })
		c := s.dial(2, mad.ClientConfig{Resolve: func(_ context.Context, gid mad.GID, _ mad.PKey) (mad.Addr, error) {
			return mad.Addr{LID: map[mad.GID]mad.LID{f.GID(3): f.LID(3)}[gid]}, nil
		}})
		assert.Equal(t, 23, s.who(c, f.LID(1)))
		require.NoError(t, first.Close())
		assert.Equal(t, 34, s.who(c, f.LID(1)))
	})
}
