package testfabric

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
)

// A Fate is what the wire did with a MAD.
type Fate uint8

// A MAD that was carried may still find nobody listening.
const (
	Carried    Fate = iota
	Lost            // by Faults.Loss, Faults.Drop or Config.MLX4, or a long reply whose sender gets no acknowledgements
	Vanished        // by Faults.Vanish
	Unroutable      // a port was not active, or the LID, GID or P_Key was wrong
)

func (f Fate) String() string { return [...]string{"carried", "lost", "vanished", "unroutable"}[f&3] }

// An Entry is one MAD that was sent.
type Entry struct {
	Time time.Time
	// From and To are nodes. Switches are numbered after the last node, and To is -1 if nothing has the LID.
	From, To int
	FromQPN  uint32
	Addr     mad.Addr // the destination
	mad.Header
	// Data is the whole MAD. It must not be changed.
	Data []byte
	Fate Fate
}

// Is reports whether e is an SA MAD with this method and attribute.
func (e Entry) Is(method mad.Method, attr mad.AttrID) bool {
	return e.Class == mad.ClassSA && e.Method == method && e.Attr == attr
}

// Record returns the payload of an SA MAD, for a record's Decode.
func (e Entry) Record() []byte { return e.Data[sa.DataOffset:] }

func (e Entry) String() string {
	return fmt.Sprintf("%s %d->%d class %#02x method %#02x attribute %#04x status %#04x TID %#x %v",
		e.Time.Format("15:04:05.000000"), e.From, e.To,
		uint8(e.Class), uint8(e.Method), uint16(e.Attr), uint16(e.Status), e.TID, e.Fate)
}

// A Kind is what MADs are counted by.
type Kind struct {
	Class  mad.Class
	Method mad.Method
	Attr   mad.AttrID
}

type traffic struct {
	limit   int
	log     fifo[Entry]
	counts  map[Kind]int
	taps    []*func(Entry) // replaced, never changed in place
	load    fifo[Load]
	resends int
}

func (t *traffic) record(e *Entry) {
	t.counts[Kind{e.Class, e.Method, e.Attr}]++
	if t.limit > 0 {
		t.log.push(*e)
		if t.log.len() > t.limit {
			t.log.pop()
		}
	}
}

// Log returns the latest MADs, oldest first, whatever their fate.
func (f *Fabric) Log() []Entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.traffic.log.all())
}

// Count returns how many SA MADs with this method and attribute were sent. Config.LogLimit does not affect it.
func (f *Fabric) Count(method mad.Method, attr mad.AttrID) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.traffic.counts[Kind{mad.ClassSA, method, attr}]
}

// Counts returns how many MADs of each kind were sent, in all classes.
func (f *Fabric) Counts() map[Kind]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.traffic.counts)
}

// ReportResends returns how often the SA repeated a Report for want of an answer.
func (f *Fabric) ReportResends() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.traffic.resends
}

// ResetLog empties the log, the counts and the record of the SA's load.
func (f *Fabric) ResetLog() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.traffic = traffic{limit: f.traffic.limit, taps: f.traffic.taps, counts: map[Kind]int{}}
}

// Tap has see called with every MAD until stop is called. The call is made before the MAD has any effect, for a
// Transport's MAD from within Send, and so on several goroutines at once. It may use the fabric, but for Close. While it
// blocks on a MAD from the SA or another of the fabric's own agents, their later MADs wait.
func (f *Fabric) Tap(see func(Entry)) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.traffic.taps = append(slices.Clip(f.traffic.taps), &see)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.traffic.taps = slices.DeleteFunc(slices.Clone(f.traffic.taps), func(tap *func(Entry)) bool { return tap == &see })
	}
}

const (
	// LoadInterval is the time that one Load covers.
	LoadInterval = 100 * time.Millisecond
	maxLoads     = 1 << 14
)

// A Load counts the requests at the SA in one LoadInterval. A request that waits is served in a later one.
type Load struct {
	Start                    time.Time
	Arrived, Served, Dropped int
	// Writes are the Sets and Deletes among those that arrived.
	Writes int
}

// SALoad returns the latest 16,384 intervals in which the SA was not idle, oldest first.
func (f *Fabric) SALoad() []Load {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.traffic.load.all())
}

func (f *Fabric) currentLoad() *Load {
	q, start := &f.traffic.load, f.start.Add(f.now().Truncate(LoadInterval))
	if q.len() == 0 || !q.all()[q.len()-1].Start.Equal(start) {
		q.push(Load{Start: start})
		if q.len() > maxLoads {
			q.pop()
		}
	}
	return &q.all()[q.len()-1]
}
