// Package agent keeps one port's registrations at the SA equal to what their holders want.
//
// Package table makes every decision. This package has the lock around it, tells it the time and what happens to the
// port, and runs the jobs that it asks for. No request is sent under the lock.
//
// The agent knows nothing of processes. Its clients attach as Sessions, and it writes what it must not forget to a
// Ledger, from which a successor starts. docs/internals/agent.md explains the design.
package agent
