package share

import (
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/agent/kind"
	"github.com/madrigal-ib/madrigal/internal/agent/table"
)

// An exhaustible port belongs to a process that can have no descriptor left for Reports.
type exhaustible struct {
	mad.Port
	exhausted atomic.Bool
}

func (p *exhaustible) Register(a mad.Agent) (mad.Transport, error) {
	if p.exhausted.Load() && slices.Contains(a.Methods, mad.MethodReport) {
		return nil, syscall.EMFILE
	}
	return p.Port.Register(a)
}

func TestFailureToOpenReportsIsNotBlamedOnTheSA(t *testing.T) {
	stage(t, func(t *testing.T, s *scene) {
		subscribe := func(m *Member, h *Handle) error {
			return m.Acquire(t.Context(), kind.InformWish(64), h, &Inbox{Wants: func(*sa.Notice) bool { return true }})
		}
		first := s.join()
		port := &exhaustible{Port: s.Port(1)}
		port.exhausted.Store(true)
		second := Join(t.Context(), Config{Port: port, Folder: s.memory.Process()})
		defer func() { require.NoError(t, second.Close(t.Context(), 0)) }()
		var held Handle
		require.NoError(t, subscribe(second, &held))
		require.NoError(t, first.Close(t.Context(), 0))
		pass(time.Minute)
		require.Equal(t, table.Lost, held.Snapshot().Status)
		require.ErrorIs(t, held.Snapshot().Fault, syscall.EMFILE)

		began := time.Now()
		require.ErrorIs(t, subscribe(second, new(Handle)), syscall.EMFILE)
		acquire(t, second, groupWish(t, 1))
		require.Zero(t, time.Since(began))

		port.exhausted.Store(false)
		pass(time.Minute)
		require.Equal(t, table.Held, held.Snapshot().Status)
	})
}
