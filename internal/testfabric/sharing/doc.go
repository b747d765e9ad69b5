// Package sharing has only tests, in which simulated processes share a port through package ib. A process is killed or
// frozen at each of its steps in turn, and no other process may lose a registration by it.
package sharing
