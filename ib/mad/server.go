package mad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// respTimeValue tells requesters to allow about a second for a reply: 4.096 µs × 2^18.
const respTimeValue = 18

// A ServerRequest is a request that a Server received. It is valid until the function that was given it returns.
type ServerRequest struct {
	Header
	From Addr
	// Data is everything after the common header, and has at least 232 bytes. [ServerRequest.Payload] returns the
	// attribute in it.
	Data []byte
}

// A PayloadHandler answers a request with a payload and a status. The Server puts the payload after the headers of
// the class, and keeps no reference to it. Nothing is sent in answer to MethodSend.
//
// The payload may be longer than one MAD if the class HasRMPP. The requester acknowledges the segments of a GetResp
// with MethodGet, so an Agent that gives a long answer to a Set must list MethodGet too.
//
// A requester resends when it hears nothing, so a handler may see one request several times.
type PayloadHandler func(ctx context.Context, q *ServerRequest) (payload []byte, status Status)

// A Handler is like a [PayloadHandler], but writes the headers of the class itself, and answers with a single MAD.
// reply is the 232 zeroed bytes that follow the common header. Put the attribute at Class.DataOffset() - HeaderSize.
// Leave the bytes of the RMPP header and the OUI zero, or the reply fails as [ServerConfig.OnError] describes.
type Handler func(ctx context.Context, q *ServerRequest, reply []byte) Status

// A HandlerKey is the kind of request that a handler answers.
type HandlerKey struct {
	Method Method
	Attr   AttrID
}

// ServerConfig says what a Server answers, and where it sends its requesters.
type ServerConfig struct {
	// PayloadHandlers answer the requests. A request with no handler is refused with StatusUnsupportedMethod or
	// StatusUnsupportedAttr. The exception is a Get of ClassPortInfo, which the Server answers itself by default.
	PayloadHandlers map[HandlerKey]PayloadHandler
	// Handlers answer the requests that have no PayloadHandler.
	Handlers map[HandlerKey]Handler
	// Redirect, if set, chooses the address to which a requester is redirected. If it returns false, the Server answers
	// the request itself. The address needs a LID or a GID. Without a PKey it is in the request's partition. Redirect
	// is not called for MethodSend or MethodTrap, which cannot be redirected.
	Redirect func(q *ServerRequest) (to Addr, redirect bool)
	// OnError, if set, is called for each reply that could not be sent and each MAD that could not be read. The Server
	// carries on, and by default only counts the error.
	//
	// If a handler gives a reply that cannot be sent unchanged, the error matches ErrMalformed and the requester gets
	// StatusInvalidField.
	OnError func(error)
}

// ServerStats counts what a Server has done on all its Transports.
type ServerStats struct {
	Requests  uint64 // received
	Redirects uint64 // of those, sent elsewhere
	Ignored   uint64 // other MADs: too short, replies, or of another class or vendor
	Errors    uint64 // as told to OnError
}

// A Server answers the requests of one class. It may serve several Transports at once. It calls the handlers on the
// goroutines that called Serve, so the handlers may then run concurrently.
type Server struct {
	agent   Agent
	cfg     ServerConfig
	methods map[Method]bool // that have a handler

	mu    sync.Mutex // guards stats
	stats ServerStats
}

// NewServer returns a Server for the Agent's class, version and OUI.
func NewServer(a Agent, cfg ServerConfig) *Server {
	s := &Server{agent: a, cfg: cfg, methods: map[Method]bool{}}
	s.cfg.Handlers = map[HandlerKey]Handler{}
	if !a.Class.IsSMP() {
		s.cfg.Handlers[HandlerKey{MethodGet, AttrClassPortInfo}] = s.getClassPortInfo
	}
	maps.Copy(s.cfg.Handlers, cfg.Handlers)
	for key := range s.cfg.Handlers {
		s.methods[key.Method] = true
	}
	s.cfg.PayloadHandlers = maps.Clone(cfg.PayloadHandlers)
	for key := range s.cfg.PayloadHandlers {
		s.methods[key.Method] = true
	}
	return s
}

// Serve answers or redirects the requests on t, one at a time, until ctx ends or t fails. It returns that error, and
// leaves t open. Register t with an Agent that lists the methods to receive.
func (s *Server) Serve(ctx context.Context, t Transport) error {
	if s.cfg.Redirect != nil && s.agent.Class.IsSMP() {
		return s.opError(errors.New("subnet management packets cannot be redirected"))
	}
	return s.serve(ctx, t, s.cfg.Redirect)
}

// ServeTarget is like Serve, but never redirects. Use it on the queue pair to which requesters are redirected.
func (s *Server) ServeTarget(ctx context.Context, t Transport) error { return s.serve(ctx, t, nil) }

// Stats returns the Server's counters.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

