package sa_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func gidOf(n int) mad.GID { return mad.MakeGID(0xfe80<<48, mad.GUID(n)) }

const localLID = 1

// A stubPort is a port, and a transport too. Its SA is a function, so it can give answers that no real one would,
// and it allocates nothing once it is warm.
type stubPort struct {
	mad.Port
	// answer gets a copy of the request with the reply's method, and returns the reply, or nil for none.
	answer  func(wire []byte) []byte
	replies chan []byte
	spare   chan []byte
	closed  chan struct{}
	closing sync.Once
}

func dialStub(t testing.TB, answer func(wire []byte) []byte) *sa.Client {
	c, err := sa.Dial(&stubPort{answer: answer}, sa.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// dialCanned returns a client whose requests all get this reply.
func dialCanned(t testing.TB, reply []byte) *sa.Client {
	return dialStub(t, func(wire []byte) []byte { return append(wire[:mad.HeaderSize], reply[mad.HeaderSize:]...) })
}

func (*stubPort) PKeys() ([]mad.PKey, error) { return []mad.PKey{mad.DefaultPKey}, nil }

func (p *stubPort) Name() string { return "stub0:1" }

func (p *stubPort) Register(mad.Agent) (mad.Transport, error) {
	const room = 1024 // more than a window and its repeats
	return &stubPort{answer: p.answer, replies: make(chan []byte, room), spare: make(chan []byte, room), closed: make(chan struct{})}, nil
}

func (p *stubPort) Attr() (mad.PortAttr, error) {
	return mad.PortAttr{GUID: localLID, GIDPrefix: 0xfe80 << 48, State: mad.PortActive, LID: localLID, SMLID: 2}, nil
}

func (p *stubPort) Send(_ context.Context, packet *mad.Packet) error {
	var wire []byte
	select {
	case wire = <-p.spare:
	default:
	}
	wire = append(wire[:0], packet.Data...)
	wire[3] = byte(mad.Method(wire[3]).Response())
	if reply := p.answer(wire); reply != nil {
		p.replies <- reply
	}
	return nil
}

func (p *stubPort) Recv(ctx context.Context, packet *mad.Packet) error {
	select {
	case reply := <-p.replies:
		packet.Addr, packet.Data = mad.Addr{LID: 2, QPN: 1}, append(packet.Data[:0], reply...)
		p.spare <- reply
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-p.closed:
		return mad.ErrClosed
	}
}

func (p *stubPort) Close() error {
	p.closing.Do(func() { close(p.closed) })
	return nil
}

// pass lets simulated time go by, and whatever is then due finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
