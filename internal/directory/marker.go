package directory

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/backoff"
)

const (
	markerName = "madrigal watcher"
	// The marker's ID lies in the range that the specification leaves to each host.
	localIDs, localIDBits = 0x02, 56
	markerID              = localIDs<<localIDBits | 0x4d61647269676c

	// The agent's renewal wipes the stamp, so the agent is given a lease that it seldom renews. The stamp comes with a
	// short lease, so that the marker soon goes even if the port's last process is killed. If all the watchers are
	// suspended for that long, the agent finds the marker missing, and restores the port's services once for nothing.
	heldLease, stampedLease = 24 * time.Hour, 5 * time.Minute
	// The stamp is renewed about every stampTerm, and stampRetry after a failure.
	stampTerm, stampRetry = 2 * time.Minute, 15 * time.Second
	// markerPatience is how long the first poll waits for the marker.
	markerPatience = 3 * time.Second
)

// A Holder registers the Marker with the port's agent, and waits for the SA until ctx ends. From then until ctx ends, it
// calls restored each time that the agent has registered it again.
type Holder func(ctx context.Context, restored func()) (release func(context.Context), _ error)

// A period is a number for a stretch of time in which the SA is not known to have forgotten anything.
type period uint64

// A memory is what is known of whether the SA has forgotten. It is safe for concurrent use.
type memory struct {
	mu sync.Mutex // guards the rest
	// period advances whenever stamp changes. So the SA had a period's stamp before anything was read in that period.
	period period
	// stamp is the marker's as last seen, or 0 if it had none or was missing.
	stamp uint64
}

func (m *memory) now() period {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.period
}

// doubt says that the SA may have forgotten.
func (m *memory) doubt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.period++
}

func (m *memory) saw(stamp uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if stamp != m.stamp {
		m.stamp = stamp
		m.period++
	}
}

// A marker is a service record that shows whether the SA has forgotten. All the watchers on a port share the same one.
//
// It is an ordinary registration, so the agent counts its holders, restores it and deletes it. That the SA has such a
// record proves nothing, since it may just have been restored. Therefore the watchers write a random stamp into it,
// which the agent does not know. An SA that shows the same stamp twice has forgotten nothing in between.
type marker struct {
	client *sa.Client
	port   mad.Port
	memory *memory

	stop context.CancelFunc
	// unstamped is poked when the marker may need a stamp. settled is closed when the first poll need not wait any more.
	unstamped, settled chan struct{}
	// ended delivers what removes the marker, once nothing writes to it any more.
	ended chan func(context.Context)
}

func isMarker(r *sa.ServiceRecord) bool { return r.Name == markerName && r.ID>>localIDBits == localIDs }

// Marker returns the marker as the port's agent holds it.
func Marker() sa.ServiceRecord { return markerRecord(heldLease) }

func markerRecord(lease time.Duration) sa.ServiceRecord {
	return sa.ServiceRecord{ID: markerID, PKey: mad.DefaultPKey, Name: markerName, Lease: uint32(lease / time.Second)}
}

func startMarker(client *sa.Client, port mad.Port, memory *memory, hold Holder) *marker {
	ctx, stop := context.WithCancel(context.Background())
	m := &marker{
		client: client, port: port, memory: memory, stop: stop,
		unstamped: make(chan struct{}, 1), settled: make(chan struct{}), ended: make(chan func(context.Context), 1),
	}
	go m.keep(ctx, hold)
	return m
}

// remove lets go of the marker. It waits a moment for the SA, unless ctx has ended.
func (m *marker) remove(ctx context.Context) {
	m.stop()
	release := <-m.ended
	release(ctx)
}

func (m *marker) needsStamp() {
	select {
	case m.unstamped <- struct{}{}:
	default:
	}
}

// keep holds the marker and keeps it stamped, until ctx ends.
func (m *marker) keep(ctx context.Context, hold Holder) {
	settle := sync.OnceFunc(func() { close(m.settled) })
	defer time.AfterFunc(markerPatience, settle).Stop()
	release, err := hold(ctx, m.needsStamp)
	// A watch needs no run directory. Without an agent it makes and deletes the marker itself.
	alone := err != nil && ctx.Err() == nil
	if alone {
		release = m.delete
	} else if err != nil {
		release = func(context.Context) {}
	}
	defer func() { m.ended <- release }()

	for ctx.Err() == nil {
		pause := backoff.Between(stampTerm*3/4, stampTerm*5/4)
		if m.renewStamp(ctx, alone) != nil {
			pause = stampRetry
		}
		settle()
		select {
		case <-time.After(pause):
		case <-m.unstamped:
		case <-ctx.Done():
		}
	}
}

// renewStamp writes the stamp that the marker has, or a new one if it has none.
func (m *marker) renewStamp(ctx context.Context, alone bool) error {
	stamp, present, err := m.read(ctx)
	if err != nil || !present && !alone {
		return err // to bring back a missing marker would hide the SM's restart from the agent's probe
	}
	for stamp == 0 {
		stamp = rand.Uint64() //nolint:gosec // it need only differ from earlier stamps
	}
	r := markerRecord(stampedLease)
	r.Data64[0] = stamp
	// A second attempt could carry the stamp over to an SA that has restarted since the Get.
	if _, err := m.ask(ctx, mad.MethodSet, r, 1); err != nil {
		return err
	}
	m.memory.saw(stamp)
	return nil
}

// read returns the stamp at the SA, which is 0 if there is none.
func (m *marker) read(ctx context.Context) (stamp uint64, present bool, _ error) {
	r, err := m.ask(ctx, mad.MethodGet, sa.ServiceRecord{ID: markerID, PKey: mad.DefaultPKey}, fewAttempts)
	present, err = found(err)
	if err == nil {
		m.memory.saw(r.Data64[0])
	}
	return r.Data64[0], present, err
}

// vouches reports whether the SA is proved to have forgotten nothing in all of p, up to now.
func (m *marker) vouches(ctx context.Context, p period) bool {
	stamp, _, err := m.read(ctx)
	if stamp == 0 && err == nil {
		m.needsStamp()
	}
	return stamp != 0 && m.memory.now() == p
}

// delete waits only briefly. If the SA misses the request, the marker goes when its lease ends.
func (m *marker) delete(ctx context.Context) {
	const patience = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = m.ask(ctx, mad.MethodDelete, sa.ServiceRecord{ID: markerID, PKey: mad.DefaultPKey}, fewAttempts)
}

// ask sends r with this port's GID, and returns the SA's record.
func (m *marker) ask(ctx context.Context, method mad.Method, r sa.ServiceRecord, attempts int) (answer sa.ServiceRecord, _ error) {
	attr, err := m.port.Attr()
	if err != nil {
		return answer, err
	}
	r.GID = attr.GID()
	data, err := send(ctx, m.client, method, &r, attempts)
	if err == nil {
		err = answer.Decode(data)
	}
	return answer, err
}
