// Package ibsim attaches to the ibsim fabric simulator as a mad.Port, so that Go programs can talk to a real OpenSM with
// thousands of simulated hosts. ibsim's own preload library cannot reach a Go program. The script simfabric, beside this
// package, runs a command on such a fabric. It works on Linux only.
//
// ibsim is less than a kernel:
//   - It has ten client slots, and OpenSM takes one. A Port takes one, and a second while it receives requests. A
//     process that ends without Close leaks them until ibsim is restarted.
//   - One Port on a node can receive requests, whatever their class.
//   - It raises no events.
//   - It carries no P_Key, SL or GRH, and no Q_Key but that of QP1.
//   - It cuts a table to one MAD, which Recv reports as sa.ErrTruncated.
//   - OpenSM gets junk in the last 32 bytes of a MAD, which spoils a ServiceRecord's Data64[1].
//   - It can deadlock with more than 256 requests outstanding. Send holds a Port to MaxInFlight.
package ibsim
