//go:build linux

package multiprocess

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The released build keeps the guard for as long as it is the owner, and this one only while something is held.
func TestLabReleasedBuildMeetsAnIdleOwner(t *testing.T) {
	s := newStory(t)
	owner := s.open(nil, openOptions{})
	elsewhere := openOptions{RunDir: filepath.Join(t.TempDir(), "run")}
	stranger, member := s.from(released).open(nil, elsewhere), s.open(nil, openOptions{})
	stranger.must("hold", group(1))
	assert.Contains(t, member.try("hold", group(1)).Is, "ErrForeignAgent")
	stranger.exit()

	member.must("hold", shared...)
	require.Same(t, owner, s.pick("owner"))
	late := s.open(nil, elsewhere)
	assert.Contains(t, late.try("hold", group(2)).Is, "ErrForeignAgent")
	late.exit()
	s.awaitListed(shared...)
	s.finish()
}
