package ib_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
	"github.com/madrigal-ib/madrigal/internal/testfabric/sim"
)

func TestPathTrapsDropThePathToAPortThatGoes(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		follower, plain := w.Start(1, ib.WithPathTraps()), w.Start(2)
		assert.Empty(t, w.Subscriptions(), "nothing is sent until the cache is used")
		gone := w.GID(3)
		follower.Paths()
		sim.Pass(time.Second)
		for _, paths := range []*sa.PathCache{follower.Paths(), plain.Paths()} {
			sim.Must(paths.ByGID(t.Context(), gone, 0))(t)
			sim.Must(paths.ByGID(t.Context(), w.GID(0), 0))(t)
		}
		assert.Len(t, w.Subscriptions(), 2)

		w.SetLink(3, false)
		sim.Pass(time.Second)
		assert.Equal(t, []int{1, 2}, []int{follower.Paths().Stats().Entries, plain.Paths().Stats().Entries})
		_, err := follower.Paths().ByGID(t.Context(), gone, 0)
		require.ErrorIs(t, err, sa.StatusNoRecords)
		w.SetLink(3, true)
		sim.Pass(time.Second) // less than "no path" is remembered for
		sim.Must(follower.Paths().ByGID(t.Context(), gone, 0))(t)

		require.NoError(t, follower.Close())
		assert.Empty(t, w.Subscriptions())
	})
}

func TestPathTrapsAreSubscribedToOnceThereIsAnSM(t *testing.T) {
	sim.Run(t, testfabric.Config{}, func(t *testing.T, w *sim.World) {
		w.StopSM()
		w.Start(1, ib.WithPathTraps()).Paths()
		sim.Pass(2 * time.Minute)
		w.StartSM(0)
		sim.Pass(2 * time.Minute)
		assert.Len(t, w.Subscriptions(), 2)
	})
}
