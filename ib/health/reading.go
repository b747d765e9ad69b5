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

// A PortReading is matched with a port by its GUID, since names can change at a reboot.
type PortReading struct {
	Name string   `json:"name"`
	GUID mad.GUID `json:"guid"`
	// Errors has the error counters that could be read, by names such as "LinkDownedCounter".
	Errors map[string]uint64 `json:"errors"`
}

// Write writes the reading as one line of JSON.
func (r *Reading) Write(w io.Writer) error { return json.NewEncoder(w).Encode(r) }

// ReadReading reads what [Reading.Write] wrote, of at most 1 MiB.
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

// counters takes the port's reading, and compares it with the earlier one if there is one.
func (e *exam) counters() {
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

func judgeErrors(here check, counted mad.Counts, when string) Result {
	var found []string
	fix := "check the cable, and then save a new reading"
	for counter, count := range counted.All() {
		if n, _ := count.Value(); count.Saturated() {
			found = append(found, fmt.Sprintf("%v is full and counts no more", counter))
			fix = "check the cable, reset the counters (perfquery -R), and then save a new reading"
		} else if n > 0 {
			found = append(found, fmt.Sprintf("%v +%d", counter, n))
		}
	}
	if len(found) == 0 {
		return here.pass("no error or link down since %s", when)
	}
	return here.result(Fail, fmt.Sprintf("%s since %s", strings.Join(found, ", "), when), fix)
}
