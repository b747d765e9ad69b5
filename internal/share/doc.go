// Package share gives all the clients of a port one agent, with no daemon.
//
// Each client is a Member: a table of holds for all its goroutines, and an elector, which gives that table a link to an
// agent. Whichever Member has the newest epoch's lock is also the owner: it runs the agent and writes the journal, and
// the others reach it through a socket. docs/internals/protocol.md states the files, the frames, and the invariants that the code
// here keeps.
package share
