package mad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// ClientConfig tunes a Client. The zero value suits an SA shared by thousands of nodes.
type ClientConfig struct {
	// Window is the most requests in flight to one destination. The default is 16. The Client starts with one request,
	// and allows more while the destination answers quickly.
	Window int
	// Attempts is the most times that one request is sent. Sends that were redirected do not count. By default the
	// Client resends until 12 times Timeout has passed, or for longer if the destination is known to be that slow.
	Attempts int
	// Timeout is how long to wait for a reply while no round trip has been measured. The default is 1 s, and a value
	// above an hour counts as an hour. Later waits follow the measured round trips, and are at least a quarter of
	// Timeout.
	Timeout time.Duration
	// Fixed turns congestion control off. Every wait is then exactly Timeout, and the window is always Window. Many
	// such clients can overload an SA.
	Fixed bool

	// Resolve finds the address of a redirection target that is named by GID alone. It may call this Client. Without
	// it, a request that gets such a redirection fails.
	Resolve func(ctx context.Context, gid GID, pkey PKey) (Addr, error)
	// ManualRedirects makes Do return a [*RedirectError]. By default Do follows a redirection.
	ManualRedirects bool
}

// A Request is one message to send. The Client fills in the class, the version, the TID and any OUI.
type Request struct {
	To            Addr
	Method        Method
	Attr          AttrID
	AttrMod       uint32
	ClassSpecific uint16
	// Payload is the attribute, which the Client puts after the headers of the class. It may be longer than one MAD if
	// the class HasRMPP.
	Payload []byte
	// Data is everything after the common header. Set it only if you write the headers of the class yourself. If
	// Payload is set too, Data holds only those headers. Do fails with ErrMalformed if the RMPP header or the OUI would
	// overwrite bytes that you have set.
	Data []byte
	// Attempts, unless 0, overrides [ClientConfig.Attempts] for this request.
	Attempts int
	// Urgent sends the request at once, even if the destination's window is full. Keep such requests few.
	Urgent bool
	// Pacer, if set, decides when each copy is sent and when to give up. The request is then Urgent, and Attempts is ignored.
	Pacer Pacer
	// BeforeSend, if set, is called just before every send, repeats included. An error ends the call with that error,
	// and nothing more is sent.
	BeforeSend func() error
}

// A Reply is the answer to a Request.
type Reply struct {
	Header
	From Addr
	// Data is everything after the common header, and its capacity is reused. [Reply.Payload] returns the attribute in
	// it.
	Data []byte
	// Sent counts the copies of the request that were sent. It is set even when Do fails.
	Sent int
	// Unanswered counts the copies that had no reply when Do returned. The peer may still carry those out.
	Unanswered int
	// RoundTrip is the time from sending the copy that was answered to its reply.
	RoundTrip time.Duration
}

// ClientStats counts what a Client has done since it was made.
type ClientStats struct {
	Requests  uint64 // calls of Do
	Sent      uint64 // MADs sent, repeats included
	Timeouts  uint64 // sends that were not answered in time
	Busy      uint64 // replies with StatusBusy
	Redirects uint64 // replies with StatusRedirect
	Ignored   uint64 // MADs that no call wanted: late, repeated, or not what was asked for
}

// A Client sends the requests of one class, and matches replies to them. It resends unanswered requests, slows down for
// a busy destination, and follows redirections. It is safe for concurrent use.
//
// A Client starts no goroutine. The goroutines that are waiting in Do take turns to receive.
type Client struct {
	agent Agent
	cfg   ClientConfig
	port  Port // nil unless dialled
	epoch time.Time
	// registering is held while a Transport is opened or closed. It is a channel so that waiting can be cancelled.
	registering chan struct{}

	mu     sync.Mutex // guards all below, and every call and peer
	closed bool
	link   *link // nil between the loss of a Transport and the next call
	stats  ClientStats

	serial    uint64           // of the last send; its low half is the TID
	byTID     map[uint32]*call // every copy that may still be answered
	spare     []*call
	peers     peerTable
	places    places
	deadlines deadlines
	reception reception

	redirects map[destination]Redirect
	resolving map[resolveKey]*resolution
}

// A link gives a Transport an identity, so that the failure of an old one is not blamed on its successor.
type link struct{ Transport }

// NewClient returns a Client that sends through t, and closes t when it is closed. Pass the Agent with which t was
// registered. Settings of 0 or less take their defaults.
func NewClient(t Transport, a Agent, cfg ClientConfig) *Client {
	cfg.Window = cmp.Or(max(cfg.Window, 0), defaultWindow)
	cfg.Attempts = max(cfg.Attempts, 0)
	cfg.Timeout = min(cmp.Or(max(cfg.Timeout, 0), defaultTimeout), longestTimeout)
	return &Client{
		agent: a, cfg: cfg, epoch: time.Now(), registering: make(chan struct{}, 1), link: &link{t},
		byTID: map[uint32]*call{}, places: placesFor(a.Class),
		// A random start keeps a reply meant for an earlier user of the agent's number from matching.
		serial: uint64(rand.Uint32()),
	}
}

// Dial registers the Agent on p, and returns a Client for it. If the Transport fails for good, as when the device is
// removed, the calls under way fail and the next call registers again. Closing the Client leaves p open.
func Dial(p Port, a Agent, cfg ClientConfig) (*Client, error) {
	t, err := p.Register(a)
	if err != nil {
		return nil, opError(fmt.Sprintf("register class %v", a.Class), p.Name(), err)
	}
	c := NewClient(t, a, cfg)
	c.port = p
	return c, nil
}

