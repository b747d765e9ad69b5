package mad

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var requester = Addr{LID: 7, QPN: 1, PKey: 0x8002, PathBits: 3}

// ask has s serve one request, and returns what it sent.
func ask(t *testing.T, s *Server, edit func(*Header, []byte)) []Packet {
	t.Helper()
	h, data := Header{BaseVersion: 1, Class: 0x30, ClassVersion: 1, Method: MethodGet, TID: 5, Attr: testAttr}, make([]byte, Size)
	putOUI(data, vendorAgent.OUI)
	edit(&h, data)
	require.NoError(t, h.Encode(data))
	w := newWire(nil)
	w.put(Packet{Addr: requester, Data: data})
	go func() { synctest.Wait(); w.Close() }()
	require.ErrorIs(t, s.Serve(t.Context(), w), ErrClosed)
	return w.log()
}

func TestServerAnswersByMethodAndAttribute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handled := 0
		handler := func(context.Context, *ServerRequest, []byte) Status { handled++; return 0x0100 }
		s := NewServer(vendorAgent, ServerConfig{Handlers: map[HandlerKey]Handler{{MethodGet, testAttr}: handler, {MethodSend, testAttr}: handler}})
		for want, edit := range map[Status]func(*Header, []byte){
			0x0100:                  func(*Header, []byte) {},
			0:                       func(h *Header, _ []byte) { h.Attr = AttrClassPortInfo },
			StatusUnsupportedAttr:   func(h *Header, _ []byte) { h.Attr++ },
			StatusUnsupportedMethod: func(h *Header, _ []byte) { h.Method = MethodSet },
			StatusBadVersion:        func(h *Header, _ []byte) { h.ClassVersion = 2 },
		} {
			sent := ask(t, s, edit)
			require.Len(t, sent, 1)
			h := headerOf(sent[0])
			assert.Equal(t, []any{want, MethodGetResp, uint64(5), requester}, []any{h.Status, h.Method, h.TID, sent[0].Addr})
			assert.True(t, hasOUI(sent[0].Data, vendorAgent.OUI))
		}
		assert.Empty(t, ask(t, s, func(h *Header, _ []byte) { h.Method = MethodSend }))
		assert.Empty(t, ask(t, s, func(h *Header, _ []byte) { h.Method = MethodGetResp }))
		assert.Empty(t, ask(t, s, func(h *Header, _ []byte) { h.Class++ }))
		assert.Empty(t, ask(t, s, func(_ *Header, data []byte) { putOUI(data, 1) }))
		assert.Equal(t, 2, handled)
		assert.Equal(t, ServerStats{Requests: 6, Ignored: 3}, s.Stats())
	})
}

func TestServerSpellsOutARedirectionsDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewServer(vendorAgent, ServerConfig{Redirect: func(q *ServerRequest) (Addr, bool) { return Addr{LID: q.From.LID + 1}, true }})
		sent := ask(t, s, func(*Header, []byte) {})
		require.Len(t, sent, 1)
		assert.Equal(t, StatusRedirect, headerOf(sent[0]).Status)
		// LID, P_Key, QP and Q_Key lie 28 bytes into the ClassPortInfo.
		assert.Equal(t, []byte{0, 8, 0x80, 0x02, 0, 0, 0, 1, 0x80, 0x01, 0, 0}, sent[0].Data[40+28:][:12])
	})
}

func TestServerReportsWhatItCannotSendAndCarriesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported []error
		s := NewServer(perfAgent, ServerConfig{
			Redirect: func(q *ServerRequest) (Addr, bool) { return Addr{}, q.From.LID == 2 },
			OnError:  func(err error) { reported = append(reported, err) },
		})
		w := newWire(func(*wire, Packet) error { return ErrPortDown })
		for lid := range LID(3) {
			data := make([]byte, HeaderSize)
			require.NoError(t, (&Header{BaseVersion: 1, Class: ClassPerf, ClassVersion: 1, Method: MethodGet}).Encode(data))
			w.put(Packet{Addr: Addr{LID: lid + 1}, Data: data})
		}
		ctx, cancel := context.WithCancel(t.Context())
		go func() { synctest.Wait(); cancel() }()
		require.ErrorIs(t, s.Serve(ctx, choosy{w}), context.Canceled)
		assert.EqualError(t, errors.Join(reported...), "serve class Perf: too long\n"+
			"serve class Perf: redirect LID 2: the target has neither a LID nor a GID\n"+
			"serve class Perf: reply to LID 3: the port is not active")
	})
}

// FuzzRequest has a Server echo whatever follows a valid header. It must answer with whole MADs, or not at all.
func FuzzRequest(f *testing.F) {
	f.Add([]byte{}, 0)
	f.Add([]byte{rmppVersion, rmppTypeData, rmppActive | rmppFirst}, Size)
	f.Add([]byte{rmppVersion, rmppTypeData, rmppActive | rmppFirst}, 1000)
	f.Fuzz(func(t *testing.T, data []byte, size int) {
		synctest.Test(t, func(t *testing.T) {
			echo := func(_ context.Context, q *ServerRequest) ([]byte, Status) { return q.Payload(), 0 }
			s := NewServer(vendorAgent, ServerConfig{PayloadHandlers: map[HandlerKey]PayloadHandler{{MethodGet, testAttr}: echo}})
			h := Header{BaseVersion: 1, Class: vendorAgent.Class, ClassVersion: 1, Method: MethodGet, Attr: testAttr}
			request := body{data: data}.compose(nil, &h, vendorAgent.OUI)
			w := newWire(nil)
			w.put(Packet{Addr: requester, Data: append(request, make([]byte, 1000)...)[:min(max(size, 0), 1000)]})
			go func() { synctest.Wait(); w.Close() }()
			require.ErrorIs(t, s.Serve(t.Context(), w), ErrClosed)
			for _, reply := range w.log() {
				require.Len(t, reply.Data, min(max(size, Size), 1000))
				require.Equal(t, make([]byte, rmppHeaderSize), reply.Data[HeaderSize:][:rmppHeaderSize])
			}
		})
	})
}
