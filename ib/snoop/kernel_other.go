//go:build !linux

package snoop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
)

func probe() error {
	return fmt.Errorf("%w: snooping needs Linux, and this is %s; captures can be read anywhere", errors.ErrUnsupported, runtime.GOOS)
}

func missing() string { return "" }

func openKernel(context.Context, *Config) (source, time.Time, error) {
	return nil, time.Time{}, probe()
}

func canFollowProcesses() error { return probe() }

func followProcess(int) (process, error) { return nil, probe() }
