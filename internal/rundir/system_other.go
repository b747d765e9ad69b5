//go:build !linux

package rundir

// Open is never reached here, since no real port can be opened. Its Folder belongs to this process alone.
func Open(_, _ string, _ func() string) Folder { return new(Memory).Process() }
