package cm

import "context"

// A Snooper shows the CM messages of one port. Package snoop implements it. The kernel receives all CM messages itself,
// so snooping is the only way to see the answers to DREQProbe and LAPProbe.
type Snooper interface {
	// ReadCM waits for the next CM message that the port sent or received, in order. It puts the message in m, reusing
	// the capacity of m.Data. After any error the KeepAlive stops reading.
	ReadCM(ctx context.Context, m *Snooped) error
}

// Snooped is one overheard CM message.
type Snooped struct {
	// Sent is true for a message that left the port, and false for a message that arrived.
	Sent bool
	// Gap says that messages may have been missed between the previous one and this one.
	Gap bool
	// Data is the MAD, from its header on. It may be empty if Gap is set.
	Data []byte
}
