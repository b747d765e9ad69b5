package snoop

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProcessIsFollowedToItsEnd(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "600")
	require.NoError(t, child.Start())
	p, err := followProcess(child.Process.Pid)
	require.NoError(t, err)
	defer p.close()

	dropped, err := followProcess(child.Process.Pid)
	require.NoError(t, err)
	go dropped.close()
	dropped.wait()

	require.NoError(t, child.Process.Kill())
	p.wait() // though nobody has reaped it
	require.Error(t, child.Wait())
	_, err = followProcess(child.Process.Pid)
	require.ErrorIs(t, err, os.ErrProcessDone)
}
