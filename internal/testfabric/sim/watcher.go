package sim

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/madrigal-ib/madrigal/ib"
)

// EverySecond is a query that polls for Store once a second.
var EverySecond = ib.ServiceQuery{ID: Store.ID, Interval: time.Second}

// A Watcher keeps what a loop over WatchServices gets.
type Watcher struct {
	Stop func()

	mu   sync.Mutex
	news WatchNews
}

// WatchNews has the latest Providers, and the differences and errors since the last look.
type WatchNews struct {
	ib.ServiceSet
	Sets int
	Errs []error
}

// Watch runs WatchServices until the test ends or Stop is called.
func Watch(t *testing.T, c *ib.Client, q ib.ServiceQuery) *Watcher {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	w := &Watcher{Stop: func() { cancel(); <-done }}
	t.Cleanup(w.Stop)
	go func() {
		defer close(done)
		for set, err := range c.WatchServices(ctx, q) {
			w.mu.Lock()
			n := &w.news
			n.Providers = set.Providers
			n.Added, n.Changed, n.Removed = append(n.Added, set.Added...), append(n.Changed, set.Changed...), append(n.Removed, set.Removed...)
			if err != nil {
				n.Errs = append(n.Errs, err)
			} else {
				n.Sets++
			}
			w.mu.Unlock()
		}
	}()
	return w
}

// Look returns the news since the last look.
func (w *Watcher) Look() WatchNews {
	w.mu.Lock()
	defer w.mu.Unlock()
	news := w.news
	w.news = WatchNews{ServiceSet: ib.ServiceSet{Providers: news.Providers}}
	return news
}

// After lets time pass, and then looks.
func (w *Watcher) After(d time.Duration) WatchNews {
	Pass(d)
	return w.Look()
}
