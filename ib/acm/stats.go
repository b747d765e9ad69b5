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

// ErrNotRunning means that no [Server] is running with that run directory.
var ErrNotRunning = errors.New("no path service is running")

// Stats describe a [Server]. Pass their text through mad.Printable before showing it.
type Stats struct {
	// PID is the Server's process ID, in its own PID namespace.
	PID int
	// Started is when the counts began. A port's counts restart when the port is added again.
	Started time.Time
	// Kernel and Socket are as in the [Config].
	Kernel, Socket bool
	// Warnings describe problems that an administrator should fix, such as an ibacm that is running too.
	Warnings []string
	Ports    []PortStats

	// Unplaced counts the lookups that failed before they were matched to a port, for example because the port is not
	// served or the address is unknown. Malformed counts the requests that were not understood.
	Unplaced, Malformed uint64
	// Connections is the present number of socket clients. Refused counts the connections that were closed because of a
	// limit. Throttled counts the lookups that failed because of a limit.
	Connections        int
	Refused, Throttled uint64
}

// PortStats describe one port of a [Server].
type PortStats struct {
	// Port is a name such as "mlx5_0:1".
	Port string
	// Kernel counts the kernel's lookups, and Socket counts the lookups that came through the sockets.
	Kernel, Socket Lookups
	// Healing says whether failed connections correct the cache. If they do not, NoHealing says why.
	Healing   bool
	NoHealing string
	Cache     sa.PathCacheStats
}

// Lookups counts lookups by their outcome. Each lookup is in exactly one count.
type Lookups struct {
	// Hits counts the lookups that got a cached path. Misses counts those that got a path after waiting for the SA, or
	// for an IP address to be resolved.
	Hits, Misses uint64
	// Failures counts the lookups that got no path. The program that asked goes on as if there were no Server.
	Failures uint64
	// Declined counts the lookups that the Server left to the kernel on purpose, such as IPoIB's, because a wrong
	// answer could not be corrected later.
	Declined uint64
}

// Stats returns the Server's counters. It sends nothing to the SA.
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

// ReadStats returns the Stats of the [Server] on this host, whichever process runs it. An empty runDir stands for
// ib.DefaultRunDir. ReadStats needs no privilege, opens no port, and waits for at most 5 s. If there is no Server, the
// error matches [ErrNotRunning].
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
