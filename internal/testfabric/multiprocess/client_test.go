//go:build linux

package multiprocess

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/internal/testfabric/lab"
)

// A client is the test's end of a child.
type client struct {
	*lab.Process
	t *testing.T
	// private is what this client alone holds, in a story that gave it any.
	private []item
	// ended is the moment just before it was killed or told to exit.
	ended time.Time
}

func (c *client) post(req request) {
	c.t.Helper()
	text, err := json.Marshal(req)
	require.NoError(c.t, err)
	c.Send(string(text))
}

func (c *client) nextReply() (r reply) {
	c.t.Helper()
	_, text, _ := strings.Cut(c.Expect(replyTag), replyTag)
	require.NoError(c.t, json.Unmarshal([]byte(text), &r))
	return r
}

func (c *client) try(op string, items ...item) reply {
	c.t.Helper()
	c.post(request{Op: op, Items: items})
	return c.nextReply()
}

func (c *client) must(op string, items ...item) reply {
	c.t.Helper()
	r := c.try(op, items...)
	require.Empty(c.t, r.Err, "%s %v", op, items)
	return r
}

// told returns the values that a client has printed under a tag.
func told[T any](c *client, tag string) (values []T) {
	c.t.Helper()
	for line := range strings.Lines(c.Output()) {
		if text, ok := strings.CutPrefix(line, tag); ok && strings.HasSuffix(text, "\n") {
			var v T
			require.NoError(c.t, json.Unmarshal([]byte(text), &v))
			values = append(values, v)
		}
	}
	return values
}

// events returns the beacons and gaps that the client has seen.
func (c *client) events() []int { return told[int](c, eventTag) }

func (c *client) epoch() uint64 { return c.must("state").Stats.Agent.Epoch }

// awaitActive waits until the client has an agent and all its handles say that the SA has them, and returns their items.
func (c *client) awaitActive() (items []item) {
	c.t.Helper()
	lab.Await(c.t, "every handle to be active", func() bool {
		r := c.must("state")
		items = nil
		for _, h := range r.Held {
			if h.Active {
				items = append(items, h.Item)
			}
		}
		return r.Stats.Attached && len(items) == len(r.Held)
	})
	return items
}

func (c *client) status(i item) string {
	c.t.Helper()
	held := c.must("state").Held
	at := slices.IndexFunc(held, func(h holding) bool { return h.Item == i })
	require.GreaterOrEqual(c.t, at, 0, "no handle for %v", i)
	return held[at].Status
}

func (c *client) alive() bool { return c.ended.IsZero() }

func (c *client) kill() {
	c.ended = time.Now()
	c.Kill()
}

// exit has the client close its ib.Client and end.
func (c *client) exit() {
	c.t.Helper()
	c.ended = time.Now()
	require.NoError(c.t, c.Stdin.Close())
	require.NoError(c.t, c.Wait())
}

// freeze returns once every thread has stopped, with the moment before the signal.
func (c *client) freeze() time.Time {
	c.t.Helper()
	at := time.Now()
	c.Signal(syscall.SIGSTOP)
	lab.Await(c.t, "the client to stop", func() bool {
		return !slices.ContainsFunc(c.threads(), func(tid string) bool {
			stat, err := os.ReadFile("/proc/" + tid + "/stat")
			return err == nil && !strings.Contains(string(stat), ") T ")
		})
	})
	return at
}

func (c *client) thaw() { c.Signal(syscall.SIGCONT) }

func (c *client) threads() (ids []string) {
	c.t.Helper()
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", c.Cmd.Process.Pid))
	require.NoError(c.t, err)
	for _, task := range tasks {
		ids = append(ids, task.Name())
	}
	return ids
}