// Do sends req and waits for its reply. Errors are of type [*OpError]. If the reply's status is not zero, the error
// matches that [Status] and reply is still filled in. If there is no reply, the error matches [ErrTimeout].
//
// Do resends an unanswered request with a new TID, so a peer may carry the request out more than once. Set Attempts to
// 1 where that would do harm.
func (c *Client) Do(ctx context.Context, req *Request, reply *Reply) error {
	err := c.do(ctx, req, reply)
	if err == nil {
		return nil
	}
	var port string
	if c.port != nil {
		port = c.port.Name()
	}
	return opError(fmt.Sprintf("%v %v of attribute %#04x at %v", c.agent.Class, req.Method, req.Attr, req.To), port, err)
}

func (c *Client) do(ctx context.Context, req *Request, reply *Reply) error {
	*reply = Reply{Data: reply.Data[:0]}
	switch err := (body{req.Data, req.Payload}).check(c.agent); {
	case err != nil:
		return err
	case req.Method.IsResponse() || req.Method == MethodSend:
		return errors.New("that method is never answered; send it on a Transport")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.Requests++
	k := c.newCall(req)
	err := c.follow(ctx, k, req)
	if k.replied {
		reply.Header, reply.From, reply.RoundTrip = k.header, k.in.Addr, k.trip
		reply.Data = append(reply.Data, k.in.Data[HeaderSize:]...)
	}
	reply.Sent, reply.Unanswered = k.sent, k.unanswered
	c.recycle(k)
	if err == nil && reply.Class != ClassSA && isSegment(reply.Class, reply.Data) { // package sa has its own error for this
		return errSegment
	}
	return err
}

// Reset tells the Client that its peers have changed, as when another SM takes over. The Client forgets its round-trip
// times, back-off and redirections. Calls under way stop backing off, and go back to their original address.
//
// If unanswered requests to the old SA may still be pending in the kernel, a Client from [Dial] also registers its
// agent again, which cancels them. NVIDIA's driver allows a whole port only 16 pending SA requests, so they would hold
// up the kernel's own queries to the new SM.
func (c *Client) Reset() {
	if hasLostCopies := c.forgetPeers(); hasLostCopies && c.agent.Class == ClassSA && c.port != nil {
		c.registerAgain()
	}
}

func (c *Client) forgetPeers() (hasLostCopies bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.redirects)
	now := c.now()
	c.places.expire(now)
	hasLostCopies = len(c.places.lingering) > 0
	for _, p := range c.peers.byDestination {
		hasLostCopies = hasLostCopies || p.silence > 0
		heardAt := p.heardAt // the queued calls' clocks depend on it
		p.congestion = newCongestion(&c.cfg, c.serial)
		p.heardAt = heardAt
	}
	for _, k := range c.deadlines.snapshot() {
		k.timeouts, k.busy = 0, 0
		switch {
		case k.redirected():
			c.finish(k, errRerouted)
		case !k.paced && (k.state == awaiting || k.state == pausing):
			c.schedule(k, min(k.deadline.At(), k.lastCopy().at+k.peer.wait(0, k.bulk)), now)
		}
	}
	return hasLostCopies
}

// registerAgain replaces the Transport. It keeps the old one if it can get no other, as in a process that has dropped
// its privileges since Dial.
func (c *Client) registerAgain() {
	c.registering <- struct{}{}
	defer func() { <-c.registering }()
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.link
	if old == nil {
		return
	}
	var t Transport
	var err error
	c.unlocked(func() { t, err = c.port.Register(c.agent) })
	if err == nil {
		c.linkFailed(old, errRerouted)
		c.link, c.places = &link{t}, placesFor(c.agent.Class)
	}
}

// Stats returns the Client's counters.
func (c *Client) Stats() ClientStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// Close closes the Transport, and ends the calls under way with ErrClosed. It may be repeated.
func (c *Client) Close() error {
	c.registering <- struct{}{}
	defer func() { <-c.registering }()

	c.mu.Lock()
	l := c.link
	c.closed, c.link = true, nil
	c.finishAll(ErrClosed)
	c.deadlines.stop()
	c.reception.stop()
	c.abandonResolutions()
	c.mu.Unlock()

	if l == nil {
		return nil
	}
	return l.Close()
}

// now reads only the monotonic clock, which costs half of time.Now.
func (c *Client) now() time.Duration { return time.Since(c.epoch) }

// unlocked runs f, which may block, without c.mu.
func (c *Client) unlocked(f func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	f()
}

// connect makes sure that there is a Transport.
func (c *Client) connect(ctx context.Context) (err error) {
	for err == nil && c.link == nil {
		if c.closed {
			return ErrClosed
		}
		c.unlocked(func() { err = c.register(ctx) })
	}
	return err
}

func (c *Client) register(ctx context.Context) error {
	select {
	case c.registering <- struct{}{}:
		defer func() { <-c.registering }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.link != nil {
		return nil
	}
	var t Transport
	var err error
	c.unlocked(func() { t, err = c.port.Register(c.agent) })
	if err == nil {
		c.link, c.places = &link{t}, placesFor(c.agent.Class)
	}
	return err
}

// linkFailed ends the calls under way, and gives l up if another can be had.
func (c *Client) linkFailed(l *link, err error) {
	if c.link != l {
		return
	}
	c.finishAll(err)
	if c.port != nil {
		c.link = nil
		c.unlocked(func() { _ = l.Close() }) // err already says what is wrong with it
	}
}

// opError wraps err, unless it is a Port's own OpError and would name the port twice.
func opError(op, port string, err error) error {
	if inner, ok := err.(*OpError); ok { //nolint:errorlint // only the outermost error can be replaced
		return &OpError{Op: op + ": " + inner.Op, Port: cmp.Or(inner.Port, port), Err: inner.Err}
	}
	return &OpError{Op: op, Port: port, Err: err}
}
