package mad_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

const attrEcho, attrCareless mad.AttrID = 0x0f11, 0x0f12

var (
	plainClass  = mad.Agent{Class: 0x09, ClassVersion: 1}
	deviceClass = mad.Agent{Class: 0x06, ClassVersion: 1}
	// brief is for a request that is expected to go unanswered.
	brief = mad.ClientConfig{Fixed: true, Timeout: time.Second, Attempts: 1}
)

// payloadStories run unchanged on the simulated fabric and on the kernel.
var payloadStories = map[string]func(*testing.T, scene){
	"the manual's program":                               storyOfTheManual,
	"a payload arrives as it was given":                  storyOfPayloadsOfEverySize,
	"the kernel owns the RMPP header":                    storyOfTheRMPPHeader,
	"data that would be overwritten is an error":         storyOfOverwrittenData,
	"a long answer to a Set needs the method Get":        storyOfALongAnswerToASet,
	"a long request to a port with no server is refused": storyOfNoServer,
}

func TestPayloads(t *testing.T) {
	for name, story := range payloadStories {
		t.Run(name, func(t *testing.T) {
			onFabric(t, vendorClass, func(t *testing.T, s scene, _ *testfabric.Fabric) { story(t, s) })
		})
	}
}

func TestLabPayloads(t *testing.T) {
	inLab(t, vendorClass)
	for name, story := range payloadStories {
		t.Run(name, func(t *testing.T) { story(t, inLab(t, vendorClass)) })
	}
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return b
}

func (s scene) addr(node int) mad.Addr {
	attr, err := s.port(node).Attr()
	require.NoError(s.t, err)
	return mad.Addr{LID: attr.LID}
}

func (s scene) register(node int, methods ...mad.Method) mad.Transport {
	agent := s.agent
	agent.Methods = methods
	tr, err := s.port(node).Register(agent)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { tr.Close() })
	return tr
}

// serveEcho answers on tr until the test ends. The Server is told of these methods, and its errors go to the channel.
func (s scene) serveEcho(tr mad.Transport, methods ...mad.Method) <-chan error {
	agent, reported := s.agent, make(chan error, 16)
	agent.Methods = methods
	echo := func(_ context.Context, q *mad.ServerRequest) ([]byte, mad.Status) {
		return append(q.Payload(), make([]byte, q.AttrMod)...), 0
	}
	server := mad.NewServer(agent, mad.ServerConfig{
		PayloadHandlers: map[mad.HandlerKey]mad.PayloadHandler{{Method: mad.MethodGet, Attr: attrEcho}: echo, {Method: mad.MethodSet, Attr: attrEcho}: echo},
		Handlers: map[mad.HandlerKey]mad.Handler{{Method: mad.MethodGet, Attr: attrCareless}: func(_ context.Context, _ *mad.ServerRequest, reply []byte) mad.Status {
			copy(reply, "hello")
			return 0
		}},
		OnError: func(err error) { reported <- err },
	})
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(s.t.Context(), tr) })
	s.t.Cleanup(wg.Wait)
	return reported
}

func echoOf(to mad.Addr, method mad.Method, payload []byte) *mad.Request {
	return &mad.Request{To: to, Method: method, Attr: attrEcho, Payload: payload}
}

func storyOfTheManual(t *testing.T, s scene) {
	answer, err := shout(t.Context(), s.port(1), s.port(2), bytes.Repeat([]byte("hello "), 1000))
	require.NoError(t, err)
	assert.Equal(t, bytes.Repeat([]byte("HELLO "), 1000), answer)
}

