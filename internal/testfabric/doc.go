// Package testfabric is an InfiniBand subnet inside one process: ports that behave like the Linux MAD layer, and an SM
// and SA that behave like OpenSM, quirks included. One table of cases runs against both this SA and the real one.
//
// It works on any OS, in real time or inside a testing/synctest bubble, where the Fabric must be made inside the
// bubble. It keeps no goroutine: a MAD is carried, and answered, by the goroutine that sends it, or by a timer if a
// fault delays it.
//
// A node is one port of an adapter, and nodes are numbered from 0. Naming a node that does not exist is a mistake in
// the test, and panics like an index out of range.
//
// By LID any two active ports reach each other, unless SetCable or SetRoute has broken the way. There are no M_Keys,
// alias GUIDs, standby SMs, or multicast traffic. A message of several segments travels whole, as one Entry.
package testfabric
