package topology

import (
	"context"
	"sync"

	"github.com/madrigal-ib/madrigal/internal/inflight"
)

// maxSilentNodes is how many SMPs may be overdue beside the window. Linux 7.2 holds back an agent's SMPs once 128 await a
// reply, and lost copies take some of that room.
const maxSilentNodes = 64

// A queue runs tasks, which may add more, oldest first and a few at a time. A task runs with mu held and lets go of it
// only to wait for a reply, so mu guards all that the tasks share.
type queue struct {
	mu      sync.Mutex
	changed sync.Cond
	tasks   []func()
	running int
	window  *inflight.Window
}

func (q *queue) add(task func()) {
	q.tasks = append(q.tasks, task)
	q.changed.Signal()
}

// wait runs a request without the mutex, once the window has room.
func (q *queue) wait(ctx context.Context, request func() error) error {
	q.mu.Unlock()
	defer q.mu.Lock()
	return q.window.Do(ctx, request)
}

// run returns when no task is left, or when ctx has ended and the running ones have returned.
func (q *queue) run(ctx context.Context, cfg Config) {
	q.changed.L, q.window = &q.mu, inflight.NewWindow(cfg.Window, maxSilentNodes, cfg.Timeout)
	q.window.Start(func() { q.work(ctx) })
	q.window.Wait()
}

func (q *queue) work(ctx context.Context) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.changed.Broadcast()
	for ctx.Err() == nil && len(q.tasks)+q.running > 0 {
		if len(q.tasks) == 0 {
			q.changed.Wait()
			continue
		}
		task := q.tasks[0]
		q.tasks[0], q.tasks = nil, q.tasks[1:]
		q.running++
		task()
		q.running--
	}
}
