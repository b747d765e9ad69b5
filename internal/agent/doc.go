// Package agent keeps one port's registrations at the SA equal to what their holders want.
//
// An entry is a key, its holds, and what the SA is known or feared to have. plan compares the two sides and names
// the next request; workers carry it out and record the result. First registration, release, clean-up, renewal,
// hand-over and recovery are all that step. A kind (multicast, service, inform) supplies only its requests and says
// when two wishes conflict.
//
// The agent knows nothing of processes. Its clients attach as Sessions, and it writes what it must not forget to a
// Ledger, from which a successor starts.
package agent
