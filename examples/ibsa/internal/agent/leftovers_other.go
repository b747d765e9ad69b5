//go:build !linux

package agent

func mayBeLocked(string) bool { return true }
