//go:build linux

package multiprocess

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var switchLine = regexp.MustCompile(` (\d+\.\d+): sched_switch: .* next_pid=(\d+) `)

// traceSwitches returns the seconds at which the scheduler gave each client a processor during a span.
func traceSwitches(t *testing.T, span time.Duration, clients ...*client) [][]float64 {
	t.Helper()
	const instance = "/sys/kernel/tracing/instances/idle"
	require.NoError(t, os.Mkdir(instance, 0o700))
	defer func() { assert.NoError(t, os.Remove(instance)) }()
	set := func(name, value string) {
		require.NoError(t, os.WriteFile(filepath.Join(instance, name), []byte(value), 0))
	}
	set("tracing_on", "0")
	set("events/sched/sched_switch/enable", "1")
	set("tracing_on", "1")
	time.Sleep(span)
	set("tracing_on", "0")
	set("events/sched/sched_switch/enable", "0")
	trace, err := os.ReadFile(filepath.Join(instance, "trace"))
	require.NoError(t, err)

	times := make([][]float64, len(clients))
	for n, c := range clients {
		threads := c.threads()
		for line := range strings.Lines(string(trace)) {
			if !slices.ContainsFunc(threads, func(tid string) bool { return strings.Contains(line, "next_pid="+tid+" ") }) {
				continue
			}
			m := switchLine.FindStringSubmatch(line)
			require.NotNil(t, m, line)
			at, err := strconv.ParseFloat(m[1], 64)
			require.NoError(t, err)
			times[n] = append(times[n], at)
		}
	}
	return times
}

// countWakeUps takes the switches of a fifth of a second as one wake-up, since Go's runtime involves several threads in
// each. A process that polls faster than that scores five a second.
func countWakeUps(switches []float64) (n int) {
	var start float64
	for _, at := range switches {
		if at-start > 0.2 {
			n, start = n+1, at
		}
	}
	return n
}

func TestLabIdleClientsWakeOnceASecond(t *testing.T) {
	s := newStory(t)
	s.addHolders(2)
	s.awaitAgreement()
	owner, members := s.roles()
	const seconds = 10
	// The span's ends may cut a wake-up in two, and a probe may fall in it.
	limit := seconds + 3
	if !*strict {
		limit = 2 * seconds
	}
	for n, switches := range traceSwitches(t, seconds*time.Second, owner, members[0]) {
		role, wakeUps := []string{"owner", "member"}[n], countWakeUps(switches)
		t.Logf("measured: the idle %s woke %d times in %d s, with %d switches to its threads", role, wakeUps, seconds, len(switches))
		assert.Positive(t, wakeUps, "the trace missed the heartbeat")
		assert.LessOrEqual(t, wakeUps, limit, role)
	}
	s.finish()
}