func storyOfPayloadsOfEverySize(t *testing.T, s scene) {
	for _, s.agent = range []mad.Agent{vendorClass, deviceClass, {Class: mad.ClassSA, ClassVersion: 2}, plainClass} {
		s.serveEcho(s.register(1, mad.MethodGet, mad.MethodSet))
		c, fits := s.dial(2, patient), mad.Size-s.agent.Class.DataOffset()
		var reply mad.Reply
		for _, size := range []int{100_000, 2*fits + 1, 2 * fits, fits + 1, fits, 5, 0} {
			for _, method := range []mad.Method{mad.MethodGet, mad.MethodSet} {
				err := c.Do(t.Context(), echoOf(s.addr(1), method, noise(size)), &reply)
				if s.agent.Class == plainClass.Class && size > fits {
					require.ErrorIs(t, err, mad.ErrMalformed)
					continue
				}
				require.NoError(t, err, "class %v, %d bytes", s.agent.Class, size)
				padded := append(noise(size), make([]byte, max(fits-size, 0))...)
				require.True(t, bytes.Equal(padded, reply.Payload()), "class %v, %d bytes", s.agent.Class, size)
			}
		}
	}
}

func storyOfTheRMPPHeader(t *testing.T, s scene) {
	from, to := s.register(2), s.register(1, mad.MethodSend)
	for i, c := range []struct {
		size, arrives int
		flags         byte
		header        string
	}{
		{size: 100, flags: 0xfe, arrives: 256, header: "000000000000000000000000"},
		{size: 100, flags: 0xff, arrives: 100, header: "010107000000000100000040"},
		{size: 40, flags: 0xff, arrives: 40, header: "010107000000000100000004"},
		{size: 1000, flags: 0xfe, arrives: 1000, header: "0101030000000001000003d4"},
	} {
		sent := bytes.Repeat([]byte{0xee}, 1000)
		h := mad.Header{BaseVersion: 1, Class: s.agent.Class, ClassVersion: 1, Method: mad.MethodSend, TID: uint64(i)}
		require.NoError(t, h.Encode(sent))
		sent[26] = c.flags
		binary.BigEndian.PutUint32(sent[36:], s.agent.OUI)
		require.NoError(t, from.Send(t.Context(), &mad.Packet{Addr: s.addr(1), Data: sent[:c.size]}))
		var got mad.Packet
		require.NoError(t, to.Recv(t.Context(), &got))
		require.Len(t, got.Data, c.arrives)
		assert.Equal(t, c.header, fmt.Sprintf("%x", got.Data[24:36]))
		assert.Equal(t, sent[36:c.size], got.Data[36:c.size])
	}
}

func storyOfOverwrittenData(t *testing.T, s scene) {
	reported := s.serveEcho(s.register(1, mad.MethodGet))
	c, reply := s.dial(2, patient), new(mad.Reply)
	for at := range 17 {
		req := echoOf(s.addr(1), mad.MethodGet, nil)
		req.Data = append(make([]byte, at), 0x55)
		if err := c.Do(t.Context(), req, reply); at == 12 || at == 16 { // a reserved byte, and the payload's first
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, mad.ErrMalformed, "byte %d", at)
			require.ErrorContains(t, err, "use Request.Payload")
			require.Zero(t, reply.Sent)
		}
	}
	both := echoOf(s.addr(1), mad.MethodGet, []byte("payload"))
	both.Data = make([]byte, 17)
	require.ErrorIs(t, c.Do(t.Context(), both, reply), mad.ErrMalformed)
	both.Data = []byte{1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x02, 0x00, 0x01} // an RMPP header and the right OUI
	require.NoError(t, c.Do(t.Context(), both, reply))
	assert.Equal(t, "payload\x00", string(reply.Payload()[:8]))

	require.ErrorIs(t, c.Do(t.Context(), &mad.Request{To: s.addr(1), Method: mad.MethodGet, Attr: attrCareless}, reply), mad.StatusInvalidField)
	assert.ErrorIs(t, <-reported, mad.ErrMalformed)
}

