package umad

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/madrigal-ib/madrigal/ib/mad"
)

func TestThePKeyTableIsReadAsFarAsItIsWanted(t *testing.T) {
	dir, table := t.TempDir(), []mad.PKey{0xffff, 0x0001, 0x8001, 0}
	for i, key := range table {
		require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte(key.String()+"\n"), 0o644))
	}
	for _, c := range []struct {
		wanted []mad.PKey
		read   int
	}{{nil, 4}, {[]mad.PKey{0xffff}, 1}, {[]mad.PKey{0x8001, 0xffff}, 3}, {[]mad.PKey{0x8002}, 4}} {
		keys, err := readPKeys(dir, c.wanted)
		require.NoError(t, err)
		assert.Equal(t, table[:c.read], keys, c.wanted)
	}
	_, err := readPKeys(filepath.Join(dir, "gone"), nil)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
