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

// ErrRunning means that another server is using the run directory or a socket.
var ErrRunning = errors.New("another path service is running")

// Config says whom a [Server] answers. At least one of Kernel and Socket is needed.
type Config struct {
	// Kernel makes the Server answer the kernel's lookups. That needs CAP_NET_ADMIN, and the host's own network
	// namespace.
	Kernel bool
	// Socket makes the Server answer librdmacm and ib_acme. Looking up IP addresses for them needs CAP_NET_ADMIN.
	//
	// Set it only in a process that outlives those programs. After the Server has closed, the next lookup raises
	// SIGPIPE in each program that was connected through librdmacm.
	Socket bool
	// SocketDir is the directory for the sockets. The default is /run, where librdmacm looks.
	SocketDir string
	// HostsFile maps names to GIDs, in ibacm's format. It is read again when it changes. The default is
	// /etc/rdma/ibacm_hosts.data, which need not exist.
	HostsFile string
	// RunDir is where [ReadStats] finds the Server. The default is ib.DefaultRunDir.
	RunDir string
	// Logger gets the Server's warnings. By default nothing is logged.
	Logger *slog.Logger
}

// A Client is the part of an *ib.Client that a Server uses. Pass an *ib.Client.
type Client interface {
	Port() mad.Port
	SA() *sa.Client
	// Paths returns the port's path cache. The Client must call the cache's MarkStale on port events.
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

// Start starts a Server with no ports. Call [Server.Add] for each port. ctx limits only the start.
//
// The error matches one of these causes:
//
//   - fs.ErrPermission, for a missing capability;
//   - [ErrRunning], if another server is running;
//   - errors.ErrUnsupported, outside Linux or outside the host's network namespace.
//
// Start checks its permission before it listens to the kernel, so a failed start delays no lookup.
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

// Add makes the Server answer for c's port. c replaces any earlier Client for that port. The Server never closes c, so
// close it yourself after Remove or Close.
//
// healing tells the Server whether failed connections correct c's cache. It returns nil while they do, and otherwise
// the reason. Pass the Err method of a snoop.Feed, or nil if you have no Feed. healing is called for each lookup, and
// must not block.
//
// While the cache is being corrected, the Server asks the SA again about a path after a minute. Otherwise it gives no
// path that is more than 5 s old.
func (s *Server) Add(c Client, healing func() error) {
	added := &port{Port: c.Port(), sa: c.SA(), paths: c.Paths(), healing: healing}
	s.mu.Lock()
	defer s.mu.Unlock()
	ports := slices.DeleteFunc(slices.Clone(s.served()), func(p *port) bool { return p.Name() == added.Name() })
	ports = append(ports, added)
	slices.SortFunc(ports, byName)
	s.ports.Store(&ports)
}

// Remove makes the Server stop answering for c's port. It does nothing if c was not added.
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

// Close stops the Server and removes its sockets. The kernel's lookups that are under way go back to the kernel, which
// asks the SA. Close leaves the Clients open, and may be repeated.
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
