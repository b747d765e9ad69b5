// Package table decides what a port sends to the SA. It has the port's entries and their holders, and does no I/O.
//
// An entry is one key, what its holders want, and what the SA has or may have. Every change to an entry ends in review,
// which tells the holders, brings the Ledger up to date, and queues the job that plan names. The caller takes jobs with
// [Table.Next], carries them out, and reports back with [Table.Done]. A first registration, a release, the clean-up
// after a dead client, a renewal, a takeover and a recovery are all that one cycle.
//
// The caller gives the time and the random numbers, so the same calls always have the same results. A Table is not safe
// for concurrent use. docs/internals/agent.md explains the design.
package table
