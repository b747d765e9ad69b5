package acm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

const (
	defaultRunDir    = "/run/madrigal"
	defaultSocketDir = "/run"
	defaultHostsFile = "/etc/rdma/ibacm_hosts.data"

	// patience is the longest that a lookup waits. The kernel gives up on its listener after twice that.
	patience = time.Second
)

// ErrRunning is a run directory or a socket that another server is using.
var ErrRunning = errors.New("another path service is running")

// Config says whom a [Server] answers. At least one of Kernel and Socket is needed.
type Config struct {
	// Kernel answers the kernel. It needs CAP_NET_ADMIN, and the host's own network namespace.
	Kernel bool
	// Socket answers librdmacm and ib_acme. Set it only in a process that outlives them: once the Server has closed,
	// librdmacm's next lookup raises SIGPIPE in each program that was connected. IP addresses need CAP_NET_ADMIN.
	Socket bool
	// SocketDir is where those sockets are made. The default is /run, where librdmacm looks.
	SocketDir string
	// HostsFile gives the GIDs of names, in ibacm's format. The default is /etc/rdma/ibacm_hosts.data, which need not
	// exist. It is read again when it changes.
	HostsFile string
	// RunDir is where [ReadStats] finds the Server. The default is ib.DefaultRunDir.
	RunDir string
	// Logger gets the Server's warnings. By default nothing is logged.
	Logger *slog.Logger
}

// A Client is the use of one port. It is usually an *ib.Client.
type Client interface {
	Port() mad.Port
	SA() *sa.Client
	// Paths returns the port's cache, whose MarkStale the Client calls on port events.
	Paths() *sa.PathCache
}

// A Server answers lookups for the ports that were added to it. It is safe for concurrent use. A host needs only one.
type Server struct {
	log     *slog.Logger
	started time.Time
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	close   func() error

	kernel *kernelService // nil unless configured
	socket *socketService // likewise
	stats  *listener

	mu    sync.Mutex              // makes one change to ports at a time
	ports atomic.Pointer[[]*port] // replaced, never changed

	unplaced, malformed atomic.Uint64
}

// Start starts a Server with no ports. It makes sure that it may answer the kernel before it listens there, since a
// listener that may not would delay every lookup of the host. ctx bounds only the start.
//
// The error matches fs.ErrPermission for a missing capability, [ErrRunning] for a socket that is in use, and
// errors.ErrUnsupported in another network namespace than the host's, or on another system than Linux.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	s := newServer(cfg.Logger)
	if err := cmp.Or(ctx.Err(), cfg.check()); err != nil {
		return nil, &mad.OpError{Op: "serve paths", Err: errors.Join(err, s.Close())}
	}
	if err := s.listen(ctx, &cfg); err != nil {
		return nil, &mad.OpError{Op: "serve paths", Err: errors.Join(err, s.Close())}
	}
	for _, warning := range s.warnings() {
		s.log.Warn(warning)
	}
	return s, nil
}

func (cfg *Config) check() error {
	switch {
	case !cfg.Kernel && !cfg.Socket:
		return errors.New("there is nobody to answer: set Kernel, Socket or both")
	case runtime.GOOS != "linux":
		return fmt.Errorf("%w: it needs Linux", errors.ErrUnsupported)
	}
	return nil
}

func newServer(log *slog.Logger) *Server {
	s := &Server{log: cmp.Or(log, slog.New(slog.DiscardHandler)), started: time.Now()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.ports.Store(new([]*port))
	s.close = sync.OnceValue(s.shutDown)
	return s
}

// listen opens the sockets for librdmacm last, since a failure after that would kill whoever had connected.
func (s *Server) listen(ctx context.Context, cfg *Config) (err error) {
	s.stats, err = listenForStats(ctx, cmp.Or(cfg.RunDir, defaultRunDir))
	if err != nil {
		return err
	}
	if cfg.Kernel {
		s.kernel, err = startKernelService(s)
		if err != nil {
			return err
		}
	}
	if cfg.Socket {
		s.socket, err = startSocketService(ctx, s, cfg)
		if err != nil {
			return err
		}
	}
	s.stats.serve(s.writeStats)
	return nil
}

// Add has the Server answer for c's port, in place of any Client that it had for that port. c stays the caller's, to
// close after Remove or Close.
//
// healing returns nil while failed connections correct c's cache, and else the reason why they do not, as the Err method
// of a snoop.Feed does. It is called for each lookup, and must not block. If it is nil, nothing corrects the cache.
// While nothing does, the Server gives no path that is more than 5 s old. Otherwise it asks the SA again after a minute.
func (s *Server) Add(c Client, healing func() error) {
	added := &port{Port: c.Port(), sa: c.SA(), paths: c.Paths(), healing: healing}
	s.mu.Lock()
	defer s.mu.Unlock()
	ports := slices.DeleteFunc(slices.Clone(s.served()), func(p *port) bool { return p.Name() == added.Name() })
	ports = append(ports, added)
	slices.SortFunc(ports, byName)
	s.ports.Store(&ports)
}

// Remove ends the answers for c's port, if c was added.
func (s *Server) Remove(c Client) {
	paths := c.Paths()
	s.mu.Lock()
	defer s.mu.Unlock()
	ports := slices.DeleteFunc(slices.Clone(s.served()), func(p *port) bool { return p.paths == paths })
	s.ports.Store(&ports)
}

func (s *Server) served() []*port { return *s.ports.Load() }

// findPort returns the first port that fits, or nil.
func (s *Server) findPort(fits func(*port) bool) *port {
	ports := s.served()
	if i := slices.IndexFunc(ports, fits); i >= 0 {
		return ports[i]
	}
	return nil
}

// Close hands the kernel's lookups that are under way back to it, and removes the sockets. It leaves the Clients open,
// and may be repeated.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.cancel()
	var parts []io.Closer
	if s.kernel != nil {
		parts = append(parts, s.kernel)
	}
	if s.socket != nil {
		parts = append(parts, s.socket)
	}
	if s.stats != nil {
		parts = append(parts, s.stats)
	}
	var err error
	for _, part := range parts {
		err = errors.Join(err, part.Close())
	}
	if err != nil {
		return &mad.OpError{Op: "stop serving paths", Err: err}
	}
	return nil
}

// fromMemory is a context that is cancelled already. A lookup made with it sends nothing and waits for nothing: where
// it would have to, it fails with context.Canceled.
var fromMemory = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
