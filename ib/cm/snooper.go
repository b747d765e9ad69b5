package cm

import "context"

// A Snooper shows the CM messages of one port. The kernel keeps that class to itself, so the answers to DREQ and LAP
// probes can only be overheard. Package snoop has one.
type Snooper interface {
	// ReadCM waits for the next CM message that the port sent or received, in the order in which they passed, and
	// puts it in m, reusing the capacity of m.Data. An error, such as that of ctx, ends the reading.
	ReadCM(ctx context.Context, m *Snooped) error
}

// Snooped is one overheard CM message.
type Snooped struct {
	// Sent tells a message that left the port from one that arrived.
	Sent bool
	// Gap says that messages may have been missed between the previous one and this one.
	Gap bool
	// Data is the MAD, from its header on. It may be empty if Gap is set.
	Data []byte
}
