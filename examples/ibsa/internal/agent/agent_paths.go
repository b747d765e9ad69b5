package agent

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/snoop"
)

// The agent looks whether the modules that healing needs have been loaded, after pauses that double between these.
const firstFeedRetry, lastFeedRetry = time.Second, 30 * time.Second

// servePaths answers for a client's port, if the daemon serves paths, until the result is called.
func (d *daemon) servePaths(ctx context.Context, client *ib.Client) (stop func()) {
	if d.paths == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	h := &healer{daemon: d, client: client}
	h.fail(errors.New("it is starting"))
	d.paths.Add(client, h.err)
	var healing sync.WaitGroup
	healing.Go(func() { h.run(ctx) })
	return func() {
		d.paths.Remove(client)
		cancel()
		healing.Wait()
	}
}

// A healer has failed connections correct one port's paths, where eBPF allows.
type healer struct {
	*daemon
	client *ib.Client
	state  atomic.Pointer[func() error]
}

func (h *healer) err() error { return (*h.state.Load())() }

func (h *healer) fail(err error) { h.set(func() error { return err }) }

func (h *healer) set(state func() error) { h.state.Store(&state) }

func (h *healer) run(ctx context.Context) {
	for said, wait := "", firstFeedRetry; ; wait = min(2*wait, lastFeedRetry) {
		feed, err := snoop.FeedPathCache(ctx, h.client.Paths())
		switch {
		case err == nil:
			if said != "" {
				h.client.Paths().MarkStale() // failures may have been missed
			}
			h.set(feed.Err)
			h.announce(nil)
			<-ctx.Done()
			_ = feed.Close()
			return
		case ctx.Err() != nil:
			return
		case err.Error() != said:
			said = err.Error()
			h.fail(err)
			h.announce(err)
		}
		// ib_cm is often loaded only by the first program that connects. No other cause passes by itself.
		if !errors.Is(err, fs.ErrNotExist) || !tool.Pause(ctx, wait) {
			return
		}
	}
}

func (h *healer) announce(noHealing error) {
	port := h.client.Port().Name()
	headline, why := "failed connections correct them", ""
	if noHealing != nil {
		why = noHealing.Error()
		headline = "failed connections do not correct them: " + output.Text(why)
	}
	h.Out.Event("healing", "serving the paths of "+output.Text(port)+"; "+headline,
		output.Row{{"port", port}, {"healing", noHealing == nil}, {"no_healing", output.OrNil(why)}}, nil)
}
