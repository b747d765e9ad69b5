//go:build unix

package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const childVariable = "CLI_TEST_CHILD"

// The child's release lasts until its input ends.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		Main(func(ctx context.Context, _ []string, std Stdio) int {
			fmt.Fprintln(std.Out, "holding")
			<-ctx.Done()
			fmt.Fprintln(std.Out, "releasing")
			_, _ = io.Copy(io.Discard, std.In)
			return ExitOK
		})
	}
	os.Exit(m.Run())
}

// startRelease returns a child that has had one SIGTERM, and what lets its release finish.
func startRelease(t *testing.T) (_ *exec.Cmd, finish io.Closer) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	in, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	lines := bufio.NewScanner(out)
	require.True(t, lines.Scan())
	require.NoError(t, child.Process.Signal(syscall.SIGTERM))
	require.True(t, lines.Scan())
	return child, in
}

func TestSignalsThatComeTogetherAreOneRequestToStop(t *testing.T) {
	child, finish := startRelease(t)
	time.Sleep(20 * time.Millisecond) // for a handler that is taken off at once to be gone
	require.NoError(t, child.Process.Signal(syscall.SIGTERM))
	time.Sleep(20 * time.Millisecond)
	require.NoError(t, finish.Close())
	require.NoError(t, child.Wait())
}

func TestALaterSignalEndsARelease(t *testing.T) {
	child, _ := startRelease(t)
	go func() {
		for child.Process.Signal(syscall.SIGTERM) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	require.EqualError(t, child.Wait(), "signal: terminated")
}
