package recovery

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

// A droppingPort belongs to a process that can lose the right to open the device.
type droppingPort struct {
	mad.Port
	dropped atomic.Bool
}

func (p *droppingPort) Register(a mad.Agent) (mad.Transport, error) {
	if p.dropped.Load() {
		return nil, os.ErrPermission
	}
	return p.Port.Register(a)
}

func TestDaemonThatHasDroppedItsPrivilegesSurvivesAFailover(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		port := &droppingPort{Port: w.Port(1)}
		daemon := sim.Must(host.Start(t.Context(), port, w.Folders[1].Process()))(t)
		defer daemon.Close()
		held := sim.HoldTrio(t, daemon.Client)
		port.dropped.Store(true)

		w.SetLink(0, false)
		sim.Pass(time.Minute) // so that requests go unanswered
		w.StartSM(3)
		sim.Pass(20 * time.Second)
		require.Equal(t, [3]ib.Status{ib.Restored, ib.Restored, ib.Restored}, held.Statuses())
	})
}