func storyOfALongAnswerToASet(t *testing.T, s scene) {
	reported := s.serveEcho(s.register(1, mad.MethodSet), mad.MethodSet)
	require.ErrorIs(t, s.dial(2, patient).Do(t.Context(), echoOf(s.addr(1), mad.MethodSet, noise(1000)), new(mad.Reply)), mad.StatusInvalidField)
	assert.ErrorContains(t, <-reported, "acknowledged with the method Get")

	// A Server that is not told of its methods sends the reply, which shows that the refusal above is needed.
	s.serveEcho(s.register(3, mad.MethodSet))
	require.NoError(t, s.dial(2, patient).Do(t.Context(), echoOf(s.addr(3), mad.MethodSet, noise(10)), new(mad.Reply)))
	assert.ErrorIs(t, s.dial(2, brief).Do(t.Context(), echoOf(s.addr(3), mad.MethodSet, noise(1000)), new(mad.Reply)), mad.ErrTimeout)
}

func storyOfNoServer(t *testing.T, s scene) {
	var reply mad.Reply
	require.ErrorIs(t, s.dial(2, patient).Do(t.Context(), echoOf(s.addr(1), mad.MethodGet, noise(1000)), &reply), mad.StatusUnsupportedAttr)
	assert.Equal(t, noise(1000), reply.Payload(), "the kernel's refusal repeats each segment")
}

func TestAQueuePairOfOnesOwnTakesNoSegmentForTheWholeMessage(t *testing.T) {
	onFabric(t, vendorClass, func(t *testing.T, s scene, f *testfabric.Fabric) {
		serverQP, err := f.QP(1, 23, 0)
		require.NoError(t, err)
		reported := s.serveEcho(serverQP)
		require.ErrorIs(t, s.dial(2, brief).Do(t.Context(), echoOf(mad.Addr{LID: f.LID(1), QPN: 23}, mad.MethodGet, noise(1000)), new(mad.Reply)), mad.ErrTimeout)
		require.ErrorContains(t, <-reported, "need QP1 at both ends")

		s.serveEcho(s.register(1, mad.MethodGet))
		clientQP, err := f.QP(2, 24, 0)
		require.NoError(t, err)
		c := mad.NewClient(clientQP, vendorClass, brief)
		defer c.Close()
		require.ErrorIs(t, c.Do(t.Context(), echoOf(s.addr(1), mad.MethodGet, noise(1000)), new(mad.Reply)), mad.ErrMalformed)
		forLongReply := echoOf(s.addr(1), mad.MethodGet, nil)
		forLongReply.AttrMod = 1000
		require.ErrorContains(t, c.Do(t.Context(), forLongReply, new(mad.Reply)), "need QP1 at both ends")
	})
}

func TestAMessageOverTheLimitIsRefusedUnsent(t *testing.T) {
	onFabric(t, vendorClass, func(t *testing.T, s scene, f *testfabric.Fabric) {
		tooLong := make([]byte, mad.MaxMessage-vendorClass.Class.DataOffset()+1)
		require.ErrorIs(t, s.dial(2, brief).Do(t.Context(), echoOf(s.addr(1), mad.MethodGet, tooLong), new(mad.Reply)), mad.ErrMalformed)
		assert.Empty(t, f.Log())
	})
}

func TestALongMessageIsSentAgainWholeWhenASegmentIsLost(t *testing.T) {
	onFabric(t, vendorClass, func(t *testing.T, s scene, f *testfabric.Fabric) {
		s.serveEcho(s.register(1, mad.MethodGet))
		f.SetFaults(testfabric.Faults{Loss: 0.01})
		c, payload := s.dial(2, mad.ClientConfig{Attempts: 50}), noise(35*216)
		var reply mad.Reply
		for range 100 {
			require.NoError(t, c.Do(t.Context(), echoOf(s.addr(1), mad.MethodGet, payload), &reply))
			require.Equal(t, payload, reply.Payload())
		}
		assert.InDelta(t, 200, c.Stats().Sent, 50, "70 segments all arrive in half of the tries")
	})
}
