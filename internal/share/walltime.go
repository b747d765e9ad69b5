package share

import "time"

// A wallTime is a time in the form that other processes can read: nanoseconds since 1970, or 0 for none. Each process
// converts it at once, so that a step of the system's clock matters only while it is on its way.
type wallTime int64

// wallTimeOf converts a time that has a monotonic reading.
func wallTimeOf(t time.Time) wallTime {
	if t.IsZero() {
		return 0
	}
	now := bothClocks()
	return wallTime(now.Add(t.Sub(now)).UnixNano())
}

// time returns w with a monotonic reading.
func (w wallTime) time() time.Time {
	if w == 0 {
		return time.Time{}
	}
	now := bothClocks()
	return now.Add(time.Unix(0, int64(w)).Sub(now))
}

// bothClocks is time.Now, which reads the system's clock and then the monotonic one. A thread that loses its processor in
// between would convert wrongly by milliseconds, enough to put a Delete after the next Set. So the tighter of two is taken.
func bothClocks() time.Time {
	first, second := time.Now(), time.Now()
	if second.Sub(first) < second.Round(0).Sub(first.Round(0)) {
		return second
	}
	return first
}
