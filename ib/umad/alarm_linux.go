package umad

import "context"

// An alarm interrupts a wait when its context ends. Registering with a context allocates, so the registration is kept
// for a context that is used twice running, as a read loop's is. One that is used once is let go, or its
// cancellation would interrupt the next wait for nothing. The transport's recvMu guards it.
type alarm struct {
	ring func()
	done <-chan struct{} // of the context last waited under
	stop func() bool     // not nil while registered with it
	keep bool
}

// set makes sure that the end of ctx rings.
func (a *alarm) set(ctx context.Context) {
	done := ctx.Done()
	if done == nil || done == a.done && a.stop != nil {
		return
	}
	a.cancel()
	a.keep, a.done = done == a.done, done
	a.stop = context.AfterFunc(ctx, a.ring)
}

// release ends a wait.
func (a *alarm) release() {
	if !a.keep {
		a.cancel()
	}
}

func (a *alarm) cancel() {
	if a.stop != nil {
		a.stop()
		a.stop = nil
	}
}
