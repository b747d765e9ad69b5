package agent

import (
	"context"
	"sync"
	"time"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/tool"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/umad"
)

// PortPoll is how soon the agent finds a port that has come or gone, and how often it tries again one that failed.
const PortPoll = 3 * time.Second

// A portIdentity tells a port from another that has taken its name.
type portIdentity struct {
	name string
	guid mad.GUID
}

// A followedPort is one that the host has now.
type followedPort struct {
	stop  context.CancelFunc // nil while no agent runs
	ended chan error
	said  string // the last complaint, which is not repeated
}

// followPorts runs an agent for each InfiniBand port, for as long as the host has it. It needs none to start with, and
// one port's trouble costs no other anything.
func (d *daemon) followPorts(ctx context.Context) error {
	var agents sync.WaitGroup
	defer agents.Wait()
	followed := map[portIdentity]*followedPort{}
	var said string
	for live := true; live; live = tool.Pause(ctx, PortPoll) {
		ports, err := d.WholePorts()
		if err != nil {
			d.complain(&said, "the ports cannot be listed", err)
			continue
		}
		followed = d.reconcile(ctx, &agents, followed, ports)
		if len(followed) == 0 {
			d.complain(&said, "waiting for a port", umad.ErrNoPort)
		} else {
			said = ""
		}
	}
	return nil
}

// reconcile returns the ports that are followed from now on.
func (d *daemon) reconcile(ctx context.Context, agents *sync.WaitGroup, before map[portIdentity]*followedPort, ports []umad.PortInfo,
) map[portIdentity]*followedPort {
	after := map[portIdentity]*followedPort{}
	for _, info := range ports {
		id := portIdentity{info.Name(), info.GUID}
		p := before[id]
		if p == nil {
			p = &followedPort{ended: make(chan error, 1)}
		}
		after[id] = p
		d.keepRunning(ctx, agents, p, &info)
	}
	for id, p := range before {
		if after[id] == nil && p.stop != nil {
			p.stop()
			d.Out.Event("role", "agent of "+output.Text(id.name)+": gone", output.Row{{"port", id.name}, {"role", "gone"}}, nil)
		}
	}
	return after
}

func (d *daemon) keepRunning(ctx context.Context, agents *sync.WaitGroup, p *followedPort, info *umad.PortInfo) {
	name := info.Name()
	select {
	case err := <-p.ended:
		p.stop()
		p.stop = nil
		d.complain(&p.said, name+" has no agent", err)
	default:
	}
	switch {
	case p.stop != nil:
	case info.Problem != nil:
		d.complain(&p.said, name+" has no agent", info.Problem)
	default:
		ctx, p.stop = context.WithCancel(ctx)
		agents.Go(func() {
			err := d.runPort(ctx, name)
			if ctx.Err() == nil {
				p.ended <- err
			} else if err != nil {
				d.log.Warn("the agent ended", "port", name, "error", err)
			}
		})
	}
}

// complain logs err, unless that was the last thing said.
func (d *daemon) complain(said *string, what string, err error) {
	if err != nil && *said != err.Error() {
		*said = err.Error()
		d.log.Warn(what, "error", err)
	}
}
