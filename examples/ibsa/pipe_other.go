//go:build !linux

package main

import "context"

// untilPipeCloses has nothing to do where no port can be opened.
func untilPipeCloses(ctx context.Context) context.Context { return ctx }
