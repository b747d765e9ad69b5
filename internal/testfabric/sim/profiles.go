package sim

import (
	"testing"

	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

// Profiles are the ways in which real clusters differ from a permissive SA under an old kernel.
var Profiles = []struct {
	Name string
	testfabric.Config
}{
	{"plain", testfabric.Config{}},
	{"flow control", testfabric.Config{FlowControl: true}},
	{"hardened", testfabric.Config{HardenedSA: true}},
	{"hardened with flow control", testfabric.Config{HardenedSA: true, FlowControl: true}},
	{"mlx4", testfabric.Config{MLX4: true}},
	{"mlx4 with flow control", testfabric.Config{MLX4: true, FlowControl: true}},
}

// UnderEachProfile runs a story once for each of the Profiles.
func UnderEachProfile(t *testing.T, story func(t *testing.T, w *World)) {
	t.Helper()
	UnderEachProfileWith(t, testfabric.Config{}, story)
}

// UnderEachProfileWith is UnderEachProfile with the rest of the Config taken from base.
func UnderEachProfileWith(t *testing.T, base testfabric.Config, story func(t *testing.T, w *World)) {
	t.Helper()
	for _, p := range Profiles {
		cfg := base
		cfg.FlowControl, cfg.HardenedSA, cfg.MLX4 = p.FlowControl, p.HardenedSA, p.MLX4
		if !p.HardenedSA {
			cfg.Caps = testfabric.Caps{}
		}
		t.Run(p.Name, func(t *testing.T) { Run(t, cfg, story) })
	}
}
