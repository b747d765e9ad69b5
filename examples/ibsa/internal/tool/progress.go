package tool

import (
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	progressAfter = 700 * time.Millisecond
	progressEvery = 200 * time.Millisecond
)

// IsTerminal reports whether f is a character device.
func IsTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// Progress shows on a terminal what is taking long. Call the result, which erases that, before printing anything.
func (t *Tool) Progress(doing func() string) (done func()) {
	if !t.Terminal {
		return func() {}
	}
	start, stop := time.Now(), make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		width := 0
		for wait := progressAfter; ; wait = progressEvery {
			select {
			case <-time.After(wait):
				line := fmt.Sprintf("%.70s (%d s)", doing(), time.Since(start)/time.Second)
				width = max(width, len(line))
				fmt.Fprintf(t.Stderr, "\r%-*s", width, line)
			case <-stop:
				if width > 0 {
					fmt.Fprintf(t.Stderr, "\r%*s\r", width, "")
				}
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stop)
		showing.Wait()
	})
}

// WaitingFor is progress for work that cannot be counted.
func (t *Tool) WaitingFor(what string) (done func()) {
	return t.Progress(func() string { return "waiting for " + what })
}
