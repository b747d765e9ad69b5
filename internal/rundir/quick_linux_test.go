package rundir

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The calls that bypass the scheduler are made only on a tmpfs, and the other tests' folders may not be on one.
func TestFolderInMemoryBehavesAsOnDisk(t *testing.T) {
	inTmpfs, err := os.MkdirTemp("/dev/shm", "rundir")
	require.NoError(t, err)
	defer os.RemoveAll(inTmpfs)
	for _, base := range []string{inTmpfs, t.TempDir()} {
		require.NoError(t, os.Chmod(base, 0o700))
		folder := Open(base, "port", func() string { return base })
		require.NoError(t, folder.Prepare())
		defer folder.Close()

		file, err := folder.Replace("journal", []byte("one "))
		require.NoError(t, err)
		if base == inTmpfs {
			require.IsType(t, new(tmpfsFile), file)
		}
		n, err := file.Write([]byte("two"))
		require.NoError(t, err)
		require.Equal(t, 3, n)
		require.NoError(t, file.Close())

		lock, err := folder.Lock("lock", nil) // takes the descriptor's number
		require.NoError(t, err)
		defer lock.Close()
		_, err = file.Write([]byte("three"))
		require.ErrorIs(t, err, fs.ErrClosed)
		content, err := folder.Read("journal")
		require.NoError(t, err)
		require.Equal(t, "one two", string(content))

		require.True(t, lock.Linked())
		require.NoError(t, folder.Remove("lock"))
		require.False(t, lock.Linked())
	}
}
