// Package recent remembers the result of a costly read for a moment.
package recent

import (
	"sync"
	"time"
)

// Values is like sync.OnceValues, but calls read again once its result is a second old. It suits a port's P_Key table,
// which is over a hundred files in sysfs, and is wanted to explain each of many requests that fail together.
func Values[T any](read func() (T, error)) func() (T, error) {
	var (
		mu    sync.Mutex // guards the rest
		at    time.Time
		value T
		err   error
	)
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(at) >= time.Second {
			value, err = read()
			at = time.Now()
		}
		return value, err
	}
}
