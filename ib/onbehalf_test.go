package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func onBehalf(n int) ib.Group {
	g := sim.Creatable(n)
	g.OnBehalf = true
	return g
}

func TestGroupHeldOnBehalfOutlastsItsClient(t *testing.T) {
	endings := map[string]func(*testing.T, *host.Process){
		"closes": func(t *testing.T, p *host.Process) { require.NoError(t, p.Close()) },
		"dies":   func(_ *testing.T, p *host.Process) { p.Kill() },
	}
	for ending, end := range endings {
		for role, index := range map[string]int{"owner": 0, "member": 1} {
			t.Run(role+" "+ending, func(t *testing.T) {
				sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
					clients := []*host.Process{w.Start(1), w.Start(1)}
					adopter, other := clients[index], clients[1-index]
					sim.Must(adopter.Join(t.Context(), sim.Creatable(1)))(t) // its hold must not serve the next
					sim.Must(adopter.Join(t.Context(), onBehalf(1)))(t)
					sim.Must(adopter.Join(t.Context(), onBehalf(2)))(t)
					sim.Must(adopter.Join(t.Context(), sim.Creatable(3)))(t)
					sim.Must(other.Join(t.Context(), sim.Creatable(2)))(t)
					end(t, adopter)
					sim.Pass(time.Minute)

					// The last holder of group 2 goes after a takeover, so only the journal can say that it stays.
					other.Kill()
					next := w.Start(1)
					sim.Pass(time.Minute)
					require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(1)))
					require.Equal(t, ib.FullMember, w.JoinState(1, sim.MGID(2)))
					require.Zero(t, w.JoinState(1, sim.MGID(3)))
					require.Empty(t, sim.Must(next.AgentStatus(t.Context()))(t).Entries)
				})
			})
		}
	}
}

func TestLeaveEndsAGroupHeldOnBehalf(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		require.NoError(t, sim.Must(w.Start(1).Join(t.Context(), onBehalf(1)))(t).Close())
		require.Zero(t, w.JoinState(1, sim.MGID(1)))
	})
}
