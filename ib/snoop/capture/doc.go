// Package capture writes snooped MADs as pcapng files that Wireshark decodes, and reads the MADs in pcap and pcapng files,
// its own or ibdump's. It needs no privilege and no adapter, and works on any OS.
//
// Keys are blanked both ways unless ShowKeys is set. docs/internals/formats.md gives the format.
package capture
