package agent

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/refs"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
	"github.com/madrigal-ib/madrigal/internal/portwatch"
)

// DefaultProbeInterval is the mean time between routine audits.
const DefaultProbeInterval = 30 * time.Second

// Config is all optional.
type Config struct {
	// Watch follows the port. Without one the agent starts its own.
	Watch *portwatch.Watch
	// ProbeInterval is the mean time between routine audits; negative turns them off.
	ProbeInterval time.Duration
	Logger        *slog.Logger

	// References, if set, has the kernel count the port's groups.
	References refs.Table
	// WhyNoReferences, if set, stops the taking of references, and is shown for each group that has not inherited one.
	WhyNoReferences string

	// Ledger is called under the agent's lock.
	Ledger table.Ledger
	// Inherit is what predecessors wrote. Each line must be Understood.
	Inherit []table.Line
	// DeferDeletes keeps everything for this long, when Inherit may lack some holders.
	DeferDeletes time.Duration
}

// An Agent serves one port. It sends nothing before its first Attach, so that dead clients can be dropped first.
type Agent struct {
	port   *watchedPort
	sa     *sa.Client
	kernel *refs.Kernel // nil without References
	// origin is the table's time 0.
	origin        time.Time
	probeInterval time.Duration
	// ctx ends with Close, and running counts the goroutines.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu              sync.Mutex // guards the rest
	started, closed bool
	table           *table.Table
	// alarm rings at alarmAt, unless that is Never.
	alarm   *time.Timer
	alarmAt table.Time
	// idle is a worker without a job, or nil.
	idle     *worker
	receiver receiver
	// progress, if anybody waits for it, is closed after the next change to the table.
	progress chan struct{}
}

// New starts an agent. It does not close port.
func New(port mad.Port, cfg Config) (*Agent, error) {
	now := time.Now()
	a := &Agent{
		port: &watchedPort{Port: port}, origin: now.Add(-time.Duration(now.UnixNano())), alarmAt: table.Never,
		probeInterval: max(cmp.Or(cfg.ProbeInterval, DefaultProbeInterval), 0),
	}
	var err error
	a.sa, err = sa.Dial(a.port, sa.Config{})
	if err != nil {
		return nil, err
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	tableConfig := table.Config{
		Origin: a.origin, ClockStep: a.clockStep, Random: rand.New(rand.NewPCG(rand.Uint64(), 0)), Log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		AuditInterval: a.probeInterval, WhyNoReferences: cfg.WhyNoReferences,
	}
	if cfg.DeferDeletes > 0 {
		tableConfig.DeletesAfter = a.now() + cfg.DeferDeletes
	}
	if cfg.References != nil {
		a.kernel = refs.New(cfg.References)
		tableConfig.Referenced = a.kernel.Referenced
	}

	// Changes wait for ready, as the watch's lock is taken before ours.
	ready := make(chan struct{})
	defer close(ready)
	view := a.port.follow(cfg.Watch, func(c portwatch.Change) {
		<-ready
		a.portChanged(c)
	})
	a.table = table.New(tableConfig, a.now(), a.describePort(view), cfg.Inherit)
	a.table.SetLedger(cfg.Ledger)
	if cfg.References != nil {
		cfg.References.Notify(a.referenceEnded)
	}
	return a, nil
}

// Close stops the agent and leaves the SA as it is. Checkpoint still works afterwards, and counts the jobs that were
// running as unanswered.
func (a *Agent) Close() {
	a.port.unfollow()
	a.mu.Lock()
	a.closed = true
	if a.alarm != nil {
		a.alarm.Stop()
	}
	a.dismissIdleWorker()
	a.noteProgress()
	a.receiver.close()
	a.mu.Unlock()
	a.cancel()
	a.running.Wait()
	_ = a.sa.Close()
}

// Checkpoint calls save, under the lock, with lines that stand for the agent's whole state.
func (a *Agent) Checkpoint(save func(all iter.Seq[table.Line]) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return save(a.table.Lines)
}

func (a *Agent) now() table.Time { return time.Since(a.origin) }

// clockStep leaves out what is less than a second, since the two clocks are not read at one instant.
func (a *Agent) clockStep() time.Duration {
	now := time.Now()
	return (time.Duration(now.UnixNano()) - now.Sub(a.origin)).Round(time.Second)
}

// enter takes the lock and tells the table the time, unless the agent is closed. Whoever enters must leave.
func (a *Agent) enter() bool {
	a.mu.Lock()
	if a.closed {
		a.mu.Unlock()
		return false
	}
	a.table.Advance(a.now())
	return true
}

// leave starts whatever has become possible, sets the alarm for the rest, and gives up the lock.
func (a *Agent) leave() {
	defer a.mu.Unlock()
	if !a.started {
		return
	}
	for j := a.table.Next(); j != nil; j = a.table.Next() {
		a.start(j)
	}
	if a.receiver.transport != nil && !a.table.Subscribes() {
		a.receiver.close() // which frees the Report method for other programs
	}
	a.noteProgress()
	// The alarm is never put off, since one that rings early does no harm.
	if at := a.table.WakeAt(); at < a.alarmAt {
		a.alarmAt = at
		if a.alarm == nil {
			a.alarm = time.AfterFunc(at-a.now(), a.ring)
		} else {
			a.alarm.Reset(at - a.now())
		}
	}
}

func (a *Agent) ring() {
	if a.enter() {
		a.alarmAt = table.Never
		a.leave()
	}
}
