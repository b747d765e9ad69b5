package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
)

func onBehalf(n int) ib.Group {
	g := creatable(n)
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
				simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
					clients := []*host.Process{w.start(1), w.start(1)}
					adopter, other := clients[index], clients[1-index]
					must(adopter.Join(t.Context(), creatable(1)))(t) // its hold must not serve the next
					must(adopter.Join(t.Context(), onBehalf(1)))(t)
					must(adopter.Join(t.Context(), onBehalf(2)))(t)
					must(adopter.Join(t.Context(), creatable(3)))(t)
					must(other.Join(t.Context(), creatable(2)))(t)
					end(t, adopter)
					pass(time.Minute)

					// The last holder of group 2 goes after a takeover, so only the journal can say that it stays.
					other.Kill()
					next := w.start(1)
					pass(time.Minute)
					require.EqualValues(t, ib.FullMember, w.JoinState(1, mgid(1)))
					require.EqualValues(t, ib.FullMember, w.JoinState(1, mgid(2)))
					require.Zero(t, w.JoinState(1, mgid(3)))
					require.Empty(t, must(next.AgentStatus(t.Context()))(t).Entries)
				})
			})
		}
	}
}

func TestLeaveEndsAGroupHeldOnBehalf(t *testing.T) {
	simulate(t, testfabric.Config{}, func(t *testing.T, w *world) {
		require.NoError(t, must(w.start(1).Join(t.Context(), onBehalf(1)))(t).Close())
		require.Zero(t, w.JoinState(1, mgid(1)))
	})
}
