package ib

import (
	"context"
	"sync/atomic"
)

var (
	defaultClient atomic.Pointer[Client]
	// openingDefault is a lock that a context can stop waiting for.
	openingDefault = make(chan struct{}, 1)
)

// SetDefault makes c the Client that this package's functions use. It returns the previous default, or nil, and leaves
// that Client open. After SetDefault(nil), the next use opens a new Client.
func SetDefault(c *Client) (previous *Client) { return defaultClient.Swap(c) }

// Default returns the Client that this package's functions use. The first call opens it with no options, and it stays
// open as long as the process runs. If opening fails, the next call tries again. If you close the default Client, the
// package's functions fail with ErrClosed until you call [SetDefault].
func Default(ctx context.Context) (*Client, error) {
	if c := defaultClient.Load(); c != nil {
		return c, nil
	}
	select {
	case openingDefault <- struct{}{}:
		defer func() { <-openingDefault }()
	case <-ctx.Done():
		return nil, &OpError{Op: "open", Err: ctx.Err()}
	}
	for {
		if c := defaultClient.Load(); c != nil {
			return c, nil
		}
		c, err := Open(ctx)
		if err != nil {
			return nil, err
		}
		if !defaultClient.CompareAndSwap(nil, c) {
			_ = c.Close() // SetDefault came first, and this one holds nothing
		}
	}
}

// Join is [Client.Join] on the default Client.
func Join(ctx context.Context, g Group) (*Membership, error) {
	c, err := Default(ctx)
	if err != nil {
		return nil, err
	}
	return c.Join(ctx, g)
}

// RegisterService is [Client.RegisterService] on the default Client.
func RegisterService(ctx context.Context, s Service) (*Registration, error) {
	c, err := Default(ctx)
	if err != nil {
		return nil, err
	}
	return c.RegisterService(ctx, s)
}

// RegisterInform is [Client.RegisterInform] on the default Client.
func RegisterInform(ctx context.Context, f Inform) (*Subscription, error) {
	c, err := Default(ctx)
	if err != nil {
		return nil, err
	}
	return c.RegisterInform(ctx, f)
}
