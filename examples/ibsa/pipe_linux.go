package main

import (
	"context"
	"errors"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/madrigal-ib/madrigal/examples/ibsa/internal/output"
)

// untilPipeCloses ends the context when nobody reads standard output any more. A holder may have nothing to write
// for days, so it cannot wait for a write to fail; and SIGPIPE would end it with nothing released.
func untilPipeCloses(ctx context.Context) context.Context {
	signal.Ignore(unix.SIGPIPE)
	if info, err := os.Stdout.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		fds := []unix.PollFd{{Fd: int32(unix.Stdout)}} // errors are reported without being asked for
		for {
			if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		if fds[0].Revents&unix.POLLERR != 0 {
			cancel(output.ErrPipeClosed)
		}
	}()
	return ctx
}
