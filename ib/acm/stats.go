package acm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Server writes its Stats as one JSON object to whoever connects to statsSocket in the run directory, and hangs up.
// The object's keys are the names of the fields, so that a reader of another release finds those that it knows.
const (
	statsSocket  = "paths.sock"
	maxStatsSize = 16 << 20
	// statsPatience is how long ReadStats waits for a Server that is stopped.
	statsPatience = 5 * time.Second
)

// ErrNotRunning is a run directory in which no [Server] runs.
var ErrNotRunning = errors.New("no path service is running")

// Stats describe a [Server]. Pass their text through mad.Printable before showing it.
type Stats struct {
	// PID is that of the Server's own namespace.
	PID int
	// Started is when the counts began. Those of a port begin again when it is added again.
	Started time.Time
	// Kernel and Socket are as in the [Config].
	Kernel, Socket bool
	// Warnings are what an administrator should see to, such as an ibacm that is running too.
	Warnings []string
	Ports    []PortStats

	// Unplaced counts the lookups that failed before a port was found for them: the port is not served, say, or the
	// address is unknown. Malformed counts the requests that were not understood.
	Unplaced, Malformed uint64
	// Connections is how many clients the sockets have now. Refused counts the connections that were closed for being
	// over a limit, and Throttled the lookups that failed for that reason.
	Connections        int
	Refused, Throttled uint64
}

// PortStats describe one port of a [Server].
type PortStats struct {
	// Port is a name such as "mlx5_0:1".
	Port string
	// Kernel and Socket count the lookups that came each way.
	Kernel, Socket Lookups
	// Healing says whether failed connections correct the cache, and NoHealing why not.
	Healing   bool
	NoHealing string
	Cache     sa.PathCacheStats
}

// Lookups counts lookups by how they ended. Each is in one count.
type Lookups struct {
	// Hits got a path from memory, and Misses got one after a wait for the SA or for a neighbour.
	Hits, Misses uint64
	// Failures got none. The asker goes on as it would with no Server.
	Failures uint64
	// Declined were left to the kernel on purpose, as IPoIB's are, because a wrong answer could not be corrected.
	Declined uint64
}

// Stats returns at once, and sends the SA nothing.
func (s *Server) Stats() Stats {
	stats := Stats{
		PID: os.Getpid(), Started: s.started, Kernel: s.kernel != nil, Socket: s.socket != nil, Warnings: s.warnings(),
		Unplaced: s.unplaced.Load(), Malformed: s.malformed.Load(),
	}
	if s.socket != nil {
		stats.Connections, stats.Refused, stats.Throttled = s.socket.quotas.counts()
	}
	for _, p := range s.served() {
		stats.Ports = append(stats.Ports, p.stats())
	}
	return stats
}

func (p *port) stats() PortStats {
	stats := PortStats{Port: p.Name(), Kernel: p.kernel.load(), Socket: p.socket.load(), Cache: p.paths.Stats()}
	if err := p.whyNoHealing(); err != nil {
		stats.NoHealing = err.Error()
	} else {
		stats.Healing = true
	}
	return stats
}

func (s *Server) warnings() (warnings []string) {
	if s.kernel != nil {
		warnings = append(warnings, s.kernel.warnings()...)
	}
	if s.socket != nil {
		warnings = append(warnings, s.socket.warnings()...)
	}
	return warnings
}

func listenForStats(ctx context.Context, runDir string) (*listener, error) {
	if _, err := os.Stat(runDir); errors.Is(err, fs.ErrNotExist) {
		// Other users' programs meet there too, whatever this one's umask.
		if err := cmp.Or(os.MkdirAll(runDir, 0o755), os.Chmod(runDir, 0o755)); err != nil {
			return nil, fmt.Errorf("make the run directory, which needs root: %w", err)
		}
	}
	path := filepath.Join(runDir, statsSocket)
	if err := clearPath(ctx, path); err != nil {
		return nil, err
	}
	return listenAt(path)
}

// writeStats does not wait for the reader, unless there are more ports than the socket's buffer holds.
func (s *Server) writeStats(conn *net.UnixConn) {
	defer conn.Close()
	if conn.SetWriteDeadline(time.Now().Add(patience)) == nil {
		_ = json.NewEncoder(conn).Encode(s.Stats())
	}
}

// ReadStats returns the Stats of the [Server] that runs on this host, in whichever process. An empty runDir stands for
// ib.DefaultRunDir. It needs no privilege, opens no port, and waits for 5 s at most. If there is no Server, the error
// matches [ErrNotRunning].
func ReadStats(ctx context.Context, runDir string) (Stats, error) {
	ctx, cancel := context.WithTimeout(ctx, statsPatience)
	defer cancel()
	stats, err := readStats(ctx, filepath.Join(cmp.Or(runDir, defaultRunDir), statsSocket))
	if err != nil {
		return Stats{}, &mad.OpError{Op: "read the path service's counters", Err: err}
	}
	return stats, nil
}

func readStats(ctx context.Context, path string) (stats Stats, _ error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) { // even where the path is too long for a socket
		return stats, ErrNotRunning
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if nobodyListens(err) {
		return stats, ErrNotRunning
	} else if err != nil {
		return stats, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = json.NewDecoder(io.LimitReader(conn, maxStatsSize)).Decode(&stats)
	if err != nil && ctx.Err() != nil {
		return stats, fmt.Errorf("it does not answer, so see whether its process is stopped: %w", ctx.Err())
	}
	return stats, err
}
