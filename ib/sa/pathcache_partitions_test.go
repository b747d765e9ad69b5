package sa_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
	"github.com/madrigal-ib/madrigal/ib/sa"
	"github.com/madrigal-ib/madrigal/internal/testfabric"
)

func TestField21NoPathNamesThePartitionsOfTheLocalPort(t *testing.T) {
	onDefaultFabric(t, func(t *testing.T, f *testfabric.Fabric, c *sa.Client) {
		cache := sa.NewPathCache(c, sa.PathCacheConfig{})
		defer func() { require.NoError(t, cache.Close()) }()
		for want, keys := range map[string][]mad.PKey{
			"the local port is not in that partition":                      {0xffff},
			"the port is only a limited member":                            {0xffff, 0x0001},
			"the destination is unknown or down, or not in that partition": {0xffff, 0x8001},
		} {
			f.SetPKeys(1, keys...)
			for range 2 { // the second answer comes from the cache
				_, err := cache.ByGID(t.Context(), f.GID(2), 0x8001)
				require.ErrorIs(t, err, sa.StatusNoRecords)
				assert.ErrorContains(t, err, want)
			}
			time.Sleep(time.Minute)
		}
	})
}
