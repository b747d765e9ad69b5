package model

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/host"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

var (
	modelSeeds     = flag.Uint64("model.seeds", 12, "how many seeds the model-based test runs")
	firstModelSeed = flag.Uint64("model.from", 0, "its first seed")
)

// A seed fixes the calls and the troubles. The agents' jitter and the scheduler still differ from run to run.
// The bubble fails a run that leaves a goroutine behind.
func TestRandomCallsAndTroublesKeepThePromises(t *testing.T) {
	for seed := *firstModelSeed; seed < *firstModelSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			cfg := sim.Profiles[seed%uint64(len(sim.Profiles))].Config
			cfg.Nodes, cfg.Seed, cfg.NoEvents, cfg.LogLimit = modelNodes, seed, seed/2%4 == 3, -1
			sim.Run(t, cfg, func(t *testing.T, w *sim.World) {
				m := newModel(t, w.Fabric, seed, func(node int, opts ...ib.Option) (*ib.Client, func(), error) {
					p, err := host.Start(t.Context(), w.Port(node), w.Folders[node].Process(), append(opts, ib.WithProbeInterval(5*time.Second))...)
					if err != nil {
						return nil, nil, err
					}
					return p.Client, p.Kill, nil
				})
				m.profile = cfg
				m.heal()
				for range 2 {
					m.calm()
					m.press()
					m.storm()
					m.converge()
				}
				m.dismiss()
				for _, node := range modelClientNodes {
					require.Empty(t, m.recordsOf(node), "after the last Close")
				}
				require.Positive(t, m.granted)
			})
		})
	}
}

// calm has calls, releases and deaths overlap on a sound subnet, where the SA must be right a moment after each.
func (m *model) calm() {
	moment := func() { sim.Pass(time.Duration(m.random.IntN(4)) * time.Millisecond) }
	for range 15 {
		m.act()
		moment()
		delivered := m.raise()
		for range m.random.IntN(3) {
			moment()
			m.act()
		}
		sim.Pass(time.Second)
		require.Empty(m.t, delivered())
		require.Empty(m.t, m.leaks())
		require.Empty(m.t, m.untruths(false))
	}
}

func (m *model) storm() {
	const longestPause = 5 * time.Second // the agent takes a request to be dead after ten
	var pausedAt time.Time
	for range 120 {
		if m.random.IntN(5) == 0 {
			m.trouble()
		} else {
			m.act()
		}
		sim.Pass(oneOf(m, 0, 0, time.Millisecond, 10*time.Millisecond, 200*time.Millisecond, time.Second, 3*time.Second))
		if time.Since(pausedAt) > longestPause {
			m.ResumeSM()
			pausedAt = time.Now()
			sim.Pass(0) // or a record could go between the looks at the SA and at the agent
		}
		require.Empty(m.t, m.untracked())
	}
}

// converge waits for the longest call to end, and for the probes to go round every record.
func (m *model) converge() {
	m.heal()
	sim.Pass(120 * time.Second)
	// In half a minute: 9 probes, 4 renewals of each service with a probe before each, and 4 tries for each missing group.
	idle := m.countRequests(func(testfabric.Entry) bool { return true })
	sim.Pass(30 * time.Second)
	for node, sent := range idle() {
		require.LessOrEqual(m.t, sent, 9+2*4*modelServices+4*modelGroups, "node %d is unkind to the SA", node)
	}
	require.Empty(m.t, m.leaks())
	require.Empty(m.t, m.untruths(true))
}
