package health

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

// A Reading is the error counters of a host's ports at one time. Save it with [Reading.Write].
type Reading struct {
	Time  time.Time     `json:"time"`
	Ports []PortReading `json:"ports"`
}

// A PortReading is the error counters of one port. Check matches it to a port by GUID, because names can change at a
// reboot.
type PortReading struct {
	Name string   `json:"name"`
	GUID mad.GUID `json:"guid"`
	// Errors has the error counters that could be read, by names such as "LinkDownedCounter".
	Errors map[string]uint64 `json:"errors"`
}

// Write writes the reading as one line of JSON.
func (r *Reading) Write(w io.Writer) error { return json.NewEncoder(w).Encode(r) }

// ReadReading reads the JSON that [Reading.Write] wrote. The limit is 1 MiB.
func ReadReading(from io.Reader) (*Reading, error) {
	const longest = 1 << 20
	var r Reading
	err := json.NewDecoder(io.LimitReader(from, longest)).Decode(&r)
	if err == nil && (r.Time.IsZero() || r.Ports == nil) {
		err = errors.New("it lacks the time or the ports")
	}
	if err != nil {
		return nil, fmt.Errorf("this is no saved reading of the counters: %w; save a new one", err)
	}
	return &r, nil
}

// counters takes the port's reading if one is wanted, and compares it with the earlier reading if there is one.
func (e *exam) counters() {
	if !e.cfg.TakeReading {
		return
	}
	now, err := e.cfg.Host.Counters(e.port)
	e.reading = &PortReading{Name: e.port.Name(), GUID: e.port.GUID, Errors: map[string]uint64{}}
	for counter, count := range now.All() {
		if n, present := count.Value(); present && counter.IsError() {
			e.reading.Errors[counter.String()] = n
		}
	}
	if e.cfg.Since == nil {
		return
	}
	here, when := e.check("counters"), e.cfg.Since.Time.Format(time.RFC3339)
	switch i := slices.IndexFunc(e.cfg.Since.Ports, func(p PortReading) bool { return p.GUID == e.port.GUID }); {
	case i < 0:
		e.add(here.result(Fail, "the reading of "+when+" lacks this port", "save a new reading if its adapter is new"))
	case len(e.cfg.Since.Ports[i].Errors) == 0:
		e.add(here.skip("the port gave no error counters at " + when))
	case len(e.reading.Errors) == 0:
		e.add(here.failWith(cmp.Or(err, errors.New("the port no longer gives its error counters")), seeKernelLog))
	default:
		e.add(judgeErrors(here, now.Since(e.cfg.Since.Ports[i].counts()), when))
	}
}

func (p PortReading) counts() (counts mad.Counts) {
	for counter := range counts.All() {
		if n, present := p.Errors[counter.String()]; present && counter.IsError() {
			counts.Set(counter, n, 64)
		}
	}
	return counts
}

// warningCounters rise on a well host. Management packets have no flow control, so a busy port drops some and their
// senders try again. A remote physical error is a packet that was damaged on an earlier link, so one bad cable between
// switches raises it on many hosts.
var warningCounters = []mad.Counter{mad.VL15Dropped, mad.QP1Dropped, mad.PortRcvRemotePhysicalErrors}

func judgeErrors(here check, counted mad.Counts, when string) Result {
	var found []string
	status, fix := Warn, "if that goes on, look for a bad cable elsewhere in the subnet, or for a flood of management packets"
	anyFull := false
	for counter, count := range counted.All() {
		switch n, _ := count.Value(); {
		case count.Saturated():
			found, anyFull = append(found, fmt.Sprintf("%v is full and counts no more", counter)), true
		case n > 0:
			found = append(found, fmt.Sprintf("%v +%d", counter, n))
		default:
			continue
		}
		if !slices.Contains(warningCounters, counter) {
			status, fix = Fail, "check the cable, and then save a new reading"
		}
	}
	if len(found) == 0 {
		return here.pass("no error or link down since %s", when)
	}
	if anyFull {
		fix = "reset the counters (perfquery -R); " + fix
	}
	return here.result(status, fmt.Sprintf("%s since %s", strings.Join(found, ", "), when), fix)
}