func (s *Server) serve(ctx context.Context, t Transport, redirect func(*ServerRequest) (Addr, bool)) error {
	var (
		in  Packet
		q   ServerRequest
		out Packet
		// scratch is where a Handler writes.
		scratch = make([]byte, Size-HeaderSize)
	)
	for {
		if broken, err := recv(ctx, t, &in); broken {
			return s.opError(err)
		} else if err != nil {
			s.report(err)
			continue
		}
		if q.Decode(in.Data) != nil || !s.accepts(&q.Header, in.Data) {
			s.count(&s.stats.Ignored)
			continue
		}
		if isSegment(q.Class, in.Data[HeaderSize:]) {
			s.report(fmt.Errorf("request from %v: %w", in.Addr, errSegment))
			continue
		}
		s.count(&s.stats.Requests)
		in.Data = append(in.Data, make([]byte, max(Size-len(in.Data), 0))...)
		q.From, q.Data = in.Addr, in.Data[HeaderSize:]
		h, reply, answered := s.answer(ctx, &q, scratch, redirect)
		if !answered {
			continue
		}
		out.Addr, out.Data = in.Addr, reply.compose(out.Data, &h, s.agent.OUI)
		if err := t.Send(ctx, &out); isFatal(err) || ctx.Err() != nil {
			return s.opError(cmp.Or(ctx.Err(), err))
		} else if err != nil {
			s.report(fmt.Errorf("reply to %v: %w", out.Addr, err))
		}
	}
}

// accepts does the kernel's sorting again, because an application's own queue pair has nobody to do it.
func (s *Server) accepts(h *Header, wire []byte) bool {
	return h.Class == s.agent.Class && !h.Method.IsResponse() && (!h.Class.HasOUI() || hasOUI(wire, s.agent.OUI))
}

// answer returns the reply to q, which may lie in scratch, and whether it is to be sent.
func (s *Server) answer(ctx context.Context, q *ServerRequest, scratch []byte, redirect func(*ServerRequest) (Addr, bool)) (Header, body, bool) {
	clear(scratch)
	h, reply, answered := q.Header, body{}, q.Method != MethodSend
	h.Method = q.Method.Response()
	key := HandlerKey{q.Method, q.Attr}
	knownVersion := q.BaseVersion == baseVersion && q.ClassVersion == s.agent.ClassVersion

	var to Addr
	var redirected bool
	if redirect != nil && knownVersion && answered && q.Method != MethodTrap {
		to, redirected = redirect(q)
	}
	switch {
	case !knownVersion:
		h.Status = StatusBadVersion
	case redirected:
		to.PKey = cmp.Or(to.PKey, q.From.PKey)
		reply.data = scratch
		if err := s.putRedirection(scratch, to); err != nil {
			s.report(fmt.Errorf("redirect %v: %w", q.From, err))
			return h, reply, false
		}
		s.count(&s.stats.Redirects)
		h.Method, h.Status, h.Attr, h.AttrMod = MethodGetResp, StatusRedirect, AttrClassPortInfo, 0
	case s.cfg.PayloadHandlers[key] != nil:
		reply.payload, h.Status = s.cfg.PayloadHandlers[key](ctx, q)
	case s.cfg.Handlers[key] != nil:
		reply.data, h.Status = scratch, s.cfg.Handlers[key](ctx, q, scratch)
	case s.methods[q.Method]:
		h.Status = StatusUnsupportedAttr
	default:
		h.Status = StatusUnsupportedMethod
	}
	if err := s.checkReply(&h, reply); err != nil && answered {
		s.report(fmt.Errorf("reply to %v of attribute %#04x from %v: %w", q.Method, q.Attr, q.From, err))
		reply, h.Status = body{}, StatusInvalidField
	}
	if h.Class == ClassDirectedSMP {
		h.Status |= statusTopBit
	}
	return h, reply, answered
}

// checkReply refuses a reply that the requester would not receive as it was given.
func (s *Server) checkReply(h *Header, reply body) error {
	if err := reply.check(s.agent); err != nil {
		return err
	}
	// NewServer may have been given the class without its methods, and then nothing is known of them.
	long, ack := h.Class.DataOffset()+len(reply.payload) > Size, h.Method&^responseBit
	if long && len(s.agent.Methods) > 0 && !slices.Contains(s.agent.Methods, ack) {
		return fmt.Errorf("%w: a long reply is acknowledged with the method %v; add it to the Agent's Methods", ErrMalformed, ack)
	}
	return nil
}

func (s *Server) classPortInfo() ClassPortInfo {
	return ClassPortInfo{BaseVersion: baseVersion, ClassVersion: s.agent.ClassVersion, RespTimeValue: respTimeValue}
}

func (s *Server) putRedirection(data []byte, to Addr) error {
	if err := checkTarget(to); err != nil {
		return err
	}
	info := s.classPortInfo()
	describeTarget(&info, to)
	return info.Encode(payloadOf(s.agent.Class, data))
}

func (s *Server) getClassPortInfo(_ context.Context, _ *ServerRequest, reply []byte) Status {
	info := s.classPortInfo()
	_ = info.Encode(payloadOf(s.agent.Class, reply)) // it fits, and its fields are in range
	return 0
}

func (s *Server) count(counter *uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*counter++
}

func (s *Server) report(err error) {
	s.count(&s.stats.Errors)
	if s.cfg.OnError != nil {
		s.cfg.OnError(s.opError(err))
	}
}

func (s *Server) opError(err error) error {
	return opError(fmt.Sprintf("serve class %v", s.agent.Class), "", err)
}
