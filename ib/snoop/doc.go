// Package snoop watches the MADs of a whole host through eBPF: every MAD sent and received, and every send that fails.
//
// [Open] starts a [Snooper], whose Events [Describe] puts into words and package capture saves for Wireshark.
// [FeedPathCache] corrects a path cache from the failures. [RepairDeletes] restores what other programs delete, and
// [AdoptJoins] also holds the groups that they join. [Probe] says whether this host and process can snoop.
//
// Snooping needs Linux on amd64 or arm64, and privileges; docs/snooping.md lists them. It needs neither BTF nor a compiler.
// Everything else here works on any OS.
package snoop

//go:generate bpf/build
