package mad

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// wire is a Transport whose far end is a function of the test's.
type wire struct {
	onSend func(w *wire, p Packet) error

	mu     sync.Mutex // guards the fields below
	inbox  []Packet
	sent   []Packet
	failed error
	ready  chan struct{}
}

func newWire(onSend func(w *wire, p Packet) error) *wire {
	return &wire{onSend: onSend, ready: make(chan struct{}, 1)}
}

func (w *wire) Send(_ context.Context, p *Packet) error {
	sent := Packet{Addr: p.Addr, Data: slices.Clone(p.Data), ReplyWithin: p.ReplyWithin}
	w.mu.Lock()
	err := w.failed
	if err == nil {
		w.sent = append(w.sent, sent)
	}
	w.mu.Unlock()
	if err != nil || w.onSend == nil {
		return err
	}
	return w.onSend(w, sent)
}

func (w *wire) Recv(ctx context.Context, p *Packet) error {
	for {
		w.mu.Lock()
		err, got := w.failed, len(w.inbox) > 0
		if err == nil && got {
			p.Addr, p.Data = w.inbox[0].Addr, append(p.Data[:0], w.inbox[0].Data...)
			w.inbox = w.inbox[1:]
		}
		w.mu.Unlock()
		if err != nil || got {
			return err
		}
		select {
		case <-w.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *wire) Close() error { w.fail(ErrClosed); return nil }

func (w *wire) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (w *wire) fail(err error) { w.change(func() { w.failed = err }) }
func (w *wire) put(p Packet)   { w.change(func() { w.inbox = append(w.inbox, p) }) }

func (w *wire) putAfter(d time.Duration, p Packet) { time.AfterFunc(d, func() { w.put(p) }) }

func (w *wire) log() []Packet {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.sent)
}

// destinations lists where each MAD went, as "LID 1" or "LID 2 QP 23".
func (w *wire) destinations() (list []string) {
	for _, p := range w.log() {
		list = append(list, p.Addr.String())
	}
	return list
}

func headerOf(p Packet) (h Header) {
	_ = h.Decode(p.Data)
	return h
}

// replyTo echoes a request with a status, and with a high TID half as the kernel would set it.
func replyTo(p Packet, status Status, edits ...func(*Header)) Packet {
	h := headerOf(p)
	h.Method, h.Status, h.TID = h.Method.Response(), status, h.TID|7<<32
	for _, edit := range edits {
		edit(&h)
	}
	reply := Packet{Addr: p.Addr, Data: slices.Clone(p.Data)}
	_ = h.Encode(reply.Data)
	return reply
}

func echoAfter(d time.Duration) func(*wire, Packet) error {
	return func(w *wire, p Packet) error { w.putAfter(d, replyTo(p, 0)); return nil }
}

var (
	perfAgent   = Agent{Class: ClassPerf, ClassVersion: 1}
	vendorAgent = Agent{Class: 0x30, ClassVersion: 1, OUI: 0x123456}
)

const testAttr AttrID = 0x12

func get(lid LID) *Request { return &Request{To: Addr{LID: lid}, Method: MethodGet, Attr: testAttr} }

// bubble runs a subtest in simulated time.
func bubble(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func newTestClient(t *testing.T, cfg ClientConfig, onSend func(*wire, Packet) error) (*Client, *wire) {
	t.Helper()
	w := newWire(onSend)
	c := NewClient(w, perfAgent, cfg)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c, w
}

// start runs Do in the background, and returns once it blocks.
func start(ctx context.Context, c *Client, req *Request) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.Do(ctx, req, new(Reply)) }()
	synctest.Wait()
	return done
}

// together makes n calls at once, and returns the errors of those that failed.
func together(ctx context.Context, c *Client, n int, req *Request) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = c.Do(ctx, req, new(Reply)) })
	}
	wg.Wait()
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}
