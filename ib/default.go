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

// SetDefault makes c the Client of this package's functions, and returns the one before, if any, which stays open.
// After SetDefault(nil) the next use opens a new one.
func SetDefault(c *Client) (previous *Client) { return defaultClient.Swap(c) }

// Default returns the Client of this package's functions. If there is none it opens one with no options, which
// lives as long as the process. A failure is not remembered. A default that was closed stays the default, and gives
// ErrClosed, until SetDefault.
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
