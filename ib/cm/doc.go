// Package cm holds the messages of the InfiniBand connection manager, and a keep-alive for connections.
//
// Each message, such as [REQ], is a plain struct that encodes to and decodes from the bytes after a MAD's header.
//
// On an unreliable connection nothing tells one side that the other has rebooted, or has closed and lost its DREQ.
// A [KeepAlive] asks: name each connection to [KeepAlive.Watch], and read the verdicts from [KeepAlive.Changes].
// It costs one MAD each way per peer and interval, however many connections there are. docs/keepalive.md has the
// verdicts, and the probes for peers that run other software. docs/internals/formats.md has the wire format.
package cm
