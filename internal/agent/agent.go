package agent

import (
	"container/list"
	"context"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
)

// Defaults and fixed times. docs/recovery.md explains them to users.
const (
	DefaultProbeInterval = 30 * time.Second
	DefaultWindow        = 16

	// recoverySpread is the time over which the nodes of a subnet start to recover from one event.
	recoverySpread = time.Second
	// settleTime is how long an unanswered request is feared to live: OpenSM's limit on queueing.
	settleTime = 10 * time.Second
	// reattachTime lets live clients bring their groups' parameters before an inherited hold is restored without.
	reattachTime = 300 * time.Millisecond
	// Waiting, whether for the SA or for a group's creator, backs off from these to maxBackoff.
	firstSABackoff  = 100 * time.Millisecond
	firstKeyBackoff = time.Second
	maxBackoff      = 15 * time.Second
	blockedRetry    = 500 * time.Millisecond
)

// Config is all optional.
type Config struct {
	// ProbeInterval is the mean time between probes; negative turns them off.
	ProbeInterval time.Duration
	Logger        *slog.Logger
	MAD           mad.ClientConfig
	// NoSpread starts recovery the moment that an event arrives, to show what the spread is for.
	NoSpread bool

	Ledger Ledger
	// Inherit is what predecessors wrote. Each line must be Understood.
	Inherit []Line
	// DeferDeletes keeps everything for this long, when Inherit may lack some holders.
	DeferDeletes time.Duration
}

// An Agent serves one port.
type Agent struct {
	port     mad.Port
	sa       *sa.Client
	log      *slog.Logger
	ledger   Ledger
	allLines iter.Seq[Line]
	window   int
	spread   time.Duration
	born     time.Time
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex // guards the rest, and all entries, holds and clients
	closed  bool
	entries map[Key]*entry
	informs map[uint16]*entry // those of entries that are subscriptions
	clients map[ClientID]*client
	holds   int
	// releases wait here for their key's Delete.
	releases     map[*entry][]release
	deletesAfter moment
	progress     chan struct{} // closed, if there is one, when a job ends, an outage starts or the agent closes
	drainedAt    time.Time     // when the SA last answered for a released record

	schedule
	reach
	prober
	reports reports
	stats   Stats
}

// New starts an agent. It does not close port.
func New(port mad.Port, cfg Config) (*Agent, error) {
	if cfg.MAD.Window == 0 {
		cfg.MAD.Window = DefaultWindow
	}
	if cfg.ProbeInterval == 0 {
		cfg.ProbeInterval = DefaultProbeInterval
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	saClient, err := sa.Dial(port, sa.Config{MAD: cfg.MAD})
	if err != nil {
		return nil, err
	}
	a := &Agent{
		port: port, sa: saClient, log: cfg.Logger, ledger: cfg.Ledger, window: cfg.MAD.Window, born: time.Now(),
		entries: map[Key]*entry{}, informs: map[uint16]*entry{}, clients: map[ClientID]*client{},
		releases: map[*entry][]release{},
	}
	a.allLines, a.rouse = a.lines, make(chan struct{}, a.window)
	if !cfg.NoSpread {
		a.spread = recoverySpread
	}
	if cfg.DeferDeletes > 0 {
		a.deletesAfter = a.now() + cfg.DeferDeletes
	}
	a.probeInterval = max(cfg.ProbeInterval, 0)
	a.ctx, a.stop = context.WithCancel(context.Background())
	a.era, a.endEra = context.WithCancel(a.ctx)

	watch, view := portwatch.Start(port)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setView(view)
	a.replay(cfg.Inherit)
	for _, e := range a.entries {
		a.review(e)
	}
	a.running.Go(func() { watch.Run(a.ctx, a.portChanged) })
	return a, nil
}

// Close stops the agent and leaves the SA as it is. Checkpoint still works afterwards.
func (a *Agent) Close() {
	a.mu.Lock()
	if !a.closed {
		close(a.rouse)
	}
	a.closed = true
	a.stopTimer()
	a.noteProgress()
	a.closeReports()
	a.mu.Unlock()
	a.stop()
	a.running.Wait()
	_ = a.sa.Close()

	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.clients) > 1 {
		return // a successor is at hand, to see the stragglers out
	}
	// Passing on a presumption would have each of a run of short-lived agents repeat a Delete that was answered.
	for key, e := range a.entries {
		if len(e.holds) == 0 && e.maybe == 0 && e.late.inherited {
			delete(a.entries, key)
		}
	}
}

func (a *Agent) now() moment { return time.Since(a.born) + 1 }

// between returns a random time in [lo, hi].
func between(lo, hi time.Duration) time.Duration { return lo + rand.N(hi-lo+1) }

// backoff doubles from first with each try, and is jittered over its upper half.
func backoff(first time.Duration, tries uint8) time.Duration {
	limit := min(first<<min(tries, 10), maxBackoff)
	return between(limit/2, limit)
}

func unlink(l *list.List, element **list.Element) {
	if *element != nil {
		l.Remove(*element)
		*element = nil
	}
}
