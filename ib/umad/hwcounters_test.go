package umad

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHWCountersAreTheFilesThatCount(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"out_of_sequence": "7\n", "rx_write_requests": "18446744073709551615\n", "lifespan": "10\n", "odd": "N/A\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	values, err := readHWCounters(dir)
	require.NoError(t, err)
	assert.Equal(t, map[string]uint64{"out_of_sequence": 7, "rx_write_requests": 1<<64 - 1}, values)

	values, err = readHWCounters(filepath.Join(dir, "a driver with none"))
	require.NoError(t, err)
	assert.Empty(t, values)
}
